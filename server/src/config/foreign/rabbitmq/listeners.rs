//! The listeners of `rabbitmq.conf`, with their TLS and their rules for logins.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use config::Value;

use super::syntax::{Entries, Entry};
use super::{Unit, copy, logins};
use crate::config::foreign::{Translation, address};

/// Keys of a `[listeners.NAME]` table.
type Rules = Vec<(&'static str, Value)>;

const TLS_FILES: &[(&str, &str, Unit)] = &[("certfile", "certificate", Unit::Text), ("keyfile", "key", Unit::Text)];

/// The addresses that one family of keys names.
struct Listener {
    protocol: &'static str,
    addresses: Vec<String>,
    source: String,
    tls: bool,
    websocket: bool,
    rules: Rules,
}

impl Listener {
    fn name(&self) -> String {
        let suffix = [["", "_tls"], ["_ws", "_wss"]][usize::from(self.websocket)][usize::from(self.tls)];
        format!("{}{suffix}", self.protocol)
    }

    /// One without rules of its own becomes a key such as `amqp.listen`, which a flag can override.
    fn write(self, out: &mut Translation) {
        if self.addresses.is_empty() {
            return;
        }
        let name = self.name();
        if self.rules.is_empty() && !self.tls {
            let key = format!("{}.listen{}", self.protocol, &name[self.protocol.len()..]);
            return out.set(&key, self.addresses, self.source);
        }
        let Self { protocol, addresses, source, tls, websocket, mut rules } = self;
        rules.extend([("protocol", protocol.into()), ("listen", addresses.into())]);
        rules.extend(
            [("secure", tls), ("websocket", websocket)].into_iter().filter(|it| it.1).map(|it| (it.0, true.into())),
        );
        for (key, value) in rules {
            out.set(&format!("listeners.{name}.{key}"), value, &source);
        }
    }
}

pub(super) fn translate(path: &Path, entries: &mut Entries, out: &mut Translation) -> Result<()> {
    let asks_for_certificates = tls("ssl_options.", "tls.", entries, out)?;
    if let Some((source, user_from)) = user_from(entries)?.filter(|_| asks_for_certificates) {
        out.set("tls.user_from", user_from, source);
    }
    let anonymous = anonymous(["anonymous_login_user", "anonymous_login_pass"], entries)?;
    let mechanisms: Vec<_> =
        entries.take_list("auth_mechanisms").into_iter().map(|it| it.value.to_uppercase()).collect();
    let offers = |name: &str| mechanisms.iter().any(|it| it == name) || (mechanisms.is_empty() && name != "EXTERNAL");
    let mut by_sasl = if offers("ANONYMOUS") { anonymous.clone() } else { no_anonymous() };
    if !offers("PLAIN") && !offers("AMQPLAIN") {
        by_sasl.push(("password_login", false.into()));
    }

    let mut amqp = by_sasl.clone();
    if let Some(entry) = entries.take("connection_max").filter(|entry| entry.value != "infinity") {
        amqp.push(("max_connections", entry.number()?.into()));
    }
    let mqtt = match entries.take_flag("mqtt.allow_anonymous")? {
        Some(false) => no_anonymous(),
        _ => or(self::anonymous(["mqtt.default_user", "mqtt.default_pass"], entries)?, anonymous),
    };
    let stomp = self::anonymous(["stomp.default_user", "stomp.default_pass"], entries)?;

    let mut listeners = Vec::new();
    for (protocol, rules) in [("amqp", &amqp), ("stream", &by_sasl), ("mqtt", &mqtt), ("stomp", &stomp)] {
        let prefix = if protocol == "amqp" { String::new() } else { format!("{protocol}.") };
        let takes_certificates = entries.take_flag(&format!("{protocol}.ssl_cert_login"))?;
        let takes_certificates =
            takes_certificates.unwrap_or(matches!(protocol, "amqp" | "stream") && offers("EXTERNAL"));
        let mut rules = rules.clone();
        rules.extend(proxy(&prefix, entries)?);
        for (kind, tls) in [("tcp", false), ("ssl", true)] {
            let mut listener =
                Listener { protocol, tls, rules: rules.clone(), ..listed(&prefix, kind, path, entries)? };
            if tls && asks_for_certificates && !takes_certificates {
                listener.rules.push(("certificate_login", "off".into()));
            }
            listeners.push(listener);
        }
    }
    advertise_streams(&listeners, entries, out)?;

    old_management_keys(entries)?;
    entries.alias("web_stomp.port", "web_stomp.tcp.port");
    let http = logins::backends("http_dispatch.auth_backends", entries)?.map(|(names, _)| ("backends", names.into()));
    let plugins = [
        ("management", "http", [15672, 15671], Vec::from_iter(http)),
        ("prometheus", "metrics", [15692, 15691], Vec::new()),
        ("web_mqtt", "mqtt", [15675, 15676], mqtt),
        ("web_stomp", "stomp", [15674, 15673], stomp),
    ];
    for (plugin, protocol, ports, mut rules) in plugins {
        let websocket = plugin.starts_with("web_");
        rules.extend(proxy(&format!("{plugin}."), entries)?);
        let has_tls = entries.keys().any(|key| key.starts_with(&format!("{plugin}.ssl.")));
        for (kind, tls) in [("tcp", false), ("ssl", true)] {
            let prefix = format!("{plugin}.{kind}.");
            let is_default = if tls { has_tls } else { plugin == "management" && !has_tls };
            let Some((address, source)) = single(&prefix, ports[usize::from(tls)], is_default, path, entries)? else {
                continue;
            };
            let mut listener =
                Listener { protocol, addresses: vec![address], source, tls, websocket, rules: rules.clone() };
            if tls && self::tls(&prefix, &format!("listeners.{}.tls.", listener.name()), entries, out)? {
                listener.rules.push(("certificate_login", "off".into()));
            }
            listeners.push(listener);
        }
    }
    listeners.into_iter().for_each(|listener| listener.write(out));
    Ok(())
}

fn or(rules: Rules, otherwise: Rules) -> Rules {
    if rules.is_empty() { otherwise } else { rules }
}

fn no_anonymous() -> Rules {
    vec![("allow_anonymous", false.into())]
}

/// The login that a client without one gets.
fn anonymous(keys: [&str; 2], entries: &mut Entries) -> Result<Rules> {
    let [user, password] = keys.map(|key| entries.take(key));
    if user.is_none() && password.is_none() {
        return Ok(Vec::new());
    }
    let user = user.as_ref().map_or("guest", |entry| &entry.value);
    let password = password.as_ref().map_or(Ok("guest"), Entry::secret)?;
    if user == "none" {
        return Ok(no_anonymous());
    }
    Ok(vec![("anonymous_user", user.into()), ("anonymous_password", password.into())])
}

fn proxy(prefix: &str, entries: &mut Entries) -> Result<Option<(&'static str, Value)>> {
    let is_on = entries.take_flag(&format!("{prefix}proxy_protocol"))? == Some(true);
    Ok(is_on.then(|| ("proxy_protocol", true.into())))
}

/// Keys such as `listeners.tcp.NAME`. Only plain AMQP has a default.
fn listed(prefix: &str, kind: &str, path: &Path, entries: &mut Entries) -> Result<Listener> {
    let key = format!("{prefix}listeners.{kind}");
    let none = entries.take(&key).map(|entry| entry.one_of(&[("none", ())])).transpose()?;
    let list = entries.take_list(&key);
    let mut addresses = list.iter().map(host_and_port).collect::<Result<Vec<_>>>()?;
    if none.is_some() {
        addresses.clear();
    } else if addresses.is_empty() && key == "listeners.tcp" {
        addresses.push("0.0.0.0:5672".into());
    }
    // The image's own file and the user's often name the same port under two keys.
    addresses.sort();
    addresses.dedup();
    let source = list.first().map_or_else(|| path.display().to_string(), Entry::to_string);
    Ok(Listener { protocol: "", addresses, source, tls: false, websocket: false, rules: Vec::new() })
}

/// RabbitMQ writes an IPv6 address without brackets.
fn host_and_port(entry: &Entry) -> Result<String> {
    let (host, port) = entry.value.rsplit_once(':').unwrap_or(("0.0.0.0", &entry.value));
    let port: u16 = port.parse().ok().with_context(|| format!("{entry} must be a port, or ADDRESS:PORT"))?;
    Ok(address(host, port))
}

/// Keys such as `management.tcp.ip` and `management.tcp.port`.
fn single(
    prefix: &str,
    default_port: u64,
    is_default: bool,
    path: &Path,
    entries: &mut Entries,
) -> Result<Option<(String, String)>> {
    let [ip, port, listener] = ["ip", "port", "listener"].map(|key| entries.take(&format!("{prefix}{key}")));
    if let Some(entry) = listener {
        return Ok(if entry.value == "none" { None } else { Some((host_and_port(&entry)?, entry.to_string())) });
    }
    let source = port.as_ref().or(ip.as_ref()).map(Entry::to_string);
    let Some(source) = source.or_else(|| is_default.then(|| path.display().to_string())) else { return Ok(None) };
    let port = port.map_or(Ok(default_port), |entry| entry.number())?;
    Ok(Some((address(ip.as_ref().map_or("0.0.0.0", |entry| &entry.value), port), source)))
}

/// `management.listener.*` is still in many files.
fn old_management_keys(entries: &mut Entries) -> Result<()> {
    let kind = if entries.take_flag("management.listener.ssl")? == Some(true) { "ssl" } else { "tcp" };
    if kind == "ssl" {
        entries.alias("management.listener.ssl_opts.", "management.ssl.");
    }
    entries.take_list("management.listener.ssl_opts");
    for key in ["port", "ip"] {
        entries.alias(&format!("management.listener.{key}"), &format!("management.{kind}.{key}"));
    }
    Ok(())
}

/// Translates one set of TLS options. Returns whether they ask clients for a certificate.
fn tls(from: &str, to: &str, entries: &mut Entries, out: &mut Translation) -> Result<bool> {
    copy(TLS_FILES, from, to, entries, out)?;
    let versions = entries.take_list(&format!("{from}versions"));
    if let Some(entry) = versions.first().filter(|_| versions.iter().all(|entry| entry.value == "tlsv1.3")) {
        out.set(&format!("{to}min_version"), "1.3", entry);
    }
    let [verify, authority, required, depth] =
        ["verify", "cacertfile", "fail_if_no_peer_cert", "depth"].map(|key| entries.take(&format!("{from}{key}")));
    let is_required = required.map_or(Ok(false), |entry| entry.flag())?;
    let Some(verify) = verify else { return Ok(false) };
    if !verify.one_of(&[("verify_peer", true), ("verify_none", false)])? {
        return Ok(false);
    }
    let authority = authority.with_context(|| format!("{verify} needs `{from}cacertfile`"))?;
    out.set(&format!("{to}client_ca"), authority.value.as_str(), &authority);
    out.set(&format!("{to}require_client_certificate"), is_required, &verify);
    if let Some(depth) = depth {
        out.set(&format!("{to}max_intermediates"), depth.number()?, depth);
    }
    Ok(true)
}

fn user_from(entries: &mut Entries) -> Result<Option<(Entry, &'static str)>> {
    let kind = entries.take("ssl_cert_login_san_type");
    let Some(entry) = entries.take("ssl_cert_login_from") else { return Ok(None) };
    let fields = [
        ("distinguished_name", Some("distinguished_name")),
        ("common_name", Some("common_name")),
        ("subject_alternative_name", None),
        ("subject_alt_name", None),
    ];
    let kinds = [("dns", "san_dns"), ("email", "san_email"), ("uri", "san_uri")];
    let field = match entry.one_of(&fields)? {
        Some(field) => field,
        None => kind.map_or(Ok("san_dns"), |kind| kind.one_of(&kinds))?,
    };
    Ok(Some((entry, field)))
}

fn advertise_streams(listeners: &[Listener], entries: &mut Entries, out: &mut Translation) -> Result<()> {
    let plain_host = entries.take("stream.advertised_host");
    let hosts = [plain_host.clone(), entries.take("stream.advertised_tls_host").or(plain_host)];
    for (host, (tls, infix)) in hosts.into_iter().zip([(false, ""), (true, "_tls")]) {
        let port = entries.take(&format!("stream.advertised{infix}_port"));
        let listener = listeners.iter().find(|listener| listener.protocol == "stream" && listener.tls == tls);
        let own_port = listener.and_then(|listener| listener.addresses.first()?.rsplit(':').next());
        let (Some(source), Some(own_port)) = (host.as_ref().or(port.as_ref()), own_port) else { continue };
        ensure!(port.as_ref().is_none_or(|port| port.value.parse::<u16>().is_ok()), "{source} needs a valid port");
        let host = host.as_ref().map_or_else(crate::transport::machine_name, |entry| entry.value.clone());
        let port = port.as_ref().map_or(own_port, |entry| &entry.value);
        out.set(&format!("stream.advertise{infix}"), address(&host, port), source);
    }
    Ok(())
}
