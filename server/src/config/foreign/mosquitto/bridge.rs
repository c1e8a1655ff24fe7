//! The `connection` sections of `mosquitto.conf`.

use anyhow::{Context, Result, bail, ensure};
use config::{Map, Value};

use super::syntax::Line;
use crate::config::foreign::Translation;
use crate::transport::machine_name;

/// The keys that differ only in name.
const TEXTS: [(&str, &str); 8] = [
    ("remote_clientid", "client_id"),
    ("clientid", "client_id"),
    ("remote_username", "user"),
    ("username", "user"),
    ("remote_password", "password"),
    ("password", "password"),
    ("notification_topic", "notification_topic"),
    ("bridge_bind_address", "bind_address"),
];
const FLAGS: [(&str, &str); 5] = [
    ("cleansession", "clean_session"),
    ("try_private", "try_private"),
    ("round_robin", "round_robin"),
    ("bridge_outgoing_retain", "retain"),
    ("bridge_attempt_unsubscribe", "unsubscribe"),
];

/// These are read together with others, or only under a condition.
const COMBINED: &str = "topic notifications notifications_local_only threshold idle_timeout bridge_cafile bridge_capath \
    bridge_tls_use_os_certs bridge_certfile bridge_keyfile bridge_insecure bridge_alpn bridge_tls_version";

/// Tuning, and the bridge's local session: that is a queue which is always kept, and needs no login.
const IGNORED: &str = "local_cleansession local_clientid local_password local_username bridge_ciphers \
    bridge_ciphers_tls1.3 bridge_max_topic_alias bridge_receive_maximum bridge_reload_type bridge_tcp_keepalive \
    bridge_tcp_user_timeout";

/// One bridge's lines, and where its settings go.
struct Section<'a> {
    name: String,
    connection: &'a Line,
    lines: &'a [Line],
    out: &'a mut Translation,
}

/// Translates one bridge. `connection` is the line that opens it, and `all` has the lines of the whole file.
pub(super) fn translate(connection: &Line, lines: &[Line], all: &[Line], out: &mut Translation) -> Result<()> {
    ensure!(cfg!(feature = "link"), "{connection} asks for a bridge, which this build of crossdock lacks");
    let plain = |letter: char| if letter.is_ascii_alphanumeric() || letter == '_' { letter } else { '-' };
    let name: String = connection.word().chars().map(plain).collect();
    let is_taken = out.settings.contains_key(&format!("bridges.{name}.topics"));
    ensure!(!is_taken, "{connection} has the name of an earlier bridge");
    let mut section = Section { name, connection, lines, out };
    section.set_defaults(all)?;
    lines.iter().try_for_each(|line| section.translate(line))?;
    ensure!(section.last("address").or(section.last("addresses")).is_some(), "{connection} needs an `address`");
    section.set_topics()?;
    section.set_notifications()?;
    section.set_tls()
}

impl<'a> Section<'a> {
    fn set(&mut self, key: &str, value: impl Into<Value>, source: &Line) {
        self.out.set(&format!("bridges.{}.{key}", self.name), value, source);
    }

