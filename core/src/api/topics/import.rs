//! Importing the queues of another broker, each exactly once however often it is tried.
//!
//! A **source** is one such queue, under a name of the caller's choice. All calls take the permission to configure.

use std::collections::BTreeMap;

use super::Topics;
use crate::broker::auth::Right;
use crate::broker::publish::PublishBuffer;
use crate::broker::rpc::partition::imports::{Import, ImportPositions, ListLedgers, SourcePosition};
use crate::broker::topics::check_group;
use crate::broker::topology::Hop;
use crate::shard::{ImportBatch, SourcePlace, UNCONFIRMED};
use crate::types::error::{Error, Result};
use crate::types::message::Draft;
use crate::types::message::dialect::DialectId;
use crate::types::topic::Ledger;

/// One import is taken in one hold of its shard's lock.
pub const MAX_IMPORT_LEN: usize = 4096;

const MAX_SOURCE_LEN: usize = 1024;

/// Where a source's messages go.
#[derive(Clone, Copy, Debug)]
pub struct ImportTarget<'a> {
    pub source: &'a str,
    pub partition: u16,
    /// Makes them due retries of this group, which no other reader sees.
    pub retries_of: Option<&'a str>,
}

impl Topics<'_> {
    /// Appends the messages that lie past all earlier ones of their source, and returns how many those are once they are
    /// safe. None is delayed, and none is dropped for its id.
    pub async fn import(
        self,
        topic: &str,
        ImportTarget { source, partition, retries_of }: ImportTarget<'_>,
        messages: &[(SourcePlace, Draft<'_>)],
    ) -> Result<usize> {
        self.client.authorize(|it| it.require_queue(Right::Configure, topic)).await?;
        let found = self.client.authorize(|_| self.client.locate_topic(Right::Write, topic)).await?;
        if !(1..=MAX_SOURCE_LEN).contains(&source.len()) {
            return Err(Error::invalid("source", format!("it needs a name of 1 to {MAX_SOURCE_LEN} bytes")));
        }
        let places: Vec<_> = messages.iter().map(|(place, _)| *place).collect();
        let is_rising = places.is_sorted_by(|a, b| a.offset < b.offset);
        if places.len() > MAX_IMPORT_LEN || !is_rising || places.last().is_some_and(|it| it.offset > i64::MAX as u64) {
            return Err(Error::invalid("messages", format!("give at most {MAX_IMPORT_LEN}, with offsets that rise")));
        }
        self.client.await_memory().await?;
        self.require_disk_space(topic)?;
        let shared = &self.client.broker().0;
        let dialects = &shared.environment.dialects;
        let hop = Hop { may_be_duplicate: false, is_from_client: false, ..Hop::to_topic(found.addr, found.config) };
        let mut buffer = PublishBuffer::default();
        for (_, draft) in messages {
            self.client.check_size(draft.body.len() as u64)?;
            if draft.dialect != DialectId::NATIVE && dialects.0.iter().all(|known| known.id() != draft.dialect) {
                return Err(Error::invalid("messages", "this broker was built without their protocol"));
            }
            buffer.push(&hop, draft, UNCONFIRMED, None, dialects)?;
        }
        let (retries_of, publishes) =
            (retries_of.map(check_group).transpose()?, buffer.finish(&shared.environment.budget));
        shared
            .call(found.addr, Import(ImportBatch { source: source.into(), partition, retries_of, places, publishes }))
            .await
    }

    /// What the topic has taken from each source.
    pub async fn ledgers(self, topic: &str) -> Result<BTreeMap<String, Ledger>> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Configure, topic)).await?.addr;
        self.client.broker().0.call(addr, ListLedgers).await
    }

    /// Settles for a group the imported messages that lie below its positions in their sources. The group is created if
    /// it is new. It never moves back, and never passes a message that has come another way.
    pub async fn import_positions(self, topic: &str, group: &str, positions: Vec<SourcePosition>) -> Result<()> {
        let addr = self.client.authorize(|_| self.client.locate_topic(Right::Configure, topic)).await?.addr;
        self.client.broker().0.call(addr, ImportPositions(check_group(group)?, positions)).await
    }
}
