//! Finds every problem in a set of definitions, without changing anything.

use crate::types::hash::{HashMap, HashSet};

use super::types::{Definition, Limited, VhostSpec};
use crate::broker::BrokerState;
use crate::broker::auth::{Rules, TopicRules};
use crate::broker::topics::check_group;
use crate::broker::topology::{CompiledPolicy, Plan, Scope, Vhost, check_queue_type};
use crate::types::error::{Error, Resource, Result};
use crate::types::names::MAX_NAME_LEN;

/// In RabbitMQ these choose a connection's vhost, so accepting and ignoring them would mislead.
const UNSUPPORTED_PARAMETERS: [&str; 2] = ["mqtt_port_to_vhost_mapping", "mqtt_default_vhosts"];

/// The broker as it would be after the definitions so far.
struct DryRun<'a> {
    shared: &'a BrokerState,
    scope: Scope,
    users: HashSet<&'a str>,
    vhosts: HashMap<&'a str, Plan<'a>>,
}

impl BrokerState {
    pub(crate) fn check_all(&self, definitions: &[Definition]) -> Vec<(usize, Error)> {
        self.check_in(Scope::Node, definitions)
    }

    pub(super) fn check_in(&self, scope: Scope, definitions: &[Definition]) -> Vec<(usize, Error)> {
        let mut ordered: Vec<_> = definitions.iter().enumerate().collect();
        ordered.sort_by_key(|(_, definition)| definition.rank());
        let mut dry_run = DryRun { shared: self, scope, users: HashSet::default(), vhosts: HashMap::default() };
        ordered.into_iter().filter_map(|(index, definition)| Some((index, dry_run.add(definition).err()?))).collect()
    }
}

impl<'a> DryRun<'a> {
    fn add(&mut self, definition: &'a Definition) -> Result<()> {
        match definition {
            Definition::Vhost(spec) => self.add_vhost(spec),
            Definition::User(user) => {
                self.users.insert(&user.name);
                check_name(&user.name)
            }
            Definition::AccessSecret(secret) => self.user(&secret.user).and(secret.check()),
            Definition::Permission(permission) => {
                self.user(&permission.user).and(self.vhost(&permission.vhost))?;
                Rules::new(permission.clone()).map(drop)
            }
            Definition::TopicPermission(permission) => {
                self.user(&permission.user).and(self.vhost(&permission.vhost))?;
                TopicRules::new(permission.clone()).map(drop)
            }
            Definition::Limit(limit) => match limit.what {
                Limited::UserConnections | Limited::UserChannels => self.user(&limit.of),
                Limited::VhostConnections => self.vhost(&limit.of).map(drop),
                Limited::VhostQueues => self.vhost(&limit.of).map(|plan| plan.max_queues = limit.max),
            },
            Definition::Parameter(parameter) if UNSUPPORTED_PARAMETERS.contains(&&*parameter.name) => {
                Err(Error::invalid(&parameter.name, "it is not supported: MQTT clients log in as 'vhost:user'"))
            }
            Definition::Parameter(parameter) => check_name(&parameter.name),
            Definition::Tracing { vhost, .. } => self.vhost(vhost).map(drop),
            Definition::Link(parameter) => self.vhost(&parameter.vhost).and_then(|_| check_name(&parameter.name)),
            Definition::Policy(policy) => {
                self.vhost(&policy.vhost)?;
                check_name(&policy.name)?;
                CompiledPolicy::new(policy.clone()).map(drop)
            }
            Definition::Exchange(vhost, spec) => self.vhost(vhost)?.add_exchange(spec),
            Definition::Queue(vhost, spec) => self.vhost(vhost)?.add_queue(spec),
            Definition::Binding(vhost, binding) => self.vhost(vhost)?.add_binding(binding),
            Definition::Group(group) => {
                check_group(&group.name).and(self.vhost(&group.vhost)?.check_topic(&group.topic))
            }
        }
    }

    fn add_vhost(&mut self, spec: &'a VhostSpec) -> Result<()> {
        if self.vhost(&spec.name).is_err() {
            self.vhosts.insert(&spec.name, Plan::new(Vhost::new(spec.clone()).into(), self.scope));
        }
        check_name(&spec.name)?;
        spec.default_queue_type.as_deref().map(check_queue_type).transpose()?;
        self.vhost(&spec.name)?.default_queue_type.clone_from(&spec.default_queue_type);
        Ok(())
    }

    fn user(&self, name: &str) -> Result<()> {
        if self.users.contains(name) { Ok(()) } else { self.shared.directory.read().account(name).map(drop) }
    }

    fn vhost(&mut self, name: &'a str) -> Result<&mut Plan<'a>> {
        if !self.vhosts.contains_key(name) {
            self.vhosts.insert(name, Plan::new(self.shared.vhost(name)?, self.scope));
        }
        self.vhosts.get_mut(name).ok_or_else(|| Error::NotFound(Resource::global("vhost", name)))
    }
}

pub(super) fn check_name(name: &str) -> Result<()> {
    match name.len() {
        0 => Err(Error::invalid("name", "it may not be empty")),
        1..=MAX_NAME_LEN => Ok(()),
        _ => Err(Error::TooLong { what: "a name", limit: MAX_NAME_LEN }),
    }
}
