//! The real core and store on a fake disk and clock, with no workers of their own: a seed decides what happens next,
//! including which worker moves, when the disk fills up, when the wall clock steps, which bit flips and at
//! which write the power fails.
//!
//! Each run takes some fixed seeds and some fresh ones. `SIM_SEEDS=500..1000 cargo test -p crossdock-core simulation`
//! takes those.

mod budget;
mod clocks;
mod costs;
mod flow;
mod machine;
mod model;
mod order_keys;
mod partitions;
mod random;
mod reclaiming;
mod run;
mod scenarios;
mod time;
mod topic;
