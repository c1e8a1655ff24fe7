//! Applies definitions to the running broker, and logs them in the catalog.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::types::{Definition, Limit, Limited, VhostSpec};
use crate::broker::BrokerState;
use crate::broker::auth::{Rules, TopicRules};
use crate::broker::events::definitions::Prepared;
use crate::broker::topology::{CatalogEdit, Change, CompiledPolicy, Declarer, Record, Vhost};
use crate::types::error::{Error, Result};

/// Where a definition comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Operator,
    /// Part of an import. The caller applies all new policies to the existing queues and exchanges in one pass.
    Import,
    /// Restored from the catalog. It is already stored.
    Catalog,
}

impl BrokerState {
    /// Applies one definition, and returns whether it is new. It is logged before any client can rely on it.
    pub(super) fn apply(&self, definition: Definition, source: Source) -> Result<bool> {
        let events = Prepared::defining(self, &definition);
        self.put(definition, source).inspect(|_| events.report())
    }

    fn put(&self, definition: Definition, source: Source) -> Result<bool> {
        let store = |record: Record| {
            if source != Source::Catalog {
                let mut edit = CatalogEdit::default();
                match &record {
                    Record::Limit(Limit { max: None, .. }) => edit.remove(&record),
                    _ => edit.put(&record),
                }
                edit.commit(&self.shards);
            }
        };
        match definition {
            Definition::Vhost(spec) => {
                store(Record::Vhost(spec.clone()));
                Ok(self.put_vhost(spec))
            }
            Definition::User(user) => {
                store(Record::User(user.clone()));
                Ok(self.directory.write().put(user))
            }
            Definition::AccessSecret(secret) => {
                let mut directory = self.directory.write();
                let account = directory.account_mut(&secret.user)?;
                store(Record::AccessSecret(secret.clone()));
                Ok(account.access_secret.replace(secret).is_none())
            }
            Definition::Permission(permission) => {
                let vhost = self.vhost(&permission.vhost)?;
                let rules = Arc::new(Rules::new(permission.clone())?);
                let mut directory = self.directory.write();
                let account = directory.account_mut(&permission.user)?;
                store(Record::Permission(permission));
                Ok(account.change_grant(&vhost.name, |grant| grant.rules.replace(rules).is_none()))
            }
            Definition::TopicPermission(permission) => {
                let vhost = self.vhost(&permission.vhost)?;
                let rules = Arc::new(TopicRules::new(permission.clone())?);
                let mut directory = self.directory.write();
                let account = directory.account_mut(&permission.user)?;
                let exchange = permission.exchange.clone();
                store(Record::TopicPermission(permission));
                Ok(account.change_grant(&vhost.name, |grant| grant.topics.insert(exchange, rules).is_none()))
            }
            Definition::Limit(limit) => {
                self.set_limit(&limit)?;
                store(Record::Limit(limit));
                Ok(false)
            }
            Definition::Parameter(parameter) => {
                store(Record::Parameter(parameter.clone()));
                Ok(self.admin.parameters.write().insert(parameter.name, parameter.value).is_none())
            }
            Definition::Tracing { vhost, on } => {
                self.vhost(&vhost)?.set_traced(on);
                // A node that starts from a snapshot must agree with those that have applied the request.
                if self.shards.cluster().is_some() {
                    let mut edit = CatalogEdit::default();
                    let record = Record::Tracing { vhost };
                    if on {
                        edit.put(&record)
                    } else {
                        edit.remove(&record)
                    }
                    edit.commit(&self.shards);
                }
                Ok(false)
            }
            Definition::Link(parameter) => self.put_link(parameter, store),
            // The node that received the request creates the group afterwards, in its topic's shard.
            Definition::Group(_) => Ok(false),
            Definition::Policy(policy) => {
                let vhost = self.vhost(&policy.vhost)?;
                let rule = CompiledPolicy::new(policy.clone())?;
                store(Record::Policy(policy));
                let is_new = vhost.change(&self.shards, |change| change.put_policy(rule)).0;
                if source != Source::Import {
                    vhost.apply_policies(&self.shards);
                }
                Ok(is_new)
            }
            Definition::Exchange(ref vhost, _)
            | Definition::Queue(ref vhost, _)
            | Definition::Binding(ref vhost, _) => {
                self.vhost(vhost)?.change(&self.shards, |change| declare(change, definition)).0
            }
        }
    }

