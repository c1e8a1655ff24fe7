//! The table of all queue arguments and policy keys: which queue types accept each, and which value wins a conflict.
//!
//! The rows are RabbitMQ 4.2's, widened for the arguments that crossdock offers to more types.

use super::arguments::Arguments;
use super::flow_settings;
use crate::types::error::Result;
use crate::types::message::Value;
use crate::types::queue_config::QueueKind;

/// A bit set of the things that a policy can apply to.
pub(super) type Targets = u8;

const NONE: Targets = 0;
pub(super) const EXCHANGES: Targets = 1;
pub(super) const CLASSIC: Targets = 2;
pub(super) const QUORUM: Targets = 4;
pub(super) const STREAMS: Targets = 8;
pub(super) const NOT_STREAMS: Targets = CLASSIC | QUORUM;
pub(super) const QUEUES: Targets = CLASSIC | QUORUM | STREAMS;

pub(super) fn target_of(kind: QueueKind) -> Targets {
    match kind {
        QueueKind::Quorum => QUORUM,
        QueueKind::Stream => STREAMS,
        QueueKind::Classic | QueueKind::Delay => CLASSIC,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// A limit. Of two values, the lower wins.
    Bound,
    /// Any other setting of a queue. The argument wins over a policy.
    Setting,
    /// Advice on RabbitMQ's file layout or choice of leader. It changes nothing here.
    Hint,
    /// Chooses or concerns the number of replicas.
    Replicas,
    /// Chooses federation upstreams. The links themselves run outside the core.
    Federation,
    AlternateExchange,
}

pub(super) struct Key {
    /// The key's name in a policy. The argument's name has the prefix `x-`.
    pub name: &'static str,
    pub role: Role,
    /// The queue types that take it as an argument.
    pub as_argument: Targets,
    /// The queue types that accept it in a policy. Other types ignore that whole policy.
    pub in_policy: Targets,
    /// The queue types for which a policy's value replaces the argument, whatever the role.
    pub policy_wins: Targets,
}

impl Key {
    const fn new(name: &'static str, role: Role, as_argument: Targets, in_policy: Targets) -> Self {
        Self { name, role, as_argument, in_policy, policy_wins: NONE }
    }

    const fn policy_wins_for(self, policy_wins: Targets) -> Self {
        Self { policy_wins, ..self }
    }

    pub(super) fn named(name: &str) -> Option<&'static Self> {
        KEYS.iter().find(|key| key.name == name)
    }

    pub(super) fn of_argument(argument: &str) -> Option<&'static Self> {
        Self::named(argument.strip_prefix("x-")?).filter(|key| key.as_argument != NONE)
    }

    /// Whether the key affects a queue's [`QueueConfig`](crate::types::queue_config::QueueConfig).
    pub(super) fn is_setting(&self) -> bool {
        matches!(self.role, Role::Bound | Role::Setting)
    }

    /// Whether a redeclaration must repeat the argument.
    pub(super) fn is_compared(&self) -> bool {
        self.is_setting() && !matches!(self.name, "consumer-timeout" | "flush" | "partitions" | "retention")
    }

    pub(super) fn is_for_operators(&self) -> bool {
        matches!(self.role, Role::Bound | Role::Hint | Role::Replicas) || self.name == "overflow"
    }

    /// Refuses, for a new queue or policy only, the values that RabbitMQ refuses. Stored ones may still have such
    /// values. `given_as` is the key's name in `table`.
    pub(super) fn check_new_value(&self, given_as: &str, table: Arguments<'_>) -> Result<()> {
        let locators = ["balanced", "client-local", "least-leaders", "random"].map(|name| (name, ()));
        let is_not_zero =
            |value: &Value| (value.as_str().and_then(super::arguments::interval) != Some(0)).then_some(());
        match self.name {
            "max-age" | "retention" => table.get(given_as, "an age above zero", is_not_zero).map(drop),
            "queue-leader-locator" => table.choice(given_as, &locators).map(drop),
            "queue-version" => table.number(given_as, 1..=2).map(drop),
            "quorum-initial-group-size" | "initial-cluster-size" => table.number(given_as, 1..=u64::MAX).map(drop),
            "max-in-memory-bytes" | "max-in-memory-length" | "stream-max-segment-size-bytes" => {
                table.number(given_as, 0..=u64::MAX).map(drop)
            }
            name if flow_settings::is_flow_key(name) => flow_settings::check_value(given_as, table),
            _ => Ok(()),
        }
    }
}

