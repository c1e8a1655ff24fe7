//! Handing a complete message to the core, `basic.return`, and `confirm.select`.

use amq_protocol::protocol::confirm;
use crossdock_core::{Annotations, Draft, Message, Routed, Value};

use crate::channel::Mode;
use crate::codec::content::{Envelope, write_content};
use crate::codec::frame::{self, BASIC, METHOD};
use crate::codec::table;
use crate::confirms::Confirms;
use crate::connection::Connection;
use crate::dialect::{DIALECT, Fields, MAX_EXPIRATION, Property};
use crate::dispatch::not_for_servers;
use crate::fault::{Code, Fault};
use crate::subscribe::DIRECT_REPLY_TO;

const NO_PROPERTIES: &[u8] = &[0, 0];

/// A message that waits for its permission.
pub(crate) struct Undecided {
    channel: u16,
    message: Message,
    annotations: Option<Annotations>,
    mandatory: bool,
}

impl Connection {
    #[inline(always)]
    pub(crate) fn publish(
        &mut self,
        channel: u16,
        envelope: Envelope<'_>,
        properties: &[u8],
        body: &[u8],
    ) -> Result<(), Fault> {
        let mut draft = Draft::new(envelope.exchange, envelope.routing_key, body);
        draft.dialect = DIALECT;
        draft.properties = properties;
        match *properties {
            // Only a delivery mode, or nothing at all.
            [0x10, 0, mode] => draft.persistent = mode == 2,
            _ if properties == NO_PROPERTIES => {}
            _ => return self.publish_with_properties(channel, draft, envelope.mandatory),
        }
        self.submit(channel, &draft, envelope.mandatory)
    }

    fn publish_with_properties(&mut self, channel: u16, draft: Draft<'_>, mandatory: bool) -> Result<(), Fault> {
        let mut draft = draft;
        let mut rewritten = Vec::new();
        let malformed = || Code::SyntaxError.because("a message's properties are malformed, or nested over 64 deep");
        let mut fields = Fields::split(draft.properties).ok_or_else(malformed)?;
        draft.persistent = fields.byte(Property::DeliveryMode) == Some(2);
        draft.priority = fields.byte(Property::Priority).unwrap_or(0);
        draft.ttl = fields[Property::Expiration].map(expiration).transpose()?;
        if let Some(claimed) = fields[Property::UserId].filter(|&claimed| claimed != self.client.user().as_bytes()) {
            self.client.check_user_id(&String::from_utf8_lossy(claimed))?;
        }

        let mut cc = None;
        let mut bcc = None;
        for entry in table::entries(fields[Property::Headers].unwrap_or_default()) {
            let entry = entry.filter(|entry| entry.field.is_well_formed()).ok_or_else(malformed)?;
            match entry.name {
                b"CC" => cc = Some(routing_keys("CC", entry.field.decode())?),
                b"BCC" => bcc = Some(routing_keys("BCC", entry.field.decode())?),
                _ => {}
            }
        }
        let wants_reply = fields[Property::ReplyTo] == Some(DIRECT_REPLY_TO.as_bytes());
        if wants_reply || bcc.is_some() {
            let headers = fields.headers_without(|name| name == b"BCC");
            fields[Property::Headers] = fields[Property::Headers].map(|_| &headers[..]);
            if wants_reply {
                let missing = || {
                    Code::PreconditionFailed
                        .because(format!("fast reply consumer does not exist: consume from {DIRECT_REPLY_TO} first"))
                };
                fields[Property::ReplyTo] =
                    Some(self.channels.get(channel)?.replies.as_ref().ok_or_else(missing)?.1.as_bytes());
            }
            fields.write(&mut rewritten);
            draft.properties = &rewritten;
        }
        let has_extra_keys = cc.is_some() || bcc.is_some();
        let annotations =
            has_extra_keys.then(|| Annotations::with_extra_keys(cc.unwrap_or_default(), bcc.unwrap_or_default()));
        draft.annotations = annotations.as_ref();
        self.submit(channel, &draft, mandatory)
    }

