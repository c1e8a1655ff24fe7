//! Counters and their rates, under RabbitMQ's names.

use std::slice;

use crossdock_core::Counters;
use crossdock_core::admin::{Load, Traffic, Trend};
use serde::Serialize;

use crate::listing::Fields;

#[derive(Serialize)]
struct Details {
    rate: f64,
}

/// Writes `name`, and its rate under `name_details`. Both are summed over the trends.
macro_rules! put_stat {
    ($fields:expr, $name:literal, $trend:expr, $read_stat:expr) => {
        put($fields, $name, concat!($name, "_details"), $trend, $read_stat)
    };
}

fn put<T>(fields: &mut Fields<'_>, name: &str, details: &str, trends: &[Trend<T>], read_stat: impl Fn(&T) -> u64) {
    fields.put(name, trends.iter().map(|trend| read_stat(&trend.now)).sum::<u64>());
    let rate = trends.iter().fold(0.0, |rate, trend| rate + trend.rate(&read_stat));
    // Round away from zero, so that a very low rate does not show as 0.
    fields.put(details, Details { rate: ((rate.abs() * 10.0).ceil() / 10.0).copysign(rate) });
}

pub(super) fn put_depths(fields: &mut Fields<'_>, load: &Trend<Load>) {
    let trends = slice::from_ref(load);
    put_stat!(fields, "messages", trends, Load::messages);
    put_stat!(fields, "messages_ready", trends, |load| load.ready);
    put_stat!(fields, "messages_unacknowledged", trends, |load| load.unacked);
    fields.put("messages_dlx", load.now.dead_letters);
}

pub(super) fn put_bytes(fields: &mut Fields<'_>, traffic: &[Trend<Traffic>]) {
    put_stat!(fields, "recv_oct", traffic, |traffic| traffic.bytes_received);
    put_stat!(fields, "send_oct", traffic, |traffic| traffic.bytes_sent);
}

/// Writes the `message_stats` of a queue or a channel. They are absent until it has seen a message, as in RabbitMQ.
pub(super) fn put_message_stats(fields: &mut Fields<'_>, load: &Trend<Load>) {
    if load.now.counters != Counters::default() {
        fields.put_object("message_stats", |fields| {
            put_stat!(fields, "publish", slice::from_ref(load), |load| load.counters.published);
            put_deliveries(fields, load);
        });
    }
}

/// Writes the `message_stats` of a vhost or the broker. A message counts as published once, however many queues it
/// reaches.
pub(super) fn put_total_message_stats(fields: &mut Fields<'_>, load: &Trend<Load>, traffic: &[Trend<Traffic>]) {
    fields.put_object("message_stats", |fields| {
        put_stat!(fields, "publish", traffic, |traffic| traffic.published);
        put_stat!(fields, "unroutable", traffic, |traffic| traffic.unroutable);
        put_deliveries(fields, load);
    });
}

fn put_deliveries(fields: &mut Fields<'_>, load: &Trend<Load>) {
    let load = slice::from_ref(load);
    put_stat!(fields, "deliver", load, |load| load.counters.delivered);
    put_stat!(fields, "deliver_no_ack", load, |load| load.counters.delivered_auto_ack);
    put_stat!(fields, "get", load, |load| load.counters.fetched);
    put_stat!(fields, "get_no_ack", load, |load| load.counters.fetched_auto_ack);
    put_stat!(fields, "get_empty", load, |load| load.counters.fetched_empty);
    put_stat!(fields, "deliver_get", load, |Load { counters, .. }| {
        counters.delivered + counters.delivered_auto_ack + counters.fetched + counters.fetched_auto_ack
    });
    put_stat!(fields, "redeliver", load, |load| load.counters.redelivered);
    put_stat!(fields, "ack", load, |load| load.counters.acked);
}
