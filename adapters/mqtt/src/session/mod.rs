//! What the broker knows about a client id.
//!
//! A session that ends with its connection has an exclusive queue from its first subscription on. One that is *stored*
//! has a durable queue, and rows beside it.

mod import;
mod inflight;
mod lifecycle;
mod queue;
mod resend;
mod reserved;
mod retained;
mod rows;
mod shared;
mod subscribe;
mod subscriptions;

use std::collections::VecDeque;
use std::sync::Arc;

use crossdock_core::{Client, ConsumerId};
use foldhash::HashSet;

pub(crate) use self::inflight::{Inflight, InflightMessage, Resend};
pub(crate) use self::reserved::{is_spoofed_system_message, is_system_topic};
pub(crate) use self::retained::RetainedReplay;
pub(crate) use self::rows::{Row, StoredInflight, StoredPublish, decode};
pub(crate) use self::shared::SharedSubscription;
pub(crate) use self::subscriptions::{Grant, Subscriptions};
use crate::AdapterState;
use crate::fault::{Fault, Result};
use crate::statistics::Feed;

pub(crate) struct Session {
    pub client: Client,
    pub filters_messages: bool,
    pub adapter: Arc<AdapterState>,
    pub client_id: Box<str>,
    /// How many seconds the session outlasts its connection.
    pub expiry: u32,
    pub is_stored: bool,
    queue: Box<str>,
    /// Whether the queue drops its oldest messages when it grows long.
    is_queue_limited: bool,
    pub consumer: Option<ConsumerId>,
    /// The consumers that hold the messages fetched on resumption, sorted.
    fetchers: Box<[ConsumerId]>,
    /// Messages below this sequence number may have been sent at a higher QoS than their subscription has now.
    resend_below: u64,
    pub subscriptions: Subscriptions,
    pub shared_subscriptions: Vec<SharedSubscription>,
    /// Subscriptions that are still owed retained messages.
    pub replays: VecDeque<RetainedReplay>,
    /// The `$SYS` topics, while a subscription may match them.
    pub feed: Option<Box<Feed>>,
    /// Whether a subscription has asked not to get the client's own messages.
    pub uses_no_local: bool,
    /// The identifiers of the client's QoS 2 messages that it has not released.
    received: Option<Box<HashSet<u16>>>,
    pub inflight: Inflight,
}

impl Session {
    #[cold]
    pub(crate) fn log_error(&self, what: &str, fault: &Fault) {
        self.client.log_error(what, format_args!("client id '{:.256}': {}", self.client_id, fault.text()));
    }

    pub(crate) fn has_received(&self, id: u16) -> bool {
        self.received.as_ref().is_some_and(|ids| ids.contains(&id))
    }

    /// Call it right after publishing the message, so that a crash keeps both or neither.
    pub(crate) fn note_received(&mut self, id: u16) -> Result<()> {
        self.received.get_or_insert_default().insert(id);
        self.store(Row::Received(id), &())
    }

    /// Returns whether the packet identifier was known.
    pub(crate) fn forget_received(&mut self, id: u16) -> Result<bool> {
        let was_known = self.received.as_mut().is_some_and(|ids| ids.remove(&id));
        if was_known {
            self.erase(Row::Received(id))?;
        }
        Ok(was_known)
    }

    /// Frees the memory that an idle client does not need.
    pub(crate) fn release_buffers(&mut self) {
        self.received.take_if(|ids| ids.is_empty());
        self.inflight.release_buffers();
        if self.replays.is_empty() {
            self.replays = VecDeque::new();
        }
    }
}
