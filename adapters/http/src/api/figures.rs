//! Counts with their rates, under RabbitMQ's names.

use crossdock_core::Counters;
use crossdock_core::admin::{Load, Traffic, Trend};
use serde::Serialize;

use crate::listing::Fields;

#[derive(Serialize)]
struct Details {
    rate: f64,
}

/// Writes `name`, and its rate under `name_details`.
macro_rules! put_figure {
    ($fields:expr, $name:literal, $trend:expr, $figure:expr) => {
        put($fields, $name, concat!($name, "_details"), $trend, $figure)
    };
}

fn put<T>(fields: &mut Fields<'_>, name: &str, details: &str, trend: &Trend<T>, figure: impl Fn(&T) -> u64) {
    fields.put(name, figure(&trend.now));
    // Towards the larger figure, so that a trickle does not show as a standstill.
    let rate = trend.rate(figure);
    fields.put(details, Details { rate: ((rate.abs() * 10.0).ceil() / 10.0).copysign(rate) });
}

pub(super) fn put_depths(fields: &mut Fields<'_>, load: &Trend<Load>) {
    put_figure!(fields, "messages", load, Load::messages);
    put_figure!(fields, "messages_ready", load, |load| load.ready);
    put_figure!(fields, "messages_unacknowledged", load, |load| load.unacked);
    fields.put("messages_dlx", load.now.dead_letters);
}

pub(super) fn put_bytes(fields: &mut Fields<'_>, traffic: &Trend<Traffic>) {
    put_figure!(fields, "recv_oct", traffic, |traffic| traffic.bytes_received);
    put_figure!(fields, "send_oct", traffic, |traffic| traffic.bytes_sent);
}

/// Of a queue or a channel. One that has seen no message has none, as in RabbitMQ.
pub(super) fn put_message_stats(fields: &mut Fields<'_>, load: &Trend<Load>) {
    if load.now.counters != Counters::default() {
        fields.put_object("message_stats", |fields| {
            put_figure!(fields, "publish", load, |load| load.counters.published);
            put_deliveries(fields, load);
        });
    }
}

/// Of a vhost or the broker, where a message counts as published once, however many queues it reaches.
pub(super) fn put_total_message_stats(fields: &mut Fields<'_>, load: &Trend<Load>, traffic: &Trend<Traffic>) {
    fields.put_object("message_stats", |fields| {
        put_figure!(fields, "publish", traffic, |traffic| traffic.published);
        put_figure!(fields, "unroutable", traffic, |traffic| traffic.unroutable);
        put_deliveries(fields, load);
    });
}

fn put_deliveries(fields: &mut Fields<'_>, load: &Trend<Load>) {
    put_figure!(fields, "deliver", load, |load| load.counters.delivered);
    put_figure!(fields, "deliver_no_ack", load, |load| load.counters.delivered_auto_ack);
    put_figure!(fields, "get", load, |load| load.counters.fetched);
    put_figure!(fields, "get_no_ack", load, |load| load.counters.fetched_auto_ack);
    put_figure!(fields, "get_empty", load, |load| load.counters.fetched_empty);
    put_figure!(fields, "deliver_get", load, |Load { counters, .. }| {
        counters.delivered + counters.delivered_auto_ack + counters.fetched + counters.fetched_auto_ack
    });
    put_figure!(fields, "redeliver", load, |load| load.counters.redelivered);
    put_figure!(fields, "ack", load, |load| load.counters.acked);
}