    fn last(&self, key: &str) -> Option<&'a Line> {
        self.lines.iter().rfind(|line| line.key == key)
    }

    /// Mosquitto's defaults where they differ, and its general keys that apply to bridges too.
    fn set_defaults(&mut self, all: &[Line]) -> Result<()> {
        let connection = self.connection;
        let general = |key: &str| all.iter().rfind(|line| line.key == key);
        if self.name != connection.word() {
            self.set("client_id", format!("{}.{}", machine_name(), connection.word()), connection);
        }
        self.set("reconnect_delay", "5s", connection);
        self.set("max_reconnect_delay", "30s", connection);
        self.set("queue_qos0", general("queue_qos0_messages").map_or(Ok(false), Line::flag)?, connection);
        if let Some(line) = general("max_inflight_messages") {
            // Zero stands for no limit.
            self.set(
                "max_in_flight",
                Some(line.number()?).filter(|count| (1..10_000).contains(count)).unwrap_or(10_000),
                line,
            );
        }
        Ok(())
    }

    fn translate(&mut self, line: &Line) -> Result<()> {
        let own_key = |pairs: &[(&str, &'static str)]| pairs.iter().find(|pair| pair.0 == line.key).map(|pair| pair.1);
        let seconds = |least: i64, most: i64| anyhow::Ok(format!("{}s", line.number()?.clamp(least, most)));
        match line.key.as_str() {
            _ if let Some(key) = own_key(&TEXTS) => self.set(key, &*line.value, line),
            _ if let Some(key) = own_key(&FLAGS) => self.set(key, line.flag()?, line),
            "address" | "addresses" => {
                // Mosquitto's default port is the same with TLS.
                let with_port = |word: &str| if word.contains(':') { word.to_owned() } else { format!("{word}:1883") };
                self.set("address", words(line).map(with_port).collect::<Vec<_>>(), line);
            }
            "keepalive_interval" => self.set("keep_alive", seconds(5, 65_535)?, line),
            "bridge_session_expiry_interval" => self.set("session_expiry", seconds(0, u32::MAX.into())?, line),
            "bridge_max_packet_size" if line.number()? <= 0 => {}
            "bridge_max_packet_size" => self.set("max_packet_size", line.number()?.min(4 << 30), line),
            "bridge_protocol_version" => {
                self.set(
                    "protocol",
                    line.one_of(&[("mqttv31", "3.1"), ("mqttv311", "3.1.1"), ("mqttv50", "5")])?,
                    line,
                );
            }
            "restart_timeout" => {
                let numbers: Result<Vec<u32>, _> = words(line).take(2).map(str::parse).collect();
                let numbers = numbers.ok().with_context(|| format!("{line} must be one or two whole numbers"))?;
                let base = numbers.first().map_or(1, |&base| base.clamp(1, 86_400));
                let cap = numbers.get(1).map_or(base, |&cap| cap.clamp(base, 86_400));
                self.set("reconnect_delay", format!("{base}s"), line);
                self.set("max_reconnect_delay", format!("{cap}s"), line);
            }
            "start_type" => self.set_start(line)?,
            "bridge_require_ocsp" if !line.flag()? => {}
            "bridge_transport" if line.word() == "tcp" => {}
            "bridge_require_ocsp" | "bridge_psk" | "bridge_identity" | "bridge_transport" => {
                bail!("{line} cannot be honoured: a bridge uses TCP, or TLS with certificates and without OCSP")
            }
            _ if super::is_in(COMBINED, line) => {}
            key if super::is_in(IGNORED, line) => self.out.ignore(key),
            _ => bail!("{line} is not a key that crossdock knows: check its spelling"),
        }
        Ok(())
    }

    fn set_start(&mut self, line: &Line) -> Result<()> {
        let start = line.one_of(&["automatic", "lazy", "once"].map(|name| (name, name)))?;
        self.set("start", start, line);
        if let Some(line) = self.last("threshold").filter(|_| start == "lazy") {
            self.set("threshold", line.number()?.clamp(1, 1_000_000), line);
        }
        if let Some(line) = self.last("idle_timeout").filter(|_| start == "lazy") {
            self.set("idle_timeout", format!("{}s", line.number()?.clamp(1, 86_400)), line);
        }
        Ok(())
    }

    fn set_topics(&mut self) -> Result<()> {
        let topics = self.lines.iter().filter(|line| line.key == "topic").map(topic).collect::<Result<Vec<_>>>()?;
        ensure!(!topics.is_empty(), "{} needs a `topic`", self.connection);
        self.set("topics", topics, self.connection);
        Ok(())
    }

    fn set_notifications(&mut self) -> Result<()> {
        for (key, value, meaning) in [("notifications_local_only", true, "local"), ("notifications", false, "off")] {
            if let Some(line) = self.last(key)
                && line.flag()? == value
            {
                self.set("notifications", meaning, line);
            }
        }
        Ok(())
    }

    fn set_tls(&mut self) -> Result<()> {
        let authorities: Vec<_> = ["bridge_cafile", "bridge_capath"].iter().filter_map(|key| self.last(key)).collect();
        let mut system = self.last("bridge_tls_use_os_certs");
        if system.map(Line::flag).transpose()? == Some(false) {
            system = None;
        }
        let Some(first) = authorities.first().copied().or(system) else {
            // Mosquitto would send the password in the clear.
            if let Some(line) = self.last("bridge_certfile") {
                bail!("{line} needs `bridge_cafile` or `bridge_capath`, without which there is no TLS");
            }
            return Ok(());
        };
        self.set("tls", true, first);
        self.set("public_ca", system.is_some(), first);
        self.set("ca", authorities.iter().map(|line| line.value.clone()).collect::<Vec<_>>(), first);
        for (key, own_key) in [("bridge_certfile", "certificate"), ("bridge_keyfile", "key"), ("bridge_alpn", "alpn")] {
            if let Some(line) = self.last(key) {
                self.set(own_key, &*line.value, line);
            }
        }
        if let Some(line) = self.last("bridge_insecure") {
            self.set("verify_host", !line.flag()?, line);
        }
        if let Some(line) = self.last("bridge_tls_version") {
            let versions = [("tlsv1", "1.2"), ("tlsv1.1", "1.2"), ("tlsv1.2", "1.2"), ("tlsv1.3", "1.3")];
            self.set("min_tls_version", line.one_of(&versions)?, line);
        }
        Ok(())
    }
}

/// The words of a value before a remark.
fn words(line: &Line) -> impl Iterator<Item = &str> {
    line.value.split_whitespace().take_while(|word| !word.starts_with('#'))
}

/// `PATTERN [DIRECTION [QOS [LOCAL-PREFIX [REMOTE-PREFIX]]]]`, where `""` is empty. The pattern may be `#`, or be in
/// quotes and have blanks.
fn topic(line: &Line) -> Result<Map<String, Value>> {
    let quoted = line.value.strip_prefix('"').and_then(|rest| rest.split_once('"'));
    let (pattern, rest) = quoted.unwrap_or_else(|| line.value.split_at(line.word().len()));
    let mut rest = rest.split_whitespace().take_while(|word| !word.starts_with('#'));
    let direction = rest.next().unwrap_or("out").to_lowercase();
    let qos = rest.next().unwrap_or("0");
    let is_valid = matches!(&*direction, "in" | "out" | "both") && matches!(qos, "0" | "1" | "2");
    ensure!(is_valid, "{line} must be a pattern, then in, out or both, then a QoS from 0 to 2");
    let mut prefix = || rest.next().filter(|&word| word != "\"\"").unwrap_or_default();
    let fields = [
        ("pattern", pattern),
        ("direction", &direction),
        ("qos", qos),
        ("local_prefix", prefix()),
        ("remote_prefix", prefix()),
    ];
    let given = fields.into_iter().filter(|&(key, text)| key == "pattern" || !text.is_empty());
    Ok(given.map(|(key, text)| (key.to_owned(), text.into())).collect())
}
