//! Starting, resuming and leaving a session.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crossdock_core::{Client, DeleteIf, Delivery};

use super::rows::{Lifetime, decode, encode};
use super::{Inflight, Row, Session, StoredInflight, Subscriptions, queue};
use crate::AdapterState;
use crate::codec::Qos;
use crate::fault::{Reason, Result};
use crate::topic::Filter;

/// What [`Session::open`] found.
#[derive(Default)]
pub(crate) struct OpenedSession {
    pub was_present: bool,
    /// The identifiers whose PUBREL is to be sent again, in order.
    pub released: Vec<u16>,
    /// Messages of the queue that are to be sent again among those in rows, in order.
    pub interleaved: VecDeque<Delivery>,
}

impl Session {
    /// `window` is how many messages the client may have unacknowledged.
    pub(crate) fn new(adapter: Arc<AdapterState>, client: Client, client_id: &str, expiry: u32, window: u16) -> Self {
        Self {
            filters_messages: client.filters_messages(),
            client,
            adapter,
            client_id: client_id.into(),
            expiry,
            is_stored: false,
            // RabbitMQ's name, so that permissions and policies written for it hold.
            queue: queue::name("mqtt-subscription-", client_id, "qos1").into(),
            is_queue_limited: false,
            consumer: None,
            fetchers: Box::default(),
            resend_below: 0,
            subscriptions: Subscriptions::default(),
            shared_subscriptions: Vec::new(),
            replays: VecDeque::new(),
            feed: None,
            uses_no_local: false,
            received: None,
            inflight: Inflight::new(window),
        }
    }

    /// Resumes or discards what is stored for the client id. The outcome is on the disk when this returns.
    pub(crate) async fn open(&mut self, clean_start: bool) -> Result<OpenedSession> {
        let name = self.queue.clone();
        let qos0_name = self.qos0_queue();
        let mut opened = OpenedSession::default();
        if self.find(&name).await?.is_some() {
            let rows = self.read_rows(&name).await?;
            let lifetime = rows.get(&encode(&Row::Lifetime)?).and_then(|value| decode::<Lifetime>(value).ok());
            let is_imported = lifetime.is_none() && self.is_imported(&name).await?;
            if clean_start || lifetime.map_or(!is_imported, |lifetime| lifetime.is_over(self.steady_time())) {
                self.discard(&rows).await?;
            } else {
                self.is_stored = true;
                opened.was_present = true;
                opened.released = self.resume(rows).await?;
                if is_imported {
                    self.import_subscriptions(&name, Qos::One).await?;
                }
            }
        }
        if self.is_imported(&qos0_name).await? {
            if clean_start {
                self.client.delete_queue(&qos0_name, DeleteIf::default()).await?;
            } else {
                self.is_stored = true;
                if !std::mem::replace(&mut opened.was_present, true) {
                    self.declare_queue().await?;
                }
                Box::pin(self.merge_qos0_queue()).await?;
            }
        }
        // A delayed will is due when its session ends, and void if the client comes back.
        self.client.wills().resolve_pending(&self.client_id, !opened.was_present);
        if !opened.was_present && self.expiry > 0 {
            self.is_stored = true;
            match self.declare_queue().await {
                // A user who may only publish needs no session.
                Err(fault) if fault.reason() == Reason::NotAuthorized => (self.is_stored, self.expiry) = (false, 0),
                declared => declared?,
            }
        }
        if self.is_stored {
            opened.interleaved = self.fetch_interleaved().await?;
            self.consume_queue().await?;
            self.store(Row::Lifetime, &Lifetime { expiry: self.expiry, left_at: None })?;
            self.client.sync().await?;
        }
        Ok(opened)
    }

    async fn resume(&mut self, rows: BTreeMap<Vec<u8>, Vec<u8>>) -> Result<Vec<u16>> {
        let mut released = Vec::new();
        let mut resends = Vec::new();
        for (key, value) in rows {
            match decode(&key)? {
                Row::Lifetime => {}
                // Binding again checks the permissions of whoever has the client id now.
                Row::Subscription(text) => drop(self.add_subscription(text, decode(&value)?).await?),
                Row::Received(id) => drop(self.received.get_or_insert_default().insert(id)),
                Row::Sent(id) => match decode(&value)? {
                    StoredInflight { number, publish: None } => released.push((number, id)),
                    StoredInflight { number, .. } => resends.push((number, id, value)),
                },
                Row::ResendBelow => self.resend_below = decode(&value)?,
                Row::Replays => {
                    self.replays = decode(&value)?;
                    self.erase(Row::Replays)?;
                }
            }
        }
        self.is_queue_limited = self.should_limit_queue();
        self.update_queue().await?;
        Ok(self.inflight.restore(released, resends))
    }

    async fn discard(&mut self, rows: &BTreeMap<Vec<u8>, Vec<u8>>) -> Result<()> {
        self.client.delete_queue(&self.queue, DeleteIf::default()).await?;
        for key in rows.keys() {
            if let Ok(Row::Subscription(text)) = decode(key)
                && matches!(Filter::parse(text), Ok((_, true)))
            {
                self.leave_shared(text, None).await?;
            }
        }
        Ok(())
    }

    /// Returns all unacknowledged messages to their queues.
    pub(crate) fn stop_consuming(&mut self) {
        let shared = self.shared_subscriptions.iter().map(|member| member.consumer);
        let consumers: Vec<_> = self.consumer.into_iter().chain(self.fetchers.iter().copied()).chain(shared).collect();
        self.client.cancel_and_requeue(&consumers);
    }

    /// Stores the session for a later connection, or ends it.
    pub(crate) async fn leave(&mut self) -> Result<()> {
        let lasts = self.is_stored && self.expiry > 0;
        let lifetime = lasts.then(|| Lifetime { expiry: self.expiry, left_at: Some(self.steady_time()) });
        if let Some(lifetime) = &lifetime {
            self.store(Row::Lifetime, lifetime)?;
            self.store_replays()?;
            self.is_queue_limited |= self.should_limit_queue();
            self.update_queue().await?;
        } else if self.is_stored {
            self.client.delete_queue(&self.queue, DeleteIf::default()).await?;
        }
        for member in std::mem::take(&mut self.shared_subscriptions) {
            self.leave_shared(&member.text, lifetime).await?;
        }
        Ok(())
    }
}
