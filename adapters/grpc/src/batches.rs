//! Pacing large batches, which take many times their encoded size once they are decoded.

use bytes::Bytes;
use crossdock_core::{MemoryBudget, Portion, Result};
use prost::Message;

/// About what a message takes beside its body: decoded, and again as it is handed to the core.
const BYTES_PER_MESSAGE: usize = 1 << 10;

/// A smaller batch is not worth counting.
const PACED_FROM: usize = 128;

/// A request, and the room that it must keep for as long as its messages are held.
pub(crate) type Admitted<T> = (T, Option<Portion>);

/// A request that is encoded again, to be small while it waits. Only decoding tells how many messages it has.
pub(crate) struct Waiting {
    encoded: Vec<u8>,
    messages: usize,
}

pub(crate) fn try_admit<T: Message>(
    budget: &MemoryBudget,
    request: T,
    messages: usize,
) -> Result<Admitted<T>, Waiting> {
    if messages < PACED_FROM {
        return Ok((request, None));
    }
    match budget.try_reserve_batch(messages * BYTES_PER_MESSAGE) {
        Some(room) => Ok((request, Some(room))),
        None => Err(Waiting { encoded: request.encode_to_vec(), messages }),
    }
}

pub(crate) async fn admit<T: Message + Default>(
    budget: &MemoryBudget,
    request: T,
    messages: usize,
) -> Result<Admitted<T>> {
    match try_admit(budget, request, messages) {
        Ok(admitted) => Ok(admitted),
        Err(waiting) => waiting.admit(budget).await,
    }
}

impl Waiting {
    pub(crate) async fn admit<T: Message + Default>(self, budget: &MemoryBudget) -> Result<Admitted<T>> {
        let room = budget.reserve_batch(self.messages * BYTES_PER_MESSAGE, self.encoded.len()).await?;
        Ok((T::decode(Bytes::from(self.encoded)).expect("it was encoded from a decoded request"), Some(room)))
    }
}
