use crossdock_core::{ChannelState, ConsumerId, Counters, Lease, Outcome, SeqMap, SharedCredit, Transaction};
use foldhash::HashMap;

use crate::confirms::Confirms;
use crate::content::Partial;
use crate::fault::{Code, Fault};
use crate::prefetch::PrefetchScope;

/// The state of one open channel.
#[derive(Default)]
pub(crate) struct Channel {
    /// We have sent `channel.close`, and ignore all but the answer.
    pub closing: bool,
    pub mode: Mode,
    pub partial: Option<Box<Partial>>,
    pub last_tag: u64,
    /// By delivery tag.
    pub unacked: SeqMap<Lease>,
    pub consumers: HashMap<String, ConsumerId>,
    /// For each consumer that starts from now on.
    pub prefetch: u16,
    pub prefetch_scope: PrefetchScope,
    pub shared_credit: Option<SharedCredit>,
    /// What an empty queue name stands for.
    pub last_queue: Option<String>,
    /// The consumer of direct replies, and the queue that it reads.
    pub replies: Option<(ConsumerId, String)>,
    /// Keeps it listed until it closes.
    pub listing: Option<crossdock_core::Channel>,
    pub counters: Counters,
    /// Whether it has been used since its last report.
    pub is_stale: bool,
}

#[derive(Default)]
pub(crate) enum Mode {
    #[default]
    Plain,
    Confirming(Confirms),
    Transacting(Box<Uncommitted>),
}

#[derive(Default)]
pub(crate) struct Uncommitted {
    pub transaction: Transaction,
    pub messages: u64,
    /// With their delivery tags, for a rollback.
    pub settles: Vec<(u64, Lease, Outcome)>,
}

impl Channel {
    pub(crate) fn queue_name(&self, given: &str) -> Result<String, Fault> {
        match (given, &self.last_queue) {
            ("", Some(last)) => Ok(last.clone()),
            ("", None) => Err(Code::NotFound.because("no previously declared queue: name one")),
            _ => Ok(given.to_owned()),
        }
    }

    pub(crate) fn uncommitted(&mut self) -> Result<Uncommitted, Fault> {
        match &mut self.mode {
            Mode::Transacting(uncommitted) => Ok(std::mem::take(uncommitted)),
            _ => Err(Code::PreconditionFailed.because("channel is not transactional: call tx.select first")),
        }
    }

    /// What the transaction had settled is unacknowledged again.
    pub(crate) fn roll_back(&mut self) -> Result<(), Fault> {
        let settles = self.uncommitted()?.settles;
        if !settles.is_empty() {
            let mut all: Vec<_> = self.unacked.iter().map(|(tag, &lease)| (tag, lease)).collect();
            all.extend(settles.into_iter().map(|(tag, lease, _)| (tag, lease)));
            all.sort_by_key(|&(tag, _)| tag);
            self.unacked = SeqMap::default();
            all.into_iter().for_each(|(tag, lease)| self.unacked.push(tag, lease));
        }
        Ok(())
    }

    pub(crate) fn list(&self, update: impl FnOnce(&mut ChannelState)) {
        if let Some(listing) = &self.listing {
            listing.report(update);
        }
    }

    fn report(&mut self) {
        self.is_stale = false;
        self.list(|state| {
            (state.counters, state.unacked) = (self.counters, self.unacked.len() as u64);
            state.prefetch = self.prefetch.into();
            match &self.mode {
                Mode::Plain => {}
                Mode::Confirming(confirms) => (state.confirms, state.unconfirmed) = (true, confirms.unanswered()),
                Mode::Transacting(open) => {
                    state.transactional = true;
                    (state.uncommitted, state.uncommitted_acks) = (open.messages, open.settles.len() as u64);
                }
            }
        });
    }

    /// Its consumers, and the ended ones whose messages it still holds.
    pub(crate) fn holders(&self) -> Vec<ConsumerId> {
        let mut holders: foldhash::HashSet<_> = self.consumers.values().copied().collect();
        holders.extend(self.unacked.iter().map(|(_, lease)| lease.consumer()));
        if let Mode::Transacting(uncommitted) = &self.mode {
            holders.extend(uncommitted.settles.iter().map(|(_, lease, _)| lease.consumer()));
        }
        holders.into_iter().collect()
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
            self.open[usize::from(number)].iter_mut().for_each(|channel| channel.report());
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
        let holds =
            |channel: &Option<Box<Channel>>| channel.as_ref().is_some_and(|open| open.holders().contains(&consumer));
        self.open.iter().position(holds).map(|number| number as u16)
    }

    pub(crate) fn set(&mut self, number: u16, channel: Option<Channel>) -> Option<Box<Channel>> {
        if self.open.len() <= usize::from(number) {
            self.open.resize_with(usize::from(number) + 1, || None);
        }
        std::mem::replace(&mut self.open[usize::from(number)], channel.map(Box::new))
    }
}
