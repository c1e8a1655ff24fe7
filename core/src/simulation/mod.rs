//! The real core and store on a fake disk and clock, with no workers of their own: a seed decides what happens next,
//! including which worker moves, when the disk fills up, which bit flips and at which write the power fails.
//!
//! `SIM_SEEDS=500..1000 cargo test -p crossdock-core simulation` tries other seeds.

mod machine;
mod model;
mod random;
mod run;
mod scenarios;
mod topic;
