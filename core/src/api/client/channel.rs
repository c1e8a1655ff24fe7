//! Channels, for protocols that have them. The core only counts and lists them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::Client;
use crate::broker::auth::Permit;
use crate::broker::events::clients::Announced;
use crate::broker::sessions::ClientSession;
use crate::broker::sessions::channel::{ChannelState, OpenChannel};
use crate::types::error::{Resource, Result};

/// Keeps a channel listed, and counted against its user's limit, until it is dropped.
pub struct Channel {
    session: Arc<ClientSession>,
    open: Arc<OpenChannel>,
    _share: Permit,
    _announced: Option<Box<Announced>>,
}

impl Client {
    pub fn open_channel(&self, number: u16) -> Result<Channel> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let share = self.session.channel_quota.acquire("channel", || Resource::global("user", self.user()))?;
        let open =
            Arc::new(OpenChannel { id: OPENED.fetch_add(1, Ordering::Relaxed), number, state: Mutex::default() });
        self.vhost.channels_opened.fetch_add(1, Ordering::Relaxed);
        self.session.channels.lock().insert(open.id, open.clone());
        let announced = self.events.as_ref().map(|events| Box::new(events.channel_opened(&self.session, number)));
        Ok(Channel { session: self.session.clone(), open, _share: share, _announced: announced })
    }
}

impl Channel {
    /// Takes a lock, so call it for a batch of messages and not for each.
    pub fn report(&self, update: impl FnOnce(&mut ChannelState)) {
        update(&mut self.open.state.lock());
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.session.channels.lock().remove(&self.open.id);
    }
}
