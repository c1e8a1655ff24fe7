//! What a shard shows to operators: statistics, messages, traces and incidents.

pub(super) mod browse;
mod demand;
pub(super) mod incidents;
mod stats;
pub(super) mod trace;
