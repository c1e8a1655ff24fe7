//! What a broker starts with: all that its catalog holds, or in a new data folder one vhost and one user.

use std::io;

use super::apply::Source;
use super::check::check_name;
use super::{Definition, HashAlgorithm, Password, Permission, User, VhostSpec};
use crate::access::GUEST;
use crate::broker::Shared;
use crate::error::Result;
use crate::topology::catalog::{self, Edit, Record};

const DEFAULT_VHOST: &str = "/";

impl Shared {
    pub(crate) fn restore_catalog(&self) -> io::Result<()> {
        let mut stored = catalog::load(&self.shards)?.peekable();
        let mut edit = Edit::default();
        let mut first = Vec::new();
        if !matches!(stored.peek(), Some(Ok(Record::Founded) | Err(_))) {
            let invalid = |error| io::Error::new(io::ErrorKind::InvalidInput, format!("the first admin: {error}"));
            first = self.first_records().map_err(invalid)?;
            first.iter().for_each(|record| edit.put(record));
        }
        for record in first.into_iter().map(Ok).chain(stored) {
            let record = record?;
            if record.vhost().is_some_and(|vhost| self.vhost(vhost).is_err()) {
                // A crash interrupted the deletion of its vhost.
                edit.remove(&record);
            } else if let Err(error) = self.restore(record) {
                return Err(io::Error::other(format!("the stored topology is damaged: {error}")));
            }
        }
        edit.commit(&self.shards);
        Ok(())
    }

    fn first_records(&self) -> Result<Vec<Record>> {
        let (name, description) = (DEFAULT_VHOST.to_owned(), "Default virtual host".to_owned());
        let mut records = vec![Record::Founded, Record::Vhost(VhostSpec { name, description, ..VhostSpec::default() })];
        if let Some((name, password)) = &self.options.first_admin {
            check_name(name)?;
            // A slow hash does nothing for a password that everyone knows.
            let algorithm = if password == GUEST { HashAlgorithm::Sha256 } else { HashAlgorithm::Argon2id };
            let password = Some(Password::new(algorithm, password.as_bytes())?);
            records.push(Record::User(User { name: name.clone(), password, tags: vec!["administrator".into()] }));
            let [configure, write, read] = [".*"; 3].map(String::from);
            let (user, vhost) = (name.clone(), DEFAULT_VHOST.to_owned());
            records.push(Record::Permission(Permission { user, vhost, configure, write, read }));
        }
        Ok(records)
    }

    fn restore(&self, record: Record) -> Result<()> {
        let definition = match record {
            Record::Founded => return Ok(()),
            Record::Exchange { ref vhost, .. }
            | Record::Queue { ref vhost, .. }
            | Record::Binding { ref vhost, .. } => {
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
        };
        self.apply(definition, Source::Catalog).map(drop)
    }
}
