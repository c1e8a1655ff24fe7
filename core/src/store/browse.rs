//! Reading messages for browsing, and the size of a shard's files.

use super::Store;
use crate::shard::{BrowsePlan, Entry};
use crate::types::ids::Seq;
use crate::types::inspect::MessageState;
use crate::types::message::{Dialects, Message};

const BYTES_AT_ONCE: usize = 1 << 20;

pub(crate) struct BrowsedEntry {
    pub seq: Seq,
    pub state: MessageState,
    pub attempts: u32,
    /// Missing only if the index is damaged.
    pub entry: Option<Entry>,
    /// The message, or why it cannot be read.
    pub message: Result<Message, String>,
    /// The read error is permanent.
    pub is_lasting_damage: bool,
}

impl Store {
    pub(crate) fn stored_bytes(&self) -> u64 {
        self.folder.list().unwrap_or_default().iter().map(|(_, size)| size).sum()
    }

    /// Reads the first messages of the plan. An unreadable message is returned alone. The result is empty if the first
    /// message is not yet written.
    pub(crate) fn browse(&self, BrowsePlan { mut load, states }: BrowsePlan) -> Vec<BrowsedEntry> {
        self.fill(&mut load, BYTES_AT_ONCE, &Dialects::default());
        let mut items = load.items.into_iter().zip(states);
        if let Some(problem) = load.problem {
            let unreadable = items.next().map(|(item, (_, attempts))| BrowsedEntry {
                seq: item.seq,
                state: MessageState::Damaged,
                attempts,
                entry: item.entry,
                message: Err(problem),
                is_lasting_damage: item.damage.is_some(),
            });
            return unreadable.into_iter().collect();
        }
        items
            .map_while(|(item, (state, attempts))| {
                Some(BrowsedEntry {
                    seq: item.seq,
                    state,
                    attempts,
                    entry: item.entry,
                    message: Ok(item.message?),
                    is_lasting_damage: false,
                })
            })
            .collect()
    }
}
