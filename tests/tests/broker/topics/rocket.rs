//! A blocking RocketMQ client on the generated stub. Its topic is `orders` unless a test says otherwise.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use crossdock_grpc::rocketmq_v2::messaging_service_client::MessagingServiceClient;
use crossdock_grpc::rocketmq_v2::receive_message_response::Content;
use crossdock_grpc::rocketmq_v2::settings::PubSub;
use crossdock_grpc::rocketmq_v2::telemetry_command::Command;
use crossdock_grpc::rocketmq_v2::*;
pub(crate) use crossdock_grpc::rocketmq_v2::{Code, Message, MessageType, SystemProperties, TransactionResolution};
use crossdock_tests::{Broker, eventually};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Streaming};

use crate::support::wait;

pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const MOMENT: Duration = Duration::from_millis(300);

fn unique() -> String {
    static MADE: AtomicU64 = AtomicU64::new(0);
    format!("id-{}", MADE.fetch_add(1, Relaxed))
}

pub(crate) fn message(body: impl Into<Vec<u8>>) -> Message {
    let system = SystemProperties { message_id: unique(), ..Default::default() };
    Message { body: body.into().into(), system_properties: Some(system), ..Default::default() }
}

pub(crate) trait Described: Sized {
    fn with(self, change: impl FnOnce(&mut SystemProperties)) -> Self;
    fn property(self, name: &str, value: &str) -> Self;
    fn system(&self) -> &SystemProperties;
    fn text(&self) -> &str;

    fn tag(self, tag: &str) -> Self {
        self.with(|system| system.tag = Some(tag.into()))
    }

    fn key(self, key: &str) -> Self {
        self.with(|system| system.keys.push(key.into()))
    }

    fn in_order_of(self, group: &str) -> Self {
        self.with(|system| system.message_group = Some(group.into()))
    }

    fn after(self, delay: Duration) -> Self {
        self.with(|system| system.delivery_timestamp = Some((SystemTime::now() + delay).into()))
    }

    fn half(self) -> Self {
        self.with(|system| system.set_message_type(MessageType::Transaction))
    }

    fn attempt(&self) -> i32 {
        self.system().delivery_attempt()
    }
}

impl Described for Message {
    fn with(mut self, change: impl FnOnce(&mut SystemProperties)) -> Self {
        change(self.system_properties.get_or_insert_default());
        self
    }

    fn property(mut self, name: &str, value: &str) -> Self {
        self.user_properties.insert(name.into(), value.into());
        self
    }

    fn system(&self) -> &SystemProperties {
        self.system_properties.as_ref().unwrap()
    }

    fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

pub(crate) fn texts(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(Message::text).collect()
}

fn code(status: Option<Status>) -> Code {
    status.expect("every reply has a status").code()
}

/// Clones share one connection and one client id.
#[derive(Clone)]
pub(crate) struct Rocket {
    channel: Channel,
    headers: Vec<(&'static str, String)>,
    topic: Resource,
    /// What its receives ask for.
    pub poll: ReceiveMessageRequest,
}

impl Rocket {
    pub(crate) fn connect(broker: &Broker) -> Self {
        let endpoint = Endpoint::from_shared(format!("http://{}", broker.address("grpc"))).unwrap();
        let (channel, headers) = (wait(endpoint.connect()).unwrap(), vec![("x-mq-client-id", unique())]);
        let poll = ReceiveMessageRequest { long_polling_timeout: MOMENT.try_into().ok(), ..Default::default() };
        Self { channel, headers, topic: Resource::default(), poll }.topic("orders").group("billing").invisible(HOUR)
    }

    /// The same client on a new connection.
    pub(crate) fn reconnect(&self, broker: &Broker) -> Self {
        Self { channel: Self::connect(broker).channel, ..self.clone() }
    }

    pub(crate) fn terminate(&self) {
        wait(self.stub().notify_client_termination(self.request(Default::default()))).unwrap();
    }

    pub(crate) fn header(&self, name: &'static str, value: &str) -> Self {
        Self { headers: [&self.headers[..], &[(name, value.to_owned())]].concat(), ..self.clone() }
    }

    pub(crate) fn topic(&self, name: &str) -> Self {
        Self { topic: Resource { name: name.into(), ..self.topic.clone() }, ..self.clone() }
    }

    pub(crate) fn namespace(&self, name: &str) -> Self {
        Self { topic: Resource { resource_namespace: name.into(), ..self.topic.clone() }, ..self.clone() }
    }

    pub(crate) fn polling(&self, change: impl FnOnce(&mut ReceiveMessageRequest)) -> Self {
        let mut rocket = self.clone();
        change(&mut rocket.poll);
        rocket
    }

    pub(crate) fn group(&self, name: &str) -> Self {
        self.polling(|poll| poll.group = Some(Resource { name: name.into(), ..Resource::default() }))
    }

