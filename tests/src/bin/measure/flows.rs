//! One publisher feeding one consumer, on any broker. One thread drives both, and checks every body and its order.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::amqp::{Connection, DURABLE, EXCLUSIVE, text};
use crate::amqp10::Link;
use crate::mqtt::{self, Device};
use crate::stomp::Session;

/// How many batches are in flight.
const BATCHES_IN_FLIGHT: u64 = 2;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Workload {
    Transient,
    Acked,
    Durable,
    Qos0,
    Qos1,
    Stomp,
    Amqp10Acked,
    Amqp10Durable,
}

enum Clients {
    Amqp(Connection, Connection),
    Mqtt(Device, Device),
    Stomp(Session, Session),
    /// With a connection of the older version, which declares and deletes the queue.
    Amqp10(Link, Link, Connection),
}

pub(crate) struct Flow {
    workload: Workload,
    /// The name of the flow's queue, topic or destination.
    name: String,
    ends: Clients,
    body: Vec<u8>,
    received: u64,
    confirmed: u64,
}

impl Workload {
    pub(crate) const ALL: [Self; 6] =
        [Self::Transient, Self::Acked, Self::Durable, Self::Qos0, Self::Qos1, Self::Stomp];

    /// Its name, protocol, body size and batch size. Mosquitto drops what is beyond 1,000 queued.
    pub(crate) fn shape(self) -> (&'static str, &'static str, usize, u64) {
        match self {
            Self::Transient => ("AMQP transient, 16 B", "amqp", 16, 2000),
            Self::Acked => ("AMQP acked, 1 KiB", "amqp", 1024, 500),
            Self::Durable => ("AMQP quorum queue, confirmed, 1 KiB", "amqp", 1024, 500),
            Self::Qos0 => ("MQTT QoS 0, 64 B", "mqtt", 64, 500),
            Self::Qos1 => ("MQTT QoS 1, 64 B", "mqtt", 64, 500),
            Self::Stomp => ("STOMP, 16 B", "stomp", 16, 2000),
            Self::Amqp10Acked => ("AMQP 1.0 acked, 1 KiB", "amqp", 1024, 500),
            Self::Amqp10Durable => ("AMQP 1.0 quorum queue, confirmed, 1 KiB", "amqp", 1024, 500),
        }
    }
}

/// Starts the body with its number, in letters.
fn numbered(body: &mut [u8], number: u64) -> &[u8] {
    for (byte, shift) in body[..10].iter_mut().zip((0..).step_by(4)) {
        *byte = b'a' + (number >> shift & 15) as u8;
    }
    body
}

impl Flow {
    pub(crate) fn open(workload: Workload, address: &str, name: &str) -> Self {
        let name = if workload == Workload::Stomp { format!("/topic/{name}") } else { name.to_owned() };
        let ends = match workload {
            Workload::Transient | Workload::Acked | Workload::Durable => {
                let mut publisher = Connection::open(address);
                let mut consumer = Connection::open(address);
                if workload == Workload::Durable {
                    consumer.declare_with(&name, DURABLE, &text("x-queue-type", "quorum"));
                    publisher.ask_for_confirms();
                } else {
                    consumer.declare_with(&name, EXCLUSIVE, &[]);
                }
                match workload {
                    Workload::Transient => consumer.consume_without_acks(&name),
                    _ => consumer.consume(&name, 2000),
                }
                Clients::Amqp(publisher, consumer)
            }
            Workload::Qos0 | Workload::Qos1 => {
                let subscription = Some((&*name, u8::from(workload == Workload::Qos1)));
                let consumer = Device::on(mqtt::connect(address, &format!("{name}-in"), subscription));
                Clients::Mqtt(Device::on(mqtt::connect(address, &format!("{name}-out"), None)), consumer)
            }
            Workload::Stomp => {
                let mut consumer = Session::open(address);
                consumer.subscribe(&name);
                Clients::Stomp(Session::open(address), consumer)
            }
            Workload::Amqp10Acked | Workload::Amqp10Durable => {
                let (mut owner, is_durable) = (Connection::open(address), workload == Workload::Amqp10Durable);
                let (flags, arguments) =
                    if is_durable { (DURABLE, text("x-queue-type", "quorum")) } else { (0, Vec::new()) };
                owner.declare_with(&name, flags, &arguments);
                Clients::Amqp10(Link::sender(address, &name, !is_durable), Link::receiver(address, &name), owner)
            }
        };
        Self { workload, name, ends, body: vec![b'x'; workload.shape().2], received: 0, confirmed: 0 }
    }

