//! lapin, with one short call for each thing that tests do often.

use std::sync::Arc;

use crossdock_tests::Broker;
use lapin::options::{
    BasicConsumeOptions, BasicGetOptions, BasicPublishOptions, BasicQosOptions, ConfirmSelectOptions,
    ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions,
};
use lapin::types::FieldTable;
use lapin::{
    Channel, Confirmation, Connection, ConnectionProperties, ErrorKind, ExchangeKind, PublisherConfirm, Queue,
};

use super::{Field, Inbox, Message, Received, table, wait};

/// A channel and its connection. Calls named `try_` use a channel of their own, since a refusal closes it.
#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) connection: Arc<Connection>,
    pub(crate) channel: Channel,
}

impl Client {
    /// A new connection, with a channel in confirm mode.
    pub(crate) fn connect(broker: &Broker) -> Self {
        Self::try_connect(&broker.amqp_url()).unwrap()
    }

    pub(crate) fn try_connect(url: &str) -> lapin::Result<Self> {
        let connection = Arc::new(wait(Connection::connect(url, ConnectionProperties::default()))?);
        Ok(Self { channel: wait(connection.create_channel())?, connection }.confirming())
    }

    /// Another channel of this connection, not in confirm mode.
    pub(crate) fn new_channel(&self) -> Self {
        Self { connection: self.connection.clone(), channel: wait(self.connection.create_channel()).unwrap() }
    }

    pub(crate) fn confirming(self) -> Self {
        wait(self.channel.confirm_select(ConfirmSelectOptions::default())).unwrap();
        self
    }

    pub(crate) fn close_channel(&self) {
        wait(self.channel.close(200, "done".into())).unwrap();
    }

    pub(crate) fn disconnect(self) {
        wait(self.connection.close(200, "done".into())).unwrap();
    }

    /// Declares a durable queue.
    #[track_caller]
    pub(crate) fn queue(&self, name: &str, arguments: FieldTable) {
        wait(self.channel.queue_declare(name.into(), QueueDeclareOptions::durable(), arguments)).unwrap();
    }

    pub(crate) fn try_queue(
        &self,
        name: &str,
        options: QueueDeclareOptions,
        arguments: FieldTable,
    ) -> lapin::Result<Queue> {
        wait(self.new_channel().channel.queue_declare(name.into(), options, arguments))
    }

    /// Declares a durable queue whose dead letters go to a second one, named `dead`.
    #[track_caller]
    pub(crate) fn queue_with_dead_letters(&self, name: &str, mut arguments: FieldTable) {
        arguments.insert("x-dead-letter-exchange".into(), "".field());
        arguments.insert("x-dead-letter-routing-key".into(), "dead".field());
        self.queue("dead", table! {});
        self.queue(name, arguments);
    }

    #[track_caller]
    pub(crate) fn stream(&self, name: &str, mut arguments: FieldTable) {
        arguments.insert("x-queue-type".into(), "stream".field());
        self.queue(name, arguments);
    }

    /// Declares a durable exchange.
    #[track_caller]
    pub(crate) fn exchange(&self, name: &str, kind: &str, arguments: FieldTable) {
        self.try_exchange(name, kind, ExchangeDeclareOptions { durable: true, ..Default::default() }, arguments)
            .unwrap();
    }

    pub(crate) fn try_exchange(
        &self,
        name: &str,
        kind: &str,
        options: ExchangeDeclareOptions,
        arguments: FieldTable,
    ) -> lapin::Result<()> {
        let kind = ExchangeKind::Custom(kind.into());
        wait(self.new_channel().channel.exchange_declare(name.into(), kind, options, arguments))
    }

    #[track_caller]
    pub(crate) fn bind(&self, queue: &str, exchange: &str, key: &str) {
        self.bind_with(queue, exchange, key, table! {});
    }

    #[track_caller]
    pub(crate) fn bind_with(&self, queue: &str, exchange: &str, key: &str, arguments: FieldTable) {
        let options = QueueBindOptions::default();
        wait(self.channel.queue_bind(queue.into(), exchange.into(), key.into(), options, arguments)).unwrap();
    }

    /// Declares a plain durable queue and binds it.
    #[track_caller]
    pub(crate) fn bound_queue(&self, name: &str, exchange: &str, key: &str) {
        self.queue(name, table! {});
        self.bind(name, exchange, key);
    }

    pub(crate) fn purge(&self, queue: &str) -> u32 {
        wait(self.channel.queue_purge(queue.into(), Default::default())).unwrap()
    }

    pub(crate) fn delete_queue(&self, queue: &str) -> u32 {
        wait(self.channel.queue_delete(queue.into(), Default::default())).unwrap()
    }

