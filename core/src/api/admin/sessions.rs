//! The MQTT sessions that outlast their connections. Each is a durable queue, with a binding for each subscription.

use super::{Admin, QueueReport};
use crate::broker::auth::mqtt_queues::client_id_of;
use crate::broker::mqtt::{FILTER_ARGUMENT, swap_separators};
use crate::types::error::Result;
use crate::types::message::Value;
use crate::types::spec::{Binding, Destination};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SessionReport {
    pub client_id: String,
    /// Its topic filters, sorted. Shared subscriptions have queues of their own, and are not among them.
    pub subscriptions: Vec<String>,
    pub queue: QueueReport,
}

impl Admin {
    /// The vhost's stored sessions, sorted by client id.
    pub fn mqtt_sessions(&self, vhost: &str) -> Result<Vec<SessionReport>> {
        let describe = |queue: QueueReport| {
            let client_id = client_id_of(&queue.spec.name).filter(|_| !queue.spec.exclusive)?.to_owned();
            let bindings = self.bindings_to(vhost, &Destination::Queue(queue.spec.name.clone())).ok()?;
            let mut subscriptions: Vec<_> = bindings.iter().map(|binding| filter_of(binding)).collect();
            subscriptions.sort_unstable();
            subscriptions.dedup();
            Some(SessionReport { client_id, subscriptions, queue })
        };
        let mut sessions: Vec<_> = self.queues(vhost)?.into_iter().filter_map(describe).collect();
        sessions.sort_by(|a, b| a.client_id.cmp(&b.client_id));
        Ok(sessions)
    }
}

fn filter_of(binding: &Binding) -> String {
    if let Some(filter) = binding.arguments.get(FILTER_ARGUMENT).and_then(Value::as_str) {
        return filter.to_owned();
    }
    let words: Vec<_> = binding.key.split('.').map(|word| if word == "*" { "+" } else { word }).collect();
    swap_separators(&words.join("."))
}
