//! Times a crowd of clients reconnecting, and a subscription over many retained topics, on any MQTT broker that takes
//! anonymous clients. It leaves sessions and retained messages behind, so give it a broker of its own.
//!
//! ```sh
//! ulimit -n 20000
//! cargo run --release --example crowd -- 127.0.0.1:1883
//! ```

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

const CLIENTS: usize = 10_000;
const TOPICS: usize = 100_000;
const WINDOW: usize = 1000;
const PAYLOAD: [u8; 64] = [b'x'; 64];

fn main() -> io::Result<()> {
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:1883".into());
    timed("connect and subscribe, clean sessions", || crowd(&address, "clean", true))?;
    timed("connect and subscribe, new stored sessions", || crowd(&address, "kept", false))?;
    timed("resume stored sessions", || crowd(&address, "kept", false))?;

    timed("retain at QoS 1", || retain(&address))?;
    timed("fleet/+/state, all topics", || collect(&address, "fleet/+/state", TOPICS))?;
    timed("fleet/50000/#, one topic", || collect(&address, "fleet/50000/#", 1))?;
    timed("+/99999/state, one topic", || collect(&address, "+/99999/state", 1))
}

fn timed<T>(name: &str, step: impl FnOnce() -> io::Result<T>) -> io::Result<()> {
    let start = Instant::now();
    let connections = step()?;
    println!("{:>9.1} ms  {name}", start.elapsed().as_secs_f64() * 1000.0);
    drop(connections);
    // The broker's cleaning up should not count against the next step.
    std::thread::sleep(Duration::from_secs(2));
    Ok(())
}

/// No client waits for another's answer. One whose session is not present subscribes.
fn crowd(address: &str, name: &str, clean: bool) -> io::Result<Vec<TcpStream>> {
    let clients = (0..CLIENTS).map(|number| connect(address, &format!("{name}-{number}"), clean));
    let clients = clients.collect::<io::Result<Vec<_>>>()?;
    let mut subscribing = Vec::new();
    for (number, mut client) in clients.iter().enumerate() {
        if !session_is_present(&mut client)? {
            client.write_all(&packet(0x82, &[&[0, 1], &text(&format!("commands/{number}/#")), &[1]]))?;
            subscribing.push(client);
        }
    }
    subscribing.iter_mut().try_for_each(|client| expect(client, 0x90).map(drop))?;
    Ok(clients)
}

fn retain(address: &str) -> io::Result<()> {
    let mut client = BufReader::new(connect(address, "retainer", true)?);
    session_is_present(&mut client)?;
    for first in (0..TOPICS).step_by(WINDOW) {
        let publish = |offset| {
            let topic = text(&format!("fleet/{}/state", first + offset));
            packet(0x33, &[&topic, &(offset as u16 + 1).to_be_bytes(), &PAYLOAD])
        };
        client.get_mut().write_all(&(0..WINDOW).flat_map(publish).collect::<Vec<_>>())?;
        (0..WINDOW).try_for_each(|_| expect(&mut client, 0x40).map(drop))?;
    }
    Ok(())
}

fn collect(address: &str, filter: &str, count: usize) -> io::Result<()> {
    let mut client = BufReader::with_capacity(1 << 16, connect(address, "collector", true)?);
    session_is_present(&mut client)?;
    client.get_mut().write_all(&packet(0x82, &[&[0, 1], &text(filter), &[0]]))?;
    expect(&mut client, 0x90)?;
    (0..count).try_for_each(|_| expect(&mut client, 0x31).map(drop))
}

fn connect(address: &str, client_id: &str, clean: bool) -> io::Result<TcpStream> {
    let mut client = TcpStream::connect(address)?;
    client.set_nodelay(true)?;
    client.set_read_timeout(Some(Duration::from_secs(60)))?;
    client.write_all(&packet(0x10, &[&text("MQTT"), &[4, u8::from(clean) << 1, 1, 0], &text(client_id)]))?;
    Ok(client)
}

fn session_is_present(client: &mut impl Read) -> io::Result<bool> {
    match expect(client, 0x20)?[..] {
        [flags, 0] => Ok(flags == 1),
        ref refusal => Err(io::Error::other(format!("the broker refused a connection: {refusal:?}"))),
    }
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

/// All packets here are shorter than 128 bytes, so their length takes one byte.
fn packet(first: u8, fields: &[&[u8]]) -> Vec<u8> {
    let body = fields.concat();
    [&[first, body.len() as u8], &body[..]].concat()
}

fn expect(client: &mut impl Read, first: u8) -> io::Result<Vec<u8>> {
    let mut header = [0; 2];
    client.read_exact(&mut header)?;
    if header[0] != first || header[1] > 127 {
        return Err(io::Error::other(format!("expected a packet {first:#04x}, got {header:02x?}")));
    }
    let mut body = vec![0; header[1].into()];
    client.read_exact(&mut body)?;
    Ok(body)
}
