//! Reads the replica count of a new queue from its arguments and policies. It is fixed when the queue is declared.

use super::Topology;
use super::policy::Policies;
use crate::types::error::{Error, Result};
use crate::types::message::{Table, Value};
use crate::types::queue_config::QueueKind;
use crate::types::spec::QueueSpec;

const ARGUMENTS: [&str; 2] = ["x-quorum-initial-group-size", "x-initial-cluster-size"];
const SIZES: [&str; 3] = ["target-group-size", "initial-cluster-size", "ha-params"];

fn count(value: &Value) -> Option<u8> {
    value.as_int().filter(|&count| count > 0).map(|count| count.try_into().unwrap_or(u8::MAX))
}

/// Validates a replication key of a policy. Any value of the `ha-promote-*` and `ha-sync-*` keys is accepted and
/// ignored: a replica always catches up by itself, and leads only once it has.
pub(super) fn check_setting(key: &str, definition: &Table) -> Result<()> {
    let mode = definition.get("ha-mode").and_then(Value::as_str);
    let size = definition.get("ha-params");
    match key {
        "ha-mode" if mode == Some("nodes") => Err(Error::invalid(key, "nodes are not chosen by name: use 'exactly'")),
        "ha-mode" if mode != Some("all") && (mode != Some("exactly") || size.is_none()) => {
            Err(Error::invalid(key, "it must be 'all', or 'exactly' with ha-params"))
        }
        "ha-params" if mode != Some("exactly") => Err(Error::invalid(key, "it goes with ha-mode 'exactly'")),
        _ if SIZES.contains(&key) && definition.get(key).and_then(count).is_none() => {
            Err(Error::invalid(key, "it must be a number of replicas, from 1"))
        }
        _ => Ok(()),
    }
}

impl Topology {
    /// The requested replica count. An operator policy wins over the queue's arguments, and those over an ordinary
    /// policy.
    pub(super) fn replicas_for(&self, spec: &QueueSpec, kind: QueueKind) -> Option<u8> {
        let Policies { operator, ordinary } = self.policies_for_placement(spec, kind);
        let [operator, ordinary] = [&operator, &ordinary].map(|policy| {
            let definition = &policy.as_ref()?.definition;
            let all = (definition.get("ha-mode").and_then(Value::as_str) == Some("all")).then_some(u8::MAX);
            all.or_else(|| SIZES.iter().find_map(|&key| count(definition.get(key)?)))
        });
        operator.or_else(|| ARGUMENTS.iter().find_map(|&name| count(spec.arguments.get(name)?))).or(ordinary)
    }
}
