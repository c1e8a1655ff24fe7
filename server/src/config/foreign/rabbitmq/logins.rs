//! Who `rabbitmq.conf` lets in: `loopback_users`, `auth_backends`, and each back end's own keys.

use anyhow::{Context, Result, bail, ensure};
use config::{Map, Value};

use super::syntax::{Entries, Entry};
use super::{Unit, copy};
use crate::config::foreign::Translation;

const HTTP: &[(&str, &str, Unit)] = &[
    ("user_path", "user_url", Unit::Text),
    ("vhost_path", "vhost_url", Unit::Text),
    ("resource_path", "resource_url", Unit::Text),
    ("topic_path", "topic_url", Unit::Text),
    ("request_timeout", "timeout", Unit::Millis),
];

const OAUTH2: &[(&str, &str, Unit)] = &[
    ("resource_server_id", "audience", Unit::Text),
    ("verify_aud", "verify_audience", Unit::Flag),
    ("issuer", "issuer", Unit::Text),
    ("discovery_endpoint_path", "discovery_path", Unit::Text),
    ("jwks_url", "jwks_uri", Unit::Text),
    ("jwks_uri", "jwks_uri", Unit::Text),
    ("default_key", "default_key", Unit::Text),
    ("https.cacertfile", "tls.ca", Unit::Text),
];

const CONSOLE: &[(&str, &str, Unit)] = &[
    ("oauth_client_id", "console_client_id", Unit::Text),
    ("oauth_client_secret", "console_client_secret", Unit::Secret),
    ("oauth_scopes", "console_scopes", Unit::Text),
];

const LDAP: &[(&str, &str, Unit)] = &[
    ("use_starttls", "starttls", Unit::Flag),
    ("user_dn_pattern", "user_dn_pattern", Unit::Text),
    ("user_bind_pattern", "user_bind_pattern", Unit::Text),
    ("dn_lookup_attribute", "lookup_attribute", Unit::Text),
    ("dn_lookup_base", "lookup_base", Unit::Text),
    ("dn_lookup_bind.user_dn", "lookup_dn", Unit::Text),
    ("dn_lookup_bind.password", "lookup_password", Unit::Secret),
    ("group_lookup_base", "group_base", Unit::Text),
    ("other_bind.user_dn", "query_dn", Unit::Text),
    ("other_bind.password", "query_password", Unit::Secret),
    ("queries.vhost_access", "vhost_access", Unit::Text),
    ("queries.resource_access", "resource_access", Unit::Text),
    ("queries.topic_access", "topic_access", Unit::Text),
    ("queries.tags", "tags", Unit::Text),
];

const CLIENT_TLS: &[(&str, &str, Unit)] =
    &[("cacertfile", "ca", Unit::Text), ("certfile", "certificate", Unit::Text), ("keyfile", "key", Unit::Text)];

pub(super) fn translate(entries: &mut Entries, out: &mut Translation) -> Result<()> {
    local_users(entries, out)?;
    if let Some((names, source)) = backends("auth_backends", entries)? {
        out.set("logins.backends", names, source);
    }
    http(entries, out)?;
    oauth2(entries, out)?;
    ldap(entries, out)
}

fn local_users(entries: &mut Entries, out: &mut Translation) -> Result<()> {
    let none = entries.take("loopback_users");
    let list = entries.take_list("loopback_users");
    let Some(source) = none.as_ref().or(list.first()) else { return Ok(()) };
    let mut names = vec!["guest"];
    for entry in &list {
        let name = &entry.key["loopback_users.".len()..];
        names.retain(|&known| known != name);
        names.extend(entry.flag()?.then_some(name));
    }
    if let Some(entry) = &none {
        entry.one_of(&[("none", ())])?;
        names.clear();
    }
    out.set("logins.local_users", names, source);
    Ok(())
}

/// The chain in crossdock's words, where `ldap+internal` is one that checks the password and one that gives the rights.
pub(super) fn backends(key: &str, entries: &mut Entries) -> Result<Option<(Vec<String>, Entry)>> {
    let list = entries.take_list(key);
    let mut chain = Vec::new();
    for entry in &list {
        match entry.last_word() {
            "authn" => {
                let authz = list.iter().find(|other| other.key == entry.key.replace(".authn", ".authz"));
                let both = [Some(entry), authz].into_iter().flatten().map(|entry| backend(entry, entries));
                chain.push(both.collect::<Result<Vec<_>>>()?.join("+"));
            }
            "authz" => {
                let has_authn = list.iter().any(|other| other.key == entry.key.replace(".authz", ".authn"));
                ensure!(has_authn, "{entry} needs its `.authn`");
            }
            number if number.parse::<u64>().is_ok() => chain.push(backend(entry, entries)?),
            _ => bail!("{entry} is not a key of RabbitMQ's"),
        }
    }
    Ok(list.into_iter().next().map(|source| (chain, source)))
}

/// `cache` stands for the back end that it caches.
fn backend(entry: &Entry, entries: &Entries) -> Result<String> {
    match entry.value.trim_start_matches("rabbit_auth_backend_") {
        name @ ("internal" | "http" | "ldap" | "oauth2") => Ok(name.into()),
        "oauth" => Ok("oauth2".into()),
        "cache" if !entry.key.starts_with("auth_cache") => {
            let keys = ["", ".authn", ".authz"].map(|suffix| format!("auth_cache.cached_backend{suffix}"));
            let cached = keys.iter().filter_map(|key| entries.get(key)).map(|entry| backend(entry, entries));
            Ok(Some(cached.collect::<Result<Vec<_>>>()?.join("+"))
                .filter(|it| !it.is_empty())
                .unwrap_or("internal".into()))
        }
        _ => bail!("{entry} must be internal, http, ldap, oauth2 or cache"),
    }
}

