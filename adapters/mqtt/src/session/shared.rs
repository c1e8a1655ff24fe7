//! Shared subscriptions. Each is a durable queue from which its members consume.
//!
//! The queue must last while any member's session does, so it has a row with the lifetime of each stored member. Its
//! own expiry is that of the longest, which ends it even if no member ever comes back.

use crossdock_core::{ConsumerId, DeleteIf, ErrorKind, QueueSpec};

use super::rows::{Lifetime, decode, encode};
use super::{Session, queue};
use crate::codec::subscribe::Options;
use crate::fault::Result;
use crate::topic::Filter;

pub(crate) struct SharedSubscription {
    /// `$share/GROUP/FILTER`.
    pub text: Box<str>,
    pub filter: Filter,
    pub options: Options,
    pub consumer: ConsumerId,
}

fn queue_name(text: &str) -> String {
    queue::name("mqtt-subscription-", text, "-shared")
}

impl Session {
    pub(super) async fn join_shared(&mut self, text: &str, filter: Filter, options: Options) -> Result<()> {
        let name = queue_name(text);
        let adapter = self.adapter.clone();
        let _changing = adapter.shared_subscriptions.lock().await;
        if self.find(&name).await?.is_none() {
            let mut spec = QueueSpec::new(&name);
            spec.durable = true;
            spec.arguments = queue::durable_arguments(0);
            self.client.declare_queue(spec).await?;
        }
        // If either is refused, a queue that nobody else uses soon expires.
        self.client.bind(filter.binding(&name)).await?;
        let consumer = self.client.subscribe(&name, self.consume_options()).await?;
        self.shared_subscriptions.push(SharedSubscription { text: text.into(), filter, options, consumer });
        if self.is_stored {
            self.record_member(&name, Some(Lifetime { expiry: self.expiry, left_at: None })).await?;
        }
        Ok(())
    }

    /// Records that this member has stopped consuming. With a `lifetime` it stays a member for that long.
    pub(super) async fn leave_shared(&mut self, text: &str, lifetime: Option<Lifetime>) -> Result<()> {
        let name = queue_name(text);
        let adapter = self.adapter.clone();
        let _changing = adapter.shared_subscriptions.lock().await;
        match self.find(&name).await? {
            Some(_) => self.record_member(&name, lifetime).await,
            None => Ok(()),
        }
    }

    /// Stores or removes this member's row. Also removes expired members, and the queue if nobody is left.
    async fn record_member(&mut self, name: &str, lifetime: Option<Lifetime>) -> Result<()> {
        let own = lifetime.as_ref().map(encode).transpose()?;
        self.client.stored_state().set_row(name, self.client_id.as_bytes(), own.as_deref())?;
        let mut longest = None;
        for (member, value) in self.read_rows(name).await? {
            match decode::<Lifetime>(&value)? {
                lifetime if lifetime.is_over(self.steady_time()) => {
                    self.client.stored_state().set_row(name, &member, None)?
                }
                lifetime => longest = longest.max(Some(lifetime.expiry)),
            }
        }
        if longest.is_none() {
            match self.client.delete_queue(name, DeleteIf { unused: true, empty: false }).await {
                Err(in_use) if in_use.kind() == ErrorKind::Invalid => {}
                deleted => return Ok(deleted.map(drop)?),
            }
        }
        Ok(self.client.update_queue(name, queue::durable_arguments(longest.unwrap_or(0))).await?)
    }
}
