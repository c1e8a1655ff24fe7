//! Pausing a queue, a stream or one group. Only deliveries stop.

use super::FlowCommand;
use crate::shard::Shard;
use crate::shard::log::entry::{MAIN, ReaderId};
use crate::shard::queue::Queue;
use crate::shard::topic::groups;
use crate::types::error::{Error, Result};
use crate::types::ids::QueueKey;

impl Queue {
    /// Whether this reader is paused, by itself or with its whole stream.
    #[inline]
    pub(in crate::shard) fn is_paused(&self, reader: ReaderId) -> bool {
        self.has_own_pause(MAIN) || self.has_own_pause(reader)
    }

    #[inline]
    pub(in crate::shard) fn has_own_pause(&self, reader: ReaderId) -> bool {
        self.flow.as_ref().is_some_and(|flow| flow.paused.contains(&reader))
    }
}

impl Shard {
    /// Pauses or resumes a queue, or one group of a stream. Returns whether that is a change, or `None` if the queue is
    /// gone.
    pub(crate) fn set_paused(&mut self, key: QueueKey, group: Option<&str>, is_paused: bool) -> Result<Option<bool>> {
        let Some(queue) = self.queues.get_mut(key) else { return Ok(None) };
        let find = |name| queue.readers.group_named(name).ok_or_else(|| groups::group_resource(queue, name));
        let reader = group.map_or(Ok(MAIN), find).map_err(Error::NotFound)?;
        let is_change = queue.has_own_pause(reader) != is_paused;
        if is_change {
            super::log_and_apply(queue, FlowCommand::Pause { reader, is_paused }, &mut self.cx);
            queue.mark_dirty(&mut self.cx);
        }
        Ok(Some(is_change))
    }
}

pub(crate) fn forget(queue: &mut Queue, reader: ReaderId) {
    if let Some(flow) = &mut queue.flow {
        flow.paused.remove(&reader);
    }
}