fn http(entries: &mut Entries, out: &mut Translation) -> Result<()> {
    copy(HTTP, "auth_http.", "logins.http.", entries, out)?;
    copy(CLIENT_TLS, "auth_http.ssl_options.", "logins.http.tls.", entries, out)?;
    let source = out.settings.get("logins.http.user_url").map(|(_, source)| source.clone());
    match (entries.take("auth_http.http_method"), source) {
        (Some(entry), _) => out.set("logins.http.method", entry.one_of(&[("get", "get"), ("post", "post")])?, entry),
        (None, Some(source)) => out.set("logins.http.method", "get", source),
        (None, None) => {}
    }
    Ok(())
}

fn oauth2(entries: &mut Entries, out: &mut Translation) -> Result<()> {
    if let Some(provider) = entries.take("auth_oauth2.default_oauth_provider") {
        entries.alias(&format!("auth_oauth2.oauth_providers.{}.", provider.value), "auth_oauth2.");
    }
    copy(OAUTH2, "auth_oauth2.", "logins.oauth2.", entries, out)?;
    if let Some(entry) = entries.take("management.oauth_provider_url")
        && !out.settings.contains_key("logins.oauth2.issuer")
        && entry.value.starts_with("https://")
    {
        out.set("logins.oauth2.issuer", entry.value.as_str(), &entry);
    }
    if let Some((_, source)) = out.settings.get("logins.oauth2.issuer").cloned() {
        // RabbitMQ does not compare them, so files name the issuer by an address that only the broker uses.
        out.set("logins.oauth2.verify_issuer", false, source);
    }
    if entries.take_flag("management.oauth_enabled")? == Some(true) && out.settings.contains_key("logins.oauth2.issuer")
    {
        copy(CONSOLE, "management.", "logins.oauth2.", entries, out)?;
    }
    if let Some(entry) = entries.take("auth_oauth2.scope_prefix") {
        out.set("logins.oauth2.scope_prefix", if entry.value == "\"\"" { "" } else { &entry.value }, &entry);
    }
    if let Some(entry) = entries.take("auth_oauth2.additional_scopes_key") {
        out.set("logins.oauth2.scope_claims", Vec::from_iter(entry.value.split_whitespace()), &entry);
    }
    for (theirs, ours) in [("algorithms", "algorithms"), ("preferred_username_claims", "user_claims")] {
        let list = entries.take_list(&format!("auth_oauth2.{theirs}"));
        if let Some(source) = list.first() {
            out.set(&format!("logins.oauth2.{ours}"), Vec::from_iter(list.iter().map(|it| it.value.as_str())), source);
        }
    }
    for (name, item) in [("signing_keys", ""), ("scope_aliases", "scope")] {
        let prefix = format!("auth_oauth2.{name}");
        let list = entries.take_list(&prefix);
        let mut table = Map::<String, Value>::new();
        for entry in list.iter().filter(|entry| item.is_empty() || entry.last_word() != "alias") {
            // An alias with signs that a key cannot have is given as `N.alias` and `N.scope`.
            let key = match entry.key.strip_suffix(".scope").filter(|_| !item.is_empty()) {
                Some(start) => {
                    let alias = list.iter().find(|other| other.key == format!("{start}.alias"));
                    alias.with_context(|| format!("{entry} needs its `.alias`"))?.value.clone()
                }
                None => entry.key.rsplit_once(&format!("{name}.")).map_or("", |(_, key)| key).to_owned(),
            };
            table.insert(key, entry.value.as_str().into());
        }
        if let Some(source) = list.first() {
            out.set(&format!("logins.oauth2.{name}"), table, source);
        }
    }
    Ok(())
}

fn ldap(entries: &mut Entries, out: &mut Translation) -> Result<()> {
    copy(LDAP, "auth_ldap.", "logins.ldap.", entries, out)?;
    copy(CLIENT_TLS, "auth_ldap.ssl_options.", "logins.ldap.tls.", entries, out)?;
    if let Some(entry) = entries.take("auth_ldap.timeout").filter(|entry| entry.value != "infinity") {
        out.set("logins.ldap.timeout", format!("{}ms", entry.number()?), entry);
    }
    for (theirs, ours) in [("dn_lookup_bind", "lookup_dn"), ("other_bind", "query_dn")] {
        if let Some(entry) = entries.take(&format!("auth_ldap.{theirs}"))
            && entry.one_of(&[("anon", true), ("as_user", false)])?
        {
            out.set(&format!("logins.ldap.{ours}"), "", entry);
        }
    }
    let scheme = if entries.take_flag("auth_ldap.use_ssl")? == Some(true) { "ldaps" } else { "ldap" };
    let port = entries.take("auth_ldap.port").map_or(Ok(389), |entry| entry.number())?;
    let servers = entries.take_list("auth_ldap.servers");
    if let Some(source) = servers.first() {
        let urls = servers.iter().map(|it| format!("{scheme}://{}", crate::config::foreign::address(&it.value, port)));
        out.set("logins.ldap.servers", Vec::from_iter(urls), source);
    }
    Ok(())
}
