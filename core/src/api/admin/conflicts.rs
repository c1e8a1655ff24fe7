//! Finds the definitions that an import may have to skip.

use super::Admin;
use crate::broker::auth::is_mqtt_queue;
use crate::broker::definitions::Definition;
use crate::broker::topology::GENERATED_QUEUE_PREFIX;
use crate::types::error::Error;
use crate::types::spec::Destination;

impl Admin {
    /// The definitions that conflict with a queue or exchange that exists, each with its index and the difference.
    /// They include the bindings to a queue whose name an exclusive queue now has.
    pub fn conflicts(&self, definitions: &[Definition]) -> Vec<(usize, Error)> {
        let mut problems = self.check(definitions);
        problems.retain(|(index, error)| {
            matches!(error, Error::Mismatch { .. } | Error::Locked(_)) && self.exists(&definitions[*index])
        });
        problems
    }

    fn exists(&self, definition: &Definition) -> bool {
        let has_queue = |vhost, name| self.0.vhost(vhost).is_ok_and(|vhost| vhost.read().queue(name).is_ok());
        match definition {
            Definition::Queue(vhost, spec) => has_queue(vhost, &spec.name),
            Definition::Binding(vhost, binding) => has_queue(vhost, binding.destination.name()),
            Definition::Exchange(vhost, spec) => {
                self.0.vhost(vhost).is_ok_and(|vhost| vhost.read().exchange(&spec.name).is_ok())
            }
            _ => false,
        }
    }
}

impl Definition {
    /// Whether this is an MQTT session's queue, whose arguments the broker changes by itself, or a binding to one.
    pub fn is_of_mqtt_session(&self) -> bool {
        self.queue().is_some_and(is_mqtt_queue)
    }

    /// Whether it is a queue with a name that only RabbitMQ itself could have given it, or a binding to one.
    pub fn is_of_reserved_queue(&self) -> bool {
        self.queue().is_some_and(|name| name.starts_with("amq.") && !name.starts_with(GENERATED_QUEUE_PREFIX))
    }

    fn queue(&self) -> Option<&str> {
        match self {
            Self::Queue(_, spec) => Some(&spec.name),
            Self::Binding(_, binding) if matches!(binding.destination, Destination::Queue(_)) => {
                Some(binding.destination.name())
            }
            _ => None,
        }
    }
}
