//! The native gRPC streams beside AMQP: one publisher with confirms and one consumer with acks, on one queue, with the
//! broker on one core. Both get the same limits, and every message is checked.

use std::thread;
use std::time::{Duration, Instant};

use crate::grpc::{self, Call};
use crate::server::Server;

const QUEUE: &str = "q";

/// Messages that may be unconfirmed, and unacknowledged.
const WINDOW: u64 = 10_000;

/// Messages in one gRPC request, and between two AMQP acks.
const BATCH: u64 = 250;

const ROUNDS: usize = 3;

#[derive(Clone, Copy)]
struct Load {
    count: u64,
    size: usize,
    is_durable: bool,
}

type Side = fn(&Server, Load);

pub(crate) fn streams(binary: &str) {
    for (size, count) in [(100, 3_000_000), (1000, 1_000_000)] {
        for is_durable in [false, true] {
            let load = Load { count, size, is_durable };
            let sides: [[Side; 2]; 2] = [[publish_amqp, consume_amqp], [publish_grpc, consume_grpc]];
            let rounds = [(); ROUNDS].map(|()| sides.map(|sides| run(binary, load, sides)));
            let [amqp, grpc] = [0, 1].map(|protocol| {
                let mut runs = rounds.map(|round| round[protocol]);
                runs.sort_unstable();
                runs[ROUNDS / 2]
            });
            let describe = |(time, cpu): (Duration, Duration)| {
                format!("{:.0} a second ({:.0?} of CPU each)", count as f64 / time.as_secs_f64(), cpu / count as u32)
            };
            let kind = if is_durable { "durable" } else { "transient" };
            let ratio = amqp.0.div_duration_f64(grpc.0);
            println!("  {size} B, {kind}: AMQP {}, gRPC {}, ratio {ratio:.2}", describe(amqp), describe(grpc));
        }
    }
}

/// Returns the time until the last message is consumed, and the broker's CPU time.
fn run(binary: &str, load: Load, sides: [Side; 2]) -> (Duration, Duration) {
    pass(&Server::start_on_one_core(binary), load, sides)
}

pub(crate) fn pass_through_grpc(server: &Server, count: u64) {
    pass(server, Load { count, size: 100, is_durable: true }, [publish_grpc, consume_grpc]);
    server.connect().delete(QUEUE);
}

fn pass(server: &Server, load: Load, [publish, consume]: [Side; 2]) -> (Duration, Duration) {
    let mut owner = server.connect();
    owner.declare_as(QUEUE, load.is_durable, &[]);
    let started = Instant::now();
    let cpu = server.cpu_time();
    thread::scope(|scope| {
        scope.spawn(|| publish(server, load));
        consume(server, load);
    });
    (started.elapsed(), server.cpu_time() - cpu)
}

/// Each body starts and ends with its number.
struct Bodies(Vec<u8>);

impl Bodies {
    fn new(load: Load) -> Self {
        Self((0..load.size).map(|index| index as u8).collect())
    }

    fn get(&mut self, number: u64) -> &[u8] {
        let end = self.0.len() - 8;
        self.0[..8].copy_from_slice(&number.to_be_bytes());
        self.0[end..].copy_from_slice(&number.to_le_bytes());
        &self.0
    }
}

fn publish_amqp(server: &Server, load: Load) {
    let mut connection = server.connect();
    let mut bodies = Bodies::new(load);
    let mut confirmed = 0;
    connection.ask_for_confirms();
    let properties = [0x10, 0, 1 + u8::from(load.is_durable)];
    for number in 0..load.count {
        while number - confirmed >= WINDOW {
            confirmed = connection.confirm();
        }
        connection.publish("", QUEUE, &properties, bodies.get(number));
    }
    while confirmed < load.count {
        confirmed = connection.confirm();
    }
}

fn consume_amqp(server: &Server, load: Load) {
    let mut connection = server.connect();
    let mut bodies = Bodies::new(load);
    connection.consume(QUEUE, WINDOW as u16);
    for number in 0..load.count {
        assert!(connection.delivery() == bodies.get(number), "message {number} is wrong");
        if (number + 1) % BATCH == 0 {
            connection.ack_all();
        }
    }
}

fn publish_grpc(server: &Server, load: Load) {
    let mut call = Call::open(server.address("grpc"), "PublishStream");
    let mut bodies = Bodies::new(load);
    let mut request = Vec::new();
    let mut message = Vec::new();
    let batches = load.count / BATCH;
    for batch in 0..batches + WINDOW / BATCH {
        if batch >= WINDOW / BATCH {
            assert!(call.response().is_empty(), "a message was not taken");
        }
        if batch < batches {
            request.clear();
            grpc::write_bytes(&mut request, 1, QUEUE.as_bytes());
            for number in batch * BATCH..(batch + 1) * BATCH {
                message.clear();
                grpc::write_bytes(&mut message, 1, bodies.get(number));
                grpc::write_number(&mut message, 11, (!load.is_durable).into());
                grpc::write_bytes(&mut request, 4, &message);
            }
            call.send(&request);
        }
    }
}

fn consume_grpc(server: &Server, load: Load) {
    let mut call = Call::open(server.address("grpc"), "Consume");
    let mut bodies = Bodies::new(load);
    let mut subscription = Vec::new();
    let mut request = Vec::new();
    let mut received = 0;
    grpc::write_bytes(&mut subscription, 1, QUEUE.as_bytes());
    grpc::write_number(&mut subscription, 3, WINDOW);
    grpc::write_bytes(&mut request, 1, &subscription);
    while received < load.count {
        call.send(&request);
        call.flush();
        for delivery in grpc::each(call.response(), 1) {
            let body = grpc::each(delivery, 2).flat_map(|message| grpc::each(message, 1)).next();
            assert!(body == Some(bodies.get(received)), "message {received} is wrong");
            received += 1;
        }
        request.clear();
        grpc::write_number(&mut request, 5, received);
    }
}
