//! What a topic remembers of a queue of another broker from which it has imported messages.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A ledger is the row of its topic that has this before the source's name.
const ROW_PREFIX: &[u8] = b"import:";

/// Stored by position: do not reorder the fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// The partition that has the source's messages.
    pub partition: u16,
    /// The group whose retries they are, if they are not for all groups.
    pub retries_of: Option<String>,
    /// The mark of the last message, by which another queue of the same name is told from this one.
    pub(crate) last_mark: u64,
    runs: Vec<Run>,
}

/// Messages that follow each other in the source and in the partition alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Run {
    in_source: u64,
    in_partition: u64,
    count: u64,
}

impl Ledger {
    pub(crate) fn new(partition: u16, retries_of: Option<String>) -> Self {
        Self { partition, retries_of, ..Self::default() }
    }

    pub(crate) fn row_key(source: &str) -> Vec<u8> {
        [ROW_PREFIX, source.as_bytes()].concat()
    }

    pub(crate) fn source_in(row_key: &[u8]) -> Option<&str> {
        str::from_utf8(row_key.strip_prefix(ROW_PREFIX)?).ok()
    }

    /// The source's offset after the last message that was taken.
    pub fn next(&self) -> u64 {
        self.runs.last().map_or(0, |run| run.in_source + run.count)
    }

    /// The source's offsets that were taken, in order.
    pub fn taken(&self) -> impl Iterator<Item = Range<u64>> {
        self.runs.iter().map(|run| run.in_source..run.in_source + run.count)
    }

    pub(crate) fn push(&mut self, in_source: u64, in_partition: u64) {
        match self.runs.last_mut() {
            Some(run) if (run.in_source + run.count, run.in_partition + run.count) == (in_source, in_partition) => {
                run.count += 1;
            }
            _ => self.runs.push(Run { in_source, in_partition, count: 1 }),
        }
    }

    /// The partition's offsets of the messages that lie below this offset in the source.
    pub(crate) fn below(&self, offset: u64) -> impl Iterator<Item = Range<u64>> {
        let runs = self.runs.iter().take_while(move |run| run.in_source < offset);
        runs.map(move |run| run.in_partition..run.in_partition + run.count.min(offset - run.in_source))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn position_in_the_source_leaves_out_what_others_have_put_between() {
        let mut ledger = Ledger::default();
        for (in_source, in_partition) in [(100, 0), (101, 1), (102, 5), (103, 6), (110, 7)] {
            ledger.push(in_source, in_partition);
        }
        assert_eq!(Vec::from_iter(ledger.taken()), [100..102, 102..104, 110..111]);
        assert_eq!(Vec::from_iter(ledger.below(103)), [0..2, 5..6]);
        assert_eq!((ledger.below(100).count(), ledger.next()), (0, 111));
    }
}
