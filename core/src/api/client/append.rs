//! Appending to a stream by its name, in runs that have one confirm each.

use std::sync::atomic::Ordering::Acquire;

use twox_hash::XxHash3_128;

use super::Client;
use crate::broker::auth::Right;
use crate::broker::meters::Count;
use crate::broker::topology::Hop;
use crate::shard::Numbering;
use crate::types::error::{Error, Resource, Result};
use crate::types::message::Draft;
use crate::types::names::MAX_NAME_LEN;

/// What a client keeps for one publisher of one stream.
pub struct StreamWriter {
    stream: Box<str>,
    hop: Hop,
    /// The versions of the topology and of the permissions that it was last checked against.
    checked: (u64, u64),
    publisher: Option<u128>,
    highest_sent: Option<u64>,
}

/// A run of messages. They reach the stream together, and its token comes back once for them all.
pub struct Appending<'a> {
    client: &'a mut Client,
    writer: &'a mut StreamWriter,
    messages: usize,
}

pub(crate) fn hash_of_publisher(name: &str) -> Result<u128> {
    if name.len() > MAX_NAME_LEN {
        return Err(Error::TooLong { what: "a publisher's name", limit: MAX_NAME_LEN });
    }
    Ok(XxHash3_128::oneshot(name.as_bytes()))
}

impl StreamWriter {
    pub fn stream(&self) -> &str {
        &self.stream
    }
}

impl Client {
    /// With a `name`, the stream confirms and drops a message whose id is not above all that it has had under that name.
    /// Once one is refused, so are all later ones of this writer.
    pub fn open_writer(&self, stream: &str, name: Option<&str>) -> Result<StreamWriter> {
        let checked = self.versions();
        let addr = self.find_stream(stream, Some(Right::Write))?;
        let config = self.vhost.read().queue(stream)?.config.clone();
        let publisher = name.map(hash_of_publisher).transpose()?;
        Ok(StreamWriter {
            stream: stream.into(),
            hop: Hop::to_topic(addr, config),
            checked,
            publisher,
            highest_sent: None,
        })
    }

    #[inline]
    fn versions(&self) -> (u64, u64) {
        (self.vhost.version(), self.session.grant_version.load(Acquire))
    }

    /// Fails if the writer's stream has been deleted, or the user may no longer write to it.
    #[inline]
    pub fn check_writer(&self, writer: &mut StreamWriter) -> Result<()> {
        if writer.checked != self.versions() {
            let StreamWriter { hop, checked, .. } = self.open_writer(&writer.stream, None)?;
            if hop.addr.key.id != writer.hop.addr.key.id {
                return Err(Error::NotFound(Resource::in_vhost("stream", &writer.stream, self.vhost())));
            }
            (writer.hop, writer.checked) = (hop, checked);
        }
        Ok(())
    }

    /// Begins a run, whose `token` comes back as that of [`Self::publish`] does.
    pub fn append<'a>(&'a mut self, writer: &'a mut StreamWriter, token: u64) -> Result<Appending<'a>> {
        self.outbox.begin_message(&self.broker.0.shards);
        self.check_writer(writer)?;
        self.outbox.begin_run(token, &self.broker.0.shards);
        Ok(Appending { client: self, writer, messages: 0 })
    }
}

impl Appending<'_> {
    /// Adds a message with its publishing id. Its routing key is to be the stream's name.
    #[inline]
    pub fn push(&mut self, draft: &Draft<'_>, id: u64) -> Result<()> {
        self.client.check_size(draft.body.len() as u64)?;
        self.stage(draft, None, id, true)
    }

    /// Adds one of several messages that have one id and must take consecutive offsets. So neither a delivery time nor
    /// the stream's dedup window applies to it, and the caller checks the sizes of all before the first.
    #[inline]
    pub fn push_part(&mut self, draft: &Draft<'_>, id: u64, is_last: bool) -> Result<()> {
        let hop = Hop { may_be_duplicate: false, is_from_client: false, ..self.writer.hop.clone() };
        self.stage(draft, Some(&hop), id, is_last)
    }

    #[inline(always)]
    fn stage(&mut self, draft: &Draft<'_>, hop: Option<&Hop>, id: u64, is_last: bool) -> Result<()> {
        let Self { client, writer, messages } = self;
        let numbering =
            writer.publisher.map(|publisher| Numbering { publisher, id, after: writer.highest_sent, is_last });
        client.outbox.stage_in_run(
            draft,
            hop.unwrap_or(&writer.hop),
            numbering,
            &client.broker.0.environment.dialects,
        )?;
        if is_last {
            writer.highest_sent = writer.highest_sent.max(Some(id));
        }
        client.count_staged(draft, &writer.stream);
        *messages += 1;
        Ok(())
    }

    /// How many messages it has.
    pub fn messages(&self) -> usize {
        self.messages
    }
}

impl Client {
    /// Tells monitoring how many messages a run had whose token has come back. The token itself has counted as one.
    pub fn report_run(&mut self, messages: usize, is_confirmed: bool) {
        let how = if is_confirmed { Count::Confirmed } else { Count::Refused };
        self.counters.add(how, messages.saturating_sub(1) as u32);
    }
}
