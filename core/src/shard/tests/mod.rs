//! The rules of queues, tested on a shard alone: no disk, no runtime, and a clock that moves only when a test says so.

mod checkpoints;
mod consumers;
mod flow;
mod harness;
mod limits;
mod order_keys;
mod priorities;
mod properties;
mod retries;
mod topics;
mod ttl;
