//! What the broker knows about a client id.
//!
//! A session that ends with its connection has an exclusive queue from its first subscription on. One that is *stored*
//! has a durable queue, and rows beside it.

mod flights;
mod group;
mod import;
mod lifecycle;
mod queue;
mod replay;
mod resend;
mod reserved;
mod rows;
mod subscribe;
mod subscriptions;

use std::collections::VecDeque;
use std::sync::Arc;

use crossdock_core::{Client, ConsumerId};
use foldhash::HashSet;

pub(crate) use self::flights::{Flight, Flights, Unsent};
pub(crate) use self::group::Membership;
pub(crate) use self::lifecycle::Opening;
pub(crate) use self::replay::Replay;
pub(crate) use self::reserved::{is_forged, is_system_topic};
pub(crate) use self::rows::{Parcel, Row, Unfinished, decode, now};
pub(crate) use self::subscriptions::{Grant, Subscriptions};
use crate::Shared;
use crate::fault::{Fault, Result};

pub(crate) struct Session {
    pub client: Client,
    pub shared: Arc<Shared>,
    pub client_id: Box<str>,
    /// How many seconds it outlasts its connection.
    pub expiry: u32,
    pub is_stored: bool,
    queue: Box<str>,
    /// Whether the queue drops its oldest messages when it grows long.
    sheds: bool,
    pub consumer: Option<ConsumerId>,
    /// The holders of the messages that were fetched on resumption. Sorted.
    fetchers: Box<[ConsumerId]>,
    /// As in [`Row::ResendBelow`].
    resend_below: u64,
    pub subscriptions: Subscriptions,
    pub memberships: Vec<Membership>,
    /// Subscriptions that are still owed retained messages.
    pub replays: VecDeque<Replay>,
    /// Whether a subscription has asked not to get the client's own messages.
    pub avoids_own: bool,
    /// The identifiers of the client's QoS 2 messages that it has not released.
    received: Option<Box<HashSet<u16>>>,
    pub flights: Flights,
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

    /// Returns whether it was known.
    pub(crate) fn forget_received(&mut self, id: u16) -> Result<bool> {
        let was_known = self.received.as_mut().is_some_and(|ids| ids.remove(&id));
        if was_known {
            self.erase(Row::Received(id))?;
        }
        Ok(was_known)
    }

    /// Lets go of memory that an idle client does not need.
    pub(crate) fn rest(&mut self) {
        self.received.take_if(|ids| ids.is_empty());
        self.flights.rest();
        if self.replays.is_empty() {
            self.replays = VecDeque::new();
        }
    }
}