    /// Returns how many messages it has passed, and how long that took.
    pub(crate) fn run_for(&mut self, time: Duration) -> (u64, Duration) {
        let start = Instant::now();
        let first = self.received;
        let batch = self.workload.shape().3;
        let mut sent = first;
        loop {
            while sent < self.received + BATCHES_IN_FLIGHT * batch && (sent == first || start.elapsed() < time) {
                self.send(sent..sent + batch);
                sent += batch;
            }
            if self.received == sent {
                return (sent - first, start.elapsed());
            }
            self.receive(self.received..self.received + batch);
        }
    }

    fn send(&mut self, numbers: Range<u64>) {
        let Self { workload, name, body, .. } = self;
        match &mut self.ends {
            Clients::Amqp(publisher, _) => {
                let properties = [0x10, 0, 1 + u8::from(*workload == Workload::Durable)];
                for number in numbers {
                    publisher.publish("", name, &properties, numbered(body, number));
                }
                publisher.flush();
            }
            Clients::Mqtt(publisher, _) => {
                let id = |number| (*workload == Workload::Qos1).then_some((number % 60_000) as u16 + 1);
                for number in numbers {
                    publisher.publish(name, id(number), numbered(body, number));
                }
                publisher.flush();
            }
            Clients::Amqp10(publisher, ..) => {
                for number in numbers {
                    publisher.send(numbered(body, number), *workload == Workload::Amqp10Durable);
                }
                publisher.flush();
            }
            Clients::Stomp(publisher, _) => {
                for number in numbers {
                    publisher.send(name, numbered(body, number));
                }
                publisher.flush();
            }
        }
    }

    fn receive(&mut self, numbers: Range<u64>) {
        self.received = numbers.end;
        for number in numbers {
            let found = match &mut self.ends {
                Clients::Amqp(_, consumer) => consumer.delivery(),
                Clients::Mqtt(_, consumer) => consumer.payload(),
                Clients::Stomp(_, consumer) => consumer.body(self.body.len()),
                Clients::Amqp10(_, consumer, _) => consumer.body(self.body.len()),
            };
            assert!(found == numbered(&mut self.body, number), "message {number} is wrong");
        }
        match (&mut self.ends, self.workload) {
            (Clients::Amqp(_, consumer), Workload::Acked) => consumer.ack_all(),
            (Clients::Amqp(publisher, consumer), Workload::Durable) => {
                consumer.ack_all();
                while self.confirmed < self.received {
                    self.confirmed = publisher.confirm();
                }
            }
            (Clients::Amqp10(publisher, consumer, _), workload) => {
                consumer.accept_all();
                while workload == Workload::Amqp10Durable && publisher.accepted < self.received {
                    publisher.await_outcome();
                }
            }
            (Clients::Mqtt(publisher, consumer), Workload::Qos1) => {
                consumer.flush();
                for _ in self.confirmed..self.received {
                    publisher.await_puback();
                }
                self.confirmed = self.received;
            }
            _ => {}
        }
    }

    /// Leaves nothing behind on the broker.
    pub(crate) fn close(mut self) {
        if let Clients::Amqp(_, owner) | Clients::Amqp10(.., owner) = &mut self.ends {
            owner.delete(&self.name);
        }
    }
}
