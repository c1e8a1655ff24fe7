//! The events of queues, exchanges and bindings.

use super::{Notice, report};
use crate::broker::topology::Queue;
use crate::types::message::Value;
use crate::types::queue_config::QueueKind;
use crate::types::spec::{Binding, Destination, ExchangeSpec};

fn of_queue(key: &'static str, queue: &Queue) -> Notice {
    let kind = match queue.config.kind {
        QueueKind::Quorum => "rabbit_quorum_queue",
        QueueKind::Stream => "rabbit_stream_queue",
        _ => "rabbit_classic_queue",
    };
    Notice::new(key).text("vhost", &queue.config.vhost).text("name", &queue.spec.name).text("type", kind)
}

pub(crate) fn queue_created(queue: &Queue) {
    if !queue.is_for_replies() {
        report(|| {
            of_queue("queue.created", queue)
                .flag("durable", queue.spec.durable)
                .flag("auto_delete", queue.spec.auto_delete)
                .flag("exclusive", queue.spec.exclusive)
                .with("arguments", Value::Table(queue.spec.arguments.clone()))
        });
    }
}

pub(crate) fn queue_deleted(queue: &Queue) {
    if !queue.is_for_replies() {
        report(|| of_queue("queue.deleted", queue));
    }
}

pub(crate) fn exchange_created(vhost: &str, spec: &ExchangeSpec) {
    report(|| {
        Notice::new("exchange.created")
            .text("vhost", vhost)
            .text("name", &spec.name)
            .text("type", &spec.kind)
            .flag("durable", spec.durable)
            .flag("auto_delete", spec.auto_delete)
            .flag("internal", spec.internal)
            .with("arguments", Value::Table(spec.arguments.clone()))
    });
}

pub(crate) fn exchange_deleted(vhost: &str, name: &str) {
    report(|| Notice::new("exchange.deleted").text("vhost", vhost).text("name", name));
}

pub(crate) fn binding_created(vhost: &str, binding: &Binding) {
    report(|| of_binding("binding.created", vhost, binding));
}

pub(crate) fn binding_deleted(vhost: &str, binding: &Binding) {
    report(|| of_binding("binding.deleted", vhost, binding));
}

fn of_binding(key: &'static str, vhost: &str, binding: &Binding) -> Notice {
    let kind = if matches!(binding.destination, Destination::Queue(_)) { "queue" } else { "exchange" };
    Notice::new(key)
        .text("vhost", vhost)
        .text("source_name", &binding.source)
        .text("source_kind", "exchange")
        .text("destination_name", binding.destination.name())
        .text("destination_kind", kind)
        .text("routing_key", &binding.key)
        .with("arguments", Value::Table(binding.arguments.clone()))
}
