//! The versions of definitions, by which a request is refused if what it replaces or removes has changed.

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::request::AdminRequest;
use super::types::{Definition, Parameter, Removal, User};
use crate::broker::BrokerState;
use crate::types::codec;
use crate::types::error::{Error, Resource, Result};

/// What a request expects to find. Stored by position: do not reorder the fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Expected {
    pub subject: Removal,
    /// `None` if the subject must not exist.
    pub version: Option<u64>,
}

impl Removal {
    fn resource(&self) -> Resource {
        match self {
            Self::Vhost(name) => Resource::global("vhost", name),
            Self::User(name) => Resource::global("user", name),
            Self::AccessSecret(user) => Resource::global("the access secret of user", user),
            Self::Permission { user, vhost } => Resource::in_vhost("the permission of user", user, vhost),
            Self::TopicPermission { user, vhost, .. } => {
                Resource::in_vhost("the topic permission of user", user, vhost)
            }
            Self::Policy { vhost, name, .. } => Resource::in_vhost("policy", name, vhost),
            Self::Parameter(name) => Resource::global("global parameter", name),
            Self::Link { vhost, name, .. } => Resource::in_vhost("link", name, vhost),
        }
    }
}

impl BrokerState {
    /// What is stored of the thing that `subject` would remove. Only topic permissions can be several.
    pub(crate) fn stored(&self, subject: &Removal) -> Vec<Definition> {
        let directory = self.directory.read();
        let account = |user: &str| directory.account(user).ok();
        let grant = |user: &str, vhost: &str| account(user)?.grants.get(vhost);
        let found = match subject {
            Removal::User(name) => account(name).map(|account| Definition::User((*account.user).clone())),
            Removal::AccessSecret(user) => {
                account(user).and_then(|account| account.access_secret.clone()).map(Definition::AccessSecret)
            }
            Removal::Permission { user, vhost } => {
                grant(user, vhost).and_then(|it| it.rules.as_ref()).map(|it| Definition::Permission(it.source.clone()))
            }
            Removal::TopicPermission { user, vhost, exchange } => {
                let all = grant(user, vhost).into_iter().flat_map(|grant| grant.topics.values());
                let named = all.filter(|it| exchange.as_ref().is_none_or(|only| *only == it.source.exchange));
                return named.map(|it| Definition::TopicPermission(it.source.clone())).collect();
            }
            _ => {
                drop(directory);
                self.stored_outside_directory(subject)
            }
        };
        Vec::from_iter(found)
    }

    fn stored_outside_directory(&self, subject: &Removal) -> Option<Definition> {
        Some(match subject {
            Removal::Vhost(name) => Definition::Vhost(self.vhost(name).ok()?.read().spec().clone()),
            Removal::Policy { vhost, name, operator } => {
                let all = self.vhost(vhost).ok()?.read().policies();
                Definition::Policy((**all.iter().find(|it| it.name == *name && it.operator == *operator)?).clone())
            }
            Removal::Parameter(name) => Definition::Parameter(Parameter {
                name: name.clone(),
                value: self.admin.parameters.read().get(name)?.clone(),
            }),
            Removal::Link { vhost, component, name } => {
                let key = (vhost.clone(), component.clone(), name.clone());
                Definition::Link((**self.admin.links.all.read().get(&key)?).clone())
            }
            _ => return None,
        })
    }

    /// A hash of what is stored, which is the same on every node. `None` if there is no such thing.
    pub(crate) fn version_of(&self, subject: &Removal) -> Option<u64> {
        let stored = self.stored(subject);
        (!stored.is_empty()).then(|| XxHash3_64::oneshot(&codec::encode(&stored)))
    }

    pub(super) fn check_expected(&self, Expected { subject, version }: &Expected) -> Result<()> {
        match (self.version_of(subject), version) {
            (found, expected) if found == *expected => Ok(()),
            (_, None) => Err(Error::Exists(subject.resource())),
            _ => Err(Error::Changed(subject.resource())),
        }
    }

    /// Refuses a request after which no administrator could log in to the API, since nothing could then undo it.
    pub(crate) fn keep_an_administrator(&self, request: &AdminRequest) -> Result<()> {
        let can_manage = |user: &User| user.password.is_some() && user.tags.iter().any(|tag| tag == "administrator");
        let defined = request.definitions().iter();
        let defined: Vec<_> =
            defined.filter_map(|it| if let Definition::User(user) = it { Some(user) } else { None }).collect();
        let removed = if let Some(Removal::User(name)) = request.removal() { Some(name) } else { None };
        if (defined.is_empty() && removed.is_none()) || defined.iter().any(|user| can_manage(user)) {
            return Ok(());
        }
        let is_lost = |user: &User| removed == Some(&user.name) || defined.iter().any(|new| new.name == user.name);
        let directory = self.directory.read();
        let now: Vec<_> =
            directory.accounts.values().map(|account| &*account.user).filter(|user| can_manage(user)).collect();
        match now.first() {
            Some(last) if now.iter().all(|user| is_lost(user)) => {
                let (resource, state) = (
                    Resource::global("user", &last.name),
                    "is the last administrator with a password: add another one first",
                );
                drop(directory);
                // A condition that fails is the better reason.
                if let AdminRequest::Conditional(expected, _) = request {
                    self.check_expected(expected)?;
                }
                Err(Error::WrongState { resource, state })
            }
            _ => Ok(()),
        }
    }
}
