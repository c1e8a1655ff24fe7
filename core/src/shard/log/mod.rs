//! A shard's log as the shard sees it: commands, frames, caches, checkpoints and replication. `store` has the files.

pub(super) mod cache;
pub(super) mod checkpoint;
pub(super) mod command;
pub(super) mod entry;
pub(super) mod journal;
pub(super) mod loading;
pub(super) mod repair;
pub(super) mod replication;
pub(super) mod rows;
pub(super) mod unsaved;
pub(super) mod waiters;
pub(super) mod writing;
