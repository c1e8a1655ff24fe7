//! Reading the messages of a send.

use std::net::SocketAddrV4;
use std::ops::Range;
use std::time::Duration;

use crossdock_core::Draft;
use crossdock_core::topics::{DelayLevels, When};
use smallvec::SmallVec;

use crate::codec::batch::{self, Entry};
use crate::codec::frame::Frame;
use crate::codec::properties;
use crate::dialect::{self, DIALECT, Envelope};
use crate::dispatch::{SEND_BATCH, SHORT_REPLY, SHORT_SEND};
use crate::fault::{Code, Refusal, Result};
use crate::outbound::{MAX_BODY_LEN, MAX_OWN_PROPERTIES};
use crate::session::Session;

/// A batch is taken in one hold of its shard's lock.
const MAX_BATCH_LEN: usize = 100_000;

/// The properties that say when a message enters its topic. They are not stored, or sending it on would hold it back again.
const TIMING: [&str; 5] = ["TRAN_MSG", "DELAY", "TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS"];

/// A send's fields. Most clients name them by single letters.
pub(crate) struct SendHeader<'a, 'f> {
    pub producer_group: &'a str,
    pub topic: &'a str,
    pub sys_flag: i32,
    pub properties: &'a [u8],
    pub born_at: u64,
    pub flag: i32,
    pub queue: u16,
    /// Whether its properties may delay it, or make it a half message.
    pub may_be_held: bool,
    frame: &'a Frame<'f>,
    is_short: bool,
}

/// The messages of a send: the place of each one's raw properties in a buffer, and its body.
pub(crate) type Messages<'a> = SmallVec<[(Range<usize>, &'a [u8]); 1]>;

fn illegal(problem: impl Into<String>) -> Refusal {
    Refusal::new(Code::IllegalMessage, problem)
}

impl<'a, 'f> SendHeader<'a, 'f> {
    #[inline]
    pub(crate) fn of(frame: &'a Frame<'f>) -> Result<Self> {
        let is_short = matches!(frame.code, SHORT_SEND | SEND_BATCH | SHORT_REPLY);
        let name = |short, long| if is_short { short } else { long };
        let queue: i32 = frame.number(name("e", "queueId"))?;
        Ok(Self {
            producer_group: frame.optional(name("a", "producerGroup")).unwrap_or_default(),
            topic: frame.text(name("b", "topic"))?,
            sys_flag: frame.optional_number(name("f", "sysFlag"))?.unwrap_or(0),
            properties: frame.optional(name("i", "properties")).unwrap_or_default().as_bytes(),
            born_at: frame.optional_number(name("g", "bornTimestamp"))?.unwrap_or(0),
            flag: frame.optional_number(name("h", "flag"))?.unwrap_or(0),
            queue: queue.clamp(0, i16::MAX.into()) as u16,
            may_be_held: true,
            frame,
            is_short,
        })
    }

