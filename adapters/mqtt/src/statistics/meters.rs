//! Counting what MQTT clients do. A connection counts for itself, and adds to the broker's totals once for each batch.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Statistics;

#[derive(Clone, Copy)]
pub(crate) enum Meter {
    PacketsReceived,
    PacketsSent,
    BytesReceived,
    BytesSent,
    MessagesReceived,
    MessagesSent,
    PayloadReceived,
    PayloadSent,
    Connections,
    Sockets,
    // These go down too.
    Connected,
    Subscriptions,
    SharedSubscriptions,
}

const METERS: usize = Meter::SharedSubscriptions as usize + 1;
/// The meters that change with each packet come first.
const PER_PACKET: usize = Meter::PayloadSent as usize + 1;

#[derive(Default)]
pub(crate) struct Meters {
    values: [AtomicU64; METERS],
    most_connected: AtomicU64,
}

impl Meters {
    pub(crate) fn add(&self, meter: Meter, count: u64) {
        self.values[meter as usize].fetch_add(count, Relaxed);
    }

    pub(super) fn get(&self, meter: Meter) -> u64 {
        self.values[meter as usize].load(Relaxed)
    }

    pub(super) fn most_connected(&self) -> u64 {
        self.most_connected.load(Relaxed)
    }
}

/// What one connection has not added to the [`Meters`] yet. The connection counts as connected until this is dropped.
pub(crate) struct Tally {
    statistics: Statistics,
    counts: [u64; PER_PACKET],
    /// What [`Self::report`] was last given.
    written: u64,
    subscriptions: [u32; 2],
}

impl Tally {
    /// Counts a CONNECT of this size, and its CONNACK.
    pub(crate) fn new(statistics: &Statistics, connect_len: usize) -> Box<Self> {
        let meters = statistics.meters();
        meters.add(Meter::Connections, 1);
        meters.add(Meter::Connected, 1);
        meters.most_connected.fetch_max(meters.get(Meter::Connected), Relaxed);
        let mut tally = Self { statistics: statistics.clone(), counts: [0; _], written: 0, subscriptions: [0; 2] };
        tally.packet_received(connect_len);
        tally.packet_sent();
        Box::new(tally)
    }

    #[inline]
    fn add(&mut self, meter: Meter, count: usize) {
        self.counts[meter as usize] += count as u64;
    }

    #[inline]
    pub(crate) fn packet_received(&mut self, len: usize) {
        self.add(Meter::PacketsReceived, 1);
        self.add(Meter::BytesReceived, len);
    }

    #[inline]
    pub(crate) fn message_received(&mut self, payload_len: usize) {
        self.add(Meter::MessagesReceived, 1);
        self.add(Meter::PayloadReceived, payload_len);
    }

    #[inline]
    pub(crate) fn packet_sent(&mut self) {
        self.add(Meter::PacketsSent, 1);
    }

    #[inline]
    pub(crate) fn message_sent(&mut self, payload_len: usize) {
        self.packet_sent();
        self.add(Meter::MessagesSent, 1);
        self.add(Meter::PayloadSent, payload_len);
    }

    /// Adds to the totals. It is given all bytes written so far, and the plain and shared subscriptions there are now.
    pub(crate) fn report(&mut self, written: u64, subscriptions: [u32; 2]) {
        self.counts[Meter::BytesSent as usize] += written - std::mem::replace(&mut self.written, written);
        let meters = self.statistics.meters();
        for (count, total) in self.counts.iter_mut().zip(&meters.values).filter(|(count, _)| **count > 0) {
            total.fetch_add(std::mem::take(count), Relaxed);
        }
        let before = std::mem::replace(&mut self.subscriptions, subscriptions);
        if before != subscriptions {
            for (index, meter) in [Meter::Subscriptions, Meter::SharedSubscriptions].into_iter().enumerate() {
                meters.add(meter, u64::from(subscriptions[index]).wrapping_sub(before[index].into()));
            }
        }
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.report(self.written, [0; 2]);
        self.statistics.meters().values[Meter::Connected as usize].fetch_sub(1, Relaxed);
    }
}
