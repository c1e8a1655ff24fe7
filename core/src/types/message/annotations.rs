//! What the broker stores with a message beside its properties: extra routing keys and its dead-letter history.

use serde::{Deserialize, Serialize};

use super::amendment::Amendment;
use super::value::{Table, Value};
use crate::types::codec;
use crate::types::topic::Origin;

/// What travels with a message beside the sender's own properties.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Annotations {
    pub(crate) extra_keys: Vec<String>,
    /// How many of the extra keys, from the first on, consumers may see. The rest are BCC keys.
    pub(crate) shown_keys: usize,
    /// The dead-letter history, most recent first, with one item for each pair of queue and reason.
    deaths: Vec<Death>,
    /// The queue, reason and exchange of the first dead-lettering.
    first_death: Option<(String, Reason, String)>,
    /// How many of the oldest deaths happened before an operator moved the message. Cycle detection ignores them.
    forgiven: usize,
    /// Set when a topic's consumer group dead-letters the message.
    pub(crate) origin: Option<Origin>,
    /// The `x-delay` that it has waited for. It is stored after the rest and only if set, as format 1 had none.
    #[serde(skip)]
    pub(crate) served_delay: Option<u64>,
    /// What consumers have set on it in earlier queues. Stored likewise, after the delay.
    #[serde(skip)]
    pub(crate) amendments: Vec<Amendment>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Death {
    pub queue: String,
    pub reason: Reason,
    pub count: u64,
    pub exchange: String,
    pub routing_keys: Vec<String>,
    pub seconds: u64,
    pub original_ttl: Option<u64>,
}

/// Why a message left its queue without being acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Reason {
    Rejected,
    Expired,
    Overflowed,
    DeliveryLimit,
}

