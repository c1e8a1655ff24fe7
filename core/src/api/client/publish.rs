//! Publishing: authorize, route, and stage for the shards.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Client;
use super::alarms::Alarms;
use super::authorize::{Access, AuthzCache};
use crate::broker::BrokerState;
use crate::broker::meters::Count;
use crate::broker::meters::Refusal;
use crate::broker::publish::PartialPublishes;
use crate::broker::shards::barrier::Barriers;
use crate::broker::topology::Origin;
use crate::broker::topology::{Hop, Router, Vhost};
use crate::shard::{Placed, Publishes, Report};
use crate::types::error::{Error, Result};
use crate::types::message::Draft;
use crate::types::shard_id::ShardId;
use crate::types::spec::Destination;

/// A reply address that starts so stands for a key of `amq.topic`. No queue can have such a name.
const TOPIC_ADDRESS: &[u8] = b"amq.topic.";

/// Whether any queue was found for a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routed {
    Somewhere,
    Nowhere,
}

/// What a client keeps from one publish to the next.
#[derive(Default)]
pub(super) struct Publisher {
    authz_cache: AuthzCache,
    router: LazyRouter,
    /// The state of [`Client::publish_to_remaining`], allocated on first use.
    pub remaining: Option<Box<PartialPublishes>>,
    pub alarm: Alarms,
}

/// A router that is allocated for the first message, since many clients never publish.
#[derive(Default)]
struct LazyRouter(Option<Box<Router>>);

impl LazyRouter {
    #[inline]
    fn route(&mut self, broker: &BrokerState, vhost: &Vhost, draft: &Draft<'_>) -> Result<&[Hop]> {
        self.0.get_or_insert_default().route(vhost, draft, Origin::Client, &broker.environment.dialects)
    }
}

impl Publisher {
    /// The message's hops, each with the name behind it.
    pub(super) fn named_hops(
        &mut self,
        broker: &BrokerState,
        vhost: &Vhost,
        draft: &Draft<'_>,
    ) -> Result<Vec<(Hop, Destination)>> {
        let router = self.router.0.get_or_insert_default();
        let hops = router.route(vhost, draft, Origin::Client, &broker.environment.dialects)?.to_vec();
        let mut names = router.names_of_hops(vhost, draft.exchange);
        Ok(hops.into_iter().filter_map(|hop| names.remove(&hop.addr.key.id).map(|name| (hop, name))).collect())
    }

    pub(super) fn hops(&mut self, broker: &BrokerState, vhost: &Vhost, draft: &Draft<'_>) -> Result<&[Hop]> {
        self.router.route(broker, vhost, draft)
    }

    /// Returns how many queues the message would go to.
    pub(super) fn count_queues(&mut self, broker: &BrokerState, vhost: &Vhost, draft: &Draft<'_>) -> Result<usize> {
        self.router.route(broker, vhost, draft).map(<[Hop]>::len)
    }
}

impl Client {
    /// Routes a message and stages it for its queues.
    ///
    /// A `token` below `u64::MAX` comes back in [`Event::Confirmed`](crate::Event::Confirmed) or
    /// [`Event::Refused`](crate::Event::Refused), also if the message went nowhere.
    /// A persistent message on a durable queue is confirmed only once it is synced.
    #[inline]
    pub fn publish(&mut self, draft: &Draft<'_>, token: Option<u64>) -> Result<Routed> {
        let readdressed = readdress(draft);
        let draft = readdressed.as_ref().unwrap_or(draft);
        self.outbox.begin_message(&self.broker.0.shards);
        self.check_publish(draft)?;
        self.stage(draft, token)
    }

    /// Like [`Self::publish`], for a caller that offers a message again after it was refused. With the same
    /// `token`, it then goes only to the queues that have not taken it. Tokens must be below 2^63.
    pub fn publish_to_remaining(&mut self, draft: &Draft<'_>, token: u64) -> Result<Routed> {
        let readdressed = readdress(draft);
        let draft = readdressed.as_ref().unwrap_or(draft);
        self.check_publish(draft)?;
        self.outbox.begin_message(&self.broker.0.shards);
        let dialects = &self.broker.0.environment.dialects;
        let hops = self.publisher.router.route(&self.broker.0, &self.vhost, draft)?;
        let remaining = self.publisher.remaining.get_or_insert_default();
        let queues = hops.len();
        let is_partly_accepted = remaining.is_partly_accepted(token);
        remaining.stage(&mut self.outbox, draft, hops, token, dialects)?;
        let routed = self.count_published(draft, queues, Some(token));
        Ok(if is_partly_accepted { Routed::Somewhere } else { routed })
    }

    /// Gives up on a refused message of [`Self::publish_to_remaining`].
    pub fn forget_token(&mut self, token: u64) {
        if let Some(remaining) = &mut self.publisher.remaining {
            remaining.forget(token);
        }
    }

