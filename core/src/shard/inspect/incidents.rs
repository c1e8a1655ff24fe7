//! What a shard has dropped or cannot read, gathered for the log.

use std::sync::Arc;

use crate::shard::context::Context;
use crate::shard::log::entry::{MAIN, ReaderId};
use crate::shard::queue::Queue;
use crate::shard::reader::ReaderRole;
use crate::shard::views::InspectView;
use crate::types::ids::QueueId;
use crate::types::ids::QueueKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Cause {
    Expired,
    Overflowed,
    QueueExpired,
    DeliveryLimit,
    /// A full queue has refused a message, and nobody is told.
    Refused,
    NotForwarded,
    /// Retention has overtaken a group.
    Unread,
    Undecided,
    /// Publishers wait, because dedup ids have taken their share of the memory budget.
    NoRoomForIds,
    Damaged,
    /// A read has failed, and is tried again.
    Unreadable,
}

#[derive(Debug)]
pub(crate) struct Incident {
    pub cause: Cause,
    pub vhost: Arc<str>,
    pub queue: Arc<str>,
    pub group: Option<String>,
    pub messages: u64,
    /// Why the first could not be read.
    pub problem: Option<String>,
}

pub(crate) type Incidents = crate::types::hash::HashMap<(QueueId, ReaderId, Cause), Incident>;

impl Queue {
    pub(crate) fn report<'a>(
        &self,
        reader: ReaderId,
        cause: Cause,
        messages: u64,
        cx: &'a mut Context,
    ) -> &'a mut Incident {
        let incident = cx.incidents.entry((self.key.id, reader, cause)).or_insert_with(|| Incident {
            cause,
            vhost: self.config.vhost.clone(),
            queue: self.config.name.clone(),
            group: if let ReaderRole::Group(name) = &self.readers[reader].role { Some(name.clone()) } else { None },
            messages: 0,
            problem: None,
        });
        incident.messages += messages;
        incident
    }
}

impl InspectView<'_> {
    /// Returns the incidents once after each sweep, even if there are none, and otherwise `None`.
    pub(crate) fn take_incidents(&mut self) -> Option<Vec<Incident>> {
        std::mem::take(&mut self.shard.has_swept)
            .then(|| std::mem::take(&mut self.shard.cx.incidents).into_values().collect())
    }

    /// A pull has passed over a message that cannot be read.
    pub(crate) fn report_damaged(&mut self, key: QueueKey, problem: &str) {
        if let Some(queue) = self.shard.queues.get(key) {
            queue.report(MAIN, Cause::Damaged, 1, &mut self.shard.cx).problem.get_or_insert_with(|| problem.into());
        }
    }

    /// Call it before a queue is deleted for being unused.
    pub(crate) fn report_expired_queue(&mut self, id: QueueId) {
        if let Some(queue) = self.shard.queues.by_id_mut(id).filter(|queue| queue.is_expired(self.shard.cx.clock.now()))
            && let messages @ 1.. = queue.ready().0
        {
            queue.counters.dropped += messages;
            queue.report(MAIN, Cause::QueueExpired, messages, &mut self.shard.cx);
        }
    }
}
