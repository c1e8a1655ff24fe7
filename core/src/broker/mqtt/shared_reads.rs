//! Each subscriber reads a retained message for itself. This lets them keep one copy of a large one between them.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::types::budget::{Charge, MemoryBudget, MemoryUse};
use crate::types::message::Message;

/// The large retained messages that some connection still holds.
#[derive(Default)]
pub(super) struct SharedReads(Mutex<Vec<Weak<Read>>>);

struct Read {
    message: Message,
    _charge: Charge,
}

struct Handle(Arc<Read>);

impl AsRef<[u8]> for Handle {
    fn as_ref(&self) -> &[u8] {
        self.0.message.record()
    }
}

impl SharedReads {
    /// Replaces `message` by an equal one that is in memory already, or else counts it and offers it to later readers.
    pub(super) fn share(&self, message: &mut Message, budget: &MemoryBudget) {
        let mut all = self.0.lock();
        all.retain(|read| read.strong_count() > 0);
        // Records begin with their checksum, so different ones are told apart at once.
        let known = all.iter().filter_map(Weak::upgrade).find(|read| read.message.record() == message.record());
        let read = known.unwrap_or_else(|| {
            let read =
                Arc::new(Read { message: message.clone(), _charge: budget.charge(MemoryUse::Reads, message.size()) });
            all.push(Arc::downgrade(&read));
            read
        });
        *message = Message::from_record(Bytes::from_owner(Handle(read)));
    }
}
