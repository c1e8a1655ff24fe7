//! Keeping the index of topics' ids and keys up to date. It reads messages back after a checkpoint, so it costs a
//! publisher nothing and serves every protocol alike.

use std::collections::BTreeSet;
use std::io;

use crate::engine::Engine;
use crate::shard::Snapshot;
use crate::store::{BrowsedEntry, NewSearchTerms};
use crate::types::ids::{QueueKey, Seq};
use crate::types::topic::each_term;

/// A topic's newest messages are left to be scanned until there are this many, or this many bytes of them.
const WORTH_INDEXING: (u64, u64) = (1024, 4 << 20);

/// The limits on search terms and on bytes for one pass, so that checkpoints do not wait long.
const PASS_BUDGET: (usize, usize) = (1 << 20, 256 << 20);

#[derive(Default)]
pub(super) struct Indexer {
    /// The topics that have changed since they were last looked at.
    behind: BTreeSet<QueueKey>,
}

impl Indexer {
    pub(super) fn mark_changed_topics(&mut self, snapshot: &Snapshot) {
        self.behind.extend(snapshot.queues.iter().filter(|saved| saved.state.is_topic()).map(|saved| saved.key));
    }

    pub(super) fn has_work_left(&self) -> bool {
        !self.behind.is_empty()
    }

    pub(super) fn pass(&mut self, engine: &Engine) -> io::Result<()> {
        let mut all = Vec::new();
        let mut left = PASS_BUDGET;
        while left.0 > 0
            && left.1 > 0
            && let Some(topic) = self.behind.pop_first()
        {
            let (retained, body_len) =
                engine.with(|shard| (shard.inspect().visible(topic), shard.inspect().usual_body_len(topic)));
            let indexed_below = engine.store.index.indexed_below(topic.id)?;
            let start = indexed_below.max(retained.start);
            let count = retained.end.saturating_sub(start);
            // An empty topic may still have runs to drop.
            let is_emptied = indexed_below > 0 && indexed_below < retained.start;
            if !is_emptied && count < WORTH_INDEXING.0 && count.saturating_mul(body_len) < WORTH_INDEXING.1 {
                continue;
            }
            let mut new =
                NewSearchTerms { topic: topic.id, retained_from: retained.start, end: start, hashes: Vec::new() };
            let bytes = read_terms(engine, topic, retained.end, &mut new, left);
            left = (left.0.saturating_sub(new.hashes.len()), left.1.saturating_sub(bytes));
            let is_cut_short = new.end < retained.end;
            all.push(new);
            if is_cut_short {
                self.behind.insert(topic);
                break;
            }
        }
        if all.is_empty() { Ok(()) } else { engine.store.index.add_terms(all) }
    }
}

/// Collects search terms from `new.end` towards `end`, and returns the bytes read. Damaged messages are not indexed.
fn read_terms(engine: &Engine, topic: QueueKey, end: Seq, new: &mut NewSearchTerms, budget: (usize, usize)) -> usize {
    let mut bytes = 0;
    while new.end < end && new.hashes.len() < budget.0 && bytes < budget.1 {
        let browsed = engine.browse(topic, 0, new.end..end);
        new.end = browsed.last().map_or(end, |last| last.seq + 1);
        for BrowsedEntry { seq, message, .. } in browsed {
            let Ok(message) = message else { continue };
            bytes += message.size();
            each_term(&message, &engine.environment.dialects, |term| new.hashes.push((term.hash(), seq)));
        }
    }
    bytes
}
