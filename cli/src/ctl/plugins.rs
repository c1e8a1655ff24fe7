//! RabbitMQ's plugins. crossdock loads none: what they do is built in, and a protocol is on if it has a listener.
//!
//! The container image opens the listeners of the plugins that `enabled_plugins` names, so these commands edit that.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value as Json, json};

use super::Command;
use super::call::Call;
use super::failure::{Exit, fail};
use super::node::RABBITMQ_VERSION;
use crate::output::JsonExt;

pub(super) const COMMANDS: &[Command] = &[
    Command("list [pattern] [--enabled] [--implicitly-enabled] [--minimal] [--verbose]", list),
    Command("is_enabled <plugin> [plugin...] [--online] [--offline]", is_enabled),
    Command("enable <plugin> [plugin...] [--online] [--offline]", |call| change(call, |old, named| old | named)),
    Command("disable <plugin> [plugin...] [--online] [--offline]", |call| change(call, |old, named| old - named)),
    Command("set [plugin...] [--online] [--offline]", |call| change(call, |_, named| named.clone())),
];

/// A plugin's name, the feature of the build that it needs, and the listeners that stand for it, if any do.
struct Plugin(&'static str, &'static str, &'static [&'static str]);

const PLUGINS: &[Plugin] = &[
    Plugin("rabbitmq_amqp1_0", "amqp10", &[]),
    Plugin("rabbitmq_auth_backend_cache", "", &[]),
    Plugin("rabbitmq_auth_backend_http", "", &[]),
    Plugin("rabbitmq_auth_backend_ldap", "", &[]),
    Plugin("rabbitmq_auth_backend_oauth2", "", &[]),
    Plugin("rabbitmq_auth_mechanism_ssl", "", &[]),
    Plugin("rabbitmq_consistent_hash_exchange", "", &[]),
    Plugin("rabbitmq_delayed_message_exchange", "", &[]),
    Plugin("rabbitmq_event_exchange", "", &[]),
    Plugin("rabbitmq_federation", "link", &[]),
    Plugin("rabbitmq_federation_management", "link", &[]),
    Plugin("rabbitmq_management", "http", &["http", "https"]),
    Plugin("rabbitmq_management_agent", "http", &[]),
    Plugin("rabbitmq_mqtt", "mqtt", &["mqtt", "mqtt/ssl"]),
    Plugin("rabbitmq_prometheus", "http", &[]),
    Plugin("rabbitmq_shovel", "link", &[]),
    Plugin("rabbitmq_shovel_management", "link", &[]),
    Plugin("rabbitmq_stomp", "stomp", &["stomp", "stomp/ssl"]),
    Plugin("rabbitmq_stream", "stream", &["stream", "stream/ssl"]),
    Plugin("rabbitmq_stream_management", "stream", &[]),
    Plugin("rabbitmq_web_dispatch", "http", &[]),
    Plugin("rabbitmq_web_mqtt", "mqtt", &["http/web-mqtt", "https/web-mqtt"]),
    Plugin("rabbitmq_web_stomp", "stomp", &["http/web-stomp", "https/web-stomp"]),
];

type Names = BTreeSet<String>;

fn built_in(call: &Call) -> impl Iterator<Item = &'static Plugin> {
    PLUGINS.iter().filter(|plugin| !call.features.contains(&(plugin.1, false)))
}

pub(super) fn running(call: &Call, overview: &Json) -> Vec<&'static str> {
    let listens =
        |plugin: &Plugin| overview["listeners"].rows().iter().any(|it| plugin.2.contains(&it.text("protocol")));
    built_in(call).filter(|plugin| plugin.2.is_empty() || listens(plugin)).map(|plugin| plugin.0).collect()
}

/// `None` if the node is not asked, or does not run and need not.
fn running_now(call: &Call) -> Result<Option<Vec<&'static str>>> {
    if call.flags.has("offline") {
        return Ok(None);
    }
    match call.api.get("overview?columns=listeners") {
        Ok(overview) => Ok(Some(running(call, &overview))),
        Err(error) if call.flags.has("online") => Err(error),
        Err(_) => Ok(None),
    }
}

/// RabbitMQ's file, if this machine has a place for it.
fn rabbitmq_file() -> Option<PathBuf> {
    let usual = || Path::new("/etc/rabbitmq").is_dir().then(|| "/etc/rabbitmq/enabled_plugins".into());
    env::var_os("RABBITMQ_ENABLED_PLUGINS_FILE").map(PathBuf::from).or_else(usual)
}

/// Without RabbitMQ's file the choice is still kept, so that a tool which enables a plugin finds it enabled.
fn file(call: &Call) -> PathBuf {
    rabbitmq_file().unwrap_or_else(|| call.folder.join("enabled_plugins"))
}

fn enabled(call: &Call) -> Result<Names> {
    match fs::read_to_string(file(call)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Names::new()),
        text => Ok(names_in(&text.with_context(|| format!("cannot read {}", file(call).display()))?)),
    }
}

