//! SEND.

use std::borrow::Cow;

use crossdock_core::{Draft, Routed};

use crate::codec::encode;
use crate::codec::frame::{Field, Frame, flag, invalid, whole_number};
use crate::codec::version::Version;
use crate::connection::Connection;
use crate::destination::{Destination, TEMP_QUEUE};
use crate::dialect;
use crate::dispatch::Handled;
use crate::fault::{Fault, Result};

/// The last destination, which is mostly also the next.
#[derive(Default)]
pub(crate) struct Target {
    /// The `destination` header, or empty if there is no target.
    header: Vec<u8>,
    exchange: Vec<u8>,
    key: Vec<u8>,
    is_declared_by_use: bool,
}

/// The headers of a SEND that the broker acts on.
#[derive(Default)]
struct ControlHeaders<'a> {
    destination: Option<&'a Field>,
    receipt: Option<&'a Field>,
    transaction: Option<&'a Field>,
    persistent: Option<&'a Field>,
    expiration: Option<&'a Field>,
    priority: Option<&'a Field>,
}

impl Connection {
    /// Publishes the message, unless a queue has to be declared first.
    #[inline]
    pub(crate) fn send(&mut self, frame: &Frame<'_>) -> Result<Handled> {
        self.try_send(frame, true)
    }

    pub(crate) async fn declare_and_send(&mut self, frame: &Frame<'_>) -> Result<()> {
        if let Destination::Queue(name) = Destination::parse(&frame.require("destination")?)?
            && !self.declared.contains(&name)
        {
            self.declare_queue(&name, frame).await?;
        }
        if let Some(address) = frame.get("reply-to")
            && address.starts_with(TEMP_QUEUE.as_bytes())
            && self.subscriptions.queue_of(&address).is_none()
        {
            self.subscribe_to_replies(&address).await?;
        }
        while self.try_send(frame, false)? == Handled::NeedsAsync && self.client.await_answer().await {}
        Ok(())
    }

    #[inline]
    fn try_send(&mut self, frame: &Frame<'_>, may_retry: bool) -> Result<Handled> {
        let Some(controls) = self.split_headers(frame)? else { return Ok(Handled::NeedsAsync) };
        let destination = frame.value(controls.destination.ok_or_else(|| frame.missing("destination"))?);
        if (*destination != *self.target.header || destination.is_empty()) && !self.set_target(&destination)? {
            return Ok(Handled::NeedsAsync);
        }
        let mut draft = Draft::new(&self.target.exchange, &self.target.key, frame.body);
        if !self.header_buffer.is_empty() {
            draft.dialect = dialect::DIALECT;
            draft.properties = &self.header_buffer;
        }
        draft.persistent = read(frame, controls.persistent, "true or false", flag)?.unwrap_or(false);
        draft.ttl = read(frame, controls.expiration, "a number of milliseconds", whole_number)?;
        let priority = |value: &[u8]| u8::try_from(whole_number(value)?).ok();
        draft.priority = read(frame, controls.priority, "a number from 0 to 255", priority)?.unwrap_or(0);

        if self.client.must_ask(&draft) {
            return Ok(Handled::NeedsAsync);
        }
        let receipt = controls.receipt.map(|field| frame.value(field));
        if let Some(field) = controls.transaction {
            let open = self.transactions.reserve(&frame.value(field), frame.bytes.len())?;
            self.client.publish_in(&mut open.staged, &draft, false)?;
            if let Some(id) = receipt {
                self.receipts.send(&id, self.version, &mut self.output);
            }
            return Ok(Handled::Done);
        }
        let routed = self.client.publish(&draft, receipt.as_ref().map(|_| self.receipts.next_token()))?;
        if routed == Routed::Nowhere && self.target.is_declared_by_use && may_retry {
            return Ok(self.clear_deleted_target(receipt));
        }
        if let Some(id) = receipt {
            self.receipts.await_confirm(&id);
        }
        Ok(Handled::Done)
    }

    /// The target's queue has been deleted since this client declared it, so the frame must declare it again.
    #[cold]
    fn clear_deleted_target(&mut self, receipt: Option<Cow<'_, [u8]>>) -> Handled {
        self.declared.remove(&String::from_utf8_lossy(&self.target.key));
        self.target.header.clear();
        if receipt.is_some() {
            self.receipts.skip_token();
        }
        Handled::NeedsAsync
    }

    /// Puts the message's own headers into the header buffer. `None` if its reply queue does not exist yet.
    #[inline]
    fn split_headers<'a>(&mut self, frame: &Frame<'a>) -> Result<Option<ControlHeaders<'a>>> {
        let mut controls = ControlHeaders::default();
        let mut has_reply_to = false;
        self.header_buffer.clear();
        for field in frame.fields {
            let control = match frame.raw_name(field) {
                b"destination" => &mut controls.destination,
                b"content-length" => continue,
                b"receipt" => &mut controls.receipt,
                b"persistent" => &mut controls.persistent,
                b"transaction" => &mut controls.transaction,
                b"expiration" => &mut controls.expiration,
                b"reply-to" => {
                    if !std::mem::replace(&mut has_reply_to, true) && !self.keep_reply_to(&frame.value(field)) {
                        return Ok(None);
                    }
                    continue;
                }
                name => {
                    self.keep_header(frame, field)?;
                    if name != b"priority" {
                        continue;
                    }
                    &mut controls.priority
                }
            };
            control.get_or_insert(field);
        }
        Ok(Some(controls))
    }

    fn keep_header(&mut self, frame: &Frame<'_>, field: &Field) -> Result<()> {
        let name = frame.name(field);
        let value = frame.value(field);
        match &*name {
            b"message-id" => {
                return Err(Fault::new("Invalid header", "'message-id' is not allowed on SEND: use 'amqp-message-id'"));
            }
            b"user-id" => self.client.check_user_id(&String::from_utf8_lossy(&value))?,
            name if dialect::is_reserved(name) => return Ok(()),
            _ => {}
        }
        encode::header(&mut self.header_buffer, Version::V1_2, &name, &value);
        Ok(())
    }

    /// Returns false for a temporary queue that does not exist yet.
    fn keep_reply_to(&mut self, address: &[u8]) -> bool {
        let is_temporary = address.starts_with(TEMP_QUEUE.as_bytes());
        let address =
            if is_temporary { self.subscriptions.queue_of(address).map(str::as_bytes) } else { Some(address) };
        address.map(|address| dialect::write_reply_to(&mut self.header_buffer, Version::V1_2, address)).is_some()
    }

    /// Returns false for a queue that this client has yet to declare.
    fn set_target(&mut self, header: &[u8]) -> Result<bool> {
        let destination = Destination::parse(header)?;
        if matches!(&destination, Destination::Queue(name) if !self.declared.contains(name)) {
            return Ok(false);
        }
        let (exchange, key) = destination.route();
        header.clone_into(&mut self.target.header);
        exchange.as_bytes().clone_into(&mut self.target.exchange);
        key.as_bytes().clone_into(&mut self.target.key);
        self.target.is_declared_by_use = matches!(destination, Destination::Queue(_));
        Ok(true)
    }
}

#[inline]
fn read<T>(
    frame: &Frame<'_>,
    field: Option<&Field>,
    expected: &str,
    read: impl Fn(&[u8]) -> Option<T>,
) -> Result<Option<T>> {
    let Some(field) = field else { return Ok(None) };
    let value = frame.value(field);
    read(&value).map(Some).ok_or_else(|| invalid(&String::from_utf8_lossy(frame.raw_name(field)), expected, &value))
}