    pub(crate) fn invisible(&self, time: Duration) -> Self {
        self.polling(|poll| poll.invisible_duration = time.try_into().ok())
    }

    pub(crate) fn pushed(&self) -> Self {
        self.polling(|poll| (poll.auto_renew, poll.invisible_duration) = (true, None))
    }

    pub(crate) fn tags(&self, tags: &str) -> Self {
        self.polling(|poll| poll.filter_expression = Some(FilterExpression { r#type: 1, expression: tags.into() }))
    }

    pub(crate) fn sql(&self, condition: &str) -> Self {
        self.polling(|poll| poll.filter_expression = Some(FilterExpression { r#type: 2, expression: condition.into() }))
    }

    pub(crate) fn stub(&self) -> MessagingServiceClient<Channel> {
        MessagingServiceClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub(crate) fn request<T>(&self, body: T) -> Request<T> {
        let mut request = Request::new(body);
        self.headers.iter().for_each(|(name, value)| _ = request.metadata_mut().insert(*name, value.parse().unwrap()));
        request
    }

    pub(crate) fn route(&self, endpoints: Option<Endpoints>) -> QueryRouteResponse {
        let asked = QueryRouteRequest { topic: Some(self.topic.clone()), endpoints };
        wait(self.stub().query_route(self.request(asked))).unwrap().into_inner()
    }

    pub(crate) fn try_send(&self, messages: impl IntoIterator<Item = Message>) -> Result<Vec<SendResultEntry>, Code> {
        let address = |message: Message| Message { topic: message.topic.or(Some(self.topic.clone())), ..message };
        let asked = SendMessageRequest { messages: messages.into_iter().map(address).collect() };
        let SendMessageResponse { status, entries } =
            wait(self.stub().send_message(self.request(asked))).unwrap().into_inner();
        Some(code(status)).filter(|&code| code != Code::Ok).map_or(Ok(entries), Err)
    }

    #[track_caller]
    pub(crate) fn send(&self, message: Message) -> SendResultEntry {
        self.try_send([message]).unwrap().remove(0)
    }

    #[track_caller]
    pub(crate) fn send_all(&self, bodies: impl IntoIterator<Item: Into<Vec<u8>>>) {
        self.try_send(bodies.into_iter().map(message)).unwrap();
    }

    pub(crate) fn poll_for(&self, most: usize) -> Request<ReceiveMessageRequest> {
        let message_queue = Some(MessageQueue { topic: Some(self.topic.clone()), ..Default::default() });
        self.request(ReceiveMessageRequest { message_queue, batch_size: most as i32, ..self.poll.clone() })
    }

    pub(crate) fn try_receive(&self, most: usize) -> Result<Vec<Message>, Code> {
        let mut replies = wait(self.stub().receive_message(self.poll_for(most))).unwrap().into_inner();
        let (mut status, mut messages) = (None, Vec::new());
        while let Some(reply) = wait(replies.message()).unwrap() {
            match reply.content.unwrap() {
                Content::Status(found) => status = Some(found),
                Content::Message(message) => messages.push(message),
                Content::DeliveryTimestamp(_) => {}
            }
        }
        match code(status) {
            Code::Ok | Code::MessageNotFound => Ok(messages),
            refusal => Err(refusal),
        }
    }

    /// Receives this many, and leaves them unacknowledged.
    #[track_caller]
    pub(crate) fn take(&self, count: usize) -> Vec<Message> {
        let mut taken = Vec::new();
        eventually("the messages", || {
            taken.extend(self.try_receive(count - taken.len()).unwrap());
            (taken.len() >= count).then_some(())
        });
        assert_eq!(taken.len(), count);
        taken
    }

    #[track_caller]
    pub(crate) fn expect(&self, text: &str) -> Message {
        let message = self.take(1).remove(0);
        assert_eq!(message.text(), text);
        message
    }

    /// Receives and acknowledges this many, one after another.
    #[track_caller]
    pub(crate) fn finish(&self, count: usize) -> Vec<String> {
        let finish = |message: Message| {
            assert_eq!(self.ack(&message), Code::Ok);
            message.text().to_owned()
        };
        (0..count).flat_map(|_| self.take(1)).map(finish).collect()
    }

    #[track_caller]
    pub(crate) fn assert_silent(&self) {
        assert_eq!(texts(&self.try_receive(32).unwrap()), [""; 0]);
    }

    fn names(&self) -> (Option<Resource>, Option<Resource>) {
        (Some(self.topic.clone()), self.poll.group.clone())
    }

    /// The status of the call, and those of its entries.
    pub(crate) fn ack_all(&self, handles: &[&str]) -> (Code, Vec<Code>) {
        let (topic, group) = self.names();
        let entries =
            handles.iter().map(|&handle| AckMessageEntry { receipt_handle: handle.into(), ..Default::default() });
        let asked = AckMessageRequest { topic, group, entries: entries.collect() };
        let reply = wait(self.stub().ack_message(self.request(asked))).unwrap().into_inner();
        (code(reply.status), reply.entries.into_iter().map(|entry| code(entry.status)).collect())
    }

    pub(crate) fn ack(&self, message: &Message) -> Code {
        self.ack_all(&[message.system().receipt_handle()]).0
    }

    /// From a push consumer, this says that the message has failed.
    pub(crate) fn hide(&self, message: &Message, time: Duration) -> Code {
        let ((topic, group), receipt_handle) = (self.names(), message.system().receipt_handle().to_owned());
        let asked =
            ChangeInvisibleDurationRequest { topic, group, receipt_handle, invisible_duration: time.try_into().ok() };
        let reply = wait(self.stub().change_invisible_duration(self.request(asked))).unwrap().into_inner();
        assert_eq!(reply.receipt_handle, message.system().receipt_handle());
        code(reply.status)
    }

    pub(crate) fn dead_letter(&self, message: &Message) -> Code {
        let ((topic, group), receipt_handle) = (self.names(), message.system().receipt_handle().to_owned());
        let asked = ForwardMessageToDeadLetterQueueRequest { topic, group, receipt_handle };
        code(wait(self.stub().forward_message_to_dead_letter_queue(self.request(asked))).unwrap().into_inner().status)
    }

    pub(crate) fn end(&self, transaction_id: &str, resolution: TransactionResolution) -> Code {
        let (topic, transaction_id) = (Some(self.topic.clone()), transaction_id.to_owned());
        let asked =
            EndTransactionRequest { topic, transaction_id, resolution: resolution.into(), ..Default::default() };
        code(wait(self.stub().end_transaction(self.request(asked))).unwrap().into_inner().status)
    }

    pub(crate) fn recall(&self, handle: &str) -> (Code, String) {
        let asked = RecallMessageRequest { topic: Some(self.topic.clone()), recall_handle: handle.into() };
        let reply = wait(self.stub().recall_message(self.request(asked))).unwrap().into_inner();
        (code(reply.status), reply.message_id)
    }

    /// Opens a producer's telemetry stream, whose settings name the topic or none.
    pub(crate) fn as_producer(&self, names_the_topic: bool) -> Telemetry {
        let topics = names_the_topic.then(|| self.topic.clone()).into_iter().collect();
        self.telemetry(PubSub::Publishing(Publishing { topics, ..Default::default() }))
    }

    pub(crate) fn as_consumer(&self) -> Telemetry {
        let subscriptions = vec![SubscriptionEntry { topic: Some(self.topic.clone()), expression: None }];
        self.telemetry(PubSub::Subscription(Subscription {
            group: self.poll.group.clone(),
            subscriptions,
            ..Default::default()
        }))
    }

    fn telemetry(&self, pub_sub: PubSub) -> Telemetry {
        let (commands, stream) = mpsc::unbounded_channel();
        let settings = Settings { pub_sub: Some(pub_sub), ..Default::default() };
        commands.send(TelemetryCommand { status: None, command: Some(Command::Settings(settings)) }).unwrap();
        let mut replies =
            wait(self.stub().telemetry(self.request(UnboundedReceiverStream::new(stream)))).unwrap().into_inner();
        let TelemetryCommand { status, command } = wait(replies.message()).unwrap().unwrap();
        let settings = command.and_then(|command| if let Command::Settings(it) = command { Some(it) } else { None });
        Telemetry { _commands: commands, replies, code: code(status), settings }
    }
}

/// Ends when it is dropped.
pub(crate) struct Telemetry {
    _commands: mpsc::UnboundedSender<TelemetryCommand>,
    replies: Streaming<TelemetryCommand>,
    /// Of the first reply.
    pub code: Code,
    pub settings: Option<Settings>,
}

impl Telemetry {
    /// The gRPC error with which a stream that was refused ends.
    pub(crate) fn error(&mut self) -> tonic::Status {
        wait(self.replies.message()).unwrap_err()
    }

    /// The transaction's id, and its message.
    pub(crate) fn check_within(&mut self, limit: Duration) -> Option<(String, Message)> {
        let next = async {
            loop {
                let command = self.replies.message().await.unwrap().unwrap().command;
                if let Some(Command::RecoverOrphanedTransactionCommand(check)) = command {
                    return (check.transaction_id, check.message.unwrap());
                }
            }
        };
        wait(async { tokio::time::timeout(limit, next).await.ok() })
    }

    #[track_caller]
    pub(crate) fn check(&mut self) -> (String, Message) {
        self.check_within(HOUR).unwrap()
    }
}
