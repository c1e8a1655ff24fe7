//! `crossdock config`: the settings that a start would use, and where each comes from.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::Result;
use config::{Source, Value, ValueKind};
use crossdock_core::Options;
use serde_json::{Value as Json, json};

use super::{Config, Size, TimeSpan, file_layer, variables_layer};
use crate::cli::ServeFlags;

fn is_secret(key: &str) -> bool {
    key.ends_with("password") || key.ends_with("secret")
}

/// Hides the login in a URL.
fn without_login(value: Json) -> Json {
    let hidden = || {
        let (scheme, rest) = value.as_str()?.split_once("://")?;
        let login = rest.split('/').next()?.rfind('@')?;
        Some(format!("{scheme}://(hidden){}", &rest[login..]).into())
    };
    hidden().unwrap_or(value)
}

struct Entry {
    /// Null if it is not set.
    value: Json,
    source: String,
}

/// Every setting, by `section.key`.
pub(crate) struct EffectiveConfig(BTreeMap<String, Entry>);

impl EffectiveConfig {
    pub(crate) fn of(flags: &ServeFlags, config: &Config) -> Result<Self> {
        let mut all = Self(BTreeMap::new());
        for (key, value) in defaults(config) {
            all.0.insert(key.into(), Entry { value, source: "default".into() });
        }
        #[cfg(feature = "link")]
        for (key, value) in config.bridge_defaults() {
            all.0.insert(key, Entry { value, source: "default".into() });
        }
        for (key, (value, source)) in &config.translation.settings {
            all.add(key, value.clone(), &|_| source.clone());
        }
        if let Some(path) = &flags.config {
            all.add("", file_layer(path)?.collect()?.into(), &|_| path.display().to_string());
        }
        let variable = |key: &str| format!("CROSSDOCK_{}", key.replace('.', "__").to_uppercase());
        all.add("", variables_layer()?.collect()?.into(), &variable);
        for (key, value) in flags.overrides() {
            if let Some(value) = value {
                all.add(key, value.into(), &|_| "flag".into());
            }
        }
        Ok(all)
    }

    fn add(&mut self, key: &str, value: Value, source: &dyn Fn(&str) -> String) {
        if let ValueKind::Table(table) = value.kind {
            let is_bare = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
            // A variable's whole key is one name at the top.
            let quoted =
                |name: &str| if key.is_empty() || is_bare(name) { name.to_owned() } else { json!(name).to_string() };
            let inner = |name: &str| format!("{key}.{}", quoted(name)).trim_start_matches('.').to_owned();
            for (name, value) in table {
                self.add(&inner(&name), value, source);
            }
            return;
        }
        let value = if is_secret(key) { "(hidden)".into() } else { value.try_deserialize().unwrap_or_default() };
        self.0.insert(key.to_owned(), Entry { value: without_login(value), source: source(key) });
    }

    pub(crate) fn to_json(&self) -> String {
        let all =
            self.0.iter().map(|(key, Entry { value, source })| (key, json!({ "value": value, "source": source })));
        format!("{:#}\n", all.collect::<Json>())
    }

    /// Renders the settings as a configuration file. Secrets are left out.
    pub(crate) fn to_toml(&self) -> String {
        let mut out = String::new();
        let mut last_section = "";
        for (key, Entry { value, source }) in &self.0 {
            let (section, name) = key.split_once('.').unwrap_or_default();
            if std::mem::replace(&mut last_section, section) != section {
                let _ = writeln!(out, "\n[{section}]");
            }
            let _ = match value {
                Json::Null => writeln!(out, "# {name} is not set"),
                _ if is_secret(key) => {
                    writeln!(out, "# {name} is set by {source:?}")
                }
                // Without its password, it would mean a login that is not checked.
                _ if key.ends_with(".anonymous_user") && self.0.contains_key(&key.replace("_user", "_password")) => {
                    writeln!(out, "# {name} = {value}, with its password")
                }
                _ if source == "default" => writeln!(out, "{name} = {value}"),
                _ => writeln!(out, "{:47} # {}", format!("{name} = {}", inline(value)), source.escape_debug()),
            };
        }
        out.trim_start().to_owned()
    }
}

