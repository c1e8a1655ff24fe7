//! The two ways to read a stream of the source. Both give each message the same offset.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result};
use crossdock_core::{ImportedMessage, Table, Value};
use crossdock_stream::client::Client;

use super::amqp::{Amqp, take_header, to_imported};
use super::source::{CONNECTION_NAME, Source};
use crate::address::{ANSWER_TIMEOUT, Address, within};

const PREFETCH: u16 = 1000;

/// A chunk has no more messages.
const MAX_CHUNK_MESSAGES: u16 = u16::MAX;

/// AMQP does not tell that a stream is empty. A consumer of its last chunk gets nothing for this long.
const EMPTY_TIME: Duration = Duration::from_secs(1);

pub(super) type Take<'a> = &'a mut dyn FnMut(&ImportedMessage<'_>) -> Result<()>;

pub(super) trait StreamReader {
    /// `None` if it has no message.
    fn last_offset(&mut self) -> Result<Option<u64>>;

    /// The last of the offsets must be a message's. Others may be missing, since stored offsets use some up.
    fn read(&mut self, offsets: RangeInclusive<u64>, take: Take<'_>) -> Result<()>;
}

/// Over the stream protocol, which keeps each entry's bytes and can read compressed ones.
pub(super) struct Native<'a> {
    source: &'a Source,
    client: Client,
    stream: &'a str,
}

impl<'a> Native<'a> {
    pub(super) fn open(source: &'a Source, address: &Address, vhost: &str, stream: &'a str) -> Result<Self> {
        let opening = async {
            let (transport, login) = (address.connect(&source.tls).await?, (&*source.login.0, &*source.login.1));
            within(ANSWER_TIMEOUT, Client::open(transport, CONNECTION_NAME, login, vhost)).await
        };
        Ok(Self { source, client: source.runtime.block_on(opening)?, stream })
    }

    pub(super) fn close(self) {
        let _ = self.source.runtime.block_on(async { tokio::time::timeout(EMPTY_TIME, self.client.close()).await });
    }
}

impl StreamReader for Native<'_> {
    fn last_offset(&mut self) -> Result<Option<u64>> {
        let Self { source, client, stream } = self;
        let asking = async {
            let Some(bounds) = client.bounds(stream).await? else { return Ok(None) };
            // RabbitMQ's last offset may be that of a stored offset, which no consumer gets.
            if let Some(last) = bounds.last.filter(|_| source.is_crossdock) {
                return Ok(Some(last));
            }
            client.subscribe(stream, None).await?;
            let mut last = None;
            while last.is_none() {
                client.next_chunk().await?.read(stream, |offset, _| last = Some(offset))?;
            }
            client.unsubscribe().await.map(|()| last)
        };
        source.runtime.block_on(within(ANSWER_TIMEOUT, asking))
    }

    fn read(&mut self, offsets: RangeInclusive<u64>, take: Take<'_>) -> Result<()> {
        let Self { source: Source { runtime, .. }, client, stream } = self;
        runtime.block_on(within(ANSWER_TIMEOUT, client.subscribe(stream, Some(*offsets.start()))))?;
        let (mut last, mut outcome) = (None, Ok(()));
        while last < Some(*offsets.end()) && outcome.is_ok() {
            runtime.block_on(within(ANSWER_TIMEOUT, client.next_chunk()))?.read(stream, |id, draft| {
                last = Some(id);
                if offsets.contains(&id) && outcome.is_ok() {
                    outcome = take(&ImportedMessage { id, draft, extra_keys: Vec::new() });
                }
            })?;
        }
        outcome
    }
}

/// Over AMQP 0-9-1, for a source whose stream port is closed.
pub(super) struct OverAmqp<'a, 'b> {
    pub amqp: &'a mut Amqp<'b>,
    pub stream: &'a str,
    /// The source's figures say that it has messages.
    pub has_messages: bool,
}

impl OverAmqp<'_, '_> {
    fn start(&mut self, offset: Value, prefetch: u16) -> Result<()> {
        self.amqp.consume(self.stream, prefetch, Table::from([("x-stream-offset".into(), offset)]))
    }

    /// Returns the delivery tag and the offset.
    fn next(&mut self, patience: Duration, take: Take<'_>) -> Result<Option<(u64, u64)>> {
        let Some((tag, mut message)) = self.amqp.receive(patience)? else { return Ok(None) };
        let offset = take_header(&mut message, "x-stream-offset").and_then(|offset| offset.as_int()?.try_into().ok());
        let offset = offset.context("the source has sent a message without its offset")?;
        take(&to_imported(offset, &message)?).map(|()| Some((tag, offset)))
    }

    /// Returns the highest offset that was still on its way.
    fn stop(&mut self) -> Result<Option<u64>> {
        self.amqp.cancel()?;
        let mut last = None;
        while let Some((tag, offset)) = self.next(Duration::ZERO, &mut |_| Ok(()))? {
            self.amqp.acknowledge(tag, true);
            last = Some(offset);
        }
        Ok(last)
    }
}

impl StreamReader for OverAmqp<'_, '_> {
    fn last_offset(&mut self) -> Result<Option<u64>> {
        let has_messages = self.amqp.depth(self.stream)?.is_some_and(|depth| depth > 0) || self.has_messages;
        self.start("last".into(), MAX_CHUNK_MESSAGES)?;
        let first = self.next(if has_messages { ANSWER_TIMEOUT } else { EMPTY_TIME }, &mut |_| Ok(()))?;
        // The source sends a chunk at once, so all of it comes before the answer to the cancel.
        let last = self.stop()?.or(first.map(|(_, offset)| offset));
        anyhow::ensure!(last.is_some() || !has_messages, "the source counts messages in it, and has sent none");
        Ok(last)
    }

    fn read(&mut self, offsets: RangeInclusive<u64>, take: Take<'_>) -> Result<()> {
        self.start(Value::Int(*offsets.start() as i64), PREFETCH)?;
        let mut take =
            |message: &ImportedMessage<'_>| if offsets.contains(&message.id) { take(message) } else { Ok(()) };
        for received in 1_u64.. {
            let (tag, offset) = self.next(ANSWER_TIMEOUT, &mut take)?.context("the source has stopped sending")?;
            if offset >= *offsets.end() {
                break;
            }
            if received.is_multiple_of((PREFETCH / 4).into()) {
                self.amqp.acknowledge(tag, true);
            }
        }
        self.stop().map(drop)
    }
}
