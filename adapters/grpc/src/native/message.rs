//! A `Message` as the core's properties, and back.

use std::mem::take;
use std::time::Duration;

use crossdock_core::topics::{Labels, Stored};
use crossdock_core::{Broker, Client, Properties, Value};

use super::fault::{invalid, refusal};
use super::{Result, time, values};
use crate::v1::message::Schedule;
use crate::v1::{Delivery, Message, StoredMessage};

/// Clients take responses of 4 MiB by default, so only a message by itself makes a larger one than this.
pub(super) const RESPONSE_BYTES: usize = 1 << 20;

/// A message's properties must fit one AMQP frame, so this stays well below a frame's size.
const MAX_PROPERTY_BYTES: usize = 64 << 10;

impl Message {
    /// Most messages of a fast stream have no properties, and skip the conversion.
    #[inline]
    pub(super) fn has_properties(&self) -> bool {
        let Self { id, tag, message_group, content_type, content_encoding, reply_to, r#type, app_id, user_id, .. } =
            self;
        let texts = [id, tag, message_group, content_type, content_encoding, reply_to, r#type, app_id, user_id];
        texts.iter().map(|text| text.len()).sum::<usize>() + self.correlation_id.len() > 0
            || self.headers.len() + self.keys.len() > 0
            || self.priority > 0
            || self.schedule.is_some()
            || self.timestamp.is_some()
    }

    /// The message's delay, unless it names an absolute time.
    pub(super) fn delay(&self, broker: &Broker) -> Result<Option<Duration>> {
        match self.schedule {
            None | Some(Schedule::DeliverAt(_)) => Ok(None),
            Some(Schedule::Delay(delay)) => time::duration("delay", delay).map(Some),
            Some(Schedule::DelayLevel(level)) => {
                let levels = &broker.options().topics.delay_levels;
                let unknown = || invalid(format!("'delay_level' must be from 1 to {}", levels.last()));
                levels.get(level).map(Some).ok_or_else(unknown)
            }
        }
    }

    /// When the message is to be delivered, in milliseconds since the Unix epoch.
    pub(super) fn due(&self, broker: &Broker, now: u64) -> Result<Option<u64>> {
        if let Some(Schedule::DeliverAt(at)) = self.schedule {
            return time::instant("deliver_at", at).map(Some);
        }
        Ok(self.delay(broker)?.map(|delay| now + delay.as_millis() as u64))
    }

    /// Moves the properties out, and leaves the body, the routing key, the priority and the TTL.
    pub(super) fn take_properties(&mut self, sender: &Client) -> Result<Properties> {
        let given = |text: &mut String| Some(take(text)).filter(|text| !text.is_empty());
        let mut properties = Properties::default();
        let priority = u8::try_from(self.priority).map_err(|_| invalid("'priority' may be at most 255"))?;
        properties.priority = Some(priority).filter(|&priority| priority > 0);
        properties.message_id = given(&mut self.id);
        properties.content_type = given(&mut self.content_type);
        properties.content_encoding = given(&mut self.content_encoding);
        properties.correlation_id = Some(self.correlation_id.to_vec()).filter(|id| !id.is_empty());
        properties.reply_to = given(&mut self.reply_to);
        properties.kind = given(&mut self.r#type);
        properties.app_id = given(&mut self.app_id);
        properties.user_id = given(&mut self.user_id);
        if let Some(claimed) = &properties.user_id {
            sender.check_user_id(claimed).map_err(refusal)?;
        }
        properties.timestamp = self.timestamp.map(|at| time::instant("timestamp", at)).transpose()?.map(|at| at / 1000);
        properties.headers = take(&mut self.headers).into_iter().map(values::read_header).collect::<Result<_>>()?;

        let mut labels = Labels::default();
        labels.tag = given(&mut self.tag);
        labels.message_group = given(&mut self.message_group);
        labels.keys = take(&mut self.keys);
        labels.deliver_at = self.due(sender.broker(), sender.broker().date())?;
        labels.attach(&mut properties);
        Ok(properties)
    }

    #[inline]
    fn bare(held: &crossdock_core::Message) -> Self {
        let parts = held.parts();
        Self {
            body: held.body(),
            routing_key: String::from_utf8_lossy(parts.routing_key).into_owned(),
            transient: !parts.persistent,
            time_to_live: parts.ttl.and_then(|ttl| Duration::from_millis(ttl).try_into().ok()),
            ..Self::default()
        }
    }

    fn set_properties(&mut self, mut properties: Properties) {
        let labels = Labels::detach(&mut properties);
        self.tag = labels.tag.unwrap_or_default();
        self.message_group = labels.message_group.unwrap_or_default();
        self.keys = labels.keys;
        self.schedule = labels.deliver_at.and_then(time::from_millis).map(Schedule::DeliverAt);
        self.priority = properties.priority.unwrap_or_default().into();
        self.id = properties.message_id.unwrap_or_default();
        self.content_type = properties.content_type.unwrap_or_default();
        self.content_encoding = properties.content_encoding.unwrap_or_default();
        self.correlation_id = properties.correlation_id.unwrap_or_default().into();
        self.reply_to = properties.reply_to.unwrap_or_default();
        self.r#type = properties.kind.unwrap_or_default();
        self.app_id = properties.app_id.unwrap_or_default();
        self.user_id = properties.user_id.unwrap_or_default();
        self.timestamp = properties.timestamp.and_then(time::from_seconds);
        // Of a repeated header, the first counts.
        self.headers = properties.headers.into_iter().rev().map(values::write_header).collect();
    }
}

pub(super) fn encode(properties: &Properties) -> Result<Vec<u8>> {
    let too_long = || invalid(format!("a message may have at most {MAX_PROPERTY_BYTES} bytes beside its body"));
    Some(properties.encode()).filter(|encoded| encoded.len() <= MAX_PROPERTY_BYTES).ok_or_else(too_long)
}

#[inline]
pub(super) fn delivered(broker: &Broker, id: u64, from: &crossdock_core::Delivery) -> Delivery {
    let parts = from.message.parts();
    let mut delivery = Delivery {
        id,
        message: Some(Message::bare(&from.message)),
        exchange: String::from_utf8_lossy(parts.exchange).into_owned(),
        redelivered: from.redelivered,
        retries: 0,
        offset: None,
    };
    if !parts.properties.is_empty() || from.may_have_added_headers() {
        add_properties(broker, from, &mut delivery);
    }
    delivery
}

/// Two of the broker's headers have fields of their own here.
fn add_properties(broker: &Broker, from: &crossdock_core::Delivery, delivery: &mut Delivery) {
    let mut properties = broker.properties(&from.message);
    let mut added = from.added_headers();
    added.retain(|(name, value)| {
        match (&**name, value) {
            ("x-stream-offset", &Value::Int(offset)) => delivery.offset = Some(offset as u64),
            ("x-delivery-count", &Value::Int(count)) => delivery.retries = count as u32,
            _ => return true,
        }
        false
    });
    properties.replace_headers(added);
    delivery.message.get_or_insert_default().set_properties(properties);
}

pub(super) fn stored(broker: &Broker, from: &Stored) -> StoredMessage {
    let mut message = Message::bare(&from.message);
    message.set_properties(broker.stored_properties(from));
    StoredMessage { message: Some(message), offset: from.offset, arrived_at: time::from_millis(from.arrived_at) }
}
