//! Sends. Each is staged as it is read, and answered once its messages are safe.

use crossdock_core::topics::{Accepted, Role, When, dead_letter_topic};
use crossdock_core::{ErrorKind, MemoryUse};

use super::message::{self, SendHeader};
use crate::admin::topics::{self, WRITE};
use crate::codec::frame::Frame;
use crate::codec::inflate::{COMPRESSED, inflate};
use crate::codec::properties::{self, UNIQUE_KEY};
use crate::codec::reply::{HeaderWriter, Kind};
use crate::connection::{Connection, respond};
use crate::consume::send_back;
use crate::fault::{Code, Refusal, Result};
use crate::heartbeat::GroupData;
use crate::names::{check_new_topic, group_of_retries};
use crate::outbound::{self, MAX_BODY_LEN};
use crate::session::Session;

/// A body that unpacks to more is unpacked off the threads that serve clients.
const MAX_INFLATED_INLINE: usize = 256 << 10;

/// The send at the start of the input must wait: for its topic to be made, its body to be unpacked, or its original to be
/// found.
pub(crate) struct Preparation;

/// What the answer to a send needs.
pub(crate) struct SendToken {
    asker: Option<i32>,
    queue: u16,
    /// The unique key of a delayed message, for its recall handle.
    delayed_id: Option<Box<str>>,
}

impl Connection {
    #[inline]
    pub(crate) fn send(&mut self, frame: &Frame<'_>) -> Option<Preparation> {
        let staged = SendHeader::of(frame).and_then(|header| {
            header.check_size(&self.session)?;
            if group_of_retries(header.topic).is_some() {
                return Ok(false);
            }
            if header.sys_flag & COMPRESSED == 0 {
                return self.stage(frame, &header, &frame.body);
            }
            let body = inflate(&frame.body, header.sys_flag, MAX_INFLATED_INLINE)?;
            body.map_or(Ok(false), |body| self.stage(frame, &header, &body))
        });
        match staged {
            Ok(is_staged) => (!is_staged).then_some(Preparation),
            Err(refusal) => {
                self.respond(frame.asker(), Err(refusal));
                None
            }
        }
    }

    pub(crate) async fn prepare_and_send(&mut self, frame: &Frame<'_>, _: Preparation) {
        if let Err(refusal) = self.try_prepare_and_send(frame).await {
            self.respond(frame.asker(), Err(refusal));
        }
    }

    async fn try_prepare_and_send(&mut self, frame: &Frame<'_>) -> Result<()> {
        let dead_letters;
        let mut header = SendHeader::of(frame)?;
        let mut queues =
            header.default_queues()?.map(|count| count.min(self.session.listener.settings.max_auto_partitions).max(1));
        if let Some(group) = group_of_retries(header.topic) {
            if let Some(reply) = send_back::by_copy(&self.session, group, &header).await? {
                self.respond(frame.asker(), Ok(reply));
                return Ok(());
            }
            // Without its original there is nothing to retry, and the copy must not be lost.
            dead_letters = dead_letter_topic(group);
            (header.topic, header.queue, header.may_be_held, queues) = (&dead_letters, 0, false, None);
        }
        if self.client.topics().spec(header.topic).is_err() {
            check_new_topic(header.topic)?;
            match queues {
                Some(count) => self.client.open_partitioned_topic(header.topic, count).await?,
                None => self.client.open_topic(header.topic).await?,
            }
        }
        let is_staged = match header.sys_flag & COMPRESSED {
            0 => self.stage(frame, &header, &frame.body)?,
            _ => {
                let limit = MAX_BODY_LEN.min(self.client.broker().options().max_message_size);
                let budget = self.client.broker().memory_budget().clone();
                let _room = budget.reserve_batch(limit, frame.body.len()).await?;
                let (packed, sys_flag) = (frame.body.to_vec(), header.sys_flag);
                let body = tokio::task::spawn_blocking(move || inflate(&packed, sys_flag, limit)).await;
                let body = body.map_err(|error| Refusal::new(Code::SystemError, error.to_string()))??;
                let too_large =
                    || Refusal::new(Code::IllegalMessage, format!("a body may unpack to at most {limit} bytes"));
                let body = body.ok_or_else(too_large)?;
                let _unpacked = budget.charge(MemoryUse::Messages, body.len());
                self.stage(frame, &header, &body)?
            }
        };
        is_staged.then_some(()).ok_or_else(|| Refusal::new(Code::NoTopic, "the topic has just been deleted"))
    }

    /// Returns false if the topic does not exist.
    #[inline]
    fn stage(&mut self, frame: &Frame<'_>, header: &SendHeader<'_, '_>, body: &[u8]) -> Result<bool> {
        topics::require(&self.session, header.topic, WRITE)?;
        let timing = header.when(&self.client.broker().options().topics.delay_levels)?;
        self.raw_properties.clear();
        let messages = header.messages(body, timing, self.session.born_host, &mut self.raw_properties)?;
        let is_delayed = matches!(timing.0, When::At(_) | When::After(_));
        let delayed_id =
            is_delayed.then(|| properties::find_text(header.properties, UNIQUE_KEY).unwrap_or_default().into());
        let token = SendToken { asker: frame.asker(), queue: header.queue, delayed_id };
        let drafts = messages.iter().map(|message| message::draft(header.topic, &self.raw_properties, message));
        match self.sends.stage(&mut self.client, header.topic, drafts, timing.0, token) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            staged => staged?,
        }
        self.session.listener.figures.count_sent(messages.len(), body.len());
        // The producer's next heartbeat may be half a minute away, and the first check comes sooner.
        if let When::Committed { producer_group, .. } = timing.0
            && !self.roster.is_in(Role::Producer, producer_group)
        {
            let data = GroupData { group_name: producer_group.into(), ..GroupData::default() };
            let _ = self.join(Role::Producer, &self.session.peer.to_string(), data, frame);
        }
        Ok(true)
    }

    #[inline]
    pub(crate) fn answer_sends(&mut self) {
        self.sends.take_outcomes(&mut self.client, |token, outcome| match (outcome, token.asker) {
            (Ok(accepted), Some(opaque)) => {
                write_accepted(self.output.buffer(), opaque, &token, &accepted, &self.session)
            }
            (Ok(_), None) => {}
            (Err(error), asker) => respond(&mut self.output, &self.session, asker, Err(error.into())),
        });
    }
}

#[inline]
fn write_accepted(out: &mut Vec<u8>, opaque: i32, token: &SendToken, accepted: &Accepted<'_>, session: &Session) {
    let mut header = HeaderWriter::new(out, Kind::Response, Code::Success as i32, opaque);
    header.plain("msgId", |out| {
        for number in accepted.numbers() {
            outbound::write_id(out, session.id_host, number);
            out.push(b',');
        }
        out.pop();
    });
    // A message that is held back, or is a duplicate, has no offset.
    let (queue, offset) = accepted.place().unwrap_or((token.queue, 0));
    header.number("queueId", queue.into());
    header.number("queueOffset", offset);
    if let Some(handle) = token.delayed_id.as_ref().and_then(|id| accepted.recall_handle(id)) {
        header.text("recallHandle", &super::pending::wrap_handle(&handle, session));
    }
    header.finish("", 0);
}
