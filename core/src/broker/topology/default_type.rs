//! The broker's default queue type, for vhosts that have none of their own.
//!
//! It is a setting of one node, and may change between runs. So it is written into a declaration before that is
//! proposed: a cluster's log must give the same result on every node, and on every replay.

use std::borrow::Cow;
use std::sync::Arc;

use super::Vhost;
use super::queues::with_default_type;
use crate::broker::BrokerState;
use crate::broker::definitions::{Definition, VhostSpec};
use crate::types::hash::HashMap;
use crate::types::spec::QueueSpec;

impl BrokerState {
    /// Gives a client's declaration the broker's default type, if that applies to it.
    pub(crate) fn add_default_type(&self, vhost: &Vhost, spec: &mut QueueSpec) {
        if self.options.default_queue_type.is_some()
            && vhost.read().spec.default_queue_type.is_none()
            && let Some(typed) = self.typed(Some(vhost), spec)
        {
            *spec = typed;
        }
    }

    /// The same for the queues among `definitions`, which may also define their vhosts.
    pub(crate) fn add_default_types(&self, definitions: &mut [Definition]) {
        if self.options.default_queue_type.is_none() {
            return;
        }
        let mut has_own_default = HashMap::default();
        for definition in &*definitions {
            if let Definition::Vhost(spec) = definition {
                has_own_default.insert(spec.name.clone(), spec.default_queue_type.is_some());
            }
        }
        for definition in definitions {
            let Definition::Queue(name, spec) = definition else { continue };
            let vhost = self.vhost(name).ok();
            let is_stored = || vhost.as_ref().is_some_and(|vhost| vhost.read().spec.default_queue_type.is_some());
            if !has_own_default.get(&**name).copied().unwrap_or_else(is_stored)
                && let Some(typed) = self.typed(vhost.as_deref(), spec)
            {
                *spec = Arc::new(typed);
            }
        }
    }

    /// A vhost as operators see it: with the default type that is in force there.
    pub(crate) fn effective_spec(&self, vhost: &VhostSpec) -> VhostSpec {
        let default_queue_type = vhost.default_queue_type.clone().or_else(|| self.options.default_queue_type.clone());
        VhostSpec { default_queue_type, ..vhost.clone() }
    }

    /// `None` if the declaration stays as it is.
    fn typed(&self, vhost: Option<&Vhost>, spec: &QueueSpec) -> Option<QueueSpec> {
        let current = vhost.and_then(|vhost| Some(vhost.read().find_queue(&spec.name)?.spec.clone()));
        match with_default_type(spec, self.options.default_queue_type.as_deref(), current.as_deref()) {
            Cow::Owned(typed) => Some(typed),
            Cow::Borrowed(_) => None,
        }
    }
}
