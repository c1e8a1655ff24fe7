//! Past depths and counters.

use std::sync::Arc;
use std::time::Duration;

use super::{Admin, Figures};
use crate::broker::history::ReadPublished;
use crate::types::error::Result;
use crate::types::time::millis;

impl Admin {
    /// The queue's figures at each of these ages, or `None` for an age from which there are none.
    ///
    /// Only so many queues have a history. One that has none gets one from now on.
    pub fn queue_history(&self, vhost: &str, name: &str, ages: &[Duration]) -> Result<Vec<Option<Figures>>> {
        let id = self.0.vhost(vhost)?.read().queue(name)?.addr.key.id;
        Ok(self.0.queue_history(id, &ages.iter().copied().map(millis).collect::<Vec<_>>()))
    }

    /// Like [`Self::queue_history`], for the sum of these vhosts. A message counts as published once.
    pub async fn vhost_history(&self, vhosts: Vec<Arc<str>>, ages: &[Duration]) -> Vec<Option<Figures>> {
        let ages: Vec<_> = ages.iter().copied().map(millis).collect();
        let mut history = self.0.vhost_history(&vhosts, &ages);
        let by_node = self.0.ask_all(ReadPublished(vhosts, ages)).await.found;
        for (index, figures) in history.iter_mut().enumerate() {
            if let Some(figures) = figures {
                figures.published = by_node.iter().filter_map(|(_, published)| published.get(index)).sum();
            }
        }
        history
    }
}
