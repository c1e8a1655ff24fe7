//! RabbitMQ's stream protocol, through the tests' own client. Its inbox is a stream, and an acknowledgement a stored
//! offset. It has no exchanges, so a publisher writes to the inbox.

use std::collections::VecDeque;

use crossdock_tests::Broker;
use crossdock_tests::stream::{FIRST, StreamClient, entry};
use serde_json::json;

use super::amqp10::{delivery_of, with_headers};
use super::{Consumer, Delivery, EXCHANGE, Login, Outcome, Protocol, Publisher, ROUTING_KEY, RefusalCodes};
use crate::support::amqp10;
use crate::support::api::Api;

const INBOX: &str = "stream";

pub(crate) struct Stream;

struct Client {
    connection: StreamClient,
    /// The next publishing id, or the offset of the next message.
    next: u64,
    unread: VecDeque<Vec<u8>>,
}

fn describe(code: u16) -> String {
    format!("code {code}")
}

fn connect(Login { address, user, password, heartbeat_secs }: Login) -> Outcome<Client> {
    let connection = StreamClient::log_in(address, user, password, heartbeat_secs.into()).map_err(describe)?;
    Ok(Client { connection, next: 0, unread: VecDeque::new() })
}

impl Protocol for Stream {
    fn name(&self) -> &'static str {
        INBOX
    }

    fn codes(&self) -> RefusalCodes {
        RefusalCodes { wrong_password: "code 8", forbidden: "code 16", too_large: "code 17" }
    }

    fn publisher(&self, login: Login) -> Outcome<Box<dyn Publisher>> {
        Ok(Box::new(connect(login)?))
    }

    fn consumer(&self, login: Login) -> Outcome<Box<dyn Consumer>> {
        let mut client = connect(login)?;
        let start = client.connection.stored_offset(INBOX, "reader").map_or(FIRST, |last| (4, Some(last + 1)));
        client.connection.subscribe(0, INBOX, start, 1, &[]).map_err(describe)?;
        Ok(Box::new(client))
    }

    fn create_inbox(&self, broker: &Broker) {
        let api = Api::of(broker);
        api.put(&format!("queues/%2F/{INBOX}"), json!({ "durable": true, "arguments": { "x-queue-type": "stream" } }));
        api.post(&format!("bindings/%2F/e/{EXCHANGE}/q/{INBOX}"), json!({ "routing_key": ROUTING_KEY }));
    }
}

impl Publisher for Client {
    fn publish(&mut self, body: &[u8], headers: &[(&str, &str)]) -> Outcome<()> {
        if self.next == 0 {
            self.connection.declare_publisher(0, "", INBOX).map_err(describe)?;
        }
        self.next += 1;
        self.connection.publish(0, self.next, &[entry(amqp10::encode(&with_headers(body, headers)))]).map_err(describe)
    }
}

impl Consumer for Client {
    fn receive(&mut self) -> Delivery {
        if self.unread.is_empty() {
            let chunk = self.connection.chunk();
            (self.next, self.unread) = (chunk.offset, chunk.entries().map(<[u8]>::to_vec).collect());
            self.connection.credit(0, 1);
        }
        self.next += 1;
        delivery_of(amqp10::Delivery::of(0, self.unread.pop_front().unwrap()), false)
    }

    fn ack(&mut self) {
        self.connection.store_offset(INBOX, "reader", self.next - 1);
    }

    fn close(mut self: Box<Self>) {
        self.connection.stored_offset(INBOX, "reader").unwrap();
    }
}
