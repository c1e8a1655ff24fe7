use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Event, Mailbox};
use crate::adapter::Peer;
use crate::message::Table;
use crate::shard::{ClientId, FORWARDER};

/// What an adapter knows about a connection, for logs and listings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientInfo {
    /// With its version, such as `AMQP 0-9-1`.
    pub protocol: &'static str,
    pub peer: Peer,
    /// What the client says about itself.
    pub properties: Table,
}

impl ClientInfo {
    pub fn new(protocol: &'static str, peer: Peer) -> Self {
        Self { protocol, peer, properties: Table::new() }
    }
}

/// The clients that are connected.
#[derive(Default)]
pub(crate) struct Sessions(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    opened: u64,
    mailboxes: HashMap<ClientId, Arc<Mailbox>>,
    /// Why newcomers are sent away.
    closed: Option<String>,
}

impl Sessions {
    pub(super) fn join(&self, mailbox: Arc<Mailbox>) -> ClientId {
        let mut inner = self.0.lock();
        if let Some(reason) = &inner.closed {
            mailbox.push_now(Event::Evicted(reason.clone()));
        }
        inner.opened += 1;
        let id = FORWARDER + inner.opened;
        inner.mailboxes.insert(id, mailbox);
        id
    }

    pub(super) fn leave(&self, client: ClientId) {
        self.0.lock().mailboxes.remove(&client);
    }

    pub(crate) fn nudge_all(&self) {
        self.0.lock().mailboxes.values().for_each(|mailbox| mailbox.nudge_now());
    }

    pub(crate) fn close(&self, reason: &str) {
        let mut inner = self.0.lock();
        if inner.closed.replace(reason.to_owned()).is_none() {
            inner.mailboxes.values().for_each(|mailbox| mailbox.push_now(Event::Evicted(reason.to_owned())));
        }
    }
}
