//! Reads every stored message, and drops those that cannot be read.

use super::catalog::Catalog;
use super::{Findings, Holder, Loss};
use crate::shard::{Entry, LoadKind};
use crate::store::{BrowsedEntry, Repair};
use crate::types::ids::{LaneId, QueueKey, Seq};
use crate::types::inspect::MessagePosition;

const BATCH: usize = 1024;

pub(super) fn read_all(shards: &mut [Repair], catalog: &Catalog, findings: &mut Findings, progress: &dyn Fn(u64, u64)) {
    let mut lanes = Vec::new();
    for (number, repair) in shards.iter_mut().enumerate() {
        for key in repair.shard.queue_keys() {
            // A queue without a record was being deleted at a crash, and the next start completes that.
            let Some(holder) = catalog.holders.get(&key.id) else { continue };
            findings.queues += u64::from(!holder.is_exchange);
            let unmatched = repair.gaps.unmatched.get(&key.id).filter(|&&count| count > 0);
            findings.returning.extend(unmatched.map(|&count| (holder.clone(), count)));
            let contents = (0..=LaneId::MAX).zip(repair.shard.repair().lane_contents(key));
            lanes.extend(
                contents
                    .map(|(lane_id, (end, count, bytes))| (number, Lane { holder, key, lane_id, end, bytes }, count)),
            );
        }
    }
    let mut done = 0;
    let total = lanes.iter().map(|&(.., count)| count).sum();
    for (number, lane, _) in lanes {
        lane.read(&mut shards[number], findings, &mut |count| {
            done += count;
            progress(done, total);
        });
    }
}

struct Lane<'a> {
    holder: &'a Holder,
    key: QueueKey,
    lane_id: LaneId,
    end: Seq,
    bytes: u64,
}

impl Lane<'_> {
    fn read(&self, Repair { store, shard, .. }: &mut Repair, findings: &mut Findings, advance: &mut dyn FnMut(u64)) {
        let mut next = 0;
        let mut batch_size = BATCH;
        let mut unaccounted_bytes = self.bytes;
        let mut lost = Vec::new();
        let mut losses = Vec::<Loss>::new();
        let mut is_in_a_loss = false;
        while let Some(plan) =
            shard.inspect().plan_browse(self.key, self.lane_id, next..self.end, batch_size, LoadKind::Bodies)
        {
            let browsed = store.browse(plan);
            let Some(last) = browsed.last() else { break };
            // An unreadable message is returned alone, and its neighbours are often unreadable too.
            next = last.seq + 1;
            batch_size = if last.message.is_ok() { BATCH } else { 1 };
            advance(browsed.len() as u64);
            for BrowsedEntry { seq, entry, message, .. } in browsed {
                let bytes = entry.map_or(0, |entry| u64::from(entry.body_len));
                unaccounted_bytes = unaccounted_bytes.saturating_sub(bytes);
                let Err(problem) = message else {
                    findings.messages += 1;
                    findings.bytes += bytes;
                    is_in_a_loss = false;
                    continue;
                };
                if !std::mem::replace(&mut is_in_a_loss, true) {
                    let holder = self.holder.clone();
                    let first = MessagePosition { lane_id: self.lane_id, seq };
                    losses.push(Loss { holder, first, last: first, messages: 0, bytes: 0, arrived: None, problem });
                }
                if let Some(loss) = losses.last_mut() {
                    loss.add(seq, entry);
                }
                lost.push((seq, entry));
            }
        }
        for (seq, entry) in lost {
            // The size of messages whose index entries are lost is known only from the lane's total.
            let bytes = if entry.is_none() { std::mem::take(&mut unaccounted_bytes) } else { 0 };
            shard.repair().drop_unreadable(self.key, self.lane_id, seq, entry, bytes);
        }
        findings.losses.append(&mut losses);
    }
}

impl Loss {
    fn add(&mut self, seq: Seq, entry: Option<Entry>) {
        self.last.seq = seq;
        self.messages += 1;
        if let Some(Entry { body_len, arrival, .. }) = entry {
            self.bytes += u64::from(body_len);
            self.arrived = Some((self.arrived.map_or(arrival, |(first, _)| first), arrival));
        }
    }
}
