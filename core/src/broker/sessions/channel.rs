//! The state of a connection's channels, as operators see it.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::broker::samples::Load;
use crate::types::ids::ConsumerId;
use crate::types::message::Table;
use crate::types::stats::Counters;

/// What an adapter tells operators about a channel.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChannelState {
    pub confirms: bool,
    pub transactional: bool,
    pub prefetch: u32,
    pub shared_prefetch: u32,
    pub unacked: u64,
    pub unconfirmed: u64,
    /// Messages in the open transaction.
    pub uncommitted: u64,
    /// Acknowledgements in the open transaction.
    pub uncommitted_acks: u64,
    /// The channel's consumers, each with its arguments.
    pub consumers: std::collections::BTreeMap<ConsumerId, Table>,
    pub counters: Counters,
}

impl ChannelState {
    pub(crate) fn load(&self) -> Load {
        Load { unacked: self.unacked, counters: self.counters, ..Load::default() }
    }
}

pub(crate) struct OpenChannel {
    /// Identifies the channel. Unlike `number`, it is never reused.
    pub id: u64,
    pub number: u16,
    pub state: Mutex<ChannelState>,
}
