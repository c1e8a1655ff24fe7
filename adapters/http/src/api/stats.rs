//! Counters and their rates, under RabbitMQ's names.

use std::slice;

use crossdock_core::Counters;
use crossdock_core::admin::{Figures, Load, Traffic, Trend};
use serde::Serialize;

use super::history::{Charts, Samples};
use crate::listing::Fields;

#[derive(Serialize)]
struct Details {
    rate: f64,
    #[serde(flatten)]
    past: Option<Past>,
}

#[derive(Serialize)]
struct Past {
    samples: Vec<Sample>,
    avg: f64,
    avg_rate: f64,
}

#[derive(Serialize)]
struct Sample {
    sample: u64,
    timestamp: u64,
}

impl Past {
    fn of(samples: &Option<Samples>, read: impl Fn(&Figures) -> u64) -> Option<Self> {
        let samples =
            samples.as_ref()?.iter().map(|(timestamp, it)| Sample { sample: read(it), timestamp: *timestamp });
        let samples: Vec<_> = samples.collect();
        let avg = samples.iter().map(|it| it.sample as f64).sum::<f64>() / samples.len().max(1) as f64;
        let avg_rate = match &samples[..] {
            [new, .., old] => (new.sample as f64 - old.sample as f64) * 1000.0 / (new.timestamp - old.timestamp) as f64,
            _ => 0.0,
        };
        Some(Self { samples, avg, avg_rate })
    }
}

/// Writes `name`, and its rate under `name_details`. Both are summed over the trends.
macro_rules! put_stat {
    ($fields:expr, $name:literal, $trend:expr, $read_stat:expr) => {
        put($fields, ($name, concat!($name, "_details")), $trend, $read_stat, None)
    };
    ($fields:expr, $name:literal, $trend:expr, $read_stat:expr, $samples:expr, $figure:ident) => {
        put($fields, ($name, concat!($name, "_details")), $trend, $read_stat, Past::of(&$samples, |it| it.$figure))
    };
}

fn put<T>(
    fields: &mut Fields<'_>,
    (name, details): (&str, &str),
    trends: &[Trend<T>],
    read_stat: impl Fn(&T) -> u64,
    past: Option<Past>,
) {
    fields.put(name, trends.iter().map(|trend| read_stat(&trend.now)).sum::<u64>());
    let rate = trends.iter().fold(0.0, |rate, trend| rate + trend.rate(&read_stat));
    // Round away from zero, so that a very low rate does not show as 0.
    fields.put(details, Details { rate: ((rate.abs() * 10.0).ceil() / 10.0).copysign(rate), past });
}

pub(super) fn put_depths(fields: &mut Fields<'_>, load: &Trend<Load>, charts: &Charts) {
    let trends = slice::from_ref(load);
    put_stat!(fields, "messages", trends, Load::messages, charts.lengths, messages);
    put_stat!(fields, "messages_ready", trends, |load| load.ready, charts.lengths, ready);
    put_stat!(fields, "messages_unacknowledged", trends, |load| load.unacked, charts.lengths, unacked);
    fields.put("messages_dlx", load.now.dead_letters);
    fields.put("messages_retrying", load.now.retrying);
}

/// Like [`put_depths`], for a vhost or the broker.
pub(super) fn put_total_depths(fields: &mut Fields<'_>, load: &Trend<Load>, charts: &Charts) {
    put_depths(fields, load, charts);
    put_stat!(fields, "messages_in_streams", slice::from_ref(load), |load| load.in_streams, charts.lengths, in_streams);
}

pub(super) fn put_lag(fields: &mut Fields<'_>, load: &Trend<Load>, charts: &Charts) {
    put_stat!(fields, "worst_lag", slice::from_ref(load), |load| load.worst_lag, charts.lengths, worst_lag);
}

pub(super) fn put_bytes(fields: &mut Fields<'_>, traffic: &[Trend<Traffic>]) {
    put_stat!(fields, "recv_oct", traffic, |traffic| traffic.bytes_received);
    put_stat!(fields, "send_oct", traffic, |traffic| traffic.bytes_sent);
}

/// Writes the `message_stats` of a queue or a channel. They are absent until it has seen a message, as in RabbitMQ.
pub(super) fn put_message_stats(fields: &mut Fields<'_>, load: &Trend<Load>, charts: &Charts) {
    if load.now.counters != Counters::default() || charts.rates.is_some() {
        fields.put_object("message_stats", |fields| {
            put_stat!(
                fields,
                "publish",
                slice::from_ref(load),
                |load| load.counters.published,
                charts.rates,
                published
            );
            put_deliveries(fields, load, charts);
        });
    }
}

/// Writes the `message_stats` of a vhost or the broker. A message counts as published once, however many queues it
/// reaches.
pub(super) fn put_total_message_stats(
    fields: &mut Fields<'_>,
    load: &Trend<Load>,
    traffic: &[Trend<Traffic>],
    charts: &Charts,
) {
    fields.put_object("message_stats", |fields| {
        put_stat!(fields, "publish", traffic, |traffic| traffic.published, charts.rates, published);
        put_stat!(fields, "unroutable", traffic, |traffic| traffic.unroutable);
        put_deliveries(fields, load, charts);
    });
}

pub(super) fn deliveries(load: &Load) -> u64 {
    Figures::from(load).delivered
}

fn put_deliveries(fields: &mut Fields<'_>, load: &Trend<Load>, charts: &Charts) {
    let load = slice::from_ref(load);
    put_stat!(fields, "deliver", load, |load| load.counters.delivered);
    put_stat!(fields, "deliver_no_ack", load, |load| load.counters.delivered_auto_ack);
    put_stat!(fields, "get", load, |load| load.counters.fetched);
    put_stat!(fields, "get_no_ack", load, |load| load.counters.fetched_auto_ack);
    put_stat!(fields, "get_empty", load, |load| load.counters.fetched_empty);
    put_stat!(fields, "deliver_get", load, deliveries, charts.rates, delivered);
    put_stat!(fields, "redeliver", load, |load| load.counters.redelivered, charts.rates, redelivered);
    put_stat!(fields, "ack", load, |load| load.counters.acked, charts.rates, acked);
}
