//! The state of a connection's channels.

use crossdock_core::{ChannelState, ConsumerId, Counters, Lease, SeqMap, SharedCredit};
use foldhash::HashMap;

use crate::confirms::Confirms;
use crate::fault::{Code, Fault};
use crate::partial::PartialMessage;
use crate::prefetch::PrefetchScope;
use crate::transaction::Uncommitted;

/// The state of one open channel.
#[derive(Default)]
pub(crate) struct Channel {
    /// The broker has sent `channel.close`, and ignores all but the answer.
    pub closing: bool,
    pub mode: Mode,
    pub partial: Option<Box<PartialMessage>>,
    pub last_tag: u64,
    /// Unacknowledged deliveries, by delivery tag.
    pub unacked: SeqMap<Lease>,
    pub consumers: HashMap<String, ConsumerId>,
    /// The prefetch limit of each consumer that starts from now on.
    pub prefetch: u16,
    pub prefetch_scope: PrefetchScope,
    pub shared_credit: Option<SharedCredit>,
    /// What an empty queue name stands for.
    pub last_queue: Option<String>,
    /// The consumer of direct replies, and the queue that it reads.
    pub replies: Option<(ConsumerId, String)>,
    /// Keeps the channel in the management API's listings until it closes.
    pub listing: Option<crossdock_core::Channel>,
    pub counters: Counters,
    /// Whether the channel has been used since its listing was last updated.
    pub is_stale: bool,
}

/// How a channel's publisher learns that its messages are safe.
#[derive(Default)]
pub(crate) enum Mode {
    #[default]
    Plain,
    Confirming(Confirms),
    Transacting(Box<Uncommitted>),
}

impl Channel {
    pub(crate) fn queue_name(&self, given: &str) -> Result<String, Fault> {
        match (given, &self.last_queue) {
            ("", Some(last)) => Ok(last.clone()),
            ("", None) => Err(Code::NotFound.because("no previously declared queue: name one")),
            _ => Ok(given.to_owned()),
        }
    }

    pub(crate) fn update_listing(&self, update: impl FnOnce(&mut ChannelState)) {
        if let Some(listing) = &self.listing {
            listing.report(update);
        }
    }

    fn report(&mut self) {
        self.is_stale = false;
        self.update_listing(|state| {
            state.counters = self.counters;
            state.unacked = self.unacked.len() as u64;
            state.prefetch = self.prefetch.into();
            match &self.mode {
                Mode::Plain => {}
                Mode::Confirming(confirms) => {
                    state.confirms = true;
                    state.unconfirmed = confirms.unconfirmed();
                }
                Mode::Transacting(open) => {
                    state.transactional = true;
                    state.uncommitted = open.messages;
                    state.uncommitted_acks = open.settles.len() as u64;
                }
            }
        });
    }

    /// The channel's consumers, and the cancelled ones whose messages it still holds.
    pub(crate) fn lease_holders(&self) -> Vec<ConsumerId> {
        let mut lease_holders: foldhash::HashSet<_> = self.consumers.values().copied().collect();
        lease_holders.extend(self.unacked.iter().map(|(_, lease)| lease.consumer()));
        if let Mode::Transacting(uncommitted) = &self.mode {
            lease_holders.extend(uncommitted.settles.iter().map(|(_, lease, _)| lease.consumer()));
        }
        lease_holders.into_iter().collect()
    }
}

/// A connection's channels, by number.
#[derive(Default)]
pub(crate) struct Channels {
    open: Vec<Option<Box<Channel>>>,
    stale: Vec<u16>,
}

impl Channels {
    #[inline]
    pub(crate) fn find(&mut self, number: u16) -> Option<&mut Channel> {
        let channel = self.open.get_mut(usize::from(number))?.as_deref_mut()?;
        if !channel.is_stale {
            channel.is_stale = true;
            self.stale.push(number);
        }
        Some(channel)
    }

    /// Brings the listings of the channels that have been used up to date.
    pub(crate) fn report(&mut self) {
        for number in self.stale.drain(..) {
            if let Some(channel) = &mut self.open[usize::from(number)] {
                channel.report();
            }
        }
    }

    #[inline]
    pub(crate) fn get(&mut self, number: u16) -> Result<&mut Channel, Fault> {
        self.find(number)
            .ok_or_else(|| Code::ChannelError.because(format!("channel {number} is not open: expected 'channel.open'")))
    }

    pub(crate) fn numbers(&self) -> Vec<u16> {
        (0..self.open.len()).filter(|&number| self.open[number].is_some()).map(|number| number as u16).collect()
    }

    /// The channel that holds a message of a consumer which has ended.
    pub(crate) fn holding_for(&self, consumer: ConsumerId) -> Option<u16> {
        let holds = |channel: &Option<Box<Channel>>| {
            channel.as_ref().is_some_and(|open| open.lease_holders().contains(&consumer))
        };
        self.open.iter().position(holds).map(|number| number as u16)
    }

    pub(crate) fn set(&mut self, number: u16, channel: Option<Channel>) -> Option<Box<Channel>> {
        if self.open.len() <= usize::from(number) {
            self.open.resize_with(usize::from(number) + 1, || None);
        }
        std::mem::replace(&mut self.open[usize::from(number)], channel.map(Box::new))
    }
}
