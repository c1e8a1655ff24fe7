//! Reading every stored message, and writing off those that cannot be read.

use super::catalog::Catalog;
use super::{Findings, Holder, Loss};
use crate::shard::{Entry, LoadKind};
use crate::store::{BrowsedEntry, Repair};
use crate::types::ids::{LaneId, QueueKey, Seq};
use crate::types::inspect::MessagePosition;

const AT_ONCE: usize = 1024;

pub(super) fn read_all(shards: &mut [Repair], catalog: &Catalog, findings: &mut Findings, acks: &dyn Fn(u64, u64)) {
    let mut lanes = Vec::new();
    for (number, salvage) in shards.iter_mut().enumerate() {
        for key in salvage.shard.queue_keys() {
            // A crash interrupted the deletion of any other, and the next start finishes that.
            let Some(holder) = catalog.holders.get(&key.id) else { continue };
            findings.queues += u64::from(!holder.is_exchange);
            let unmatched = salvage.gaps.unmatched.get(&key.id).filter(|&&count| count > 0);
            findings.returning.extend(unmatched.map(|&count| (holder.clone(), count)));
            let contents = (0..=LaneId::MAX).zip(salvage.shard.repair().lane_contents(key));
            lanes.extend(
                contents
                    .map(|(lane_id, (end, count, bytes))| (number, Lane { holder, key, lane_id, end, bytes }, count)),
            );
        }
    }
    let (mut done, total) = (0, lanes.iter().map(|&(.., count)| count).sum());
    for (number, lane, _) in lanes {
        lane.read(&mut shards[number], findings, &mut |count| {
            done += count;
            acks(done, total);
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
        let (mut next, mut most, mut unexplained) = (0, AT_ONCE, self.bytes);
        let (mut lost, mut losses) = (Vec::new(), Vec::<Loss>::new());
        let mut is_in_a_loss = false;
        while let Some(plan) =
            shard.inspect().plan_browse(self.key, self.lane_id, next..self.end, most, LoadKind::Bodies)
        {
            let seen = store.browse(plan);
            let Some(last) = seen.last() else { break };
            // One that cannot be read comes alone, and is seldom the only one.
            (next, most) = (last.seq + 1, if last.message.is_ok() { AT_ONCE } else { 1 });
            advance(seen.len() as u64);
            for BrowsedEntry { seq, entry, message, .. } in seen {
                let bytes = entry.map_or(0, |entry| u64::from(entry.body_len));
                unexplained = unexplained.saturating_sub(bytes);
                let Err(problem) = message else {
                    (findings.messages, findings.bytes, is_in_a_loss) =
                        (findings.messages + 1, findings.bytes + bytes, false);
                    continue;
                };
                if !std::mem::replace(&mut is_in_a_loss, true) {
                    let (holder, first) = (self.holder.clone(), MessagePosition { lane_id: self.lane_id, seq });
                    losses.push(Loss { holder, first, last: first, messages: 0, bytes: 0, arrived: None, problem });
                }
                losses.last_mut().into_iter().for_each(|loss| loss.add(seq, entry));
                lost.push((seq, entry));
            }
        }
        for (seq, entry) in lost {
            // Only the lane's total tells the size of those that the index has lost.
            let bytes = if entry.is_none() { std::mem::take(&mut unexplained) } else { 0 };
            shard.repair().drop_unreadable(self.key, self.lane_id, seq, entry, bytes);
        }
        findings.losses.append(&mut losses);
    }
}

impl Loss {
    fn add(&mut self, seq: Seq, entry: Option<Entry>) {
        (self.last.seq, self.messages) = (seq, self.messages + 1);
        if let Some(Entry { body_len, arrival, .. }) = entry {
            self.bytes += u64::from(body_len);
            self.arrived = Some((self.arrived.map_or(arrival, |(first, _)| first), arrival));
        }
    }
}
