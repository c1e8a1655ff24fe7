//! MQTT bridges. The far broker is an embedded rumqttd, or a second crossdock for what rumqttd lacks.

mod far;
mod outages;
mod settings;
mod topics;

use std::fmt::Display;
use std::io::Write;

use crossdock_tests::{Broker, Settings, eventually_eq};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::mqtt::device::{Device, text};
use crate::support::api::Api;

const STATE: &str = "$SYS/broker/connection/site/state";

/// The settings of a bridge named `cloud`, whose client id is `site`.
struct BridgeFile(NamedTempFile);

impl BridgeFile {
    fn new(address: impl Display, more: &str) -> Self {
        let mut file = NamedTempFile::new().unwrap();
        let delays = "reconnect_delay = '20ms'\nmax_reconnect_delay = '50ms'";
        write!(file, "[bridges.cloud]\naddress = '{address}'\nclient_id = 'site'\n{delays}\n{more}").unwrap();
        Self(file)
    }

    fn settings(&self) -> Settings {
        Settings::default().flag("--config", self.0.path().display())
    }

    fn start(&self) -> Broker {
        Broker::start_with(self.settings())
    }
}

#[track_caller]
fn await_field(near: &Broker, field: &str, value: serde_json::Value) {
    let api = Api::of(near);
    eventually_eq(|| api.column("bridges", field), json!([value]));
}

/// The topic and the text of the next message, with a space between them.
#[track_caller]
fn heard(device: &mut Device) -> String {
    let message = device.take();
    format!("{} {}", message.topic, text(&message))
}

/// A bridge tells the far broker that it is up after it has subscribed there.
#[track_caller]
fn await_subscribed(far: &Broker) {
    use crate::mqtt::device::{AtLeastOnce, clean};
    let mut watcher = Device::listening(far, clean(""), STATE, AtLeastOnce);
    while text(&watcher.take()) != "1" {}
}
