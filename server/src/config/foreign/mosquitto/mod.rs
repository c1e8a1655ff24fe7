//! `mosquitto.conf` and what it includes.

mod bridge;
mod listener;
mod syntax;

use std::path::Path;

use anyhow::{Context, Result, bail};

use self::listener::{ACCESS_KEYS, Lines, Listener, OWN_KEYS};
use self::syntax::Line;
use super::{Translation, address};

/// The keys that belong to the `connection` above them, besides those that start with `bridge_`.
const BRIDGE_KEYS: &str = "address addresses cleansession clientid idle_timeout keepalive_interval local_cleansession \
    local_clientid local_password local_username notification_topic notifications notifications_local_only password \
    remote_clientid remote_password remote_username restart_timeout round_robin start_type threshold topic try_private \
    username";

/// Tuning and logging. Messages are always stored, and a session's queue has no limit but the disk.
const IGNORED: &str = "allow_duplicate_messages allow_zero_length_clientid auto_id_prefix autosave_interval \
    autosave_on_changes auth_plugin_deny_special_chars check_retain_source ciphers ciphers_tls1.3 connection_messages \
    dhparamfile http_dir log_dest log_facility log_timestamp log_timestamp_format log_type max_inflight_bytes max_qos \
    max_queued_bytes max_queued_messages max_topic_alias max_topic_alias_broker memory_limit packet_buffer_size \
    persistence persistence_file pid_file queue_qos0_messages retain_available retain_expiry_interval \
    retained_persistence retry_interval set_tcp_nodelay store_clean_interval upgrade_outgoing_qos user \
    websockets_headers_size websockets_log_level";

/// Without these, more clients would get in, or see more.
const REFUSED: &str = "auth_plugin bind_interface clientid_prefixes global_plugin mount_point plugin plugin_load \
    plugin_use psk_file psk_hint tls_engine tls_engine_kpass_sha1 tls_keyform websockets_origin";

fn is_in(keys: &str, line: &Line) -> bool {
    keys.split_whitespace().any(|key| key == line.key)
}

pub(super) fn translate(path: &Path, out: &mut Translation) -> Result<()> {
    let lines = syntax::read(path)?;
    let last = |key: &str| lines.iter().rfind(|line| line.key == key);
    let is_per_listener = last("per_listener_settings").map_or(Ok(false), Line::flag)?;
    out.set("mqtt.vhost_in_user_name", false, path.display());
    out.set("mqtt.sys_interval", "10s", path.display());

    let mut listeners: Vec<Listener> = Vec::new();
    let mut bridges: Vec<(&Line, Vec<Line>)> = Vec::new();
    // What comes before the first `listener` is for the default one.
    let mut default = Lines::new();
    let mut shared = Lines::new();
    for line in &lines {
        match line.key.as_str() {
            "listener" => listeners.push(Listener::new(line)?),
            "connection" => bridges.push((line, Vec::new())),
            "per_listener_settings" | "port" | "bind_address" => {}
            key if key.starts_with("bridge_") || is_in(BRIDGE_KEYS, line) => {
                let (_, own) = bridges.last_mut().with_context(|| format!("{line} needs a `connection` above it"))?;
                own.push(line.clone());
            }
            key if is_in(ACCESS_KEYS, line) && !is_per_listener => drop(shared.insert(key.into(), line.clone())),
            key if is_in(ACCESS_KEYS, line) || is_in(OWN_KEYS, line) => {
                listeners.last_mut().map_or(&mut default, |it| &mut it.lines).insert(key.into(), line.clone());
            }
            _ => translate_general(line, out)?,
        }
    }

    let (port, host) = (last("port"), last("bind_address"));
    // Without any listener, Mosquitto admits anyone, but only on loopback.
    let is_local = listeners.is_empty() && port.is_none() && host.is_none();
    let has_tls = default.contains_key("certfile");
    if listeners.is_empty() || port.is_some() || host.is_some() || has_tls {
        let host = host.map_or(if is_local && !has_tls { "127.0.0.1" } else { "0.0.0.0" }, Line::word);
        let address = address(host, port.map_or(Ok(1883), Line::number)?);
        listeners.push(Listener { address, source: path.display().to_string(), lines: default });
    }
    for (listener, number) in listeners.into_iter().zip(1..) {
        let has_passwords = [&shared, &listener.lines].iter().any(|lines| lines.contains_key("password_file"));
        listener.write(&format!("mosquitto_{number}"), &shared, is_local && !has_tls && !has_passwords, out)?;
    }
    bridges.iter().try_for_each(|(connection, own)| bridge::translate(connection, own, &lines, out))
}

fn translate_general(line: &Line, out: &mut Translation) -> Result<()> {
    // Zero stands for no limit.
    let mut limit = |key: &str, most: i64, unit: &str| {
        if let number @ 1.. = line.number()? {
            out.set(key, format!("{}{unit}", number.min(most)), line);
        }
        anyhow::Ok(())
    };
    match line.key.as_str() {
        "message_size_limit" => limit("limits.max_message_size", 256 << 20, "")?,
        "max_packet_size" => limit("mqtt.max_packet_size", 256 << 20, "")?,
        "max_inflight_messages" => limit("mqtt.max_in_flight", 32_767, "")?,
        "max_keepalive" if line.word() == "65535" => {}
        "max_keepalive" => limit("mqtt.max_keep_alive", 65_535, "s")?,
        "sys_interval" => out.set("mqtt.sys_interval", format!("{}s", line.number()?), line),
        "persistent_client_expiration" => out.set("mqtt.max_session_expiry", format!("{}s", expiry(line)?), line),
        // Mosquitto's own file there is left alone.
        "persistence_location" => {
            out.set("storage.data_dir", Path::new(&line.value).join("crossdock").display().to_string(), line);
        }
        key if is_in(IGNORED, line) => out.ignore(key),
        key if is_in(REFUSED, line) || key.starts_with("auth_opt_") || key.starts_with("plugin_opt_") => {
            bail!("{line} cannot be honoured, and without it access would be wider")
        }
        _ => bail!("{line} is not a key that crossdock knows: check its spelling"),
    }
    Ok(())
}

/// In seconds. A month has 30 days, as in Mosquitto.
fn expiry(line: &Line) -> Result<u64> {
    let units = [('h', 1), ('d', 24), ('w', 24 * 7), ('m', 24 * 30), ('y', 24 * 365)];
    let hours =
        units.iter().find_map(|&(unit, hours)| line.word().strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(hours));
    let hours = hours.with_context(|| format!("{line} must be a number with h, d, w, m or y"))?;
    Ok(hours.saturating_mul(3600).min(u32::MAX.into()))
}
