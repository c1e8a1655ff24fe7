use super::{Client, Event};
use crate::error::{Error, Result};
use crate::message::Draft;
use crate::topology::Origin;

/// How much more a client may publish once the disk is low, so that the acks between its messages still get through.
const GRACE_BYTES: usize = 256 << 10;

/// Whether any queue was found for a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routed {
    Somewhere,
    Nowhere,
}

/// One client's view of the disk alarm. A client that does not publish never hears of it.
#[derive(Default)]
pub(super) struct Alarm {
    published_since: usize,
    announced: bool,
}

impl Alarm {
    pub(super) fn poll(&mut self, disk_is_low: bool) -> Option<Event> {
        if !disk_is_low {
            self.published_since = 0;
        }
        let blocked = self.published_since > 0;
        (std::mem::replace(&mut self.announced, blocked) != blocked).then_some(if blocked {
            Event::Blocked
        } else {
            Event::Unblocked
        })
    }
}

impl Client {
    /// Routes a message and stages it for its queues.
    ///
    /// A `token` below `u64::MAX` comes back in [`Event::Confirmed`] or [`Event::Refused`], also if the message went
    /// nowhere. A persistent message on a durable queue is confirmed only once it is synced.
    #[inline]
    pub fn publish(&mut self, draft: &Draft<'_>, token: Option<u64>) -> Result<Routed> {
        self.check_size(draft.body.len() as u64)?;
        self.outbox.make_room(&self.broker.0.shards);
        self.stage(draft, token)
    }

    #[inline]
    pub(super) fn stage(&mut self, draft: &Draft<'_>, token: Option<u64>) -> Result<Routed> {
        let environment = &self.broker.0.environment;
        let hops = self.router.route(&self.vhost, draft, Origin::Client, &environment.dialects)?;
        self.outbox.stage(draft, hops, token, &environment.dialects)?;
        if environment.health.disk_is_low() {
            self.alarm.published_since += draft.body.len() + draft.properties.len() + 64;
        }
        Ok(if hops.is_empty() { Routed::Nowhere } else { Routed::Somewhere })
    }

    /// Lets an adapter refuse a body as soon as its size is announced.
    #[inline]
    pub fn check_size(&self, size: u64) -> Result<()> {
        let limit = self.broker.0.options.max_message_size;
        if size > limit as u64 { Err(Error::MessageTooLarge { size, limit }) } else { Ok(()) }
    }

    /// Whether the disk is behind this client, or nearly full. While it is, handle no more of its input but keep
    /// polling for events, and do not count its silence against it. Cheap enough to ask after every message.
    #[inline]
    pub fn is_held_back(&self) -> bool {
        self.outbox.was_congested() || self.alarm.published_since > GRACE_BYTES
    }
}
