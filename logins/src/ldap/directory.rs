//! Talking to the LDAP servers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use crossdock_core::login::Denial;
use ldap3::{Ldap, LdapConnAsync, LdapConnSettings, LdapError, Scope, SearchEntry, ldap_escape};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::Settings;
use super::query::Lookup;
use crate::settings::provider;

const MAX_CONNECTIONS: usize = 64;
/// How many groups are looked through for one `in_group_nested`.
const MAX_NESTED_GROUPS: usize = 1000;
const NO_SUCH_OBJECT: u32 = 32;
const INVALID_DN: u32 = 34;
const INVALID_CREDENTIALS: u32 = 49;
/// Asks a search for no attributes.
const NO_ATTRIBUTES: &str = "1.1";

pub(super) struct Directory {
    servers: Vec<String>,
    /// The one that answered last, which is tried first.
    preferred: AtomicUsize,
    connection: LdapConnSettings,
    group_base: Option<String>,
    turns: Semaphore,
    timeout: Duration,
}

fn failed(error: LdapError) -> Denial {
    Denial::Failed(format!("the directory has failed: {error}"))
}

impl Directory {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let servers = settings.servers.0.clone();
        let is_url = |url: &String| url.starts_with("ldap://") || url.starts_with("ldaps://");
        ensure!(!servers.is_empty() && servers.iter().all(is_url), "`servers` must list URLs such as ldaps://HOST:636");
        let mut roots = RootCertStore::empty();
        match settings.tls.authorities()? {
            Some(authorities) => authorities.into_iter().try_for_each(|authority| roots.add(authority))?,
            None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
        }
        let tls = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let tls = tls.with_root_certificates(roots);
        let tls = match settings.tls.identity()? {
            Some((chain, key)) => tls.with_client_auth_cert(chain, key)?,
            None => tls.with_no_client_auth(),
        };
        Ok(Self {
            connection: LdapConnSettings::new().set_config(Arc::new(tls)).set_starttls(settings.starttls),
            servers,
            preferred: AtomicUsize::new(0),
            group_base: settings.group_base.clone().or(settings.lookup_base.clone()),
            turns: Semaphore::new(MAX_CONNECTIONS),
            timeout: settings.timeout.0,
        })
    }

    /// Does some work on a connection of its own, since a bind changes who a connection is. If a server fails at any
    /// step, the next one gets the work.
    pub(super) async fn with<'a, T, Work>(&'a self, work: impl Fn(Session<'a>) -> Work) -> Result<T, Denial>
    where
        Work: Future<Output = Result<T, Denial>>,
    {
        let late = |_| Denial::Failed("the directory has not answered in time".into());
        let _turn = timeout(self.timeout, self.turns.acquire()).await.map_err(late)?;
        let first = self.preferred.load(Relaxed);
        let mut outcome = Err(Denial::Failed("there is no server".into()));
        for index in (first..self.servers.len()).chain(0..first) {
            let attempt = async {
                let connecting = LdapConnAsync::with_settings(self.connection.clone(), &self.servers[index]);
                let (connection, ldap) = connecting.await.map_err(failed)?;
                tokio::select! {
                    biased;
                    outcome = work(Session { ldap, directory: self }) => outcome,
                    _ = connection.drive() => Err(Denial::Failed("the directory has hung up".into())),
                }
            };
            outcome = timeout(self.timeout, attempt).await.map_err(late).flatten();
            if !matches!(outcome, Err(Denial::Failed(_))) {
                self.preferred.store(index, Relaxed);
                break;
            }
        }
        outcome
    }
}

pub(super) struct Session<'a> {
    ldap: Ldap,
    directory: &'a Directory,
}

impl Session<'_> {
    /// An empty name and password bind anonymously.
    pub(super) async fn bind(&mut self, name: &str, password: &str) -> Result<(), Denial> {
        match self.ldap.simple_bind(name, password).await.map_err(failed)? {
            result if matches!(result.rc, NO_SUCH_OBJECT | INVALID_DN | INVALID_CREDENTIALS) => {
                Err(Denial::Refused("the directory refuses the name or password".into()))
            }
            result => result.success().map(drop).map_err(failed),
        }
    }

    async fn search(
        &mut self,
        base: &str,
        scope: Scope,
        filter: &str,
        attribute: &str,
    ) -> Result<Vec<SearchEntry>, Denial> {
        let found = self.ldap.search(base, scope, filter, [attribute]).await.map_err(failed)?;
        if matches!(found.1.rc, NO_SUCH_OBJECT | INVALID_DN) {
            return Ok(Vec::new());
        }
        Ok(found.success().map_err(failed)?.0.into_iter().map(SearchEntry::construct).collect())
    }

    /// The DNs of the entries whose `attribute` has this value.
    pub(super) async fn find(
        &mut self,
        base: &str,
        scope: Scope,
        attribute: &str,
        value: &str,
    ) -> Result<Vec<String>, Denial> {
        let found = self.search(base, scope, &format!("({attribute}={})", ldap_escape(value)), NO_ATTRIBUTES).await?;
        Ok(found.into_iter().map(|entry| entry.dn).collect())
    }

    pub(super) async fn look_up(&mut self, lookup: &Lookup, user_dn: &str) -> Result<Vec<String>, Denial> {
        match lookup {
            Lookup::Exists { dn } => Ok(self
                .search(dn, Scope::Base, "(objectClass=*)", NO_ATTRIBUTES)
                .await?
                .into_iter()
                .map(|it| it.dn)
                .collect()),
            Lookup::Attribute { dn, attribute } => {
                let found = self.search(dn, Scope::Base, "(objectClass=*)", attribute).await?;
                Ok(found.into_iter().flat_map(|entry| entry.attrs.into_values().flatten()).collect())
            }
            Lookup::InGroup { dn, attribute, nested } => {
                let base = self.directory.group_base.as_deref().filter(|_| *nested);
                let (mut members, mut seen) = (vec![user_dn.to_owned()], BTreeSet::new());
                while let Some(member) = members.pop().filter(|_| seen.len() <= MAX_NESTED_GROUPS) {
                    let found = self.find(dn, Scope::Base, attribute, &member).await?;
                    let Some(base) = base.filter(|_| found.is_empty()) else { return Ok(found) };
                    let groups = self.find(base, Scope::Subtree, attribute, &member).await?;
                    members.extend(groups.into_iter().filter(|group| seen.insert(group.clone())));
                }
                Ok(Vec::new())
            }
        }
    }
}
