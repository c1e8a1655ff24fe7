//! A blocking wrapper of the generated client.

use std::fmt::Debug;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use crossdock_grpc::v1::broker_client::BrokerClient;
use crossdock_grpc::v1::*;
use crossdock_tests::Broker;
use prost_types::value::Kind;
use prost_types::{ListValue, Struct};
use serde_json::Value as Json;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Response, Status};

use crate::support::wait;

pub(super) type Stub = BrokerClient<InterceptedService<Channel, Metadata>>;

#[derive(Clone, Default)]
pub(super) struct Metadata(Vec<(&'static str, String)>);

impl Interceptor for Metadata {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        for (name, value) in &self.0 {
            request.metadata_mut().insert(*name, value.parse().unwrap());
        }
        Ok(request)
    }
}

/// Clones share one connection.
#[derive(Clone)]
pub(super) struct Caller {
    pub channel: Channel,
    metadata: Metadata,
}

impl Caller {
    pub(super) fn connect(broker: &Broker) -> Self {
        Self::over(Endpoint::from_shared(format!("http://{}", broker.address("grpc"))).unwrap())
    }

    pub(super) fn over(endpoint: Endpoint) -> Self {
        Self { channel: wait(endpoint.connect()).unwrap(), metadata: Metadata::default() }
    }

    pub(super) fn with(&self, name: &'static str, value: &str) -> Self {
        let mut caller = self.clone();
        caller.metadata.0.push((name, value.to_owned()));
        caller
    }

    pub(super) fn as_user(&self, user: &str, password: &str) -> Self {
        self.with("authorization", &format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))))
    }

    pub(super) fn stub(&self) -> Stub {
        let stub = BrokerClient::with_interceptor(self.channel.clone(), self.metadata.clone());
        stub.max_decoding_message_size(usize::MAX)
    }

    #[track_caller]
    pub(super) fn try_queue(&self, name: &str, given: Json) -> Result<DeclareQueueResponse, Status> {
        let request = DeclareQueueRequest { name: name.into(), arguments: arguments(given), ..Default::default() };
        answer(self.stub().declare_queue(request))
    }

    #[track_caller]
    pub(super) fn queue(&self, name: &str) -> DeclareQueueResponse {
        self.try_queue(name, Json::Null).unwrap()
    }
}

#[track_caller]
pub(super) fn answer<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Status> {
    wait(call).map(Response::into_inner)
}

#[track_caller]
pub(super) fn assert_status<T: Debug>(outcome: Result<T, Status>, code: Code, mention: &str) {
    let status = outcome.expect_err(mention);
    assert!(
        status.code() == code && status.message().contains(mention),
        "{status}, where {code} about {mention:?} was due"
    );
}

pub(super) fn arguments(given: Json) -> Option<Struct> {
    Some(Struct { fields: given.as_object()?.iter().map(|(name, json)| (name.clone(), value(json))).collect() })
}

fn value(json: &Json) -> prost_types::Value {
    let kind = match json {
        Json::Number(number) => number.as_f64().map(Kind::NumberValue),
        Json::String(text) => Some(Kind::StringValue(text.clone())),
        Json::Array(items) => Some(Kind::ListValue(ListValue { values: items.iter().map(value).collect() })),
        other => other.as_bool().map(Kind::BoolValue),
    };
    prost_types::Value { kind }
}
