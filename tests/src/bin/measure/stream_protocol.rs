//! Writing and then reading a stream over RabbitMQ's stream protocol.

use std::time::{Duration, Instant};

use crossdock_tests::stream::{CONFIRM, FIRST, StreamClient, data, entry, fields};

use crate::server::Server;

const BODY_LEN: usize = 100;

/// As RabbitMQ's Java client has them by default.
const FRAME_MESSAGES: u64 = 100;
const MAX_UNCONFIRMED: u64 = 10_000;
const CREDIT: u16 = 10;

const WRITE_TIME: Duration = Duration::from_secs(2);

/// Returns how many messages it has written, each with its number at the start of its body.
fn write(client: &mut StreamClient) -> u64 {
    let message = entry(data([b'x'; BODY_LEN]));
    let frame =
        (0..FRAME_MESSAGES).fold(fields().raw([0]).u32(FRAME_MESSAGES as usize), |all, _| all.u64(0).raw(&message));
    let mut frame = fields().u32(4 + frame.0.len()).u16(2).u16(1).raw(frame.0).0;
    let (start, mut sent, mut confirmed) = (Instant::now(), 0, 0);
    loop {
        while sent - confirmed < MAX_UNCONFIRMED && start.elapsed() < WRITE_TIME {
            for entry in frame[13..].chunks_mut(8 + message.len()) {
                entry[..8].copy_from_slice(&sent.to_be_bytes());
                entry.copy_within(..8, entry.len() - BODY_LEN);
                sent += 1;
            }
            client.write(&frame);
        }
        if confirmed == sent {
            return sent;
        }
        confirmed += client.expect(CONFIRM).number(5) & u64::from(u32::MAX);
    }
}

/// Checks each chunk's checksum, and each message's number.
fn read(client: &mut StreamClient, count: u64) {
    let mut next = 0;
    while next < count {
        let chunk = client.chunk();
        client.credit(0, 1);
        for message in chunk.entries() {
            assert!(message[message.len() - BODY_LEN..][..8] == next.to_be_bytes(), "message {next} is wrong");
            next += 1;
        }
    }
}

/// The medians of three rounds, after one to warm up.
fn rates(address: &str) -> [f64; 2] {
    let round = |number: u8| {
        let (mut client, name) = (StreamClient::connect(address), format!("measure-stream-{number}"));
        client.create(&name, &[]).and_then(|()| client.declare_publisher(0, "", &name)).unwrap();
        let start = Instant::now();
        let count = write(&mut client);
        let written = start.elapsed();
        client.subscribe(0, &name, FIRST, CREDIT, &[]).unwrap();
        read(&mut client, count);
        let times = [written, start.elapsed() - written];
        client.delete(&name).unwrap();
        times.map(|time| count as f64 / time.as_secs_f64())
    };
    let [_, rounds @ ..] = [0, 1, 2, 3].map(round);
    [0, 1].map(|which| {
        let mut rates = rounds.map(|round| round[which]);
        rates.sort_by(f64::total_cmp);
        rates[1]
    })
}

/// With the broker on one core. `PEER_STREAM` gives the address of a broker to compare with.
pub(crate) fn stream_protocol(binary: &str) {
    let own = rates(Server::start_on_one_core(binary).address("stream"));
    let peer = std::env::var("PEER_STREAM").ok().map(|address| rates(&address));
    for (which, title) in ["written and confirmed, 100 B", "read from the start"].into_iter().enumerate() {
        crate::rates::print(title, own[which], peer.map(|rates| rates[which]));
    }
}
