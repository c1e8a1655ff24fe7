//! One client's counters, which are added to its protocol's meters in batches.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::Client;
use crate::broker::meters::{COUNTS, Count, ProtocolMeters};
use crate::types::delivery::Event;
use crate::types::histogram::SIZES;

pub(super) struct LocalCounters {
    meters: Arc<ProtocolMeters>,
    is_connection: bool,
    counts: [u32; COUNTS],
    sizes: [u32; SIZES.len() + 1],
    bytes: u64,
    /// Messages whose confirm is still to come. Other things are confirmed too, and must not count.
    unconfirmed: u32,
    /// One message at a time is timed, so that a batch reads the clock twice and not for each message.
    probe: Option<(u64, Instant)>,
}

impl LocalCounters {
    pub(super) fn new(meters: Arc<ProtocolMeters>, is_connection: bool) -> Self {
        meters.counts[Count::ConnectionsOpened as usize].fetch_add(is_connection.into(), Relaxed);

        Self {
            meters,
            is_connection,
            counts: Default::default(),
            sizes: Default::default(),
            bytes: 0,
            unconfirmed: 0,
            probe: None,
        }
    }

    #[inline]
    pub(super) fn add(&mut self, what: Count, count: u32) {
        self.counts[what as usize] = self.counts[what as usize].wrapping_add(count);
    }

    #[inline]
    pub(super) fn published(&mut self, body_len: usize, queues: usize, token: Option<u64>) {
        let size = body_len as u64;
        self.sizes[SIZES.iter().position(|&bound| size <= bound).unwrap_or(SIZES.len())] += 1;
        self.bytes += size;
        match queues {
            0 => self.add(Count::UnroutableDropped, 1),
            _ => self.add(Count::Routed, queues as u32),
        }
        if let Some(token) = token {
            self.add(Count::ConfirmsAsked, 1);
            self.unconfirmed = self.unconfirmed.saturating_add(1);
            self.probe.get_or_insert_with(|| (token, Instant::now()));
        }
    }

    /// Counts the last unroutable message as returned to its publisher.
    pub(super) fn returned(&mut self) {
        let dropped = &mut self.counts[Count::UnroutableDropped as usize];
        *dropped = dropped.saturating_sub(1);
        self.add(Count::UnroutableReturned, 1);
    }

    #[inline]
    pub(super) fn count_events(&mut self, events: &[Event]) {
        for event in events {
            match event {
                Event::Delivery(_) => self.add(Count::Delivered, 1),
                Event::Confirmed(tokens) => self.count_confirms(Count::Confirmed, tokens.clone()),
                Event::Refused(token) => self.count_confirms(Count::Refused, *token..token + 1),
                _ => {}
            }
        }
        if !events.is_empty() {
            self.report();
        }
    }

    pub(super) fn count_confirms(&mut self, how: Count, tokens: std::ops::Range<u64>) {
        let count = (tokens.end - tokens.start).min(self.unconfirmed.into()) as u32;
        self.unconfirmed -= count;
        self.add(how, count);
        if let Some((_, since)) = self.probe.take_if(|(token, _)| tokens.contains(token)) {
            self.meters.confirm_times.add_time(since.elapsed());
        }
    }

    pub(super) fn report(&mut self) {
        let pour = |from: &mut [u32], into: &[AtomicU64]| {
            for (count, total) in from.iter_mut().zip(into).filter(|(count, _)| **count > 0) {
                total.fetch_add(mem::take(count).into(), Relaxed);
            }
        };
        pour(&mut self.counts, &self.meters.counts);
        pour(&mut self.sizes, &self.meters.sizes.counts);
        if self.bytes > 0 {
            self.meters.sizes.sum.fetch_add(mem::take(&mut self.bytes), Relaxed);
        }
    }
}

// A topic's calls run side by side, so they add to the meters at once.
impl Client {
    pub(crate) fn count(&self, what: Count, count: usize) {
        self.counters.meters.counts[what as usize].fetch_add(count as u64, Relaxed);
    }

    pub(crate) fn count_sent(&self, body_lens: impl Iterator<Item = usize>, since: Instant) {
        let mut counters = LocalCounters::new(self.counters.meters.clone(), false);
        for len in body_lens {
            counters.published(len, 1, Some(0));
        }
        self.session.meters.published.fetch_add(counters.unconfirmed.into(), Relaxed);
        counters.probe = Some((0, since));
        counters.count_confirms(Count::Confirmed, 0..u64::MAX);
    }
}

impl Drop for LocalCounters {
    fn drop(&mut self) {
        self.add(Count::ConnectionsClosed, self.is_connection.into());
        self.report();
    }
}
