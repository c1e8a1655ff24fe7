//! Shares of the budget for requests that hold memory while they wait for more, or for their client.
//!
//! Requests queue for a portion before they take anything. So together they never hold what they, or consumers, need in
//! order to go on.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::budget::{Charge, MemoryBudget, MemoryUse};
use super::error::{Error, Result};
use super::shortage::READ_TIMEOUT;

/// A permit stands for this many bytes.
const UNIT: usize = 1 << 10;

/// The portion with which an answer starts, unless the budget is small.
const MAX_ANSWER: usize = 128 << 20;

pub(super) struct Share {
    permits: Arc<Semaphore>,
    total: u32,
}

/// A part of a share, which is given back when this is dropped.
#[must_use]
pub struct Portion {
    charge: Charge,
    permit: OwnedSemaphorePermit,
}

impl Share {
    pub(super) fn new(bytes: usize) -> Self {
        let total = (bytes / UNIT).clamp(1, 1 << 28);
        Self { permits: Arc::new(Semaphore::new(total)), total: total as u32 }
    }

    /// What is larger than the share takes all of it, and so runs alone.
    fn permits_for(&self, bytes: usize) -> u32 {
        (bytes / UNIT).min(self.total as usize) as u32
    }

    async fn take(&self, bytes: usize, what: &'static str) -> Result<OwnedSemaphorePermit> {
        let taking = self.permits.clone().acquire_many_owned(self.permits_for(bytes));
        tokio::time::timeout(READ_TIMEOUT, taking).await.ok().and_then(Result::ok).ok_or(Error::ShortOfMemory(what))
    }
}

impl MemoryBudget {
    /// Waits for room to gather messages and render them into an answer, whose size is not known yet. It fails after a
    /// while. The messages count where they are read, and the answer from [`Portion::hold`] on.
    pub async fn reserve_answer(&self) -> Result<Portion> {
        let permit = self.answers().take(MAX_ANSWER.min(self.limit() / 8), "this read").await?;
        Ok(Portion { charge: self.charge(MemoryUse::Requests, 0), permit })
    }

    /// Room for a decoded batch of about this size, if there is some now and nobody waits for it.
    pub fn try_reserve_batch(&self, bytes: usize) -> Option<Portion> {
        let share = self.batches();
        share.permits.clone().try_acquire_many_owned(share.permits_for(bytes)).ok().map(|permit| self.counted(permit))
    }

    /// Waits for room for a decoded batch, which meanwhile takes `encoded` bytes. It fails after a while, or at once if
    /// too many wait. The caller must hold no other portion.
    pub async fn reserve_batch(&self, bytes: usize, encoded: usize) -> Result<Portion> {
        const WHAT: &str = "more large batches";
        let waiting = self.try_reserve_share(MemoryUse::Requests, encoded, self.limit() / 2);
        let _waiting = waiting.ok_or(Error::ShortOfMemory(WHAT))?;
        Ok(self.counted(self.batches().take(bytes, WHAT).await?))
    }

    fn counted(&self, permit: OwnedSemaphorePermit) -> Portion {
        Portion { charge: self.charge(MemoryUse::Requests, permit.num_permits() * UNIT), permit }
    }
}

impl Portion {
    pub fn bytes(&self) -> usize {
        self.permit.num_permits() * UNIT
    }

    /// Keeps as much of the portion as `answer` takes, until the last slice of the result is dropped.
    pub fn hold(mut self, mut answer: Vec<u8>) -> Bytes {
        answer.shrink_to_fit();
        drop(self.permit.split(self.permit.num_permits().saturating_sub(answer.len().div_ceil(UNIT))));
        // No more than the portion, or a client that does not read could stop consumers' reads.
        self.charge.set(self.bytes());
        Bytes::from_owner(HeldAnswer { answer, _portion: self })
    }
}

struct HeldAnswer {
    answer: Vec<u8>,
    _portion: Portion,
}

impl AsRef<[u8]> for HeldAnswer {
    fn as_ref(&self) -> &[u8] {
        &self.answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn unsent_answers_keep_only_what_they_take_and_no_more_than_their_share() {
        let budget = MemoryBudget::new(8 << 20);
        let mut unsent = Vec::new();
        for len in [1000, 1000, 1000, 3 << 20] {
            unsent.push(budget.reserve_answer().await.unwrap().hold(vec![0; len]));
        }
        assert_eq!(budget.used(), 3 * UNIT + (1 << 20));
        assert!(matches!(budget.reserve_answer().await, Err(Error::ShortOfMemory(_))));
        unsent.clear();
        assert!(budget.used() == 0 && budget.reserve_answer().await.is_ok());
    }
}
