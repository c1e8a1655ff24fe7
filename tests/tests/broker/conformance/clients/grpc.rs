//! The native gRPC API, through the client that tonic generates.

use std::collections::VecDeque;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use crossdock_grpc::v1::broker_client::BrokerClient;
use crossdock_grpc::v1::publish_request::Destination;
use crossdock_grpc::v1::subscription::Source;
use crossdock_grpc::v1::value::Kind;
use crossdock_grpc::v1::{self, ConsumeRequest, ConsumeResponse, Message, PublishRequest, Subscription, Value};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Streaming};

use super::{Consumer, Delivery, EXCHANGE, Login, Outcome, Protocol, Publisher, ROUTING_KEY, RefusalCodes, describe};
use crate::support::wait;

pub(crate) struct Grpc;

struct GrpcClient {
    stub: BrokerClient<Channel>,
    login: Login,
}

struct GrpcConsumer {
    requests: UnboundedSender<ConsumeRequest>,
    responses: Streaming<ConsumeResponse>,
    unread: VecDeque<v1::Delivery>,
    last_id: u64,
}

impl GrpcClient {
    fn connect(login: Login) -> Self {
        let endpoint = Endpoint::from_shared(format!("http://{}", login.address)).unwrap();
        Self { stub: BrokerClient::new(wait(endpoint.connect()).unwrap()), login }
    }

    /// Each call logs in by itself.
    fn request<T>(&self, message: T) -> Request<T> {
        let credentials = STANDARD.encode(format!("{}:{}", self.login.user, self.login.password));
        let mut request = Request::new(message);
        request.metadata_mut().insert("authorization", format!("Basic {credentials}").parse().unwrap());
        request
    }
}

impl Protocol for Grpc {
    fn name(&self) -> &'static str {
        "grpc"
    }

    fn codes(&self) -> RefusalCodes {
        RefusalCodes {
            wrong_password: "Unauthenticated",
            forbidden: "PermissionDenied",
            too_large: "ResourceExhausted",
        }
    }

    fn publisher(&self, login: Login) -> Outcome<Box<dyn Publisher>> {
        Ok(Box::new(GrpcClient::connect(login)))
    }

    fn consumer(&self, login: Login) -> Outcome<Box<dyn Consumer>> {
        let mut client = GrpcClient::connect(login);
        let subscription = Subscription { source: Some(Source::Queue(self.name().into())), ..Default::default() };
        let (requests, stream) = unbounded_channel();
        requests.send(ConsumeRequest { subscription: Some(subscription), ..Default::default() }).unwrap();
        let request = client.request(UnboundedReceiverStream::new(stream));
        let mut responses = wait(client.stub.consume(request)).map_err(describe)?.into_inner();
        // The first response is empty, and says that the subscription stands.
        wait(responses.message()).map_err(describe)?;
        Ok(Box::new(GrpcConsumer { requests, responses, unread: VecDeque::new(), last_id: 0 }))
    }
}

impl Publisher for GrpcClient {
    fn publish(&mut self, body: &[u8], headers: &[(&str, &str)]) -> Outcome<()> {
        let mut message = Message { body: body.to_vec().into(), routing_key: ROUTING_KEY.into(), ..Default::default() };
        for &(name, value) in headers {
            message.headers.insert(name.into(), Value { kind: Some(Kind::Text(value.into())) });
        }
        let destination = Some(Destination::Exchange(EXCHANGE.into()));
        let request = self.request(PublishRequest { destination, messages: vec![message], ..Default::default() });
        let response = wait(self.stub.publish(request)).map_err(describe)?.into_inner();
        if response.refused.is_empty() { Ok(()) } else { Err(describe(response)) }
    }
}

impl Consumer for GrpcConsumer {
    fn receive(&mut self) -> Delivery {
        while self.unread.is_empty() {
            self.unread.extend(wait(self.responses.message()).unwrap().expect("an open stream").deliveries);
        }
        let delivery = self.unread.pop_front().unwrap();
        self.last_id = delivery.id;
        let message = delivery.message.unwrap();
        let texts = message.headers.into_iter().filter_map(|(name, value)| match value.kind {
            Some(Kind::Text(text)) => Some((name, text)),
            _ => None,
        });
        Delivery { body: message.body.to_vec(), headers: texts.collect(), redelivered: delivery.redelivered }
    }

    fn ack(&mut self) {
        self.requests.send(ConsumeRequest { ack: vec![self.last_id], ..Default::default() }).unwrap();
    }

    fn close(self: Box<Self>) {
        let Self { requests, mut responses, .. } = *self;
        drop(requests);
        while wait(responses.message()).unwrap().is_some() {}
    }
}
