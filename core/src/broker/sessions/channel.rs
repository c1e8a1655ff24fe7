use parking_lot::Mutex;

use crate::broker::samples::Load;
use crate::types::ids::ConsumerId;
use crate::types::message::Table;
use crate::types::stats::Counters;

/// What an adapter tells operators about a channel.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ChannelState {
    pub confirms: bool,
    pub transactional: bool,
    pub prefetch: u32,
    pub shared_prefetch: u32,
    pub unacked: u64,
    pub unconfirmed: u64,
    /// Messages and settlements in the open transaction.
    pub uncommitted: u64,
    pub uncommitted_acks: u64,
    /// Each with its arguments.
    pub consumers: std::collections::BTreeMap<ConsumerId, Table>,
    pub counters: Counters,
}

impl ChannelState {
    pub(crate) fn load(&self) -> Load {
        Load { unacked: self.unacked, counters: self.counters, ..Load::default() }
    }
}

pub(crate) struct OpenChannel {
    /// Unlike the number, it is never reused.
    pub id: u64,
    pub number: u16,
    pub state: Mutex<ChannelState>,
}
