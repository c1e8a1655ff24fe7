//! The queue or exchange at the destination to which a link publishes.

use crossdock_amqp::client::Message;

use super::NamedQueue;

#[derive(Debug, PartialEq)]
pub(crate) enum Target {
    Queue(NamedQueue),
    /// A name or key that is set overrides the message's own.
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

    /// Sets the message's exchange and routing key for this target.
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
