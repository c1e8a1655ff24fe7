//! Restores the definitions from the catalog at startup. A new data folder gets one vhost and one user.

use std::io;
use std::iter::Peekable;

use super::apply::Source;
use super::check::check_name;
use super::types::{Definition, Permission, User, VhostSpec};
use crate::broker::BrokerState;
use crate::broker::auth::{Directory, HashAlgorithm, Password};
use crate::broker::topology::{CatalogEdit, Record, catalog};
use crate::engine::Engine;
use crate::types::error::Result;
use crate::types::names::GUEST;
use crate::types::options::Options;

impl BrokerState {
    /// Restores a single node's catalog from its first shard.
    pub(crate) fn restore_catalog(&self, first: &Engine) -> io::Result<()> {
        let mut stored = catalog::load(first)?.peekable();
        let mut edit = CatalogEdit::default();
        let mut initial = Vec::new();
        if !matches!(stored.peek(), Some(Ok(Record::Initialized) | Err(_))) {
            initial = initial_records(&self.options)?;
            for record in initial.iter() {
                edit.put(record);
            }
        }
        self.restore_records(initial.into_iter().map(Ok).chain(stored))?;
        edit.commit(&self.shards);
        Ok(())
    }

    /// Clears the in-memory definitions before a cluster's catalog is replaced. The shards keep their queues.
    pub(crate) fn clear_catalog(&self) {
        *self.directory.write() = Directory::default();
        self.vhosts.write().clear();
        self.admin.parameters.write().clear();
        self.remove_links(|_| true, &mut CatalogEdit::default());
    }

    pub(crate) fn restore_records(&self, records: impl Iterator<Item = io::Result<Record>>) -> io::Result<()> {
        let mut edit = CatalogEdit::default();
        let mut records = records.peekable();
        while let Some(record) = records.next() {
            let record = record?;
            if record.vhost().is_some_and(|vhost| self.vhost(vhost).is_err()) {
                // A crash interrupted the deletion of its vhost.
                edit.remove(&record);
            } else if let Err(error) = self.restore(record, &mut records) {
                return Err(io::Error::other(format!("the stored topology is damaged: {error}")));
            }
        }
        edit.commit(&self.shards);
        Ok(())
    }

    /// A binding takes along those of `following` that have the same source.
    fn restore(
        &self,
        record: Record,
        following: &mut Peekable<impl Iterator<Item = io::Result<Record>>>,
    ) -> Result<()> {
        let definition = match record {
            Record::Initialized => return Ok(()),
            Record::Binding { vhost, binding } => {
                let mut run = vec![binding];
                while let Some(Ok(Record::Binding { vhost: next_vhost, binding })) = following.peek()
                    && (next_vhost, &binding.source) == (&vhost, &run[0].source)
                {
                    run.push(binding.clone());
                    following.next();
                }
                return self.vhost(&vhost)?.change(&self.shards, |change| change.restore_bindings(run)).0;
            }
            Record::Exchange { ref vhost, .. } | Record::Queue { ref vhost, .. } | Record::Hold { ref vhost, .. } => {
                return self.vhost(vhost)?.change(&self.shards, |change| change.restore(record)).0;
            }
            Record::Vhost(spec) => Definition::Vhost(spec),
            Record::User(user) => Definition::User(user),
            Record::AccessSecret(secret) => Definition::AccessSecret(secret),
            Record::Permission(permission) => Definition::Permission(permission),
            Record::TopicPermission(permission) => Definition::TopicPermission(permission),
            Record::Policy(policy) => Definition::Policy(policy),
            Record::Limit(limit) => Definition::Limit(limit),
            Record::Parameter(parameter) => Definition::Parameter(parameter),
            Record::Link(parameter) => Definition::Link(parameter),
            Record::Tracing { vhost } => Definition::Tracing { vhost, on: true },
        };
        self.apply(definition, Source::Catalog).map(drop)
    }
}

/// The records that a new catalog starts with.
pub(crate) fn initial_records(options: &Options) -> io::Result<Vec<Record>> {
    build_initial_records(options)
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, format!("the first admin: {error}")))
}

fn build_initial_records(options: &Options) -> Result<Vec<Record>> {
    let mut records = vec![Record::Initialized];
    let vhost = Some(&options.default_vhost).filter(|_| options.creates_default_vhost);
    if let Some(name) = vhost {
        check_name(name)?;
        let description = "Default virtual host".to_owned();
        records.push(Record::Vhost(VhostSpec { name: name.clone(), description, ..VhostSpec::default() }));
    }
    if let Some((name, password)) = &options.first_admin {
        check_name(name)?;
        // A slow hash does nothing for a password that everyone knows.
        let algorithm = if password == GUEST { HashAlgorithm::Sha256 } else { HashAlgorithm::Argon2id };
        let password = Some(Password::new(algorithm, password.as_bytes())?);
        records.push(Record::User(User { name: name.clone(), password, tags: vec!["administrator".into()] }));
        let [configure, write, read] = [".*"; 3].map(String::from);
        let user = name.clone();
        records
            .extend(vhost.cloned().map(|vhost| Record::Permission(Permission { user, vhost, configure, write, read })));
    }
    Ok(records)
}
