//! RabbitMQ's firehose: while a vhost is traced, each publish and delivery is copied to `amq.rabbitmq.trace`.

use super::Client;
use crate::broker::publish::Outbox;
use crate::broker::topology::{FIREHOSE, Origin, Router};
use crate::types::delivery::{Delivery, Event};
use crate::types::message::{Draft, Message, Properties, Table, Value};

impl Client {
    #[inline]
    pub(crate) fn is_traced(&self) -> bool {
        self.vhost.is_traced()
    }
}

/// A message's properties, under the names that RabbitMQ gives them.
fn properties_table(draft: &Draft<'_>, properties: Properties) -> Value {
    let headers = Some(properties.headers).filter(|headers| !headers.is_empty());
    let correlation_id = properties.correlation_id.map(|id| String::from_utf8_lossy(&id).into_owned());
    let fields = [
        ("content_type", properties.content_type.map(Value::Text)),
        ("content_encoding", properties.content_encoding.map(Value::Text)),
        ("headers", headers.map(|headers| Value::Table(headers.into_iter().collect()))),
        ("delivery_mode", draft.persistent.then_some(Value::Int(2))),
        ("priority", properties.priority.map(|priority| Value::Int(priority.into()))),
        ("correlation_id", correlation_id.map(Value::Text)),
        ("reply_to", properties.reply_to.map(Value::Text)),
        ("expiration", draft.ttl.map(|ttl| Value::Text(ttl.to_string()))),
        ("message_id", properties.message_id.map(Value::Text)),
        ("timestamp", properties.timestamp.map(Value::Timestamp)),
        ("type", properties.kind.map(Value::Text)),
        ("user_id", properties.user_id.map(Value::Text)),
        ("app_id", properties.app_id.map(Value::Text)),
    ];
    Value::Table(fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect::<Table>())
}

/// Copies one client's publishes and deliveries.
#[derive(Clone, Copy)]
pub(crate) struct Firehose<'a> {
    pub(crate) client: &'a Client,
}

impl Client {
    pub(crate) fn firehose(&self) -> Firehose<'_> {
        Firehose { client: self }
    }
}

impl Firehose<'_> {
    pub(crate) fn copy_publish(self, draft: &Draft<'_>, queues: Vec<String>) -> Outbox {
        let key = format!("publish.{}", String::from_utf8_lossy(draft.exchange));
        self.send_copy(&key, draft, ("routed_queues", Value::List(queues.into_iter().map(Value::Text).collect())))
    }

    #[cold]
    pub(super) fn copy_deliveries(self, events: &[Event]) {
        let mut queues = None;
        for event in events {
            let Event::Delivery(Delivery { lease, message, redelivered, .. }) = event else { continue };
            let queues = queues.get_or_insert_with(|| {
                let shards = self.client.consumers.shards.iter().map(|shard| self.client.broker.0.shards.get(shard));
                shards.flat_map(|shard| shard.subscriptions_of(self.client.id)).collect::<Vec<_>>()
            });
            if let Some((_, queue)) = queues.iter().find(|(consumer, _)| *consumer == lease.consumer) {
                self.copy_delivery(queue, message, *redelivered);
            }
        }
    }

    pub(crate) fn copy_delivery(self, queue: &str, message: &Message, redelivered: bool) {
        let key = format!("deliver.{queue}");
        let parts = message.parts();
        self.send_copy(&key, &parts.to_draft(None), ("redelivered", Value::Int(redelivered.into())));
    }

    /// The copy has an outbox of its own, so that a full trace queue cannot make the original count as refused.
    fn send_copy(self, key: &str, original: &Draft<'_>, (name, value): (&str, Value)) -> Outbox {
        let mut outbox = Outbox::new(self.client.id, self.client.session_epoch, self.client.outbox.mailbox.clone());
        // Copies of copies would never end.
        if original.exchange == FIREHOSE.as_bytes() {
            return outbox;
        }
        let shared = &self.client.broker.0;
        let peer = &self.client.session.info.peer;
        let dialects = &shared.environment.dialects;
        let text = |bytes| Value::Text(String::from_utf8_lossy(bytes).into_owned());
        let headers = [
            ("exchange_name", text(original.exchange)),
            ("routing_keys", Value::List(vec![text(original.routing_key)])),
            ("properties", properties_table(original, dialects.get(original.dialect).decode(original.properties))),
            ("vhost", self.client.vhost().into()),
            ("connection", format!("{} -> {}", peer.address, peer.local_address).into()),
            ("user", self.client.user().into()),
            (name, value),
        ];
        let headers = headers.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let encoded = Properties { headers, ..Properties::default() }.encode();
        let copy = Draft { properties: &encoded, ..Draft::new(FIREHOSE.as_bytes(), key.as_bytes(), original.body) };
        if let Ok(hops) = Router::default().route(&self.client.vhost, &copy, Origin::DeadLetter, dialects)
            && outbox.stage(&copy, hops, None, dialects).is_ok()
        {
            outbox.flush(&shared.shards);
        }
        outbox
    }
}
