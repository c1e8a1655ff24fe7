//! Counting a fair queue's messages by tenant, for operators. No count is kept, because a message can expire or be
//! dropped without its header being read.

use std::sync::Arc;

use super::fairness_in;
use super::survey::Survey;
use crate::shard::log::entry::MAIN;
use crate::shard::views::InspectView;
use crate::types::flow::{HeldBy, TenantId, TenantReport};
use crate::types::ids::QueueKey;
use crate::types::time::Timestamp;

/// A count is reused for this many times as long as it took, so that a page which polls for it costs little.
const REUSE_FACTOR: u64 = 10;
/// A count that takes less than this many milliseconds is not kept.
const WORTH_KEEPING: u64 = 50;

pub(crate) enum Census {
    Known(Vec<TenantReport>),
    Planned(CensusPlan),
}

pub(crate) struct CensusPlan {
    pub header: Arc<str>,
    pub started: Timestamp,
    /// For each lane, a survey that is to be made of the index, and a finished one of the labels in memory.
    pub lanes: Vec<(Survey, Survey)>,
}

impl InspectView<'_> {
    /// It covers the messages that are indexed.
    pub(crate) fn plan_census(&self, key: QueueKey) -> Census {
        let Some((queue, fairness, tenants)) =
            self.shard.queues.get(key).and_then(|queue| Some((queue, queue.fairness()?, queue.tenants()?)))
        else {
            return Census::Known(Vec::new());
        };
        let now = self.shard.cx.clock.now();
        if let Some((reports, _)) = fairness.census.as_ref().filter(|(_, until)| now < *until) {
            return Census::Known(reports.clone());
        }
        let plan = |lane_id| {
            let acks = &queue.delivery_state(MAIN, lane_id).acks;
            let end = tenants.known_below(lane_id);
            let saved_below = fairness.labels.saved_below(lane_id).min(end);
            let mut recent = Survey::new(lane_id, saved_below..end, acks);
            fairness.labels.blocks(lane_id).for_each(|block| recent.add_block(block));
            (Survey::new(lane_id, acks.ack_floor..saved_below, acks), recent)
        };
        let lanes = queue.lane_ids().map(plan).collect();
        Census::Planned(CensusPlan { header: fairness.labels.header.clone(), started: now, lanes })
    }

    /// How many of a tenant's messages are unacknowledged, and the limit that it is at.
    pub(crate) fn describe_tenant(&self, key: QueueKey, tenant: TenantId) -> (u64, Option<HeldBy>) {
        let tenants = self.shard.queues.get(key).and_then(|queue| queue.tenants());
        tenants.map_or((0, None), |tenants| tenants.describe(tenant, self.shard.cx.clock.now()))
    }

    pub(crate) fn keep_census(&mut self, key: QueueKey, started: Timestamp, reports: &[TenantReport]) {
        let now = self.shard.cx.clock.now();
        let took = now.saturating_sub(started);
        if let Some(fairness) = self.shard.queues.get_mut(key).and_then(|queue| fairness_in(&mut queue.flow)) {
            fairness.census = (took >= WORTH_KEEPING).then(|| (reports.to_vec(), now + REUSE_FACTOR * took));
        }
    }
}
