//! The events of users, vhosts, permissions, policies, limits and parameters. A parameter's value may hold a password,
//! so it is left out.

use super::{Notice, current_actor};
use crate::broker::BrokerState;
use crate::broker::definitions::{Definition, Limit, Limited, Policy, Removal, User, VhostSpec};
use crate::types::message::Value;

/// The events of a change that is about to be made.
#[must_use]
pub(crate) struct Prepared(Vec<Notice>);

impl Prepared {
    /// Call this before the change, because the events depend on what exists.
    pub(crate) fn defining(shared: &BrokerState, definition: &Definition) -> Self {
        Self(current_actor().map(|_| of_definition(shared, definition)).unwrap_or_default())
    }

    pub(crate) fn removing(removal: &Removal) -> Self {
        Self(current_actor().map(|_| of_removal(removal)).unwrap_or_default())
    }

    pub(crate) fn report(self) {
        for notice in self.0 {
            super::report(|| notice);
        }
    }
}

fn of_definition(shared: &BrokerState, definition: &Definition) -> Vec<Notice> {
    match definition {
        Definition::Vhost(spec) => vec![of_vhost(shared, spec)],
        Definition::User(user) => of_user(shared, user),
        Definition::Permission(it) => {
            let notice = of_grant("permission.created", &it.user, &it.vhost).text("configure", &it.configure);
            vec![notice.text("write", &it.write).text("read", &it.read)]
        }
        Definition::TopicPermission(it) => {
            let notice = of_grant("topic.permission.created", &it.user, &it.vhost).text("exchange", &it.exchange);
            vec![notice.text("write", &it.write).text("read", &it.read)]
        }
        Definition::Limit(limit) => vec![of_limit(limit)],
        Definition::Parameter(parameter) => vec![of_parameter("parameter.set", "global", &parameter.name)],
        Definition::Link(it) => vec![of_parameter("parameter.set", &it.component, &it.name).text("vhost", &it.vhost)],
        Definition::Policy(policy) => of_policy(policy),
        _ => Vec::new(),
    }
}

fn of_removal(removal: &Removal) -> Vec<Notice> {
    const CLEARED: &str = "parameter.cleared";
    match removal {
        Removal::Vhost(name) => vec![Notice::new("vhost.deleted").text("name", name)],
        Removal::User(name) => vec![Notice::new("user.deleted").text("name", name)],
        Removal::Permission { user, vhost } => vec![of_grant("permission.deleted", user, vhost)],
        Removal::TopicPermission { user, vhost, exchange } => {
            let notice = of_grant("topic.permission.deleted", user, vhost);
            vec![exchange.iter().fold(notice, |notice, exchange| notice.text("exchange", exchange))]
        }
        Removal::Policy { vhost, name, operator: false } => {
            vec![Notice::new("policy.cleared").text("vhost", vhost).text("name", name)]
        }
        Removal::Policy { vhost, name, operator: true } => vec![
            of_parameter(CLEARED, "operator_policy", name).text("vhost", vhost),
            Notice::new("operator.policy.cleared").text("vhost", vhost).text("name", name),
        ],
        Removal::Parameter(name) => vec![of_parameter(CLEARED, "global", name)],
        Removal::Link { vhost, component, name } => vec![of_parameter(CLEARED, component, name).text("vhost", vhost)],
        Removal::AccessSecret(_) => Vec::new(),
    }
}

fn of_vhost(shared: &BrokerState, spec: &VhostSpec) -> Notice {
    let spec = shared.effective_spec(spec);
    Notice::new(if shared.vhost(&spec.name).is_ok() { "vhost.updated" } else { "vhost.created" })
        .text("name", &spec.name)
        .text("description", &spec.description)
        .list("tags", &spec.tags)
        .text("default_queue_type", spec.default_queue_type.as_deref().unwrap_or("classic"))
        .flag("protected_from_deletion", spec.protected)
}

fn of_user(shared: &BrokerState, user: &User) -> Vec<Notice> {
    let current = shared.directory.read().account(&user.name).ok().map(|account| account.user.clone());
    let change = match &current {
        None => Some("user.created"),
        Some(current) if current.password == user.password => None,
        Some(_) if user.password.is_none() => Some("user.password.cleared"),
        Some(_) => Some("user.password.changed"),
    };
    // A new password alone does not set the tags.
    let sets_tags = change.is_none() || current.is_none_or(|current| current.tags != user.tags);
    let named = |key| Notice::new(key).text("name", &user.name);
    change.map(named).into_iter().chain(sets_tags.then(|| named("user.tags.set").list("tags", &user.tags))).collect()
}

fn of_grant(key: &'static str, user: &str, vhost: &str) -> Notice {
    Notice::new(key).text("user", user).text("vhost", vhost)
}

fn of_parameter(key: &'static str, component: &str, name: &str) -> Notice {
    Notice::new(key).text("component", component).text("name", name)
}

fn of_policy(policy: &Policy) -> Vec<Notice> {
    let set = Notice::new("policy.set")
        .text("vhost", &policy.vhost)
        .text("name", &policy.name)
        .text("pattern", &policy.pattern)
        .text("apply-to", &policy.apply_to)
        .number("priority", policy.priority)
        .with("definition", Value::Table(policy.definition.clone()));
    let parameter = || of_parameter("parameter.set", "operator_policy", &policy.name).text("vhost", &policy.vhost);
    policy.operator.then(parameter).into_iter().chain([set]).collect()
}

fn of_limit(Limit { what, of, max }: &Limit) -> Notice {
    let (set, cleared, subject) = match what {
        Limited::VhostConnections | Limited::VhostQueues => ("vhost.limits.set", "vhost.limits.cleared", "vhost"),
        Limited::UserConnections | Limited::UserChannels => ("user.limits.set", "user.limits.cleared", "username"),
    };
    let limit = match what {
        Limited::VhostConnections | Limited::UserConnections => "max-connections",
        Limited::VhostQueues => "max-queues",
        Limited::UserChannels => "max-channels",
    };
    let notice = Notice::new(cleared).text("name", "limits").text(subject, of);
    max.iter().fold(notice, |notice, &max| notice.renamed(set).number(limit, max))
}
