//! One listener of `mosquitto.conf`, with its TLS and its rules for logins.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use config::Value;

use super::syntax::Line;
use crate::config::foreign::{Translation, address};

/// The keys that belong to the listener above them.
pub(super) const OWN_KEYS: &str = "cafile capath certfile crlfile enable_proxy_protocol keyfile listener_allow_anonymous \
    max_connections protocol require_certificate socket_domain tls_version use_identity_as_username \
    use_subject_as_username use_username_as_clientid";

/// The keys that do so only with `per_listener_settings true`.
pub(super) const ACCESS_KEYS: &str = "acl_file allow_anonymous password_file";

/// The last line of each key.
pub(super) type Lines = BTreeMap<String, Line>;

pub(super) struct Listener {
    pub address: String,
    pub source: String,
    pub lines: Lines,
}

impl Listener {
    pub(super) fn new(line: &Line) -> Result<Self> {
        let mut words = line.value.split_whitespace().take_while(|word| !word.starts_with('#'));
        let port = words.next().and_then(|port| port.parse::<u16>().ok());
        let port = port.with_context(|| format!("{line} must start with a port"))?;
        ensure!(port != 0, "{line} asks for a Unix socket, which crossdock does not offer for MQTT");
        Ok(Self {
            address: address(words.next().unwrap_or("0.0.0.0"), port),
            source: line.to_string(),
            lines: Lines::new(),
        })
    }

    /// `shared` holds the access keys that apply to all listeners.
    pub(super) fn write(self, name: &str, shared: &Lines, is_open: bool, out: &mut Translation) -> Result<()> {
        let get = |key: &str| self.lines.get(key).or_else(|| shared.get(key));
        let is_on = |key: &str| get(key).map_or(Ok(false), Line::flag);
        let mut set = |key: &str, value: Value, line: Option<&Line>| {
            let source = line.map_or_else(|| self.source.clone(), Line::to_string);
            out.set(&format!("listeners.{name}.{key}"), value, source);
        };

        let is_ipv6 = get("socket_domain").map_or(Ok(false), |line| line.one_of(&[("ipv4", false), ("ipv6", true)]))?;
        let address = if is_ipv6 { self.address.replace("0.0.0.0:", "[::]:") } else { self.address.clone() };
        set("protocol", "mqtt".into(), None);
        set("listen", address.into(), None);
        set("backends", Vec::<String>::new().into(), None);
        let anonymous = get("listener_allow_anonymous").or_else(|| get("allow_anonymous"));
        set("allow_anonymous", anonymous.map_or(Ok(is_open), Line::flag)?.into(), anonymous);
        if let Some(line) = get("protocol") {
            set("websocket", line.one_of(&[("mqtt", false), ("websockets", true)])?.into(), Some(line));
        }
        if let Some(line) = get("enable_proxy_protocol") {
            set("proxy_protocol", line.one_of(&[("1", true), ("2", true)])?.into(), Some(line));
        }
        if let Some(line) = get("max_connections")
            && let limit @ 1.. = line.number()?
        {
            set("max_connections", limit.into(), Some(line));
        }
        if is_on("use_username_as_clientid")? {
            set("user_is_client_id", true.into(), get("use_username_as_clientid"));
        }
        let files = [("password_file", "password_file"), ("acl_file", "acl_file")];
        for (theirs, ours) in files.into_iter().chain([("certfile", "tls.certificate"), ("keyfile", "tls.key")]) {
            get(theirs).into_iter().for_each(|line| set(ours, line.value.as_str().into(), Some(line)));
        }

        let names = [("use_identity_as_username", "common_name"), ("use_subject_as_username", "distinguished_name")];
        let user_from =
            names.into_iter().find_map(|it| is_on(it.0).map(|is_on| is_on.then_some(it)).transpose()).transpose()?;
        let Some(certificate) = get("certfile").or(get("keyfile")) else {
            let needs_tls = ["cafile", "capath"].into_iter().find_map(get);
            match needs_tls.or(get("require_certificate").filter(|line| line.word() == "true")) {
                Some(line) => bail!("{line} needs `certfile` and `keyfile`"),
                None => return user_from.map_or(Ok(()), |(key, _)| bail!("`{key}` needs TLS, for {}", self.source)),
            }
        };
        set("secure", true.into(), Some(certificate));
        if let Some(line) = get("tls_version").filter(|line| line.word() == "tlsv1.3") {
            set("tls.min_version", "1.3".into(), Some(line));
        }
        if !is_on("require_certificate")? {
            return user_from
                .map_or(Ok(()), |(key, _)| bail!("`{key}` needs `require_certificate`, for {}", self.source));
        }
        let authority = get("cafile").or(get("capath"));
        let authority =
            authority.with_context(|| format!("`require_certificate` needs `cafile`, for {}", self.source))?;
        set("tls.client_ca", authority.value.as_str().into(), Some(authority));
        get("crlfile").into_iter().for_each(|line| set("tls.revocation_list", line.value.as_str().into(), Some(line)));
        set("certificate_login", if user_from.is_some() { "any" } else { "off" }.into(), None);
        if let Some((key, field)) = user_from {
            set("tls.user_from", field.into(), get(key));
        }
        Ok(())
    }
}