/// The atoms of an Erlang list.
fn names_in(text: &str) -> Names {
    let code = text.lines().filter_map(|line| line.split('%').next());
    let words = code.flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

fn list(call: &Call) -> Result<()> {
    let pattern = regex::Regex::new(call.word(0)).map_err(|error| fail(Exit::Usage, error))?;
    let (enabled, running) = (enabled(call)?, running_now(call)?);
    let (mut rows, mut lines) = (Vec::new(), Vec::new());
    for Plugin(name, _, listeners) in built_in(call).filter(|plugin| pattern.is_match(plugin.0)) {
        let is_running = running.as_ref().is_some_and(|running| running.contains(name));
        // A listener is somebody's choice, wherever it was made. What is always there counts as a dependency.
        let (mark, state) = match (enabled.contains(*name), listeners.is_empty()) {
            (true, _) => ('E', "enabled"),
            (false, false) if is_running => ('E', "enabled"),
            (false, true) => ('e', "implicit"),
            (false, false) => (' ', "not_enabled"),
        };
        let is_wanted = match call.flags.has("implicitly-enabled") {
            true => mark != ' ',
            false => mark == 'E' || !call.flags.has("enabled"),
        };
        if is_wanted {
            rows.push(json!({ "name": name, "enabled": state, "running": is_running, "version": RABBITMQ_VERSION }));
            lines.push(match call.flags.has("minimal") {
                true => (*name).to_owned(),
                false => format!("[{mark}{}] {name:<33} {RABBITMQ_VERSION}", if is_running { '*' } else { ' ' }),
            });
        }
    }
    let shown = Some(call.word(0)).filter(|it| !it.is_empty()).unwrap_or(".*");
    call.banner(format_args!("Listing plugins with pattern \"{shown}\""))?;
    if !call.flags.has("minimal") {
        call.note(" Configured: E = explicitly enabled; e = implicitly enabled")?;
        call.note(" | Status: * = running")?;
        call.note(" |/")?;
    }
    let status = if running.is_some() { "running" } else { "node_down" };
    call.result(&json!({ "status": status, "format": "normal", "plugins": rows }), lines.join("\n"))
}

fn is_enabled(call: &Call) -> Result<()> {
    let on: Vec<_> = if call.flags.has("offline") {
        let enabled = enabled(call)?;
        built_in(call).filter(|it| it.2.is_empty() || enabled.contains(it.0)).map(|it| it.0).collect()
    } else {
        running(call, &call.api.get("overview?columns=listeners")?)
    };
    match call.words().iter().find(|name| !on.contains(&name.as_str())) {
        Some(name) => bail!("Plugin {name} is not enabled. Enabled plugins and dependencies: {}", on.join(", ")),
        None => call.passed(format_args!("Plugin {} is enabled", call.words().join(", "))),
    }
}

fn change(call: &Call, combine: fn(&Names, &Names) -> Names) -> Result<()> {
    let (recorded, running) = (enabled(call)?, running_now(call)?);
    let listening = |plugin: &&Plugin| !plugin.2.is_empty() && running.iter().flatten().any(|name| *name == plugin.0);
    let old = &recorded | &built_in(call).filter(listening).map(|plugin| plugin.0.to_owned()).collect();
    let named: Names = call.words().iter().cloned().collect();
    let new = combine(&old, &named);
    if let Some(name) = (&new & &named).iter().find(|name| !built_in(call).any(|plugin| plugin.0 == *name)) {
        return Err(fail(Exit::Software, format!("crossdock has nothing that stands for the plugin {name}")));
    }
    let switched = built_in(call).filter(|it| !it.2.is_empty() && old.contains(it.0) != new.contains(it.0));
    let switched = Vec::from_iter(switched.map(|plugin| plugin.0)).join(", ");
    ensure!(
        switched.is_empty() || rabbitmq_file().is_some(),
        fail(Exit::Software, format!("the listeners of {switched} are settings: change them there, and restart"))
    );
    if new != old {
        let list = Vec::from_iter(new.iter().map(String::as_str)).join(",");
        let written = fs::write(file(call), format!("[{list}].\n"));
        written.map_err(|error| fail(Exit::Software, format!("cannot write {}: {error}", file(call).display())))?;
    }
    let text = match () {
        () if !switched.is_empty() => format!("The change of {switched} takes effect when the node next starts."),
        () if old.is_subset(&new) => "Plugin configuration unchanged.".into(),
        () => "Plugin configuration unchanged: what has no listener is built in, and stays available.".into(),
    };
    call.result(&json!({ "result": "ok", "set": new, "message": text }), &text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_is_read_as_people_save_it() {
        let names = names_in("\u{feff}%% [old].\r\n[rabbitmq_mqtt, % devices\r\n 'rabbitmq_stomp'].\r\n\r\n");
        assert_eq!(Vec::from_iter(names), ["rabbitmq_mqtt", "rabbitmq_stomp"]);
    }
}
