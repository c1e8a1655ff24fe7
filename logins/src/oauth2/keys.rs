//! The keys that sign tokens: from files, and from the issuer, which may change them at any time.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use crossdock_core::login::Denial;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use tokio::time::Instant;

use super::Settings;
use crate::settings::read_file;
use crate::web::{Web, check_url};

/// Tokens with unknown key ids make the broker ask the issuer no more often than this.
const FETCH_PAUSE: Duration = Duration::from_secs(2);
/// After this long the keys are fetched again, so that one which the issuer has withdrawn stops working.
const KEYS_LAST: Duration = Duration::from_secs(300);

pub(super) struct Key {
    pub key: DecodingKey,
    pub algorithm: Option<Algorithm>,
}

type KeySet = BTreeMap<String, Arc<Key>>;

/// What an issuer's discovery document says.
#[derive(Clone, Deserialize)]
pub(super) struct Endpoints {
    jwks_uri: Option<String>,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
}

pub(super) struct Keys {
    from_files: KeySet,
    jwks_uri: Option<String>,
    discovery_url: Option<String>,
    web: Web,
    discovered: Mutex<Option<Endpoints>>,
    fetched: Mutex<(KeySet, Instant)>,
    /// Held during a fetch. It has the time when the last one ended.
    fetching: tokio::sync::Mutex<Option<Instant>>,
}

impl Keys {
    pub(super) fn new(settings: &Settings) -> Result<Arc<Self>> {
        let Settings { issuer, jwks_uri, signing_keys, .. } = settings;
        ensure!(
            issuer.is_some() || jwks_uri.is_some() || !signing_keys.is_empty(),
            "set `issuer`, `jwks_uri` or `signing_keys`"
        );
        jwks_uri.iter().try_for_each(|url| check_url("jwks_uri", url, true))?;
        issuer.iter().try_for_each(|url| check_url("issuer", url, true))?;
        let path = settings.discovery_path.as_deref().unwrap_or(".well-known/openid-configuration");
        let from_files = signing_keys.iter().map(|(id, path)| Ok((id.clone(), Arc::new(read_key(path)?))));
        Ok(Arc::new(Self {
            from_files: from_files.collect::<Result<_>>()?,
            jwks_uri: jwks_uri.clone(),
            discovery_url: issuer
                .as_ref()
                .map(|it| format!("{}/{}", it.trim_end_matches('/'), path.trim_start_matches('/'))),
            web: Web::new(&settings.tls, settings.timeout)?,
            discovered: Mutex::default(),
            fetched: Mutex::new((KeySet::new(), Instant::now())),
            fetching: tokio::sync::Mutex::default(),
        }))
    }

    /// A token without a key id fits only if there is a single key.
    pub(super) async fn find(self: &Arc<Self>, id: Option<&str>) -> Result<Arc<Key>, Denial> {
        let pick = |keys: &KeySet| match id {
            Some(id) => keys.get(id).cloned(),
            None => keys.values().next().filter(|_| keys.len() == 1).cloned(),
        };
        if let Some(key) = pick(&self.from_files) {
            return Ok(key);
        }
        let known = {
            let (keys, checked_at) = &mut *self.fetched.lock();
            if !keys.is_empty() && checked_at.elapsed() > KEYS_LAST {
                *checked_at = Instant::now();
                tokio::spawn(self.clone().refresh());
            }
            pick(keys)
        };
        if let Some(key) = known {
            return Ok(key);
        }
        // In a task of its own, so that a client who hangs up does not cancel it for the others.
        tokio::spawn(self.clone().refresh()).await.unwrap_or(Ok(()))?;
        pick(&self.fetched.lock().0).ok_or_else(|| Denial::Refused("the token's key is unknown".into()))
    }

    /// The keys that are known stay if this fails.
    async fn refresh(self: Arc<Self>) -> Result<(), Denial> {
        let mut ended_at = self.fetching.lock().await;
        if ended_at.is_some_and(|at| at.elapsed() < FETCH_PAUSE)
            || self.jwks_uri.as_ref().or(self.discovery_url.as_ref()).is_none()
        {
            return Ok(());
        }
        let keys = self.fetch().await;
        *ended_at = Some(Instant::now());
        *self.fetched.lock() = (keys?, Instant::now());
        Ok(())
    }

    async fn fetch(&self) -> Result<KeySet, Denial> {
        #[derive(Deserialize)]
        struct Published {
            keys: Vec<Json>,
        }
        let url = match &self.jwks_uri {
            Some(url) => url.clone(),
            None => self.discover().await?.jwks_uri.unwrap_or_default(),
        };
        check_url("jwks_uri", &url, true).map_err(|error| Denial::Failed(format!("the issuer's {error}")))?;
        Ok(self.get::<Published>(&url).await?.keys.into_iter().filter_map(published_key).collect())
    }

    pub(super) async fn endpoints(self: &Arc<Self>) -> Result<Endpoints, Denial> {
        if self.discovered.lock().is_none() {
            let mut ended_at = self.fetching.lock().await;
            if self.discovered.lock().is_none() && ended_at.is_none_or(|at| at.elapsed() >= FETCH_PAUSE) {
                self.discover().await.inspect_err(|_| *ended_at = Some(Instant::now()))?;
            }
        }
        self.discovered.lock().clone().ok_or_else(|| Denial::Failed("the issuer does not answer".into()))
    }

    async fn discover(&self) -> Result<Endpoints, Denial> {
        let endpoints: Endpoints = self.get(self.discovery_url.as_deref().unwrap_or_default()).await?;
        *self.discovered.lock() = Some(endpoints.clone());
        Ok(endpoints)
    }

    async fn get<T: DeserializeOwned>(&self, url: &str) -> Result<T, Denial> {
        let text = self.web.get(url).await?;
        serde_json::from_str(&text)
            .map_err(|error| Denial::Failed(format!("the issuer's answer is malformed: {error}")))
    }
}

/// `None` for a key that is not for signatures, of an unknown kind, or a shared secret, which anyone could read there.
fn published_key(json: Json) -> Option<(String, Arc<Key>)> {
    if json["use"].as_str().is_some_and(|purpose| purpose != "sig") || json["kty"] == "oct" {
        return None;
    }
    let id = json["kid"].as_str().unwrap_or_default().to_owned();
    let algorithm = json["alg"].as_str().map(str::parse).transpose().ok()?;
    let key = DecodingKey::from_jwk(&serde_json::from_value::<Jwk>(json).ok()?).ok()?;
    Some((id, Arc::new(Key { key, algorithm })))
}

fn read_key(path: &Path) -> Result<Key> {
    let pem = read_file(path)?;
    let readers = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
    let key = readers.iter().find_map(|read| read(&pem).ok());
    Ok(Key {
        key: key.with_context(|| format!("{} holds no public key in PEM form", path.display()))?,
        algorithm: None,
    })
}
