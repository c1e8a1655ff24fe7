pub(super) mod browse;
mod demand;
pub(super) mod incidents;
mod stats;
pub(super) mod trace;
