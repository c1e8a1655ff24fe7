//! Retained messages: the last one for each routing key, for those who subscribe later.

use std::ops::Range;

use regex::bytes::Regex;

use super::Client;
use super::publish::Routed;
use crate::broker::auth::Right;
use crate::broker::mqtt::retained::{RemoveRetained, Retained};
use crate::broker::mqtt::{ADDR, SHARD, retained, swap_separators};
use crate::broker::rpc::selection::loose_pattern;
use crate::types::error::{Error, Result};
use crate::types::host;
use crate::types::message::Draft;

/// The retained messages of a client's vhost, from [`Client::retained`].
pub struct RetainedMessages<'a> {
    pub(crate) client: &'a mut Client,
}

impl Client {
    pub fn retained(&mut self) -> RetainedMessages<'_> {
        RetainedMessages { client: self }
    }
}

impl RetainedMessages<'_> {
    /// Like [`Client::publish`], and the message also replaces the one retained for its exchange and routing key. One
    /// without a body only removes that.
    ///
    /// `token` covers the queues. [`Client::confirm_when_synced`] covers the retained message.
    pub fn publish(&mut self, draft: &Draft<'_>, token: Option<u64>) -> Result<Routed> {
        self.client.check_publish(draft)?;
        let (owner, command) =
            retained::command(&self.client.vhost.name, draft, self.client.broker.0.environment.clock.now())?;
        // Stored before it is routed, so that a client that binds and then looks cannot miss it both ways.
        self.client.outbox.command(SHARD, owner, command);
        self.client.flush();
        self.client.publish(draft, token)
    }

    /// Removes the retained messages with these routing keys and [versions](Retained::version), and tells no subscriber.
    /// Returns how many that were: one that has been replaced meanwhile stays.
    pub async fn remove(&mut self, exchange: &str, chosen: &[(String, u64)]) -> Result<u64> {
        self.client.authorize(|it| it.require_exchange(Right::Write, exchange)).await?;
        let mut rows = Vec::with_capacity(chosen.len());
        for (key, version) in chosen {
            self.client.authorize(|it| it.require_topic(Right::Write, exchange, key)).await?;
            rows.push((retained::key(self.client.vhost(), exchange.as_bytes(), key.as_bytes()), *version));
        }
        let line = self.client.begin_deletion("retained messages deleted", exchange);
        let removed = self.client.broker.0.call(ADDR, RemoveRetained(rows)).await;
        line.finish(removed, |removed| Some(format!("{removed} messages")))
    }

    /// Like [`Self::next`], for an operator: it leaves out what the user may not read, and what has `search` neither in
    /// its MQTT topic nor in its body.
    pub async fn search(
        &mut self,
        exchange: &str,
        keys: &mut Range<Vec<u8>>,
        search: Option<&str>,
    ) -> Result<Vec<Retained>> {
        self.client.authorize(|it| it.require_exchange(Right::Read, exchange)).await?;
        let mut found = self.next(exchange, keys).await?;
        let readable = self.client.access().topic_pattern(Right::Read, exchange);
        if self.client.session.identity.restricts_topics() {
            let session = &self.client.session;
            let mut allowed = Vec::new();
            for retained in found {
                let key = String::from_utf8_lossy(retained.message.parts().routing_key).into_owned();
                if session.identity.decide(|| session.authority_allows_topic(Right::Read, exchange, &key)).await? {
                    allowed.push(retained);
                }
            }
            found = allowed;
        }
        let search = search.map(str::to_owned);
        let filter = move || {
            let search = search.as_deref().map(loose_pattern).transpose()?;
            found.retain(|retained| {
                let parts = retained.message.parts();
                let key = String::from_utf8_lossy(parts.routing_key);
                let has =
                    |search: &Regex| search.is_match(swap_separators(&key).as_bytes()) || search.is_match(parts.body);
                readable.as_ref().is_none_or(|keys| keys.matches(&key)) && search.as_ref().is_none_or(has)
            });
            Ok(found)
        };
        host::blocking(move || Ok(filter())).await.map_err(|error| Error::Storage(error.to_string()))?
    }

    /// Returns the first retained messages whose routing keys are in `keys`, in order, and moves the start of `keys`
    /// past them. Call it until `keys` is empty: it may find none before that.
    ///
    /// It checks no permission. Show a client only the messages that one of its bindings matches.
    pub async fn next(&mut self, exchange: &str, keys: &mut Range<Vec<u8>>) -> Result<Vec<Retained>> {
        self.client.flush();
        retained::next(&self.client.broker.0, &self.client.vhost.name, exchange.as_bytes(), keys).await
    }
}
