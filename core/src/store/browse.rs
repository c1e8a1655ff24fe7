//! Reading for people: the messages of a glance, and the size of the files.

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
    /// Or why it cannot be read.
    pub message: Result<Message, String>,
    /// Reading it would fail again.
    pub is_lasting_damage: bool,
}

impl Store {
    pub(crate) fn stored_bytes(&self) -> u64 {
        self.folder.list().unwrap_or_default().iter().map(|(_, size)| size).sum()
    }

    /// The first messages of the glance. One that cannot be read comes alone. There is none if the first is still on
    /// its way to the disk.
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
