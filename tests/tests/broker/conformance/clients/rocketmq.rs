//! RocketMQ's remoting protocol. It knows no exchanges, so a publisher sends to its own inbox, which is a topic.

use std::collections::VecDeque;

use crossdock_tests::Broker;
use serde_json::json;

use super::{Consumer, Delivery, EXCHANGE, Login, Outcome, Protocol, Publisher, ROUTING_KEY, RefusalCodes};
use crate::support::api::{Api, PASSWORD};
use crate::support::remoting::{Frame, Pulled, Remoting};

pub(crate) struct RocketMq;

struct Puller {
    client: Remoting,
    next: u64,
    unread: VecDeque<Pulled>,
}

fn connect(login: Login) -> Remoting {
    let mut client = Remoting::to(login.address).signing(login.user, login.password);
    client.topic = RocketMq.name().into();
    client
}

fn outcome(answer: Frame) -> Outcome<Frame> {
    if answer.code() == 0 { Ok(answer) } else { Err(format!("code {}: {}", answer.code(), answer.header["remark"])) }
}

impl Protocol for RocketMq {
    fn name(&self) -> &'static str {
        "rocketmq"
    }

    fn codes(&self) -> RefusalCodes {
        RefusalCodes { wrong_password: "code 16", forbidden: "code 16", too_large: "code 13" }
    }

    fn publisher(&self, login: Login) -> Outcome<Box<dyn Publisher>> {
        Ok(Box::new(connect(login)))
    }

    fn consumer(&self, login: Login) -> Outcome<Box<dyn Consumer>> {
        let mut client = connect(login);
        let next = outcome(client.call(14, &[], b""))?.field("offset").parse().unwrap();
        Ok(Box::new(Puller { client, next, unread: VecDeque::new() }))
    }

    fn create_inbox(&self, broker: &Broker) {
        let api = Api::of(broker);
        api.put("topics/%2F/rocketmq", json!({ "partitions": 1 }));
        api.put("groups/%2F/rocketmq/billing", json!({}));
        api.post(&format!("bindings/%2F/e/{EXCHANGE}/q/rocketmq"), json!({ "routing_key": ROUTING_KEY }));
    }

    fn add_user(&self, api: &Api, name: &str) {
        api.add_user(name, "");
        api.put(&format!("users/{name}/access-secret"), json!({ "secret": PASSWORD }));
    }
}

impl Publisher for Remoting {
    fn publish(&mut self, body: &[u8], headers: &[(&str, &str)]) -> Outcome<()> {
        outcome(self.try_send(0, body, headers)).map(drop)
    }
}

impl Consumer for Puller {
    fn receive(&mut self) -> Delivery {
        if self.unread.is_empty() {
            self.unread = self.client.pull(0, self.next).ok().messages().into();
        }
        let message = self.unread.pop_front().unwrap();
        self.next = message.place.1 + 1;
        Delivery { body: message.body, headers: message.properties, redelivered: message.retries > 0 }
    }

    fn ack(&mut self) {
        self.client.commit(0, self.next);
    }

    fn close(mut self: Box<Self>) {
        self.client.call(35, &[], b"").ok();
    }
}
