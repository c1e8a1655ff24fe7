//! The links' metrics.

use crossdock_core::admin::LinkReport;
use metrics::{counter, describe_counter, describe_gauge, gauge};

use crate::spec::LinkKey;
use crate::status::{Kind, State};

const UP: &str = "crossdock_link_up";
const MESSAGES: &str = "crossdock_link_messages_total";
const RECEIVED: &str = "crossdock_link_received_total";

pub(crate) fn record(key: &LinkKey, report: &LinkReport) {
    describe_gauge!(UP, "Whether a link is connected, and not blocked.");
    describe_counter!(MESSAGES, "Messages that a link's destination has confirmed.");
    let name = match &key.upstream {
        Some((upstream, source)) => format!("{upstream}/{source} -> {}", key.name),
        None => key.name.clone(),
    };
    let labels = [("vhost", key.vhost.clone()), ("link", name), ("kind", key.kind.name().to_owned())];
    gauge!(UP, &labels).set(u8::from(report.state == State::Running));
    counter!(MESSAGES, &labels).absolute(report.forwarded);
    if key.kind == Kind::Bridge {
        describe_counter!(RECEIVED, "Messages that a bridge has brought from the remote broker.");
        counter!(RECEIVED, &labels).absolute(report.received);
    }
}
