//! How a session is stored beside its queue. Values are in postcard, so the order of fields is part of the format.

use serde::{Deserialize, Serialize};

use super::Session;
use crate::codec::Qos;
use crate::fault::{Fault, Reason, Result};

/// The key of a row.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Row<'a> {
    /// Holds a [`Lifetime`].
    Lifetime,
    /// A subscription, by its filter as the client wrote it. Holds its options.
    Subscription(&'a str),
    /// A QoS 2 message from the client. Holds nothing.
    Received(u16),
    /// A message to the client. Holds a [`StoredInflight`].
    Sent(u16),
    /// Holds the replays that the last connection did not finish.
    Replays,
    /// Holds the sequence number of the first message that was sent after a subscription was last lowered.
    ResendBelow,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Lifetime {
    /// The session expiry interval, in seconds.
    pub expiry: u32,
    /// When its connection ended, in the broker's steady time. Unknown after a crash, when the expiry of its queue is
    /// all that counts.
    pub left_at: Option<u64>,
}

impl Lifetime {
    pub(super) fn is_over(&self, now: u64) -> bool {
        let is_past = |left_at| self.expiry != u32::MAX && now >= left_at + u64::from(self.expiry) * 1000;
        self.expiry == 0 || self.left_at.is_some_and(is_past)
    }
}

/// A delivery that the session's queue could not repeat as it was.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StoredInflight<'a> {
    /// Its place among the other rows and the messages of the queue, so that all are repeated in order.
    pub number: u64,
    /// The message, or `None` once the client has sent PUBREC.
    #[serde(borrow)]
    pub publish: Option<StoredPublish<'a>>,
}

/// A message as one client is to get it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StoredPublish<'a> {
    pub key: &'a [u8],
    pub qos: Qos,
    pub retain: bool,
    /// In milliseconds since the Unix epoch.
    pub expires_at: Option<u64>,
    pub subscription_ids: Vec<u32>,
    pub properties: &'a [u8],
    pub payload: &'a [u8],
}

pub(super) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(value)
        .map_err(|error| Fault::new(Reason::Unspecified, format!("cannot store a session: {error}")))
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(encoded: &'a [u8]) -> Result<T> {
    let damaged = |error| Fault::new(Reason::Unspecified, format!("the stored session is damaged: {error}"));
    postcard::from_bytes(encoded).map_err(damaged)
}

impl Session {
    pub(super) fn steady_time(&self) -> u64 {
        self.client.broker().steady_time()
    }

    /// Milliseconds since the Unix epoch.
    pub(crate) fn date(&self) -> u64 {
        self.client.broker().date()
    }

    /// Makes the next message atomic with the rows that are stored right after it.
    pub(crate) fn tie_next_publish(&mut self) -> Result<()> {
        if self.is_stored {
            self.client.stored_state().tie_next_publish(&self.queue)?;
        }
        Ok(())
    }

    /// Stages setting a row, if the session is stored.
    pub(crate) fn store(&mut self, row: Row<'_>, value: &impl Serialize) -> Result<()> {
        if self.is_stored {
            self.client.stored_state().set_row(&self.queue, &encode(&row)?, Some(&encode(value)?))?;
        }
        Ok(())
    }

    pub(crate) fn erase(&mut self, row: Row<'_>) -> Result<()> {
        if self.is_stored {
            self.client.stored_state().set_row(&self.queue, &encode(&row)?, None)?;
        }
        Ok(())
    }
}