pub(super) static KEYS: [Key; 45] = [
    Key::new("consumer-timeout", Role::Bound, QUEUES, QUEUES),
    Key::new("delivery-limit", Role::Bound, NOT_STREAMS, QUORUM),
    Key::new("expires", Role::Bound, QUEUES, NOT_STREAMS),
    Key::new("max-age", Role::Bound, STREAMS, STREAMS).policy_wins_for(STREAMS),
    Key::new("max-length", Role::Bound, QUEUES, NOT_STREAMS),
    Key::new("max-length-bytes", Role::Bound, QUEUES, QUEUES).policy_wins_for(STREAMS),
    Key::new("max-unacked", Role::Bound, NOT_STREAMS, NOT_STREAMS),
    Key::new("max-unacked-per-key", Role::Bound, NOT_STREAMS, NOT_STREAMS),
    Key::new("message-ttl", Role::Bound, NOT_STREAMS, NOT_STREAMS),
    Key::new("rate-limit", Role::Bound, NOT_STREAMS, NOT_STREAMS),
    Key::new("rate-limit-per-key", Role::Bound, NOT_STREAMS, NOT_STREAMS),
    Key::new("dead-letter-exchange", Role::Setting, NOT_STREAMS, NOT_STREAMS),
    Key::new("dead-letter-routing-key", Role::Setting, NOT_STREAMS, NOT_STREAMS),
    Key::new("dead-letter-strategy", Role::Setting, NOT_STREAMS, QUORUM),
    Key::new("dedup-window", Role::Setting, QUEUES, QUEUES),
    Key::new("fair-key", Role::Setting, NOT_STREAMS, NOT_STREAMS),
    Key::new("flush", Role::Setting, STREAMS, NONE),
    Key::new("max-priority", Role::Setting, NOT_STREAMS, NONE),
    Key::new("order-key", Role::Setting, NOT_STREAMS, NOT_STREAMS),
    Key::new("overflow", Role::Setting, NOT_STREAMS, NOT_STREAMS).policy_wins_for(QUORUM),
    Key::new("partitions", Role::Setting, STREAMS, NONE),
    Key::new("queue-mode", Role::Setting, QUEUES, CLASSIC),
    Key::new("retention", Role::Setting, STREAMS, NONE),
    Key::new("retry-delays", Role::Setting, NOT_STREAMS, NOT_STREAMS),
    Key::new("single-active-consumer", Role::Setting, QUEUES, NONE),
    Key::new("max-in-memory-bytes", Role::Hint, QUORUM, QUORUM),
    Key::new("max-in-memory-length", Role::Hint, QUORUM, QUORUM),
    Key::new("queue-leader-locator", Role::Hint, QUEUES, QUEUES),
    Key::new("queue-master-locator", Role::Hint, CLASSIC, CLASSIC),
    Key::new("queue-version", Role::Hint, CLASSIC, QUEUES),
    Key::new("stream-filter-size-bytes", Role::Hint, QUEUES, QUEUES),
    Key::new("stream-max-segment-size-bytes", Role::Hint, STREAMS, STREAMS),
    Key::new("ha-mode", Role::Replicas, NONE, CLASSIC),
    Key::new("ha-params", Role::Replicas, NONE, CLASSIC),
    Key::new("ha-promote-on-failure", Role::Replicas, NONE, CLASSIC),
    Key::new("ha-promote-on-shutdown", Role::Replicas, NONE, CLASSIC),
    Key::new("ha-sync-batch-size", Role::Replicas, NONE, QUEUES),
    Key::new("ha-sync-mode", Role::Replicas, NONE, CLASSIC),
    Key::new("initial-cluster-size", Role::Replicas, STREAMS, STREAMS),
    Key::new("quorum-initial-group-size", Role::Replicas, QUEUES, NONE),
    Key::new("target-group-size", Role::Replicas, NONE, QUORUM),
    Key::new("federation-upstream", Role::Federation, NONE, QUEUES),
    Key::new("federation-upstream-pattern", Role::Federation, NONE, QUEUES),
    Key::new("federation-upstream-set", Role::Federation, NONE, QUEUES),
    Key::new("alternate-exchange", Role::AlternateExchange, NONE, QUEUES),
];