    /// Says whether [`Self::publish`] would find a queue for the message now, and fails as that would.
    pub fn route(&mut self, draft: &Draft<'_>) -> Result<Routed> {
        let readdressed = readdress(draft);
        let draft = readdressed.as_ref().unwrap_or(draft);
        self.check_publish(draft)?;
        let queues = self.publisher.count_queues(&self.broker.0, &self.vhost, draft)?;
        Ok(if queues == 0 { Routed::Nowhere } else { Routed::Somewhere })
    }

    /// Fails if the message is too large, or the user may not publish it.
    #[inline]
    pub fn check_publish(&mut self, draft: &Draft<'_>) -> Result<()> {
        self.check_size(draft.body.len() as u64)?;
        self.require_publish(draft)
    }

    #[inline]
    pub(super) fn require_publish(&mut self, draft: &Draft<'_>) -> Result<()> {
        self.publisher.authz_cache.require_publish(Access { broker: &self.broker.0, session: &self.session }, draft)
    }

    #[inline]
    pub(super) fn stage(&mut self, draft: &Draft<'_>, token: Option<u64>) -> Result<Routed> {
        let environment = &self.broker.0.environment;
        let hops = self.publisher.router.route(&self.broker.0, &self.vhost, draft)?;
        self.outbox.stage(draft, hops, token, &environment.dialects)?;
        let queues = hops.len();
        Ok(self.count_published(draft, queues, token))
    }

    #[inline]
    pub(super) fn count_published(&mut self, draft: &Draft<'_>, queues: usize, token: Option<u64>) -> Routed {
        self.count_against_alarms(draft.body.len() + draft.properties.len() + 64);
        if self.is_traced() {
            self.trace_publish(draft);
        }
        self.counters.published(draft.body.len(), queues, token);
        count(&self.session.meters.published);
        if queues == 0 {
            count(&self.session.meters.unroutable);
            return Routed::Nowhere;
        }
        Routed::Somewhere
    }

    /// Counts a message that is staged for a topic, apart from the outbox.
    #[inline]
    pub(crate) fn count_staged(&mut self, draft: &Draft<'_>, topic: &str) {
        self.count_against_alarms(draft.body.len() + draft.properties.len() + 64);
        if self.is_traced() {
            let copy = self.firehose().copy_publish(draft, vec![topic.to_owned()]);
            self.outbox.inherit_throttling(&copy);
        }
        self.counters.published(draft.body.len(), 1, Some(0));
        count(&self.session.meters.published);
    }

    /// Counts the outcome of such messages.
    pub(crate) fn count_outcome(&mut self, how: Count, messages: usize) {
        self.counters.count_confirms(how, 0..messages as u64);
    }

    pub(crate) fn submit_to_topics(&mut self, shard: ShardId, publishes: Publishes) -> (Barriers, Vec<Placed>) {
        self.outbox.submit_reported(shard, Publishes { report: Report::TopicSend, ..publishes }, &self.broker.0.shards)
    }

    /// Call it right after the message was routed.
    #[cold]
    fn trace_publish(&mut self, draft: &Draft<'_>) {
        let queues = self.publisher.router.0.as_ref().map(|router| router.queue_names(&self.vhost)).unwrap_or_default();
        let copy = self.firehose().copy_publish(draft, queues);
        self.outbox.inherit_throttling(&copy);
    }

    /// Tells monitoring that the last message, which went [`Routed::Nowhere`], is handed back and not dropped.
    pub fn report_returned(&mut self) {
        self.counters.returned();
    }

    /// Lets an adapter refuse a body as soon as its size is announced.
    #[inline]
    pub fn check_size(&self, size: u64) -> Result<()> {
        let limit = self.broker.0.options.max_message_size;
        if size > limit as u64 {
            self.broker.0.admin.meters.refuse(Refusal::TooLarge);
            return Err(Error::MessageTooLarge { size, limit });
        }
        Ok(())
    }

    /// Whether the disk is behind this client or nearly full, or memory is short. If so, handle no more of its input but
    /// keep polling for events, and do not count its silence against it. Cheap enough to ask after every message.
    #[inline]
    pub fn is_throttled(&self) -> bool {
        self.outbox.was_throttled() || self.publisher.alarm.is_throttling() || self.is_asking()
    }
}

/// Lets a service that answers through the default exchange reach a caller who listens on a topic.
#[inline]
pub(crate) fn readdress<'a>(draft: &Draft<'a>) -> Option<Draft<'a>> {
    if !draft.exchange.is_empty() {
        return None;
    }
    Some(Draft { routing_key: draft.routing_key.strip_prefix(TOPIC_ADDRESS)?, exchange: b"amq.topic", ..*draft })
}

/// Increments a meter. It has a single writer, so no atomic read-modify-write is needed.
#[inline]
fn count(meter: &AtomicU64) {
    meter.store(meter.load(Relaxed) + 1, Relaxed);
}
