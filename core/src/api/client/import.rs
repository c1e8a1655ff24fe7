//! Putting another broker's messages into a queue as they are: no exchange routes them, and they keep their route.

use std::future::poll_fn;

use super::Client;
use super::append::hash_of_publisher;
use crate::broker::auth::Right;
use crate::broker::mqtt::{SHARD, retained};
use crate::broker::topology::Hop;
use crate::shard::{Command, Numbering};
use crate::types::delivery::Event;
use crate::types::error::{Error, Resource, Result};
use crate::types::import::ImportedMessage;
use crate::types::queue_config::Room;

/// From [`Client::import`]. It takes the client's events, so the client must do nothing else.
pub struct Import<'a> {
    client: &'a mut Client,
}

/// How far a stream has been copied from one source.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct Copied {
    /// The id of the last message.
    pub last_id: Option<u64>,
    /// The offset after that message. If others have written to the stream in between, the true one is higher.
    pub end: u64,
}

impl Client {
    pub fn import(&mut self) -> Import<'_> {
        Import { client: self }
    }
}

impl Import<'_> {
    /// Says for each message whether the queue has stored it. A full queue refuses, and drops nothing to make room.
    pub async fn into_queue(mut self, queue: &str, messages: &[ImportedMessage<'_>]) -> Result<Vec<bool>> {
        let hop = Hop { room: Room::Required, ..self.hop(queue, messages)? };
        let Client { outbox, broker, .. } = &mut *self.client;
        for (token, message) in (0..).zip(messages) {
            outbox.begin_message(&broker.0.shards);
            let hops = std::slice::from_ref(&hop);
            message.with_draft(|draft| outbox.stage(draft, hops, Some(token), &broker.0.environment.dialects))?;
        }
        let stored = self.confirms(messages.len()).await?;
        self.require_same_queue(queue, &hop).map(|()| stored)
    }

    /// Appends the messages whose ids are above all that the stream has had from `source`.
    pub async fn into_stream(mut self, stream: &str, source: &str, messages: &[ImportedMessage<'_>]) -> Result<Copied> {
        let hop = self.hop(stream, messages)?;
        let publisher = hash_of_publisher(source)?;
        let mut copied = self.copied(stream, source).await?;
        let Client { outbox, broker, .. } = &mut *self.client;
        outbox.begin_run(0, &broker.0.shards);
        for message in messages {
            if Some(message.id) > copied.last_id {
                let numbering = Some(Numbering { publisher, id: message.id, after: copied.last_id, is_last: true });
                message
                    .with_draft(|draft| outbox.stage_in_run(draft, &hop, numbering, &broker.0.environment.dialects))?;
                copied = Copied { last_id: Some(message.id), end: copied.end + 1 };
            }
        }
        // It is flushed with the messages, so that no crash parts them.
        self.client.streams().store_offset(stream, source, copied.end)?;
        if self.confirms(1).await? != [true] {
            return Err(Error::Unavailable(format!("stream '{stream}' has not taken the messages")));
        }
        self.require_same_queue(stream, &hop).map(|()| copied)
    }

    pub async fn copied(&mut self, stream: &str, source: &str) -> Result<Copied> {
        let last_id = self.client.streams().highest_id(stream, source).await?;
        let stored = self.client.streams().stored_offset(stream, source).await?.filter(|_| last_id.is_some());
        let end = self.client.streams().bounds(stream).await?.end;
        Ok(Copied { last_id, end: stored.map_or(end, |stored| stored.min(end)) })
    }

    /// Sets a stream's stored offsets, and the highest ids of its named publishers. None moves back.
    pub async fn positions(self, stream: &str, offsets: &[(String, u64)], publishers: &[(String, u64)]) -> Result<()> {
        let addr = self.client.find_stream(stream, Some(Right::Write))?;
        for (name, offset) in offsets {
            if self.client.streams().stored_offset(stream, name).await? < Some(*offset) {
                self.client.streams().store_offset(stream, name, *offset)?;
            }
        }
        for (name, id) in publishers {
            if self.client.streams().highest_id(stream, name).await? < Some(*id) {
                let command = Command::Published { publisher: hash_of_publisher(name)?, id: *id };
                self.client.outbox.command(addr.shard, addr.key.id, command);
            }
        }
        self.client.sync().await
    }

    /// Replaces the retained messages with these routes, and tells no subscriber.
    pub async fn retained(self, messages: &[ImportedMessage<'_>]) -> Result<()> {
        for message in messages {
            let now = self.client.broker.0.environment.clock.now();
            let (owner, command) = message.with_draft(|draft| {
                self.client.check_publish(draft)?;
                retained::command(&self.client.vhost.name, draft, now)
            })?;
            self.client.outbox.command(SHARD, owner, command);
        }
        self.client.sync().await
    }

    /// Fails before anything is staged, so that an error leaves the queue as it was.
    fn hop(&self, queue: &str, messages: &[ImportedMessage<'_>]) -> Result<Hop> {
        self.client.access().require_queue(Right::Write, queue)?;
        messages.iter().try_for_each(|message| self.client.check_size(message.draft.body.len() as u64))?;
        let topology = self.client.vhost.read();
        let found = topology.queue_for(queue, self.client.id)?;
        Ok(Hop { may_be_duplicate: false, is_from_client: false, ..Hop::to_topic(found.addr, found.config.clone()) })
    }

    /// A queue that is deleted confirms what was on its way to it.
    fn require_same_queue(&self, queue: &str, hop: &Hop) -> Result<()> {
        let is_same = self.client.vhost.read().queue(queue)?.addr.key.id == hop.addr.key.id;
        if is_same { Ok(()) } else { Err(Error::Changed(Resource::queue(queue, self.client.vhost()))) }
    }

    /// Waits for the tokens below `count`.
    async fn confirms(&mut self, count: usize) -> Result<Vec<bool>> {
        let (mut stored, mut answered, mut events) = (vec![false; count], 0, Vec::new());
        self.client.flush();
        while answered < count {
            poll_fn(|cx| self.client.poll_events(cx, &mut events)).await;
            for event in events.drain(..) {
                match event {
                    Event::Confirmed(tokens) => {
                        let confirmed = stored.get_mut(tokens.start as usize..tokens.end as usize).unwrap_or_default();
                        confirmed.fill(true);
                        answered += confirmed.len();
                    }
                    Event::Refused(_) => answered += 1,
                    Event::Evicted(reason) => return Err(Error::Unavailable(reason.to_string())),
                    _ => {}
                }
            }
        }
        Ok(stored)
    }
}
