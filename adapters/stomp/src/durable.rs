//! Which queue a durable subscription has. No two destinations share one.
//!
//! RabbitMQ names the queue after the key and the id, which is enough where only topics have durable subscriptions.
//! Here any exchange can, so its name goes into the queue's too. A queue with the *short* name stays in use for the one
//! exchange that it is bound to.

use crossdock_core::{Binding, Destination, Parts, Table};

use crate::connection::Connection;
use crate::declare::subscription_queue_name;
use crate::destination::TOPIC_EXCHANGE;
use crate::fault::Result;

pub(crate) struct DurableQueue {
    pub name: String,
    /// A queue of the short name that may hold messages of this subscription among those of others.
    pub shared: Option<String>,
}

pub(crate) fn binding(exchange: &str, key: &str, queue: &str) -> Binding {
    let destination = Destination::Queue(queue.to_owned());
    Binding { source: exchange.into(), destination, key: key.into(), arguments: Table::new() }
}

impl Connection {
    pub(crate) async fn find_durable_queue(&mut self, exchange: &str, key: &str, id: &[u8]) -> Result<DurableQueue> {
        let short = subscription_queue_name(&[key.as_bytes(), id]);
        let full = subscription_queue_name(&[exchange.as_bytes(), key.as_bytes(), id]);
        let has_full = self.client.queue_spec(&full).is_ok();
        let Ok(bindings) = self.client.bindings_to(&short) else {
            let name = if exchange == TOPIC_EXCHANGE && !has_full { short } else { full };
            return Ok(DurableQueue { name, shared: None });
        };
        let sources: Vec<_> = bindings.iter().filter(|bound| bound.key == key).map(|bound| &*bound.source).collect();
        let owns_short = match sources[..] {
            // What is in it came from an exchange that is gone.
            [] => exchange == TOPIC_EXCHANGE && self.client.find_queue(&short).await?.ready == 0,
            _ => sources.iter().all(|source| *source == exchange),
        };
        if owns_short && !has_full {
            return Ok(DurableQueue { name: short, shared: None });
        }
        Ok(DurableQueue { name: full, shared: sources.contains(&exchange).then_some(short) })
    }

    /// Takes a subscription's messages and its binding out of a `shared` queue. Its `own` is already bound.
    pub(crate) async fn leave_shared_queue(
        &mut self,
        exchange: &str,
        key: &str,
        shared: &str,
        own: &str,
    ) -> Result<()> {
        let is_own = |parts: &Parts<'_>| parts.exchange == exchange.as_bytes();
        // While the binding is there, a crash leaves the next SUBSCRIBE to finish the move.
        self.client.messages().move_where(shared, own, is_own).await?;
        self.client.unbind(binding(exchange, key, shared)).await?;
        Ok(self.client.messages().move_where(shared, own, is_own).await?)
    }
}
