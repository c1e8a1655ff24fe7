//! A stream's named publishers. Each numbers its messages, and what it sends again is dropped.

use serde::{Deserialize, Serialize};

use super::Queue;
use crate::types::hash::HashMap;

/// How many names a stream remembers. Beyond that it forgets the one that has been silent for longest.
const MAX_PUBLISHERS: usize = 4096;

/// Where a message stands among those of a named publisher.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Numbering {
    /// The hash of the publisher's name.
    pub publisher: u128,
    pub id: u64,
    /// The highest id that the publisher's connection has sent before.
    pub after: Option<u64>,
    /// False if the next message has the same id, as those of a sub-batch do.
    pub is_last: bool,
}

pub(crate) enum Novelty {
    New,
    Repeat,
    /// An earlier message was refused. Taking this one would make that one a repeat when it comes again.
    AfterGap,
}

/// Each publisher's highest id, and when it was set.
#[derive(Default)]
pub(crate) struct Publishers {
    highest: HashMap<u128, (u64, u64)>,
    changes: u64,
}

impl Publishers {
    pub(crate) fn set(&mut self, publisher: u128, id: u64) {
        self.changes += 1;
        self.highest.insert(publisher, (id, self.changes));
        if self.highest.len() > MAX_PUBLISHERS + MAX_PUBLISHERS / 8 {
            *self = Self::restore(&self.save()[self.highest.len() - MAX_PUBLISHERS..]);
        }
    }

    /// The publishers with their highest ids, from the one that has been silent for longest.
    pub(crate) fn save(&self) -> Vec<(u128, u64)> {
        let mut all: Vec<_> = self.highest.iter().collect();
        all.sort_unstable_by_key(|(_, (_, changed))| changed);
        all.into_iter().map(|(&publisher, &(id, _))| (publisher, id)).collect()
    }

    pub(crate) fn restore(saved: &[(u128, u64)]) -> Self {
        let mut publishers = Self::default();
        saved.iter().for_each(|&(publisher, id)| publishers.set(publisher, id));
        publishers
    }
}

impl Queue {
    pub(crate) fn highest_id_of(&self, publisher: u128) -> Option<u64> {
        self.publishers.as_ref()?.highest.get(&publisher).map(|&(id, _)| id)
    }

    pub(super) fn novelty_of(&self, numbering: &Numbering) -> Novelty {
        match self.highest_id_of(numbering.publisher) {
            highest if highest >= Some(numbering.id) => Novelty::Repeat,
            highest if highest < numbering.after => Novelty::AfterGap,
            _ => Novelty::New,
        }
    }
}
