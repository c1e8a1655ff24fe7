//! Reads back the current definitions.

use std::sync::Arc;

use super::Admin;
use crate::broker::auth::{AccessSecret, Account, Grant};
use crate::broker::definitions::{Limit, Limited, Parameter, Permission, Policy, TopicPermission, User, VhostSpec};
use crate::types::error::Result;
use crate::types::spec::{Binding, Destination};

impl Admin {
    /// All vhosts, sorted by name.
    pub fn vhosts(&self) -> Vec<VhostSpec> {
        self.0.all_vhosts().iter().map(|vhost| self.0.effective_spec(vhost.read().spec())).collect()
    }

    /// The vhost as it is stored. Unlike [`Self::vhosts`], it does not show the broker's default queue type.
    pub fn vhost(&self, name: &str) -> Result<VhostSpec> {
        Ok(self.0.vhost(name)?.read().spec().clone())
    }

    /// All users, sorted by name.
    pub fn users(&self) -> Vec<Arc<User>> {
        self.0.directory.read().accounts.values().map(|account| account.user.clone()).collect()
    }

    pub fn user(&self, name: &str) -> Result<Arc<User>> {
        Ok(self.0.directory.read().account(name)?.user.clone())
    }

    pub fn access_secret(&self, user: &str) -> Result<AccessSecret> {
        self.0.directory.read().account(user)?.access_secret.clone().ok_or_else(|| AccessSecret::missing(user))
    }

    /// The permissions of one user, or of all users.
    pub fn permissions(&self, user: Option<&str>) -> Vec<Permission> {
        self.grants(user).iter().flat_map(|grant| &grant.rules).map(|rules| rules.source.clone()).collect()
    }

    /// The topic permissions of one user, or of all users.
    pub fn topic_permissions(&self, user: Option<&str>) -> Vec<TopicPermission> {
        self.grants(user).iter().flat_map(|grant| grant.topics.values()).map(|rules| rules.source.clone()).collect()
    }

    fn grants(&self, user: Option<&str>) -> Vec<Arc<Grant>> {
        let directory = self.0.directory.read();
        let accounts: Vec<&Account> = match user {
            Some(user) => directory.accounts.get(user).into_iter().collect(),
            None => directory.accounts.values().collect(),
        };
        accounts.into_iter().flat_map(|account| account.grants.values().cloned()).collect()
    }

    /// The limits that are set on a vhost.
    pub fn vhost_limits(&self, name: &str) -> Result<Vec<Limit>> {
        let vhost = self.0.vhost(name)?;
        let queues = vhost.read().max_queues();
        Ok(limits(name, [(Limited::VhostConnections, vhost.connections.limit()), (Limited::VhostQueues, queues)]))
    }

    /// The limits that are set on a user.
    pub fn user_limits(&self, name: &str) -> Result<Vec<Limit>> {
        let directory = self.0.directory.read();
        let Account { connections, channels, .. } = directory.account(name)?;
        Ok(limits(name, [(Limited::UserConnections, connections.limit()), (Limited::UserChannels, channels.limit())]))
    }

    pub fn parameters(&self) -> Vec<Parameter> {
        let parameters = self.0.admin.parameters.read();
        parameters.iter().map(|(name, value)| Parameter { name: name.clone(), value: value.clone() }).collect()
    }

    /// The name that an operator has given to the cluster.
    pub fn cluster_name(&self) -> Option<String> {
        self.0.admin.parameters.read().get("cluster_name")?.to_text()
    }

    /// Ordinary and operator policies.
    pub fn policies(&self, vhost: &str) -> Result<Vec<Arc<Policy>>> {
        Ok(self.0.vhost(vhost)?.read().policies())
    }

    /// All bindings of a vhost, except the implicit ones of the default exchange.
    pub fn bindings(&self, vhost: &str) -> Result<Vec<Arc<Binding>>> {
        Ok(self.0.vhost(vhost)?.list_bindings())
    }

    pub fn has_bindings(&self, vhost: &str, exchange: &str) -> bool {
        self.0.vhost(vhost).is_ok_and(|vhost| vhost.read().exchange(exchange).is_ok_and(|it| !it.outgoing.is_empty()))
    }

    pub fn bindings_from(&self, vhost: &str, exchange: &str) -> Result<Vec<Arc<Binding>>> {
        Ok(self.0.vhost(vhost)?.read().exchange(exchange)?.outgoing.iter().cloned().collect())
    }

    pub fn bindings_to(&self, vhost: &str, destination: &Destination) -> Result<Vec<Arc<Binding>>> {
        let vhost = self.0.vhost(vhost)?;
        let topology = vhost.read();
        let bindings = match destination {
            Destination::Queue(name) => &topology.queue(name)?.bindings,
            Destination::Exchange(name) => &topology.exchange(name)?.incoming,
        };
        Ok(bindings.iter().cloned().collect())
    }
}

fn limits(of: &str, all: [(Limited, Option<u64>); 2]) -> Vec<Limit> {
    all.into_iter().filter(|(_, max)| max.is_some()).map(|(what, max)| Limit { what, of: of.to_owned(), max }).collect()
}
