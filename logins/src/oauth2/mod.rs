//! OAuth 2 and OpenID Connect: the password is a signed token, and its scopes are the permissions.

mod browser;
mod keys;
mod scopes;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, anyhow, ensure};
use async_trait::async_trait;
use crossdock_core::login::{Admission, Authenticator, Denial, Login};
use jsonwebtoken::{Algorithm, Validation};
use serde::Deserialize;
use serde_json::Value as Json;

use self::keys::Keys;
use self::scopes::Scopes;
use crate::settings::{ClientTls, Timeout, Words};
use crate::web::Web;

/// How far an issuer's clock may be ahead, for `nbf`. No token outlives its `exp`.
const CLOCK_SKEW_SECONDS: u64 = 60;

/// The `[logins.oauth2]` section.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    audience: String,
    verify_audience: Option<bool>,
    issuer: Option<String>,
    verify_issuer: Option<bool>,
    discovery_path: Option<String>,
    jwks_uri: Option<String>,
    /// PEM files, by key id.
    signing_keys: BTreeMap<String, PathBuf>,
    default_key: Option<String>,
    algorithms: Words,
    scope_prefix: Option<String>,
    scope_claims: Words,
    scope_aliases: BTreeMap<String, String>,
    user_claims: Words,
    console_client_id: Option<String>,
    console_client_secret: Option<String>,
    console_scopes: Option<String>,
    timeout: Timeout,
    tls: ClientTls,
}

pub struct TokenLogins {
    settings: Settings,
    /// Empty if any that fits the key is taken.
    algorithms: Vec<Algorithm>,
    keys: Arc<Keys>,
    /// Apart from that of the keys, since anyone can cause its requests.
    for_browsers: Web,
}

impl TokenLogins {
    pub fn new(settings: &Settings) -> Result<Self> {
        ensure!(!settings.audience.is_empty(), "`audience` is not set");
        ensure!(
            settings.console_client_id.is_none() || settings.issuer.is_some(),
            "`console_client_id` needs `issuer`"
        );
        let algorithms =
            settings.algorithms.0.iter().map(|name| name.parse().map_err(|_| anyhow!("there is no algorithm {name}")));
        Ok(Self {
            algorithms: algorithms.collect::<Result<_>>()?,
            keys: Keys::new(settings)?,
            for_browsers: Web::new(&settings.tls, settings.timeout)?,
            settings: settings.clone(),
        })
    }

    async fn verify(&self, token: &[u8]) -> Result<Json, Denial> {
        let invalid = |error| Denial::Refused(format!("the token is not valid: {error}"));
        let header = jsonwebtoken::decode_header(token).map_err(invalid)?;
        let key = self.keys.find(header.kid.as_deref().or(self.settings.default_key.as_deref())).await?;
        let is_allowed = self.algorithms.is_empty() || self.algorithms.contains(&header.alg);
        if !is_allowed || key.algorithm.is_some_and(|own| own != header.alg) {
            return Err(Denial::Refused("the token's algorithm is not allowed".into()));
        }
        // The library refuses an algorithm of another family than the key's.
        let mut validation = Validation::new(header.alg);
        (validation.validate_nbf, validation.leeway) = (true, CLOCK_SKEW_SECONDS);
        validation.validate_aud = self.settings.verify_audience.unwrap_or(true);
        validation.set_audience(&[&self.settings.audience]);
        let mut required = Vec::from_iter(validation.validate_aud.then_some("aud"));
        if let Some(issuer) = self.settings.issuer.as_deref().filter(|_| self.settings.verify_issuer.unwrap_or(true)) {
            let bare = issuer.trim_end_matches('/');
            validation.set_issuer(&[bare, &format!("{bare}/")]);
            required.push("iss");
        }
        validation.set_required_spec_claims(&required);
        Ok(jsonwebtoken::decode(token, &key.key, &validation).map_err(invalid)?.claims)
    }

    /// The token's scopes for this broker, without their prefix.
    fn scopes_of(&self, claims: &Json) -> Vec<String> {
        let Settings { audience, scope_prefix, scope_claims, scope_aliases, .. } = &self.settings;
        let mut found = Vec::new();
        for path in ["scope"].into_iter().chain(scope_claims.0.iter().map(String::as_str)) {
            collect_scopes(claims, path, audience, &mut found);
        }
        let prefix = scope_prefix.clone().unwrap_or_else(|| format!("{audience}."));
        let expanded = found.iter().flat_map(|scope| scope_aliases.get(scope).unwrap_or(scope).split_whitespace());
        expanded.filter_map(|scope| scope.strip_prefix(&prefix)).map(String::from).collect()
    }
}

/// Follows a path such as `realm_access.roles` through objects and lists. A claim's own name may have dots too.
fn collect_scopes(value: &Json, path: &str, audience: &str, found: &mut Vec<String>) {
    match value {
        Json::Array(items) => items.iter().for_each(|item| collect_scopes(item, path, audience, found)),
        Json::String(text) if path.is_empty() => found.extend(text.split_whitespace().map(String::from)),
        // An object at the end holds the scopes of each audience, which lack their prefix.
        Json::Object(by_audience) if path.is_empty() => {
            let start = found.len();
            by_audience.get(audience).into_iter().for_each(|own| collect_scopes(own, "", audience, found));
            found[start..].iter_mut().for_each(|scope| *scope = format!("{audience}.{scope}"));
        }
        Json::Object(fields) => {
            let (name, rest) = path.split_once('.').filter(|_| !fields.contains_key(path)).unwrap_or((path, ""));
            fields.get(name).into_iter().for_each(|inner| collect_scopes(inner, rest, audience, found));
        }
        _ => {}
    }
}

#[async_trait]
impl Authenticator for TokenLogins {
    async fn admit(&self, login: Login<'_>) -> Result<Admission, Denial> {
        let refused = |reason: &str| Denial::Refused(reason.into());
        let claims = self.verify(login.password.ok_or_else(|| refused("there is no token"))?).await?;
        let at = |exp: &Json| UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(exp.as_f64()?).ok()?);
        let expires_at = claims.get("exp").map(|exp| at(exp).filter(|&at| at > SystemTime::now()));
        let expires_at = expires_at.map(|at| at.ok_or_else(|| refused("the token has expired"))).transpose()?;
        let mut names = self.settings.user_claims.0.iter().map(String::as_str).chain(["sub", "client_id"]);
        let user = names.find_map(|name| claims[name].as_str().filter(|user| !user.is_empty()));
        let user = user.ok_or_else(|| refused("the token names no user"))?.to_owned();
        let scopes = self.scopes_of(&claims);
        let tags = scopes.iter().filter_map(|scope| scope.strip_prefix("tag:")).map(String::from).collect();
        Ok(Admission { user, tags, expires_at, authority: Arc::new(Scopes::new(&scopes, &claims)) })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn scopes_come_from_lists_texts_and_nested_claims() {
        let claims = json!({
            "realm": { "roles": ["a b", "c"] },
            "https://shop.example/roles": "d",
            "grants": [{ "scopes": ["e"] }, { "scopes": "f" }],
            "by_audience": { "broker": ["g"], "other": ["h"] },
        });
        let mut found = Vec::new();
        for path in ["realm.roles", "https://shop.example/roles", "grants.scopes", "by_audience", "missing.path"] {
            collect_scopes(&claims, path, "broker", &mut found);
        }
        assert_eq!(found, ["a", "b", "c", "d", "e", "f", "broker.g"]);
    }
}
