//! Where in its destination a link puts its messages.

use crossdock_amqp::client::Message;

use super::NamedQueue;

#[derive(Debug, PartialEq)]
pub(crate) enum Target {
    Queue(NamedQueue),
    /// Those that are set replace each message's own.
    Exchange {
        name: Option<String>,
        key: Option<String>,
    },
    FederatedExchange(String),
}

impl Target {
    pub(crate) fn is_queue(&self) -> bool {
        matches!(self, Self::Queue(_))
    }

    pub(crate) fn readdress(&self, message: &mut Message) {
        let (exchange, key) = match self {
            Self::Queue(queue) => (Some(""), Some(&*queue.name)),
            Self::Exchange { name, key } => (name.as_deref(), key.as_deref()),
            Self::FederatedExchange(name) => (Some(&**name), None),
        };
        if let Some(exchange) = exchange {
            exchange.as_bytes().clone_into(&mut message.exchange);
        }
        if let Some(key) = key {
            key.as_bytes().clone_into(&mut message.routing_key);
        }
    }
}