    /// Applies checked definitions. Returns those that failed anyway, because a client changed the topology meanwhile.
    pub(super) fn apply_all(&self, definitions: Vec<Definition>) -> Vec<(usize, Error)> {
        let mut ordered: Vec<_> = definitions.into_iter().enumerate().collect();
        ordered.sort_by(|(_, a), (_, b)| (a.rank(), a.topology_of()).cmp(&(b.rank(), b.topology_of())));
        let links = ordered.split_off(
            ordered.partition_point(|(_, next)| !matches!(next, Definition::Link(_) | Definition::Group(_))),
        );
        let mut rest = ordered.into_iter().peekable();
        let mut problems = Vec::new();

        let mut with_new_policies = BTreeSet::new();
        while let Some((index, definition)) = rest.next_if(|(_, next)| next.topology_of().is_none()) {
            if let Definition::Policy(policy) = &definition {
                with_new_policies.insert(policy.vhost.clone());
            }
            problems.extend(self.apply(definition, Source::Import).err().map(|problem| (index, problem)));
        }
        for vhost in with_new_policies.iter().flat_map(|name| self.vhost(name)) {
            vhost.apply_policies(&self.shards);
        }

        while let Some(name) = rest.peek().and_then(|(_, next)| next.topology_of()) {
            let Ok(vhost) = self.vhost(name) else { break };
            let in_vhost = std::iter::from_fn(|| rest.next_if(|(_, next)| next.topology_of() == Some(&vhost.name)));
            vhost.change_each(&self.shards, in_vhost, |change, (index, definition)| {
                problems.extend(declare(change, definition).err().map(|problem| (index, problem)));
            });
        }
        for (index, link) in links {
            problems.extend(self.apply(link, Source::Import).err().map(|problem| (index, problem)));
        }
        problems
    }

    fn put_vhost(&self, spec: VhostSpec) -> bool {
        let Ok(vhost) = self.vhost(&spec.name) else {
            let vhost = Arc::new(Vhost::new(spec));
            self.vhosts.write().insert(vhost.name.clone(), vhost);
            return true;
        };
        vhost.change(&self.shards, |change| change.set_spec(spec));
        false
    }

    fn set_limit(&self, Limit { what, of, max }: &Limit) -> Result<()> {
        match what {
            Limited::VhostConnections => self.vhost(of)?.connections.set_limit(*max),
            Limited::VhostQueues => self.vhost(of)?.change(&self.shards, |change| change.set_max_queues(*max)).0,
            Limited::UserConnections => self.directory.read().account(of)?.connections.set_limit(*max),
            Limited::UserChannels => self.directory.read().account(of)?.channels.set_limit(*max),
        }
        self.share_usage_of(*what, of);
        Ok(())
    }
}

impl Definition {
    /// The vhost of an exchange, queue or binding.
    fn topology_of(&self) -> Option<&str> {
        match self {
            Self::Exchange(vhost, _) | Self::Queue(vhost, _) | Self::Binding(vhost, _) => Some(vhost),
            _ => None,
        }
    }
}

fn declare(change: &mut Change<'_>, definition: Definition) -> Result<bool> {
    match definition {
        Definition::Exchange(_, spec) => change.declare_exchange(Arc::unwrap_or_clone(spec)),
        Definition::Queue(_, spec) => {
            let by = Declarer::operator(&spec);
            change.declare_queue(Arc::unwrap_or_clone(spec), by).map(|(_, is_new)| is_new)
        }
        Definition::Binding(_, binding) => change.bind(Arc::unwrap_or_clone(binding), Declarer::OPERATOR),
        _ => Ok(false),
    }
}
