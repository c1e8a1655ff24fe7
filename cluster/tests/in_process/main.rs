//! Runs whole nodes in one process, with real threads and disks. `simulation/` covers far more faults, without them.

mod clients;
mod faults;
mod membership;
mod network;
mod world;