    fn name(&self, short: &'static str, long: &'static str) -> &'static str {
        if self.is_short { short } else { long }
    }

    /// How many queues the topic is to have, if this send creates it.
    pub(crate) fn default_queues(&self) -> Result<Option<u16>> {
        self.frame.optional_number(self.name("d", "defaultTopicQueueNums"))
    }

    /// How often a message that is sent to a retry topic has been retried, and how often it may be.
    pub(crate) fn retries(&self) -> Result<(u32, Option<u32>)> {
        let so_far = self.frame.optional_number(self.name("j", "reconsumeTimes"))?;
        let most: Option<i32> = self.frame.optional_number(self.name("l", "maxReconsumeTimes"))?;
        Ok((so_far.unwrap_or(0), most.and_then(|most| most.try_into().ok())))
    }

    pub(crate) fn check_size(&self, session: &Session) -> Result<()> {
        let limit = session.listener.settings.max_body_size.min(MAX_BODY_LEN);
        let too_large = || illegal(format!("a body or a batch may have at most {limit} bytes"));
        (self.frame.body.len() <= limit).then_some(()).ok_or_else(too_large)
    }

    fn is_batch(&self) -> bool {
        self.frame.code == SEND_BATCH || self.frame.is_set(self.name("m", "batch"))
    }

    /// When the messages enter their topic, and whether any property has a say in that.
    #[inline]
    pub(crate) fn when(&self, levels: &DelayLevels) -> Result<(When<'a>, bool)> {
        if !properties::pairs(self.properties).any(|(name, _)| is_timing(name)) {
            return Ok((When::Now, false));
        }
        let text = |name| properties::find_text(self.properties, name).filter(|_| self.may_be_held);
        let number = |name| {
            let parsed = text(name).map(|text| text.trim().parse::<i64>()).transpose();
            Ok::<_, Refusal>(
                parsed.map_err(|_| illegal(format!("{name} must be a whole number")))?.map(|it| it.max(0) as u64),
            )
        };
        let level = number("DELAY")?.and_then(|level| levels.at_most(level.try_into().unwrap_or(u32::MAX)));
        let seconds = number("TIMER_DELAY_SEC")?.map(Duration::from_secs);
        let delay = level.or(seconds).or(number("TIMER_DELAY_MS")?.map(Duration::from_millis));
        let when = match (text("TRAN_MSG"), delay, number("TIMER_DELIVER_MS")?) {
            (Some("true"), None, None) => When::Committed {
                producer_group: text(properties::PRODUCER_GROUP).unwrap_or(self.producer_group),
                check_after: number("CHECK_IMMUNITY_TIME_IN_SECONDS")?.filter(|&it| it > 0).map(Duration::from_secs),
            },
            (Some("true"), ..) => return Err(illegal("a message of a transaction cannot be delayed")),
            (_, Some(delay), _) => When::After(delay),
            (_, None, Some(date)) => When::At(date),
            (_, None, None) => When::Now,
        };
        if self.is_batch() && !matches!(when, When::Now) {
            return Err(illegal("a batch can be neither delayed nor part of a transaction"));
        }
        Ok((when, true))
    }

    /// Reads the messages from `body`, which is unpacked, and appends their raw properties to `raw`.
    #[inline]
    pub(crate) fn messages<'b>(
        &self,
        mut body: &'b [u8],
        (when, has_timing): (When<'_>, bool),
        born_host: SocketAddrV4,
        raw: &mut Vec<u8>,
    ) -> Result<Messages<'b>> {
        let is_transactional = matches!(when, When::Committed { .. });
        let mut add = |flag, body: &'b [u8], own: &[u8]| {
            if own.len() > MAX_OWN_PROPERTIES {
                return Err(illegal(format!("a message's properties may have at most {MAX_OWN_PROPERTIES} bytes")));
            }
            let (start, body_crc) = (raw.len(), dialect::body_crc(body));
            Envelope { queue: self.queue, flag, born_at: self.born_at, born_host, body_crc, is_transactional }
                .write(raw);
            match has_timing {
                true => properties::pairs(own)
                    .filter(|(it, _)| !is_timing(it))
                    .for_each(|it| properties::push(raw, it.0, it.1)),
                false => properties::append(raw, own),
            }
            Ok((start..raw.len(), body))
        };
        let mut messages = Messages::new();
        if !self.is_batch() {
            messages.push(add(self.flag, body, self.properties)?);
            return Ok(messages);
        }
        while messages.is_empty() || !body.is_empty() {
            let Entry { flag, body, properties } =
                batch::next_entry(&mut body).ok_or_else(|| illegal("the batch is malformed"))?;
            if messages.len() == MAX_BATCH_LEN {
                return Err(illegal(format!("a batch may have at most {MAX_BATCH_LEN} messages")));
            }
            messages.push(add(flag, body, properties)?);
        }
        Ok(messages)
    }
}

#[inline]
fn is_timing(name: &[u8]) -> bool {
    TIMING.iter().any(|timing| timing.as_bytes() == name)
}

#[inline]
pub(crate) fn draft<'a>(topic: &'a str, raw: &'a [u8], (properties, body): &(Range<usize>, &'a [u8])) -> Draft<'a> {
    let mut draft = Draft::new(b"", topic.as_bytes(), body);
    draft.dialect = DIALECT;
    draft.properties = &raw[properties.clone()];
    draft.persistent = true;
    draft
}
