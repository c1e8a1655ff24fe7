//! A whole message on its way to the core, and the modes that say how its publisher hears back.

use amq_protocol::protocol::{confirm, tx};
use crossdock_core::{Annotations, Draft, Routed, Value};

use crate::channel::Mode;
use crate::confirms::Confirms;
use crate::consume::DIRECT_REPLY_TO;
use crate::content::{Envelope, write_content};
use crate::fault::{Code, Fault};
use crate::frame::{self, BASIC, METHOD};
use crate::properties::{DIALECT, Fields, LONGEST_EXPIRATION, Name};
use crate::session::{Session, not_for_servers};
use crate::table;

const NO_PROPERTIES: &[u8] = &[0, 0];

impl Session {
    #[inline(always)]
    pub(crate) fn publish(
        &mut self,
        channel: u16,
        envelope: Envelope<'_>,
        properties: &[u8],
        body: &[u8],
    ) -> Result<(), Fault> {
        let mut draft = Draft::new(envelope.exchange, envelope.routing_key, body);
        (draft.dialect, draft.properties) = (DIALECT, properties);
        match *properties {
            // Only a delivery mode, or nothing at all.
            [0x10, 0, mode] => draft.persistent = mode == 2,
            _ if properties == NO_PROPERTIES => {}
            _ => return self.publish_with_properties(channel, draft, envelope.mandatory),
        }
        self.submit(channel, &draft, envelope.mandatory)
    }

    fn publish_with_properties(&mut self, channel: u16, draft: Draft<'_>, mandatory: bool) -> Result<(), Fault> {
        let (mut draft, mut rewritten) = (draft, Vec::new());
        let malformed = || Code::SyntaxError.because("a message's properties are malformed, or nested over 64 deep");
        let mut fields = Fields::split(draft.properties).ok_or_else(malformed)?;
        draft.persistent = fields.byte(Name::DeliveryMode) == Some(2);
        draft.priority = fields.byte(Name::Priority).unwrap_or(0);
        draft.ttl = fields[Name::Expiration].map(expiration).transpose()?;
        if let Some(claimed) = fields[Name::UserId].filter(|&claimed| claimed != self.client.user().as_bytes()) {
            self.client.check_user_id(&String::from_utf8_lossy(claimed))?;
        }

        let (mut cc, mut bcc) = (None, None);
        for entry in table::entries(fields[Name::Headers].unwrap_or_default()) {
            let entry = entry.filter(|entry| entry.field.is_sound()).ok_or_else(malformed)?;
            match entry.name {
                b"CC" => cc = Some(routing_keys("CC", entry.field.decode())?),
                b"BCC" => bcc = Some(routing_keys("BCC", entry.field.decode())?),
                _ => {}
            }
        }
        let wants_reply = fields[Name::ReplyTo] == Some(DIRECT_REPLY_TO.as_bytes());
        if wants_reply || bcc.is_some() {
            let headers = fields.headers_without(|name| name == b"BCC");
            fields[Name::Headers] = fields[Name::Headers].map(|_| &headers[..]);
            if wants_reply {
                let missing = || {
                    Code::PreconditionFailed
                        .because(format!("fast reply consumer does not exist: consume from {DIRECT_REPLY_TO} first"))
                };
                fields[Name::ReplyTo] =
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

    #[inline(always)]
    fn submit(&mut self, channel: u16, draft: &Draft<'_>, mandatory: bool) -> Result<(), Fault> {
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
            self.send_back(channel, [draft.exchange, draft.routing_key, draft.properties, draft.body]);
        }
        Ok(())
    }

    #[cold]
    fn send_back(&mut self, channel: u16, [exchange, routing_key, properties, body]: [&[u8]; 4]) {
        const RETURN: (u16, u16) = (BASIC, 50);
        const NO_ROUTE: u16 = 312;
        let out = self.output.buffer();
        frame::write(out, METHOD, channel, |out| {
            frame::write_method_id(out, RETURN);
            out.extend(NO_ROUTE.to_be_bytes());
            [b"NO_ROUTE", exchange, routing_key].into_iter().for_each(|text| frame::write_short_string(out, text));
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

    pub(crate) async fn handle_tx_method(
        &mut self,
        number: u16,
        method: tx::AMQPMethod,
    ) -> Result<tx::AMQPMethod, Fault> {
        use tx::AMQPMethod as Method;
        let channel = self.channels.get(number)?;
        match method {
            Method::Select(_) => {
                match channel.mode {
                    Mode::Confirming(_) => {
                        return Err(Code::PreconditionFailed.because("cannot switch from confirm to tx mode"));
                    }
                    Mode::Transacting(_) => {}
                    Mode::Plain => channel.mode = Mode::Transacting(Box::default()),
                }
                Ok(Method::SelectOk(tx::SelectOk {}))
            }
            Method::Rollback(_) => channel.roll_back().map(|()| Method::RollbackOk(tx::RollbackOk {})),
            Method::Commit(_) => {
                let mut open = channel.uncommitted()?;
                open.settles.into_iter().for_each(|(_, lease, outcome)| open.transaction.settle(lease, outcome));
                let committed = self.client.commit(open.transaction).await?;
                for parts in committed.returned.iter().map(|message| message.parts()) {
                    self.send_back(number, [parts.exchange, parts.routing_key, parts.properties, parts.body]);
                }
                if committed.partly_refused {
                    return Err(
                        Code::PreconditionFailed.because("partial tx completion: a full queue refused a message")
                    );
                }
                Ok(Method::CommitOk(tx::CommitOk {}))
            }
            _ => Err(not_for_servers()),
        }
    }
}

pub(crate) fn expiration(text: &[u8]) -> Result<u64, Fault> {
    let millis =
        str::from_utf8(text).ok().and_then(|text| text.parse().ok()).filter(|&millis| millis <= LONGEST_EXPIRATION);
    millis.ok_or_else(|| {
        let text = String::from_utf8_lossy(text);
        Code::PreconditionFailed
            .because(format!("invalid expiration '{text}': expected milliseconds from 0 to {LONGEST_EXPIRATION}"))
    })
}

/// Items that are not text are ignored, as in RabbitMQ.
pub(crate) fn routing_keys(header: &str, value: Value) -> Result<Vec<String>, Fault> {
    match value {
        Value::List(items) => Ok(items.iter().filter_map(Value::as_str).map(str::to_owned).collect()),
        other => {
            Err(Code::PreconditionFailed
                .because(format!("invalid message: header {header} must be an array, not {other}")))
        }
    }
}
