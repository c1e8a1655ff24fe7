//! Removes definitions, together with what depends on them.

use super::types::{Limit, Limited, Parameter, Removal};
use crate::broker::BrokerState;
use crate::broker::auth::{AccessSecret, Grant};
use crate::broker::topology::{CatalogEdit, Record};
use crate::types::error::{Error, Resource, Result};

impl BrokerState {
    pub(super) fn remove(&self, removal: Removal) -> Result<()> {
        let mut edit = CatalogEdit::default();
        match removal {
            Removal::Vhost(name) => return self.remove_vhost(&name),
            Removal::User(name) => {
                let account = self.directory.write().accounts.remove(&name);
                let account = account.ok_or_else(|| Error::NotFound(Resource::global("user", &name)))?;
                edit.remove(&Record::User((*account.user).clone()));
                if let Some(secret) = &account.access_secret {
                    edit.remove(&Record::AccessSecret(secret.clone()));
                }
                for grant in account.grants.values() {
                    remove_grant(grant, &mut edit);
                }
                remove_limits([Limited::UserConnections, Limited::UserChannels], &name, &mut edit);
            }
            Removal::AccessSecret(user) => {
                let secret = self.directory.write().account_mut(&user)?.access_secret.take();
                edit.remove(&Record::AccessSecret(secret.ok_or_else(|| AccessSecret::missing(&user))?));
            }
            Removal::Permission { user, vhost } => {
                let rules = self.directory.write().account_mut(&user)?.change_grant(&vhost, |grant| grant.rules.take());
                let missing = || Error::NotFound(Resource::in_vhost("permissions of user", &user, &vhost));
                edit.remove(&Record::Permission(rules.ok_or_else(missing)?.source.clone()));
            }
            Removal::TopicPermission { user, vhost, exchange } => {
                let removed: Vec<_> = self.directory.write().account_mut(&user)?.change_grant(&vhost, |grant| {
                    grant.topics.extract_if(.., |name, _| exchange.as_ref().is_none_or(|only| only == name)).collect()
                });
                if removed.is_empty() {
                    return Err(Error::NotFound(Resource::in_vhost("topic permissions of user", &user, &vhost)));
                }
                for (_, rules) in &removed {
                    edit.remove(&Record::TopicPermission(rules.source.clone()));
                }
            }
            Removal::Policy { vhost, name, operator } => {
                let vhost = self.vhost(&vhost)?;
                vhost.change(&self.shards, |change| change.remove_policy(&name, operator)).0?;
                vhost.apply_policies(&self.shards);
            }
            Removal::Link { vhost, component, name } => self.remove_link((vhost, component, name), &mut edit)?,
            Removal::Parameter(name) => {
                let value = self.admin.parameters.write().remove(&name);
                let value = value.ok_or_else(|| Error::NotFound(Resource::global("global parameter", &name)))?;
                edit.remove(&Record::Parameter(Parameter { name, value }));
            }
        }
        edit.commit(&self.shards);
        Ok(())
    }

    /// Removes the vhost's own record first. If a crash interrupts the rest, the next start completes it.
    fn remove_vhost(&self, name: &str) -> Result<()> {
        let vhost = self.vhost(name)?;
        let spec = vhost.read().spec().clone();
        if spec.protected {
            let state = "is protected from deletion: lift the protection first";
            return Err(Error::WrongState { resource: Resource::global("vhost", name), state });
        }
        let mut edit = CatalogEdit::default();
        edit.remove(&Record::Vhost(spec));
        if vhost.is_traced() {
            edit.remove(&Record::Tracing { vhost: name.to_owned() });
        }
        remove_limits([Limited::VhostConnections, Limited::VhostQueues], name, &mut edit);
        self.remove_links(|(vhost, ..)| vhost == name, &mut edit);
        let mut directory = self.directory.write();
        let grants = directory.accounts.values_mut().filter_map(|account| account.grants.remove(name));
        for grant in grants {
            remove_grant(&grant, &mut edit);
        }
        self.vhosts.write().remove(name);
        drop(directory);
        edit.commit(&self.shards);
        self.enforce_grants();
        vhost.delete_all(&self.shards);
        self.admin.deleted_vhost_totals.lock().add(&vhost);
        Ok(())
    }
}

fn remove_grant(grant: &Grant, edit: &mut CatalogEdit) {
    if let Some(rules) = &grant.rules {
        edit.remove(&Record::Permission(rules.source.clone()));
    }
    for rules in grant.topics.values() {
        edit.remove(&Record::TopicPermission(rules.source.clone()));
    }
}

fn remove_limits(limits: [Limited; 2], of: &str, edit: &mut CatalogEdit) {
    for what in limits {
        edit.remove(&Record::Limit(Limit { what, of: of.to_owned(), max: None }));
    }
}
