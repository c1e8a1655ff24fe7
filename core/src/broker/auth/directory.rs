//! The users in memory, each with its secrets, its permissions and its quotas.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::grant::Grant;
use super::password::Secret;
use super::quota::Quota;
use super::signature::AccessSecret;
use crate::broker::definitions::User;
use crate::types::error::{Error, Resource, Result};

/// All users. Its lock is taken before that of the vhosts or the sessions.
#[derive(Default)]
pub(crate) struct Directory {
    pub accounts: BTreeMap<String, Account>,
}

pub(crate) struct Account {
    pub user: Arc<User>,
    pub secret: Arc<Secret>,
    pub access_secret: Option<AccessSecret>,
    /// By vhost.
    pub grants: BTreeMap<String, Arc<Grant>>,
    pub connections: Arc<Quota>,
    pub channels: Arc<Quota>,
}

impl Directory {
    pub(crate) fn account(&self, name: &str) -> Result<&Account> {
        self.accounts.get(name).ok_or_else(|| Error::NotFound(Resource::global("user", name)))
    }

    pub(crate) fn account_mut(&mut self, name: &str) -> Result<&mut Account> {
        self.accounts.get_mut(name).ok_or_else(|| Error::NotFound(Resource::global("user", name)))
    }

    /// Returns whether the user is new.
    pub(crate) fn put(&mut self, user: User) -> bool {
        let secret = Secret::new(user.password.clone());
        let user = Arc::new(user);
        let Some(account) = self.accounts.get_mut(&user.name) else {
            let (access_secret, grants, connections, channels) = Default::default();
            self.accounts
                .insert(user.name.clone(), Account { user, secret, access_secret, grants, connections, channels });
            return true;
        };
        if account.user.password != user.password {
            account.secret = secret;
        }
        account.user = user;
        false
    }
}

impl Account {
    /// The user's grant in a vhost that they may enter.
    pub(crate) fn grant_in(&self, vhost: &str) -> Option<&Arc<Grant>> {
        self.grants.get(vhost).filter(|grant| grant.rules.is_some())
    }

    pub(crate) fn change_grant<T>(&mut self, vhost: &str, change: impl FnOnce(&mut Grant) -> T) -> T {
        let mut grant = self.grants.remove(vhost).map(Arc::unwrap_or_clone).unwrap_or_default();
        let outcome = change(&mut grant);
        if grant.rules.is_some() || !grant.topics.is_empty() {
            self.grants.insert(vhost.to_owned(), Arc::new(grant));
        }
        outcome
    }
}
