//! One interface to a client of each protocol.
//!
//! A publisher sends to `amq.topic`, which every protocol can reach. A consumer reads its protocol's inbox: a durable
//! subscription to those messages, which collects them while no consumer is connected.

mod amqp;
mod amqp10;
mod grpc;
mod mqtt;
mod rocketmq;
mod stomp;
mod stream;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use crossdock_tests::Broker;
use serde_json::json;

pub(super) use self::amqp::Amqp;
pub(super) use self::amqp10::Amqp10;
pub(super) use self::grpc::Grpc;
pub(super) use self::mqtt::Mqtt;
pub(super) use self::rocketmq::RocketMq;
pub(super) use self::stomp::Stomp;
pub(super) use self::stream::Stream;
use crate::support::api::Api;

pub(super) const ALL: [&dyn Protocol; 7] = [&Amqp, &Amqp10, &Mqtt, &Stomp, &Grpc, &RocketMq, &Stream];

pub(super) const EXCHANGE: &str = "amq.topic";
pub(super) const ROUTING_KEY: &str = "orders";

/// The error describes the broker's refusal, and includes the protocol's code for it.
pub(super) type Outcome<T> = Result<T, String>;

pub(super) trait Protocol {
    /// The adapter's name, which is also that of its inbox.
    fn name(&self) -> &'static str;

    fn listener(&self) -> &'static str {
        self.name()
    }

    fn codes(&self) -> RefusalCodes;

    fn publisher(&self, login: Login) -> Outcome<Box<dyn Publisher>>;

    /// Connects, and subscribes to the inbox with manual acknowledgements.
    fn consumer(&self, login: Login) -> Outcome<Box<dyn Consumer>>;

    /// Adds a user who logs in with the tests' password.
    fn add_user(&self, api: &Api, name: &str) {
        api.add_user(name, "");
    }

    fn create_inbox(&self, broker: &Broker) {
        let api = Api::of(broker);
        api.put(&format!("queues/%2F/{}", self.name()), json!({ "durable": true }));
        api.post(&format!("bindings/%2F/e/{EXCHANGE}/q/{}", self.name()), json!({ "routing_key": ROUTING_KEY }));
    }
}

pub(super) trait Publisher {
    /// Publishes a persistent message, and waits for the broker to confirm it.
    fn publish(&mut self, body: &[u8], headers: &[(&str, &str)]) -> Outcome<()>;
}

pub(super) trait Consumer {
    fn receive(&mut self) -> Delivery;

    /// Acknowledges the message that was received last.
    fn ack(&mut self);

    /// Closes as the protocol prescribes, and waits until the broker has handled all that was sent.
    fn close(self: Box<Self>);
}

pub(super) struct Delivery {
    pub body: Vec<u8>,
    /// The headers whose values are text.
    pub headers: BTreeMap<String, String>,
    pub redelivered: bool,
}

/// What the error of an [`Outcome`] must contain for each kind of refusal.
pub(super) struct RefusalCodes {
    pub wrong_password: &'static str,
    pub forbidden: &'static str,
    pub too_large: &'static str,
}

#[derive(Clone, Copy)]
pub(super) struct Login {
    pub address: SocketAddr,
    pub user: &'static str,
    pub password: &'static str,
    /// The heartbeat interval to ask for, in the protocols where the client chooses it.
    pub heartbeat_secs: u16,
}

impl Login {
    pub(super) fn guest(protocol: &dyn Protocol, broker: &Broker) -> Self {
        Self::user(protocol, broker, "guest", "guest")
    }

    pub(super) fn user(protocol: &dyn Protocol, broker: &Broker, user: &'static str, password: &'static str) -> Self {
        Self { address: broker.address(protocol.listener()), user, password, heartbeat_secs: 60 }
    }
}

fn describe(error: impl std::fmt::Debug) -> String {
    format!("{error:?}")
}
