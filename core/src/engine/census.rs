//! Finding a fair queue's largest tenants. It blocks.

use std::cmp::Reverse;
use std::io;

use super::Engine;
use crate::shard::{Census, CensusPlan, Survey};
use crate::types::flow::{NO_TENANT, TenantId, TenantReport, tenant_name};
use crate::types::hash::HashMap;
use crate::types::ids::{LaneId, QueueKey, Seq};

const LARGEST_TENANTS: usize = 20;
/// A longer value is cut off.
const MAX_NAME_BYTES: usize = 255;

/// A tenant's messages, and where to find two of them. Labels are hashes, so its name is read from one.
struct Count {
    messages: u64,
    lane_id: LaneId,
    samples: [Seq; 2],
}

impl Engine {
    /// The largest first. Empty unless the queue is fair.
    pub(crate) fn largest_tenants(&self, queue: QueueKey) -> io::Result<Vec<TenantReport>> {
        let CensusPlan { header, started, lanes } = match self.with(|shard| shard.inspect().plan_census(queue)) {
            Census::Known(reports) => return Ok(reports),
            Census::Planned(plan) => plan,
        };
        let mut counts = HashMap::default();
        for (mut saved, mut recent) in lanes {
            let end = saved.seqs.end;
            while !saved.seqs.is_empty() {
                self.store.index.survey(queue.id, &mut saved)?;
                add_up(&mut saved, &mut counts);
                saved.seqs = saved.seqs.end..end;
            }
            add_up(&mut recent, &mut counts);
        }
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_unstable_by_key(|(_, count)| (Reverse(count.messages), count.samples));
        let report = |&(tenant, ref count): &(TenantId, Count)| {
            // A tenant whose samples have both gone meanwhile is left out.
            let name = if tenant == NO_TENANT { None } else { Some(self.read_name(queue, count, &header)?) };
            let (unacked, held_by) = self.with(|shard| shard.inspect().describe_tenant(queue, tenant));
            Some(TenantReport { name, messages: count.messages, unacked: unacked.min(count.messages), held_by })
        };
        let reports: Vec<_> = counts.iter().take(LARGEST_TENANTS).filter_map(report).collect();
        self.with(|shard| shard.inspect().keep_census(queue, started, &reports));
        Ok(reports)
    }

    fn read_name(&self, queue: QueueKey, count: &Count, header: &str) -> Option<String> {
        let name = count.samples.iter().find_map(|&seq| {
            let message = self.browse(queue, count.lane_id, seq..seq + 1).pop()?.message.ok()?;
            tenant_name(&message, header, &self.environment.dialects)
        })?;
        Some(String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_BYTES)]).into_owned())
    }
}

fn add_up(survey: &mut Survey, counts: &mut HashMap<TenantId, Count>) {
    let lane_id = survey.lane_id;
    for (tenant, share) in survey.found.drain() {
        let before = counts.get(&tenant).map_or(0, |count| count.messages);
        let samples = [share.seqs.end - 1, share.seqs.start];
        counts.insert(tenant, Count { messages: before + share.messages, lane_id, samples });
    }
}
