//! A far broker that shares no code with the bridge, and a line to it that can be cut.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use crossdock_tests::{TEST_TIMEOUT, eventually};
use rumqttc::{Client, Connection, Event, MqttOptions, Packet, QoS};
use rumqttd::{Config, ConnectionSettings, RouterConfig, ServerSettings};

/// Starts rumqttd with MQTT 3.1.1. It runs until the tests end.
pub(super) fn rumqttd() -> SocketAddr {
    static STARTED: AtomicU16 = AtomicU16::new(0);
    // It cannot say which port it was given, so each test process takes a loopback address of its own.
    let host = Ipv4Addr::from_bits(0x7F80_0000 | std::process::id() & 0x3F_FFFF);
    let listen = SocketAddr::from((host, 19_000 + STARTED.fetch_add(1, SeqCst)));
    let connections = ConnectionSettings {
        connection_timeout_ms: 60_000,
        max_payload_size: 1 << 20,
        max_inflight_count: 100,
        auth: None,
        external_auth: None,
        dynamic_filters: true,
    };
    let server = ServerSettings { name: "far".into(), listen, tls: None, next_connection_delay_ms: 0, connections };
    let router = RouterConfig {
        max_connections: 100,
        max_outgoing_packet_count: 200,
        max_segment_size: 1 << 20,
        max_segment_count: 10,
        ..RouterConfig::default()
    };
    let config = Config { router, v4: Some(HashMap::from([("far".into(), server)])), ..Config::default() };
    thread::spawn(move || rumqttd::Broker::new(config).start().unwrap());
    eventually("rumqttd to listen", || TcpStream::connect(listen).ok());
    listen
}

/// A client of the far broker.
pub(super) struct Visitor(Client, Connection);

impl Visitor {
    pub(super) fn listening(broker: SocketAddr, filter: &str) -> Self {
        let options =
            MqttOptions::new(format!("visitor-{}", fastrand::u64(..)), broker.ip().to_string(), broker.port());
        let (client, connection) = Client::new(options, 100);
        let mut visitor = Self(client, connection);
        visitor.0.subscribe(filter, QoS::AtLeastOnce).unwrap();
        while !matches!(visitor.next(), Event::Incoming(Packet::SubAck(_))) {}
        visitor
    }

    #[track_caller]
    fn next(&mut self) -> Event {
        self.1.recv_timeout(TEST_TIMEOUT).expect("a packet in time").unwrap()
    }

    /// Call it only while no message is on its way to this client.
    pub(super) fn publish(&mut self, topic: &str, text: &str) {
        self.0.publish(topic, QoS::AtLeastOnce, false, text).unwrap();
        while !matches!(self.next(), Event::Outgoing(rumqttc::Outgoing::Publish(_))) {}
    }

    /// The topic and the text of the next message, with a space between them.
    #[track_caller]
    pub(super) fn heard(&mut self) -> String {
        loop {
            if let Event::Incoming(Packet::Publish(message)) = self.next() {
                return format!("{} {}", message.topic, String::from_utf8_lossy(&message.payload));
            }
        }
    }
}

/// A relay to a broker. It starts cut.
pub(super) struct Line {
    pub address: SocketAddr,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    is_up: AtomicBool,
    loses_answers: AtomicBool,
    sockets: Mutex<Vec<TcpStream>>,
}

impl Line {
    pub(super) fn to(broker: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let line = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = line.state.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut sockets = state.sockets.lock().unwrap();
                let Some(far) = state.is_up.load(SeqCst).then(|| TcpStream::connect(broker).ok()).flatten() else {
                    continue;
                };
                for (from, to, is_answer) in [(&near, &far, false), (&far, &near, true)] {
                    let (from, to, state) = (from.try_clone().unwrap(), to.try_clone().unwrap(), state.clone());
                    thread::spawn(move || forward(from, to, || is_answer && state.loses_answers.load(SeqCst)));
                }
                sockets.extend([near, far]);
            }
        });
        line
    }

    pub(super) fn mend(&self) {
        self.state.loses_answers.store(false, SeqCst);
        self.state.is_up.store(true, SeqCst);
    }

    pub(super) fn cut(&self) {
        self.state.is_up.store(false, SeqCst);
        for socket in self.state.sockets.lock().unwrap().drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// From now on, nothing that the broker sends arrives.
    pub(super) fn lose_answers(&self) {
        self.state.loses_answers.store(true, SeqCst);
    }
}

fn forward(mut from: TcpStream, mut to: TcpStream, is_lost: impl Fn() -> bool) {
    let mut chunk = [0; 16 << 10];
    let _ = to.set_nodelay(true);
    while let Ok(len @ 1..) = from.read(&mut chunk)
        && (is_lost() || to.write_all(&chunk[..len]).is_ok())
    {}
    let _ = to.shutdown(Shutdown::Both);
}