/// A value as TOML has it on one line. Only tables differ from JSON.
fn inline(value: &Json) -> String {
    let join = |parts: Vec<String>| parts.join(", ");
    match value {
        Json::Array(items) if items.iter().any(Json::is_object) => {
            format!("[{}]", join(items.iter().map(inline).collect()))
        }
        Json::Object(table) => {
            format!("{{ {} }}", join(table.iter().map(|(key, it)| format!("{key} = {}", inline(it))).collect()))
        }
        other => other.to_string(),
    }
}

/// Every key with its default. A default that belongs to another crate is read from there.
fn defaults(config: &Config) -> Vec<(&'static str, Json)> {
    let core = Options::new("");
    let size = |bytes: u64| json!(Size(bytes).exact());
    let mut all = vec![
        ("storage.data_dir", json!(super::broker::DATA_DIR)),
        ("storage.disk_free_floor", size(core.disk_free_floor)),
        ("storage.cache_size", size(core.cache_size as u64)),
        ("storage.durable_shards", json!(core.durable_shards)),
        ("storage.scratch_shards", json!(core.scratch_shards)),
        ("memory.limit", json!(format!("{}%", Options::DEFAULT_MEMORY_PERCENT))),
        ("limits.max_message_size", size(core.max_message_size as u64)),
        ("limits.consumer_timeout", json!(TimeSpan(core.consumer_timeout).to_string())),
        ("limits.handshake_timeout", json!(super::broker::HANDSHAKE_TIMEOUT.to_string())),
        ("admin.vhost", json!(core.default_vhost)),
        ("queues.default_type", json!("classic")),
        ("events.vhost", Json::Null),
        ("topics.retention", json!(TimeSpan(core.topics.retention).to_string())),
        ("topics.flush", json!(core.topics.flush.name())),
        ("topics.auto_create", json!(core.topics.auto_create)),
        ("topics.delay_levels", json!(core.topics.delay_levels.to_string())),
        ("groups.max_attempts", json!(core.topics.retries.max_attempts())),
        ("groups.retry_delays_ms", json!(core.topics.retries.delays_ms())),
        ("transactions.check_interval_ms", json!(core.topics.check_interval.as_millis())),
        ("transactions.first_check_ms", json!(config.topic_options().ok().map(|it| it.first_check.as_millis()))),
        ("transactions.max_checks", json!(core.topics.max_checks)),
        ("log.level", json!("info")),
        ("log.format", json!("text")),
        ("tls.require_client_certificate", json!(config.tls.asks_for_certificates().then_some(true))),
        ("tls.user_from", json!(config.tls.asks_for_certificates().then_some("distinguished_name"))),
    ];
    let unset = |key| (key, Json::Null);
    let off = |key: &'static str| (key, json!("off"));
    all.extend(["admin.user", "admin.password", "admin.password_file"].map(unset));
    all.extend(
        ["tls.certificate", "tls.key", "tls.client_ca", "tls.revocation_list", "tls.max_intermediates"].map(unset),
    );
    all.extend([("tls.min_version", json!("1.2")), ("logins.backends", json!(["internal"]))]);
    all.push(("logins.local_users", json!(core.logins.local_users)));
    #[cfg(any(feature = "amqp", feature = "amqp10"))]
    all.extend([
        ("amqp.listen", json!("0.0.0.0:5672")),
        off("amqp.listen_tls"),
        off("amqp.listen_ws"),
        off("amqp.listen_wss"),
        ("amqp.heartbeat", json!(format!("{}s", crate::protocols::amqp::DEFAULT_HEARTBEAT))),
        ("amqp.product", json!(crate::protocols::DEFAULT_PRODUCT)),
    ]);
    #[cfg(feature = "amqp")]
    {
        let amqp = crossdock_amqp::Amqp::default();
        all.extend([("amqp.channel_max", json!(amqp.channel_max)), ("amqp.frame_max", size(amqp.frame_max.into()))]);
    }
    #[cfg(feature = "stream")]
    all.extend([
        (
            "stream.listen",
            json!(if config.stream.is_listening() { crate::protocols::stream::DEFAULT_ADDRESS } else { "off" }),
        ),
        off("stream.listen_tls"),
        unset("stream.advertise"),
        unset("stream.advertise_tls"),
        ("stream.heartbeat", json!(format!("{}s", crossdock_stream::Stream::default().heartbeat))),
    ]);
    #[cfg(feature = "cluster")]
    {
        all.extend(
            ["cluster.node_id", "cluster.listen", "cluster.peers", "cluster.secret", "cluster.secret_file"].map(unset),
        );
        // A standalone node refuses these keys, so they have no default there.
        let in_cluster = |value: Json| if config.cluster.is_set() { value } else { Json::Null };
        let catch_up = size(crossdock_cluster::Settings::new(0, BTreeMap::new(), "").catch_up_bytes);
        all.extend([
            ("cluster.replication", in_cluster("sync".into())),
            ("cluster.catch_up_size", in_cluster(catch_up)),
        ]);
        all.push(("cluster.tls", json!(false)));
    }
    #[cfg(feature = "grpc")]
    all.extend([
        ("grpc.listen", json!("0.0.0.0:8081")),
        off("grpc.listen_tls"),
        ("grpc.keep_alive", json!(TimeSpan(crossdock_grpc::Settings::default().keep_alive).to_string())),
    ]);
    #[cfg(feature = "http")]
    all.extend([
        ("http.listen", json!("0.0.0.0:15672")),
        off("http.listen_tls"),
        unset("http.definitions"),
        ("http.definitions_replace_vhost", json!(false)),
        unset("http.path_prefix"),
        off("metrics.listen"),
        off("metrics.listen_tls"),
        ("metrics.path", json!(crate::protocols::http::metrics::DEFAULT_PATH)),
        ("metrics.per_object", json!(false)),
        ("http.metrics_login", json!("remote")),
        ("http.metrics_max_series", json!(crossdock_http::Settings::default().metrics_max_series)),
    ]);
    #[cfg(feature = "mqtt")]
    {
        let mqtt = crossdock_mqtt::Settings::default();
        all.extend([
            ("mqtt.listen", json!("0.0.0.0:1883")),
            ("mqtt.vhost", json!(config.default_vhost())),
            ("mqtt.vhost_in_user_name", json!(mqtt.vhost_in_user_name)),
            ("mqtt.sys_interval", json!(TimeSpan(mqtt.sys_interval).to_string())),
            ("mqtt.max_in_flight", json!(mqtt.max_in_flight)),
        ]);
        all.extend(["mqtt.listen_tls", "mqtt.listen_ws", "mqtt.listen_wss"].map(off));
        all.extend(["mqtt.max_keep_alive", "mqtt.max_session_expiry", "mqtt.max_packet_size"].map(unset));
    }
    #[cfg(feature = "rocketmq")]
    {
        let rocketmq = crossdock_rocketmq::Settings::default();
        let listen = if config.rocketmq.is_listening() { crate::protocols::rocketmq::DEFAULT_ADDRESS } else { "off" };
        all.extend([
            ("rocketmq.listen", json!(listen)),
            off("rocketmq.listen_tls"),
            ("rocketmq.broker_name", json!(rocketmq.broker_name)),
            ("rocketmq.cluster_name", json!(rocketmq.cluster_name)),
            ("rocketmq.admit_anyone", json!(false)),
            ("rocketmq.auto_create_groups", json!(rocketmq.auto_create_groups)),
            ("rocketmq.max_auto_partitions", json!(rocketmq.max_auto_partitions)),
            ("rocketmq.max_body_size", size(rocketmq.max_body_size as u64)),
            ("rocketmq.sql_filters", json!(rocketmq.sql_filters)),
        ]);
        all.extend(["rocketmq.acl_dir", "rocketmq.anonymous_user", "rocketmq.advertise"].map(unset));
    }
    #[cfg(feature = "stomp")]
    {
        all.extend([("stomp.listen", json!("0.0.0.0:61613")), ("stomp.vhost", json!(config.default_vhost()))]);
        all.extend(["stomp.listen_tls", "stomp.listen_ws", "stomp.listen_wss"].map(off));
    }
    all
}
