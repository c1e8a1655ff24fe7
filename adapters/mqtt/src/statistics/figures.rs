//! Turning the meters into topics and their texts.

use std::time::Instant;

use super::census::Census;
use super::{Meter, Meters};
use crate::topic;

const PREFIX: &str = "$SYS/broker";

/// The periods of the load averages, in minutes.
const PERIODS: [u32; 3] = [1, 5, 15];

/// The topics under `load` with their meters. That of dropped messages comes from the census.
const LOADS: [(&str, Option<Meter>); 9] = [
    ("messages/received", Some(Meter::PacketsReceived)),
    ("messages/sent", Some(Meter::PacketsSent)),
    ("publish/dropped", None),
    ("publish/received", Some(Meter::MessagesReceived)),
    ("publish/sent", Some(Meter::MessagesSent)),
    ("bytes/received", Some(Meter::BytesReceived)),
    ("bytes/sent", Some(Meter::BytesSent)),
    ("sockets", Some(Meter::Sockets)),
    ("connections", Some(Meter::Connections)),
];

/// The `$SYS` topics at one moment. They are always the same ones, in the same order.
#[derive(Default)]
pub struct Figures(Vec<Figure>);

#[derive(PartialEq)]
pub struct Figure {
    pub topic: String,
    pub text: String,
    /// The topic as a routing key.
    pub(crate) key: String,
}

impl Figures {
    /// Those that differ from `earlier` ones.
    pub fn changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a Figure> {
        self.0.iter().enumerate().filter(|&(at, figure)| earlier.0.get(at) != Some(figure)).map(|(_, figure)| figure)
    }

    fn put(&mut self, name: &str, value: impl ToString) {
        let topic = format!("{PREFIX}/{name}");
        self.0.push(Figure { key: topic::swap(&topic), topic, text: value.to_string() });
    }
}

/// What one sample needs to know of those before it.
pub(super) struct Sampler {
    started: Instant,
    sampled: Instant,
    loads: [Load; LOADS.len()],
    most_memory: u64,
    /// The census forgets a session that ends, and a counter must not fall.
    last_dropped: u64,
    dropped: u64,
}

/// Moving averages of a counter's growth in a minute.
#[derive(Clone, Copy, Default)]
struct Load {
    total: u64,
    averages: [f64; PERIODS.len()],
}

impl Load {
    fn advance(&mut self, total: u64, minutes: f64) {
        if minutes > 0.0 {
            let rate = (total - std::mem::replace(&mut self.total, total)) as f64 / minutes;
            for (average, period) in self.averages.iter_mut().zip(PERIODS) {
                *average = rate + (*average - rate) * (-minutes / f64::from(period)).exp();
            }
        }
    }
}

impl Sampler {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self { started: now, sampled: now, loads: Default::default(), most_memory: 0, last_dropped: 0, dropped: 0 }
    }

    pub(super) fn sample(&mut self, meters: &Meters, census: Census) -> Figures {
        let now = Instant::now();
        let minutes = (now - std::mem::replace(&mut self.sampled, now)).as_secs_f64() / 60.0;
        self.most_memory = self.most_memory.max(census.memory);
        self.dropped += census.dropped.saturating_sub(std::mem::replace(&mut self.last_dropped, census.dropped));
        let connected = meters.get(Meter::Connected);

        let mut figures = Figures::default();
        figures.put("version", concat!("crossdock version ", env!("CARGO_PKG_VERSION")));
        figures.put("uptime", format_args!("{} seconds", (now - self.started).as_secs()));
        for (name, value) in [
            ("clients/total", connected + census.disconnected),
            ("clients/maximum", meters.most_connected()),
            ("clients/inactive", census.disconnected),
            ("clients/disconnected", census.disconnected),
            ("clients/active", connected),
            ("clients/connected", connected),
            ("messages/stored", census.stored),
            ("messages/received", meters.get(Meter::PacketsReceived)),
            ("messages/sent", meters.get(Meter::PacketsSent)),
            ("store/messages/count", census.stored),
            ("store/messages/bytes", census.stored_bytes),
            ("subscriptions/count", meters.get(Meter::Subscriptions) + census.idle_subscriptions),
            ("shared_subscriptions/count", meters.get(Meter::SharedSubscriptions)),
            ("retained messages/count", census.retained),
            ("heap/current", census.memory),
            ("heap/maximum", self.most_memory),
            ("publish/messages/dropped", self.dropped),
            ("publish/messages/received", meters.get(Meter::MessagesReceived)),
            ("publish/messages/sent", meters.get(Meter::MessagesSent)),
            ("publish/bytes/received", meters.get(Meter::PayloadReceived)),
            ("publish/bytes/sent", meters.get(Meter::PayloadSent)),
            ("bytes/received", meters.get(Meter::BytesReceived)),
            ("bytes/sent", meters.get(Meter::BytesSent)),
        ] {
            figures.put(name, value);
        }
        for (load, (name, meter)) in self.loads.iter_mut().zip(LOADS) {
            load.advance(meter.map_or(self.dropped, |meter| meters.get(meter)), minutes);
            for (average, period) in load.averages.iter().zip(PERIODS) {
                figures.put(&format!("load/{name}/{period}min"), format_args!("{average:.2}"));
            }
        }
        figures
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn load_nears_a_steady_rate_sooner_over_the_shorter_period() {
        let mut load = Load::default();
        for minute in 1..=10 {
            load.advance(minute * 600, 1.0);
        }
        assert_eq!(load.averages.map(f64::round), [600.0, 519.0, 292.0]);
    }
}
