//! The messages that an intent moves out of its own shard. They stay in their queue, out of consumers' reach, until the
//! other shards have answered, and leave it in the frame that ends the intent.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::shard::Shard;
use crate::shard::log::entry::ReaderId;
use crate::shard::queue::dead_letters;
use crate::shard::reader::delivery_state::DeliveryState;
use crate::types::delivery::{Lease, Outcome};
use crate::types::ids::{MessageRef, QueueId, QueueKey};

/// Stored by position: do not reorder the fields.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Source {
    /// The statuses of its copies.
    pub statuses: Range<u32>,
    pub queue: QueueId,
    pub reader: ReaderId,
    pub message_ref: MessageRef,
    pub kind: SourceKind,
    /// The forwarder's lease, which a restart ends.
    #[serde(skip)]
    pub lease: Option<Lease>,
}

/// Stored by position: add variants at the end.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum SourceKind {
    /// A dead letter or a due message, which is dropped if a target refuses it.
    Forwarded,
    /// A dead letter that stays until all its targets have it.
    ForwardedAtLeastOnce,
    /// A message that an operator moves. It returns to its place if a target refuses it.
    Moved,
}

impl Source {
    fn delivery_state<'a>(&self, shard: &'a mut Shard) -> Option<&'a mut DeliveryState> {
        let queue = shard.queues.by_id_mut(self.queue).filter(|queue| queue.readers.ids().contains(&self.reader))?;
        queue.readers[self.reader].delivery_states.get_mut(self.message_ref.lane_id)
    }

    /// Takes the message out again after a restart or a change of leader. Returns false if it has gone.
    pub(super) fn take_again(&self, shard: &mut Shard) -> bool {
        let state = self.delivery_state(shard).filter(|state| state.is_ready(self.message_ref.seq));
        state.map(|state| state.take(self.message_ref)).is_some()
    }

    /// `refused` is sorted.
    pub(super) fn finish(self, refused: &[u32], shard: &mut Shard) {
        let first_refused = refused.get(refused.partition_point(|&status| status < self.statuses.start));
        let has_arrived = first_refused.is_none_or(|status| !self.statuses.contains(status));
        let stays = !has_arrived && self.kind != SourceKind::Forwarded;
        let Self { reader, message_ref, .. } = self;
        let key = QueueKey::by_id(self.queue);
        match (self.lease, self.kind) {
            // The forwarder hears of the refusal, and tries again.
            (Some(_), _) if stays => {}
            (Some(lease), _) => shard.settle(lease, if has_arrived { Outcome::Ack } else { Outcome::Reject }),
            (None, SourceKind::Moved) if has_arrived => shard.inspect().remove_set_aside(key, message_ref),
            (None, _) => {
                let Some(state) = self.delivery_state(shard) else { return };
                let leaves = !stays && !state.acks.is_settled(message_ref.seq);
                if !leaves {
                    state.take_back(message_ref);
                    state.make_ready(message_ref.seq);
                }
                let Some(queue) = shard.queues.get_mut(key) else { return };
                if leaves {
                    dead_letters::finish(queue, reader, message_ref, has_arrived, &mut shard.cx);
                }
                queue.mark_reader_dirty(reader, &mut shard.cx);
            }
        }
    }
}