    /// How many messages are ready.
    #[track_caller]
    pub(crate) fn depth(&self, queue: &str) -> u32 {
        let passive = QueueDeclareOptions::default().passive();
        wait(self.channel.queue_declare(queue.into(), passive, table! {})).unwrap().message_count()
    }

    pub(crate) fn has_queue(&self, name: &str) -> bool {
        found(self.try_queue(name, QueueDeclareOptions::default().passive(), table! {}))
    }

    pub(crate) fn has_exchange(&self, name: &str) -> bool {
        let passive = ExchangeDeclareOptions { passive: true, ..Default::default() };
        found(self.try_exchange(name, "direct", passive, table! {}))
    }

    /// Publishes without waiting for the confirm.
    pub(crate) fn begin_publish(
        &self,
        exchange: &str,
        key: &str,
        message: impl Into<Message>,
    ) -> lapin::Result<PublisherConfirm> {
        let Message { body, properties, mandatory } = message.into();
        let options = BasicPublishOptions { mandatory, immediate: false };
        wait(self.channel.basic_publish(exchange.into(), key.into(), options, &body, properties))
    }

    /// Publishes and returns the broker's confirm.
    #[track_caller]
    pub(crate) fn offer(&self, exchange: &str, key: &str, message: impl Into<Message>) -> Confirmation {
        wait(self.begin_publish(exchange, key, message).unwrap()).unwrap()
    }

    /// Publishes a message that must be neither refused nor returned.
    #[track_caller]
    pub(crate) fn publish(&self, exchange: &str, key: &str, message: impl Into<Message>) {
        assert_taken(self.offer(exchange, key, message));
    }

    /// Publishes straight to a queue, and then waits for all the confirms.
    #[track_caller]
    pub(crate) fn send(&self, queue: &str, messages: impl IntoIterator<Item: Into<Message>>) {
        let confirms: Vec<_> = messages.into_iter().map(|message| self.begin_publish("", queue, message)).collect();
        for confirm in confirms {
            assert_taken(wait(confirm.unwrap()).unwrap());
        }
    }

    /// Waits until earlier acknowledgements are on disk. They get no reply, but share the log with messages, so a later
    /// confirm covers them.
    pub(crate) fn await_disk(&self) {
        self.queue("barrier", table! {});
        self.send("barrier", ["sync"]);
    }

    /// Fetches one message, to be settled by the test.
    #[track_caller]
    pub(crate) fn get(&self, queue: &str) -> Option<Received> {
        let got = wait(self.channel.basic_get(queue.into(), BasicGetOptions::default())).unwrap();
        got.map(|got| Received::new(got.delivery))
    }

    /// Removes all that is ready, and gives the texts.
    #[track_caller]
    pub(crate) fn drain(&self, queue: &str) -> Vec<String> {
        let mut texts = Vec::new();
        while let Some(got) = wait(self.channel.basic_get(queue.into(), BasicGetOptions { no_ack: true })).unwrap() {
            texts.push(Received::new(got.delivery).text().to_owned());
        }
        texts
    }

    /// Consumes on a new channel, with acknowledgements. A prefetch of 0 is no limit.
    #[track_caller]
    pub(crate) fn consume(&self, queue: &str, prefetch: u16) -> Inbox {
        self.consume_with(queue, prefetch, table! {})
    }

    #[track_caller]
    pub(crate) fn consume_with(&self, queue: &str, prefetch: u16, arguments: FieldTable) -> Inbox {
        self.try_consume(queue, prefetch, arguments).unwrap()
    }

    pub(crate) fn try_consume(&self, queue: &str, prefetch: u16, arguments: FieldTable) -> lapin::Result<Inbox> {
        let own = self.new_channel();
        wait(own.channel.basic_qos(prefetch, BasicQosOptions::default()))?;
        own.subscribe(queue, BasicConsumeOptions::default(), arguments)
    }

    /// Consumes on this very channel.
    pub(crate) fn subscribe(
        &self,
        queue: &str,
        options: BasicConsumeOptions,
        arguments: FieldTable,
    ) -> lapin::Result<Inbox> {
        let consumer = wait(self.channel.basic_consume(queue.into(), "".into(), options, arguments))?;
        Ok(Inbox { client: self.clone(), consumer })
    }
}

#[track_caller]
fn assert_taken(confirmation: Confirmation) {
    assert!(matches!(confirmation, Confirmation::Ack(None) | Confirmation::NotRequested), "{confirmation:?}");
}

fn found<T>(passive_declare: lapin::Result<T>) -> bool {
    match passive_declare {
        Ok(_) => true,
        Err(error) if matches!(error.kind(), ErrorKind::ProtocolError(refusal) if refusal.get_id() == 404) => false,
        Err(error) => panic!("{error}"),
    }
}
