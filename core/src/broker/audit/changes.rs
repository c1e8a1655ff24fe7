//! Describes operators' requests for the audit trail. A description never includes a password, a secret or a
//! parameter's value.

use super::AuditLog;
use super::limiter::Kind;
use crate::broker::definitions::{AdminRequest, Definition, Limit, Limited, Policy, Removal, User};
use crate::types::inspect::Action;
use crate::types::message::Value;

pub(super) const OUTCOME_UNKNOWN: &str = "it was interrupted, and may have been done or not";

/// A request with more changes counts as an import. Imports have their own rate limit, so that they cannot crowd out
/// single changes.
const MAX_SINGLE_CHANGES: usize = 10;

pub(crate) struct AuditChange {
    what: &'static str,
    vhost: Option<String>,
    name: String,
    detail: String,
}

fn change(what: &'static str, vhost: Option<&str>, name: &str, detail: String) -> AuditChange {
    AuditChange { what, vhost: vhost.map(str::to_owned), name: name.to_owned(), detail }
}

impl AuditLog {
    /// Describes a request. Call this before applying it, because the description compares it with what exists.
    pub(crate) fn describe(&self, request: &AdminRequest) -> Vec<AuditChange> {
        match request {
            AdminRequest::Define(definition) => Vec::from_iter(self.describe_definition(definition)),
            AdminRequest::Import(all) => {
                all.iter().filter_map(|definition| self.describe_definition(definition)).collect()
            }
            AdminRequest::Remove(removal) => vec![describe_removal(removal)],
            AdminRequest::Conditional(_, request) => self.describe(request),
        }
    }

    pub(crate) fn log_changes(&self, changes: Vec<AuditChange>, is_certain: bool) {
        let kind = if changes.len() > MAX_SINGLE_CHANGES { Kind::BulkChange } else { Kind::Change };
        for AuditChange { what, vhost, name, detail } in changes {
            let detail = if is_certain { detail } else { format!("{OUTCOME_UNKNOWN}; {detail}") };
            self.in_vhost(vhost.as_deref()).write(kind, what, Some(&name), &detail);
        }
    }

    fn describe_definition(&self, definition: &Definition) -> Option<AuditChange> {
        Some(match definition {
            Definition::Vhost(spec) => {
                let queue_type = spec.default_queue_type.as_deref().unwrap_or("classic");
                let detail = format!("default queue type {queue_type}, protected {}", spec.protected);
                change("vhost set", Some(&spec.name), &spec.name, detail)
            }
            Definition::Tracing { vhost, on } => {
                change(if *on { "tracing started" } else { "tracing stopped" }, Some(vhost), vhost, String::new())
            }
            Definition::User(user) => self.describe_user(user),
            Definition::AccessSecret(secret) => change("access secret set", None, &secret.user, String::new()),
            Definition::Permission(it) => {
                let detail = format!("configure '{}', write '{}', read '{}'", it.configure, it.write, it.read);
                change("permissions set", Some(&it.vhost), &it.user, detail)
            }
            Definition::TopicPermission(it) => {
                let detail = format!("exchange '{}', write '{}', read '{}'", it.exchange, it.write, it.read);
                change("topic permissions set", Some(&it.vhost), &it.user, detail)
            }
            Definition::Limit(limit) => describe_limit(limit),
            Definition::Parameter(parameter) => change("global parameter set", None, &parameter.name, String::new()),
            Definition::Policy(policy) => describe_policy(policy),
            Definition::Link(link) => change("link set", Some(&link.vhost), &link.name, link.component.clone()),
            Definition::Exchange(..) | Definition::Queue(..) | Definition::Binding(..) | Definition::Group(_) => {
                return None;
            }
        })
    }

    fn describe_user(&self, user: &User) -> AuditChange {
        let directory = self.shared.directory.read();
        let current = directory.accounts.get(&user.name).map(|account| &account.user.password);
        let password = match &user.password {
            None => "no password",
            same if current == Some(same) => "the same password",
            Some(_) => "a new password",
        };
        let what = if current.is_some() { "user changed" } else { "user created" };
        change(what, None, &user.name, format!("tags [{}], {password}", user.tags.join(", ")))
    }
}

fn describe_limit(Limit { what, of, max }: &Limit) -> AuditChange {
    let (action, vhost, limit) = match what {
        Limited::VhostConnections => ("vhost limit set", Some(&**of), "max-connections"),
        Limited::VhostQueues => ("vhost limit set", Some(&**of), "max-queues"),
        Limited::UserConnections => ("user limit set", None, "max-connections"),
        Limited::UserChannels => ("user limit set", None, "max-channels"),
    };
    change(action, vhost, of, max.map_or_else(|| format!("{limit} lifted"), |max| format!("{limit} {max}")))
}

fn describe_policy(policy: &Policy) -> AuditChange {
    let Policy { pattern, apply_to, priority, .. } = policy;
    let definition = Value::Table(policy.definition.clone());
    let detail = format!("pattern '{pattern}', apply to {apply_to}, priority {priority}, {definition}");
    let what = if policy.operator { "operator policy set" } else { "policy set" };
    change(what, Some(&policy.vhost), &policy.name, detail)
}

fn describe_removal(removal: &Removal) -> AuditChange {
    let (what, vhost, name, detail) = match removal {
        Removal::Vhost(name) => ("vhost deleted", Some(name), name, None),
        Removal::User(name) => ("user deleted", None, name, None),
        Removal::AccessSecret(user) => ("access secret deleted", None, user, None),
        Removal::Permission { user, vhost } => ("permissions deleted", Some(vhost), user, None),
        Removal::TopicPermission { user, vhost, exchange } => {
            ("topic permissions deleted", Some(vhost), user, exchange.as_ref())
        }
        Removal::Policy { vhost, name, operator: false } => ("policy deleted", Some(vhost), name, None),
        Removal::Policy { vhost, name, operator: true } => ("operator policy deleted", Some(vhost), name, None),
        Removal::Parameter(name) => ("global parameter deleted", None, name, None),
        Removal::Link { vhost, component, name } => ("link deleted", Some(vhost), name, Some(component)),
    };
    change(what, vhost.map(String::as_str), name, detail.cloned().unwrap_or_default())
}

impl Action {
    pub(crate) fn audit_phrase(&self) -> &'static str {
        if matches!(self, Self::Delete) { "messages deleted" } else { "messages moved" }
    }

    pub(crate) fn audit_detail(&self, count: u64) -> String {
        match self {
            Self::Delete => format!("{count} messages"),
            Self::Redrive => format!("{count} messages to the queues in which they died"),
            Self::MoveToQueue { queue, .. } => format!("{count} messages to queue '{queue}'"),
            Self::MoveToExchange { exchange, .. } => format!("{count} messages to exchange '{exchange}'"),
        }
    }
}
