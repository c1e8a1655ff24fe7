//! Headers that a consumer sets on a message as it gives it back.

use serde::{Deserialize, Serialize};

use super::value::Value;

/// A header that a consumer has set. It stays with the message, also through a restart and as a dead letter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Amendment {
    pub name: String,
    pub value: Value,
    /// The value as the consumer's protocol encodes it, which may tell more types apart.
    #[serde(with = "serde_bytes")]
    pub encoded: Vec<u8>,
}

impl Amendment {
    /// What the amendments of one message may take together.
    pub const MAX_BYTES: usize = 16 << 10;

    /// An estimate of its memory.
    pub fn size(&self) -> usize {
        64 + self.name.len() + 2 * self.encoded.len()
    }

    /// Adds `newer` in the place of any with the same names. The oldest go if they take too much room.
    pub(crate) fn merge(all: &mut Vec<Self>, newer: Vec<Self>) {
        all.retain(|old| newer.iter().all(|new| new.name != old.name));
        all.extend(newer);
        let mut excess = all.iter().map(Self::size).sum::<usize>().saturating_sub(Self::MAX_BYTES);
        all.retain(|it| {
            let stays = excess == 0;
            excess = excess.saturating_sub(it.size());
            stays
        });
    }
}
