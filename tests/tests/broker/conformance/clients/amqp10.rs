//! AMQP 1.0, through the tests' own client.

use std::net::TcpStream;

use crossdock_tests::TEST_TIMEOUT;
use fe2o3_amqp_types::messaging::ApplicationProperties;
use fe2o3_amqp_types::primitives::SimpleValue;

use super::{Consumer, Delivery, EXCHANGE, Login, Outcome, Protocol, Publisher, ROUTING_KEY, RefusalCodes};
use crate::support::amqp10::{self, ACCEPTED, Message, message};

pub(crate) struct Amqp10;

struct Link {
    connection: amqp10::Amqp10,
    /// A publisher attaches with its first message, which is when the other protocols refuse it.
    handle: Option<u32>,
    last_delivery: u32,
}

fn connect(Login { address, user, password, .. }: Login) -> Outcome<Link> {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    socket.set_nodelay(true).unwrap();
    let connection = amqp10::Amqp10::log_in(socket, "PLAIN", &format!("\0{user}\0{password}"), |_| ())?;
    Ok(Link { connection, handle: None, last_delivery: 0 })
}

pub(super) fn with_headers(body: &[u8], headers: &[(&str, &str)]) -> Message {
    let properties = ApplicationProperties(headers.iter().map(|&(name, value)| (name.into(), value.into())).collect());
    Message { application_properties: Some(properties), ..message(body) }
}

pub(super) fn delivery_of(received: amqp10::Delivery, redelivered: bool) -> Delivery {
    let body = received.body();
    let properties = received.message.application_properties.into_iter().flat_map(|all| all.0);
    let text = |(name, value)| if let SimpleValue::String(text) = value { Some((name, text)) } else { None };
    Delivery { body, headers: properties.filter_map(text).collect(), redelivered }
}

impl Protocol for Amqp10 {
    fn name(&self) -> &'static str {
        "amqp10"
    }

    fn listener(&self) -> &'static str {
        "amqp"
    }

    fn codes(&self) -> RefusalCodes {
        RefusalCodes {
            wrong_password: "SASL Auth",
            forbidden: "amqp:unauthorized-access",
            too_large: "message-size-exceeded",
        }
    }

    fn publisher(&self, login: Login) -> Outcome<Box<dyn Publisher>> {
        Ok(Box::new(connect(login)?))
    }

    fn consumer(&self, login: Login) -> Outcome<Box<dyn Consumer>> {
        let mut link = connect(login)?;
        link.handle = Some(link.connection.receiver("/queues/amqp10", 1000)?);
        Ok(Box::new(link))
    }
}

impl Publisher for Link {
    fn publish(&mut self, body: &[u8], headers: &[(&str, &str)]) -> Outcome<()> {
        let handle =
            self.handle.map_or_else(|| self.connection.sender(&format!("/exchanges/{EXCHANGE}/{ROUTING_KEY}")), Ok)?;
        self.connection.publish(*self.handle.insert(handle), &with_headers(body, headers))
    }
}

impl Consumer for Link {
    fn receive(&mut self) -> Delivery {
        let received = self.connection.receive(self.handle.unwrap());
        self.last_delivery = received.id;
        let redelivered = !received.header().first_acquirer;
        delivery_of(received, redelivered)
    }

    fn ack(&mut self) {
        self.connection.settle(self.last_delivery, ACCEPTED);
    }

    fn close(self: Box<Self>) {
        self.connection.close();
    }
}
