//! Runs whole nodes in one process, on a network whose delays and faults come from a seed. Set `SEED` to change it.

mod clients;
mod faults;
mod membership;
mod network;
mod world;
