//! Plain data that every layer uses: errors, ids, messages, options and metrics. It imports no other layer.

pub(super) mod budget;
pub(super) mod codec;
pub(super) mod credit;
pub(super) mod delivery;
pub(super) mod error;
pub(super) mod histogram;
pub(super) mod ids;
pub(super) mod inspect;
pub(super) mod intake;
mod machine;
pub(super) mod mailbox;
pub(super) mod message;
pub(super) mod names;
pub(super) mod options;
pub(super) mod pattern;
pub(super) mod peer;
pub(super) mod queue_config;
pub(super) mod seq_map;
pub(super) mod shard_id;
pub(super) mod share;
pub(super) mod shortage;
pub(super) mod spec;
pub(super) mod stats;
pub(super) mod time;
pub(super) mod topic;