impl Reason {
    fn named(name: &str) -> Option<Self> {
        [Self::Rejected, Self::Expired, Self::Overflowed, Self::DeliveryLimit].into_iter().find(|it| it.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::Overflowed => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

impl Annotations {
    /// The message is routed by these keys as well as by its own, and reaches each queue once. `secret` keys never
    /// show in its history.
    pub fn with_extra_keys(shown: Vec<String>, secret: Vec<String>) -> Self {
        Self { shown_keys: shown.len(), extra_keys: [shown, secret].concat(), ..Self::default() }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut encoded = codec::encode(self);
        if self.served_delay.is_some() || !self.amendments.is_empty() {
            codec::encode_into(&(self.served_delay, &self.amendments), &mut encoded);
        }
        encoded
    }

    pub(crate) fn decode(encoded: &[u8]) -> Self {
        let (annotations, rest) = codec::decode_next::<Self>(encoded).unwrap_or_default();
        let (served_delay, amendments) = codec::decode(rest).unwrap_or_default();
        Self { served_delay, amendments, ..annotations }
    }

    /// Takes over the history in the headers of a message that a client or a link has published again.
    pub(super) fn adopt_history(&mut self, header: impl Fn(&str) -> Option<Value>) {
        let Some(Value::List(deaths)) = self.deaths.is_empty().then(|| header("x-death")).flatten() else { return };
        self.deaths = deaths.iter().filter_map(Death::from_value).collect();
        // Someone has handled it since, so none of this is a loop.
        self.revive();
        let text = |name| header(name)?.to_text();
        let first = || {
            Some((
                text("x-first-death-queue")?,
                Reason::named(&text("x-first-death-reason")?)?,
                text("x-first-death-exchange")?,
            ))
        };
        self.first_death =
            first().or_else(|| self.deaths.last().map(|it| (it.queue.clone(), it.reason, it.exchange.clone())));
    }

    /// One of [`Self::headers`].
    pub(crate) fn header(&self, name: &str) -> Option<Value> {
        let found = name.starts_with("x-").then(|| self.headers().into_iter().find(|(added, _)| added == name));
        found?.map(|(_, value)| value)
    }

    pub(crate) fn record_death(&mut self, death: Death) {
        self.first_death.get_or_insert_with(|| (death.queue.clone(), death.reason, death.exchange.clone()));
        let earlier = self.deaths.iter().position(|old| old.queue == death.queue && old.reason == death.reason);
        self.forgiven -= usize::from(earlier.is_some_and(|index| index + self.forgiven >= self.deaths.len()));
        let death = match earlier.map(|index| self.deaths.remove(index)) {
            Some(earlier) => Death { count: earlier.count.saturating_add(1), ..earlier },
            None => death,
        };
        self.deaths.insert(0, death);
    }

    pub(crate) fn last_death(&self) -> Option<&Death> {
        self.deaths.first()
    }

    /// Lets the message pass through the same queues again without counting as a cycle. It keeps its history.
    pub(crate) fn revive(&mut self) {
        self.forgiven = self.deaths.len();
    }

    /// Whether entering `queue` would close a loop of dead-lettering in which no consumer takes part.
    pub(crate) fn would_cycle(&self, queue: &str) -> bool {
        let by_the_broker = |death: &&Death| matches!(death.reason, Reason::Expired | Reason::Overflowed);
        let counted = self.deaths.len().saturating_sub(self.forgiven);
        self.deaths.iter().take(counted).take_while(by_the_broker).any(|death| death.queue == queue)
    }

    /// The message's history under RabbitMQ's names, and its amendments.
    pub(crate) fn headers(&self) -> Vec<(String, Value)> {
        // Negative, as in RabbitMQ, so that a message that is passed on with its headers does not wait again.
        let delay = self.served_delay.map(|delay| ("x-delay".to_owned(), Value::Int(-(delay as i64))));
        let mut headers: Vec<_> = self.death_headers().into_iter().chain(delay).collect();
        for Amendment { name, value, .. } in &self.amendments {
            if headers.iter().all(|(taken, _)| taken != name) {
                headers.push((name.clone(), value.clone()));
            }
        }
        headers
    }

    fn death_headers(&self) -> Vec<(String, Value)> {
        let (Some(last), Some((queue, reason, exchange))) = (self.deaths.first(), &self.first_death) else {
            return Vec::new();
        };
        [
            ("x-death", Value::List(self.deaths.iter().map(Death::to_value).collect())),
            ("x-first-death-exchange", exchange.as_str().into()),
            ("x-first-death-queue", queue.as_str().into()),
            ("x-first-death-reason", reason.name().into()),
            ("x-last-death-exchange", last.exchange.as_str().into()),
            ("x-last-death-queue", last.queue.as_str().into()),
            ("x-last-death-reason", last.reason.name().into()),
        ]
        .map(|(name, value)| (name.to_owned(), value))
        .into()
    }
}

impl Death {
    fn from_value(value: &Value) -> Option<Self> {
        let Value::Table(fields) = value else { return None };
        let text = |name| fields.get(name)?.to_text();
        Some(Self {
            queue: text("queue")?,
            reason: Reason::named(&text("reason")?)?,
            count: fields.get("count").and_then(|count| count.as_int()?.try_into().ok()).unwrap_or(1),
            exchange: text("exchange").unwrap_or_default(),
            routing_keys: match fields.get("routing-keys") {
                Some(Value::List(keys)) => keys.iter().filter_map(Value::to_text).collect(),
                _ => Vec::new(),
            },
            seconds: text("time").and_then(|seconds| seconds.parse().ok()).unwrap_or(0),
            original_ttl: text("original-expiration").and_then(|ttl| ttl.parse().ok()),
        })
    }

    fn to_value(&self) -> Value {
        let fields = [
            ("count", Value::Int(self.count as i64)),
            ("exchange", self.exchange.as_str().into()),
            ("queue", self.queue.as_str().into()),
            ("reason", self.reason.name().into()),
            ("routing-keys", Value::List(self.routing_keys.iter().map(|key| key.as_str().into()).collect())),
            ("time", Value::Timestamp(self.seconds)),
        ];
        let ttl = self.original_ttl.map(|ttl| ("original-expiration", ttl.to_string().into()));
        Value::Table(fields.into_iter().chain(ttl).map(|(name, value)| (name.to_owned(), value)).collect::<Table>())
    }
}
