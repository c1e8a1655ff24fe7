//! Whole nodes in one process, on a network whose delays and faults come from a seed. `SEED` picks another.

mod clients;
mod faults;
mod membership;
mod network;
mod world;
