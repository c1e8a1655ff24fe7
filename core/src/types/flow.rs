//! Flow control: the settings that make a queue fair or limit its deliveries, and what a queue reports about them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::message::{Dialects, Message, Value};

/// The hash of a value of a queue's fair key. It is this wide so that two tenants are never taken for one.
pub(crate) type TenantId = u128;

/// Stands for all messages that lack the header.
pub(crate) const NO_TENANT: TenantId = 0;

/// The value of a message's fair key, as bytes.
pub(crate) fn tenant_name(message: &Message, fair_key: &str, dialects: &Dialects) -> Option<Vec<u8>> {
    let parts = message.parts();
    let added = fair_key.starts_with("x-").then(|| parts.annotations()?.header(fair_key)).flatten();
    let value = added.or_else(|| dialects.get(parts.dialect).header(parts.properties, fair_key))?;
    (!matches!(value, Value::Null)).then(|| value.into_key())
}

pub(crate) fn tenant_of(message: &Message, fair_key: &str, dialects: &Dialects) -> TenantId {
    tenant_name(message, fair_key, dialects).map_or(NO_TENANT, |name| XxHash3_128::oneshot(&name))
}

/// Deliveries a second, in millionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rate(u64);

impl Rate {
    pub(crate) const EXPECTED: &str = "a number from 0.000001 to 1000000000";

    pub(crate) fn of(per_second: f64) -> Option<Self> {
        let millionths = (per_second * 1e6).round();
        (1.0..=1e15).contains(&millionths).then_some(Self(millionths as u64))
    }

    pub(crate) fn from_value(value: &Value) -> Option<Self> {
        Self::of(match *value {
            Value::Int(number) => number as f64,
            Value::Float(number) => number,
            Value::Decimal { scale, digits } => f64::from(digits) / 10f64.powi(scale.into()),
            _ => return None,
        })
    }

    pub(crate) fn millionths(self) -> u64 {
        self.0
    }

    pub fn per_second(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

/// The limits of a queue, or of each of its tenants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeliveryLimits {
    pub rate: Option<Rate>,
    pub max_unacked: Option<u64>,
}

/// A queue's flow control, with its arguments and policies merged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FlowConfig {
    /// The header whose values take turns.
    pub fair_key: Option<Arc<str>>,
    pub overall: DeliveryLimits,
    /// Empty unless there is a fair key.
    pub per_key: DeliveryLimits,
}

/// What keeps a queue or a tenant from delivering the messages that it has ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HeldBy {
    Pause,
    RateLimit,
    MaxUnacked,
    RateLimitPerKey,
    MaxUnackedPerKey,
}

impl HeldBy {
    /// In the order of [`Counters::held_back`](crate::Counters::held_back).
    pub const ALL: [Self; 5] =
        [Self::Pause, Self::RateLimit, Self::MaxUnacked, Self::RateLimitPerKey, Self::MaxUnackedPerKey];

    /// The name in the HTTP API and in metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pause => "pause",
            Self::RateLimit => "rate_limit",
            Self::MaxUnacked => "max_unacked",
            Self::RateLimitPerKey => "rate_limit_per_key",
            Self::MaxUnackedPerKey => "max_unacked_per_key",
        }
    }
}

/// A queue's flow control at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FlowStats {
    pub held_by: Option<HeldBy>,
    /// The tenants that a fair queue keeps track of: those that have messages, or have lately used their rate.
    pub tenants: u64,
    /// The messages of a fair queue that have no place in its turns yet.
    pub unindexed: u64,
}

impl FlowStats {
    pub fn is_paused(&self) -> bool {
        self.held_by == Some(HeldBy::Pause)
    }
}

/// One value of a queue's fair key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TenantReport {
    /// The start of the value. `None` stands for the messages without the header.
    pub name: Option<String>,
    /// All its messages in the queue.
    pub messages: u64,
    /// How many of those are delivered and not yet settled.
    pub unacked: u64,
    /// The limit that it has reached.
    pub held_by: Option<HeldBy>,
}
