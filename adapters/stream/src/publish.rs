//! Publishers, their frames and their confirms.

use crossdock_amqp10_format::{Incoming, STREAM_ENTRY};
use crossdock_core::streams::{Appending, StreamPublisher, StreamWriter};

use crate::codec::entry::{Content, Entry, SubBatch};
use crate::codec::frame::{self, PUBLISH, PUBLISH_CONFIRM, PUBLISH_ERROR, Reader};
use crate::connection::Connection;
use crate::dispatch::Response;
use crate::fault::{Code, Fault};

/// A frame is handled in parts of about this many bytes, once unpacked. The messages of one part arrive together.
const PART_BYTES: usize = 2 << 20;

/// What the messages of a sub-batch may take together, unless one message may be larger.
const MAX_UNPACKED: usize = 16 << 20;

/// What a message takes in memory beside its bytes. A frame of very many empty ones is handled in parts too.
const BYTES_PER_MESSAGE: usize = 64;

pub(crate) struct Publisher {
    pub writer: StreamWriter,
    /// The runs with this token or a lower one are those of an earlier publisher with the same id.
    declared_after: u64,
    pub listing: StreamPublisher,
}

/// What is left of a publish frame.
pub(crate) struct Unread {
    pub version: u16,
    pub publisher: u8,
    pub entries: u32,
    pub bytes: usize,
}

/// The entries that one token stands for.
pub(crate) struct Run {
    publisher: u8,
    /// Their publishing ids, encoded.
    ids: Vec<[u8; 8]>,
    messages: usize,
}

/// Adds entries to a run.
struct Appender<'a> {
    appending: Appending<'a>,
    stream: &'a str,
    scratch: &'a mut Vec<u8>,
    max_size: usize,
    /// The work that it has done, in bytes.
    cost: usize,
}

impl Appender<'_> {
    #[inline(always)]
    fn append(&mut self, entry: &Entry<'_>) -> Result<(), Fault> {
        match entry.content {
            Content::Message(message) => self.push(entry, message, None, None),
            Content::SubBatch(batch) => self.append_sub_batch(entry, batch),
        }
    }

    /// Each message is stored by itself, for the readers of other protocols. The first has the sub-batch with it.
    fn append_sub_batch(&mut self, entry: &Entry<'_>, batch: SubBatch<'_>) -> Result<(), Fault> {
        let unpacked = batch.unpack(self.max_size.max(MAX_UNPACKED)).inspect_err(|_| self.cost += PART_BYTES)?;
        let mut messages = Reader(&unpacked);
        if unpacked.len() > self.max_size && std::iter::from_fn(|| messages.bytes()).any(|it| it.len() > self.max_size)
        {
            self.cost += PART_BYTES;
            return Err(Code::PreconditionFailed
                .because(format!("a message is larger than configured max size {}", self.max_size)));
        }
        let mut messages = Reader(&unpacked);
        let mut stored = Some(batch.to_store());
        while let Some(message) = messages.bytes() {
            self.push(entry, message, stored.take(), Some(messages.0.is_empty()))?;
        }
        Ok(())
    }

    /// For a message of a sub-batch, `is_last` is set.
    #[inline(always)]
    fn push(
        &mut self,
        entry: &Entry<'_>,
        message: &[u8],
        sub_batch: Option<&[u8]>,
        is_last: Option<bool>,
    ) -> Result<(), Fault> {
        self.cost += message.len() + BYTES_PER_MESSAGE;
        let mut incoming = Incoming::of_entry(message);
        (incoming.sections.marks.filter_value, incoming.sections.marks.sub_batch) = (entry.filter_value, sub_batch);
        let mut draft = incoming.draft(STREAM_ENTRY, self.scratch);
        draft.routing_key = self.stream.as_bytes();
        // Without a header it would look transient to a reader that passes it on, although the stream has kept it.
        draft.persistent |= incoming.sections.header.is_null();
        Ok(match is_last {
            None => self.appending.push(&draft, entry.id),
            Some(is_last) => self.appending.push_part(&draft, entry.id, is_last),
        }?)
    }
}

impl Connection {
    pub(crate) fn declare_publisher(&mut self, id: u8, name: String, stream: String) -> Response {
        let writer = self.client.open_writer(&stream, Some(&*name).filter(|name| !name.is_empty()))?;
        let has_name = |it: &Publisher| !name.is_empty() && (&it.listing.name, &it.listing.stream) == (&name, &stream);
        if self.publishers.contains_key(&id) || self.publishers.values().any(has_name) {
            return Err(Code::PreconditionFailed
                .because("the connection has a publisher with this id, or with this name and stream"));
        }
        let mut listing = StreamPublisher::default();
        (listing.stream, listing.name) = (stream, name);
        self.publishers.insert(id, Publisher { writer, declared_after: self.last_token, listing });
        self.report();
        Ok(Vec::new())
    }

