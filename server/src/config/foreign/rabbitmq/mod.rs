//! `rabbitmq.conf`, its `conf.d`, and the variables of RabbitMQ's image.

mod listeners;
mod logins;
mod rest;
mod syntax;

use std::path::Path;

use anyhow::{Result, bail, ensure};

use self::syntax::{Entries, Entry};
use super::{Translation, conf_files, read_text};

/// Files have still larger numbers, in place of "never".
const TEN_YEARS_MS: u64 = 315_360_000_000;

/// How a value is written in crossdock's settings.
#[derive(Clone, Copy)]
enum Unit {
    Text,
    Secret,
    Flag,
    Number,
    Seconds,
    Millis,
}

/// The keys that have one of their own here. Of two for the same, the later one wins.
const KEYS: &[(&str, &str, Unit)] = &[
    ("heartbeat", "amqp.heartbeat", Unit::Seconds),
    ("channel_max", "amqp.channel_max", Unit::Number),
    ("frame_max", "amqp.frame_max", Unit::Number),
    ("product.name", "amqp.product", Unit::Text),
    ("max_message_size", "limits.max_message_size", Unit::Number),
    ("consumer_timeout", "limits.consumer_timeout", Unit::Millis),
    ("ssl_handshake_timeout", "limits.handshake_timeout", Unit::Millis),
    ("disk_free_limit.absolute", "storage.disk_free_floor", Unit::Text),
    ("default_queue_type", "queues.default_type", Unit::Text),
    ("event_exchange.vhost", "events.vhost", Unit::Text),
    ("management.load_definitions", "http.definitions", Unit::Text),
    ("load_definitions", "http.definitions", Unit::Text),
    ("definitions.local.path", "http.definitions", Unit::Text),
    ("management.path_prefix", "http.path_prefix", Unit::Text),
    ("prometheus.path", "metrics.path", Unit::Text),
    ("prometheus.return_per_object_metrics", "metrics.per_object", Unit::Flag),
    ("mqtt.vhost", "mqtt.vhost", Unit::Text),
    ("mqtt.max_packet_size_authenticated", "mqtt.max_packet_size", Unit::Number),
    ("stomp.default_vhost", "stomp.vhost", Unit::Text),
    ("stream.heartbeat", "stream.heartbeat", Unit::Seconds),
];

pub(super) fn translate(path: &Path, out: &mut Translation) -> Result<()> {
    let mut entries = Entries::default();
    entries.read(path, 0)?;
    let folder = path.with_file_name("conf.d");
    if folder.is_dir() {
        conf_files(&folder)?.iter().try_for_each(|file| entries.read(file, 0))?;
    }
    check_advanced_config(&path.with_file_name("advanced.config"), out)?;

    copy(KEYS, "", "", &mut entries, out)?;
    if let Some((_, source)) = out.settings.get("http.definitions").cloned() {
        out.set("http.definitions_replace_vhost", true, source);
    }
    first_user(&mut entries, out)?;
    if let Some(entry) = entries.take("mqtt.max_session_expiry_interval_seconds").filter(|it| it.value != "infinity") {
        out.set("mqtt.max_session_expiry", format!("{}s", entry.number()?), entry);
    }
    if let Some(entry) = entries.take("log.console.formatter") {
        out.set("log.format", if entry.value == "json" { "json" } else { "text" }, entry);
    }
    listeners::translate(path, &mut entries, out)?;
    logins::translate(&mut entries, out)?;
    rest::judge(entries, out)
}

/// Copies the keys of a table, each from under the prefix `from` to under the prefix `to`.
fn copy(keys: &[(&str, &str, Unit)], from: &str, to: &str, entries: &mut Entries, out: &mut Translation) -> Result<()> {
    for &(theirs, ours, unit) in keys {
        let Some(entry) = entries.take(&format!("{from}{theirs}")) else { continue };
        let value: config::Value = match unit {
            Unit::Text => entry.value.as_str().into(),
            Unit::Secret => entry.secret()?.into(),
            Unit::Flag => entry.flag()?.into(),
            Unit::Number => entry.number()?.into(),
            Unit::Seconds => format!("{}s", entry.number()?).into(),
            Unit::Millis if entry.value == "infinity" => continue,
            Unit::Millis => format!("{}ms", entry.number()?.clamp(1, TEN_YEARS_MS)).into(),
        };
        out.set(&format!("{to}{ours}"), value, entry);
    }
    Ok(())
}

/// The variables override the file, as in RabbitMQ.
fn first_user(entries: &mut Entries, out: &mut Translation) -> Result<()> {
    let mut given = |key: &str| {
        let in_file = entries.take(key);
        Entry::of_variable(&format!("RABBITMQ_{}", key.to_uppercase())).or(in_file)
    };
    let (user, password) = (given("default_user"), given("default_pass"));
    if let Some(either) = user.as_ref().or(password.as_ref()) {
        out.set("admin.user", user.as_ref().map_or("guest", |entry| &entry.value), either);
        out.set("admin.password", password.as_ref().map_or(Ok("guest"), Entry::secret)?, either);
    }
    if let Some(entry) = given("default_vhost").filter(|entry| entry.value != "/") {
        out.set("admin.vhost", entry.value.as_str(), &entry);
    }
    for entry in entries.take_list("default_user_tags") {
        let is_weaker = entry.last_word() == "administrator" && !entry.flag()?;
        ensure!(!is_weaker, "{entry} cannot be honoured: make such a user in a definitions file");
    }
    Ok(())
}

/// Its Erlang terms are not read, so one that seems to be about access stops the start.
fn check_advanced_config(path: &Path, out: &mut Translation) -> Result<()> {
    if !path.is_file() {
        return Ok(());
    }
    let text = read_text(path)?;
    let terms: String = text.lines().filter_map(|line| line.split('%').next()).collect();
    let about_access = ["auth_", "ssl", "loopback_users", "listener", "allow_anonymous", "default_user"];
    if let Some(word) = about_access.iter().find(|word| terms.contains(**word)) {
        bail!("{} is not read, and it has a setting with `{word}`: move that to rabbitmq.conf", path.display());
    }
    if terms.contains('{') {
        out.ignore("advanced.config");
    }
    Ok(())
}