    /// Keeps a message until the user's back end has answered. No other frame is handled meanwhile.
    #[cold]
    fn set_aside(&mut self, channel: u16, draft: &Draft<'_>, mandatory: bool) -> Result<(), Fault> {
        let (message, annotations) = (draft.to_message()?, draft.annotations.cloned());
        self.undecided = Some(Box::new(Undecided { channel, message, annotations, mandatory }));
        Ok(())
    }

    pub(crate) fn submit_undecided(&mut self) -> Result<(), Fault> {
        let Some(undecided) = self.undecided.take_if(|_| !self.client.is_throttled()) else { return Ok(()) };
        let Undecided { channel, message, annotations, mandatory } = *undecided;
        // A consumer timeout may have closed the channel meanwhile.
        if self.channels.find(channel).is_none_or(|open| open.closing) {
            return Ok(());
        }
        let submitted = self.submit(channel, &message.parts().to_draft(annotations.as_ref()), mandatory);
        submitted.or_else(|fault| self.close_channel_with(channel, fault.caused_by(frame::PUBLISH)))
    }

    #[inline(always)]
    fn submit(&mut self, channel: u16, draft: &Draft<'_>, mandatory: bool) -> Result<(), Fault> {
        if self.client.must_ask(draft) {
            return self.set_aside(channel, draft, mandatory);
        }
        let open = self.channels.get(channel)?;
        open.counters.published += 1;
        let token = match &mut open.mode {
            Mode::Plain => None,
            Mode::Confirming(confirms) => Some(confirms.next_token()),
            Mode::Transacting(open) => {
                open.messages += 1;
                return Ok(self.client.publish_in(&mut open.transaction, draft, mandatory)?);
            }
        };
        if self.client.publish(draft, token)? == Routed::Nowhere && mandatory {
            self.client.report_returned();
            self.return_message(channel, [draft.exchange, draft.routing_key, draft.properties, draft.body]);
        }
        Ok(())
    }

    #[cold]
    pub(crate) fn return_message(&mut self, channel: u16, [exchange, routing_key, properties, body]: [&[u8]; 4]) {
        const RETURN: (u16, u16) = (BASIC, 50);
        const NO_ROUTE: u16 = 312;
        let out = self.output.buffer();
        frame::write(out, METHOD, channel, |out| {
            frame::write_method_id(out, RETURN);
            out.extend(NO_ROUTE.to_be_bytes());
            for text in [b"NO_ROUTE", exchange, routing_key] {
                frame::write_short_string(out, text);
            }
        });
        write_content(out, channel, self.tuning.frame_max, |out| out.extend(properties), body);
    }

    pub(crate) fn handle_confirm_method(
        &mut self,
        number: u16,
        method: confirm::AMQPMethod,
    ) -> Result<Option<confirm::AMQPMethod>, Fault> {
        let confirm::AMQPMethod::Select(select) = method else { return Err(not_for_servers()) };
        let mode = &mut self.channels.get(number)?.mode;
        match mode {
            Mode::Transacting(_) => {
                return Err(Code::PreconditionFailed.because("cannot switch from tx to confirm mode"));
            }
            Mode::Confirming(_) => {}
            Mode::Plain => {
                self.generation = self.generation.wrapping_add(1);
                *mode = Mode::Confirming(Confirms::new(number, self.generation));
            }
        }
        Ok((!select.nowait).then_some(confirm::AMQPMethod::SelectOk(confirm::SelectOk {})))
    }
}

pub(crate) fn expiration(text: &[u8]) -> Result<u64, Fault> {
    let millis =
        str::from_utf8(text).ok().and_then(|text| text.parse().ok()).filter(|&millis| millis <= MAX_EXPIRATION);
    millis.ok_or_else(|| {
        let text = String::from_utf8_lossy(text);
        Code::PreconditionFailed
            .because(format!("invalid expiration '{text}': expected milliseconds from 0 to {MAX_EXPIRATION}"))
    })
}

/// The keys in a `CC` or `BCC` header. Items that are not text are ignored, as in RabbitMQ.
pub(crate) fn routing_keys(header: &str, value: Value) -> Result<Vec<String>, Fault> {
    match value {
        Value::List(items) => Ok(items.iter().filter_map(Value::as_str).map(str::to_owned).collect()),
        other => {
            Err(Code::PreconditionFailed
                .because(format!("invalid message: header {header} must be an array, not {other}")))
        }
    }
}