    pub(crate) fn delete_publisher(&mut self, id: u8) -> Response {
        self.publishers.remove(&id).ok_or_else(no_publisher)?;
        self.report();
        Ok(Vec::new())
    }

    /// Ends the publishers whose streams are gone.
    pub(crate) fn check_publishers(&mut self) {
        let is_stale =
            |it: &mut Publisher| self.client.check_writer(&mut it.writer).is_err().then(|| it.listing.stream.clone());
        for stream in Vec::from_iter(self.publishers.values_mut().filter_map(is_stale)) {
            self.end_users_of(&stream);
        }
    }

    /// Handles the next part of a publish frame. Returns whether that was much work.
    pub(crate) fn publish(&mut self, mut unread: Unread, input: &mut &[u8]) -> Result<bool, Fault> {
        let mut fields = Reader(&input[..unread.bytes]);
        let mut next_entry = || {
            unread.entries = unread.entries.checked_sub(1)?;
            Some(Entry::read(&mut fields, unread.version).ok_or_else(|| frame::malformed(PUBLISH)))
        };
        let (mut ids, mut failed, mut cost) = (Vec::new(), Vec::new(), 0);
        let max_size = self.client.broker().options().max_message_size;
        let token = self.last_token + 1;
        let opened = match self.publishers.get_mut(&unread.publisher) {
            None => Err(no_publisher()),
            Some(Publisher { writer, listing, .. }) => {
                self.client.append(writer, token).map(|it| (it, listing)).map_err(Fault::from)
            }
        };
        let mut refusal = None;
        match opened {
            Ok((appending, listing)) => {
                let mut appender =
                    Appender { appending, stream: &listing.stream, scratch: &mut self.scratch, max_size, cost };
                while appender.cost < PART_BYTES
                    && let Some(entry) = next_entry().transpose()?
                {
                    match appender.append(&entry) {
                        Ok(()) => ids.push(entry.id.to_be_bytes()),
                        Err(fault) => failed.push((entry.id, refusal.insert(fault).code)),
                    }
                }
                let messages = appender.appending.messages();
                cost = appender.cost;
                listing.published += (ids.len() + failed.len()) as u64;
                listing.refused += failed.len() as u64;
                self.last_token = token;
                self.unconfirmed.push(token, Run { publisher: unread.publisher, ids, messages });
            }
            Err(fault) => {
                while let Some(entry) = next_entry().transpose()? {
                    failed.push((entry.id, fault.code));
                }
                refusal = Some(fault);
            }
        }
        if let Some(fault) = refusal {
            self.client.log_error("refusing a stream client's messages", fault.text);
            self.write_errors(unread.publisher, &failed);
        }
        let left = if unread.entries > 0 { fields.0.len() } else { 0 };
        *input = &input[unread.bytes - left..];
        self.unread = (unread.entries > 0).then_some(Unread { bytes: left, ..unread });
        Ok(cost >= PART_BYTES)
    }

    fn write_errors(&mut self, publisher: u8, failed: &[(u64, Code)]) {
        frame::write(self.output.buffer(), PUBLISH_ERROR, |fields| {
            fields.u8(publisher).list(failed, |it, &(id, code)| it.u64(id).u16(code as u16));
        });
    }

    /// The run with this token, and its publisher if that is still there.
    fn finish_run(&mut self, token: u64, is_confirmed: bool) -> Option<(Run, &mut Publisher)> {
        let run = self.unconfirmed.remove(token)?;
        self.client.report_run(run.messages, is_confirmed);
        let publisher =
            self.publishers.get_mut(&run.publisher).filter(|it| it.declared_after < token && !run.ids.is_empty())?;
        *(if is_confirmed { &mut publisher.listing.confirmed } else { &mut publisher.listing.refused }) +=
            run.ids.len() as u64;
        Some((run, publisher))
    }

    pub(crate) fn confirm(&mut self, token: u64) {
        let Some((Run { publisher, ids, .. }, _)) = self.finish_run(token, true) else { return };
        frame::write(self.output.buffer(), PUBLISH_CONFIRM, |fields| {
            _ = fields.u8(publisher).u32(ids.len() as u32).raw(ids.as_flattened())
        });
    }

    pub(crate) fn refuse(&mut self, token: u64) {
        let Some((run, publisher)) = self.finish_run(token, false) else { return };
        if publisher.listing.name.is_empty() {
            let failed: Vec<_> = run.ids.into_iter().map(|id| (u64::from_be_bytes(id), Code::NotAvailable)).collect();
            return self.write_errors(run.publisher, &failed);
        }
        // After an error, a named publisher would go on with higher ids, and these could never be sent again. When it
        // loses its stream, it sends all that is unconfirmed again, in order.
        let stream = publisher.listing.stream.clone();
        self.end_users_of(&stream);
    }
}

fn no_publisher() -> Fault {
    Code::NoSuchPublisher.because("the connection has no publisher with this id")
}
