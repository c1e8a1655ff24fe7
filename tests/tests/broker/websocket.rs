//! WebSocket as a transport.

use std::io::{Read, Write};
use std::net::TcpStream;

use crossdock_tests::{Broker, Settings};
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, Message, WebSocket};

use crate::support::api::{Api, PASSWORD};
use crate::support::pki::Authority;
use crate::support::stomp::{CONNECT, Stomp, dial, frame};

fn settings() -> Settings {
    Settings::default().env("CROSSDOCK_STOMP__LISTEN_WS", "127.0.0.1:0")
}

/// With the subprotocol that the broker chose.
fn open<S: Read + Write>(stream: S, offered: &[&str]) -> (WebSocket<S>, Option<String>) {
    let request = ClientRequestBuilder::new("ws://localhost/ws?token=1".parse().unwrap());
    let request = offered.iter().fold(request, |request, &name| request.with_sub_protocol(name));
    let Ok((socket, response)) = tungstenite::client(request, stream) else { panic!("the handshake failed") };
    (socket, response.headers().get("sec-websocket-protocol").map(|name| name.to_str().unwrap().to_owned()))
}

fn log_in<S: Read + Write>(stream: S) -> WebSocket<S> {
    let (mut socket, _) = open(stream, &[]);
    socket.send(CONNECT.into()).unwrap();
    assert!(next_text(&mut socket).starts_with("CONNECTED\n"));
    socket
}

fn stomp(broker: &Broker) -> WebSocket<TcpStream> {
    log_in(dial(broker, "stomp+ws"))
}

#[track_caller]
fn next_text<S: Read + Write>(socket: &mut WebSocket<S>) -> String {
    match socket.read().unwrap() {
        Message::Text(text) => text.to_string(),
        other => panic!("{other:?} came, where text was due"),
    }
}

#[track_caller]
fn assert_closed<S: Read + Write>(socket: &mut WebSocket<S>, code: CloseCode) {
    let message = socket.read().unwrap();
    assert!(matches!(&message, Message::Close(Some(close)) if close.code == code), "{message:?}");
}

fn http_answer(broker: &Broker, listener: &str, request: &str) -> String {
    let mut socket = dial(broker, listener);
    let mut answer = String::new();
    socket.write_all(request.as_bytes()).unwrap();
    socket.read_to_string(&mut answer).unwrap();
    answer
}

fn upgrade(path: &str) -> String {
    format!(
        "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: MDEyMzQ1Njc4OWFiY2RlZg==\r\n\r\n"
    )
}

#[test]
fn newest_stomp_subprotocol_is_chosen() {
    let broker = Broker::start_with(settings());
    let chosen = |offered| open(dial(&broker, "stomp+ws"), offered).1;
    assert_eq!(chosen(&["v10.stomp", "v12.stomp", "v11.stomp"]).as_deref(), Some("v12.stomp"));
    assert_eq!(chosen(&["chat", "v11.stomp"]).as_deref(), Some("v11.stomp"));
    assert_eq!(chosen(&[]), None);
}

#[test]
fn each_stomp_frame_is_one_message_and_text_only_if_it_is_utf_8() {
    let broker = Broker::start_with(settings());
    let bodies = ["é\0\n\n".into(), vec![0xff, 0], "世".repeat(400_000).into_bytes(), Vec::new()];
    let mut sender = Stomp::connect(&broker);
    for body in bodies.iter() {
        sender.call("SEND\ndestination:/queue/q", body);
    }

    let mut socket = stomp(&broker);
    socket.send("SUBSCRIBE\nid:1\ndestination:/queue/q\n\n\0".into()).unwrap();
    for body in bodies {
        let message = socket.read().unwrap();
        assert_eq!(message.is_text(), str::from_utf8(&body).is_ok());
        let bytes = message.into_data();
        assert!(bytes.starts_with(b"MESSAGE\n") && bytes.ends_with(&frame("", &body)));
    }
}

#[test]
fn frames_from_the_client_may_be_cut_anywhere() {
    let broker = Broker::start_with(settings());
    let mut socket = stomp(&broker);
    let frames = [frame("SEND\ndestination:/queue/q", "a"), frame("SEND\ndestination:/queue/q\nreceipt:r", "b")];
    for piece in frames.concat().chunks(7) {
        socket.write(Message::binary(piece.to_vec())).unwrap();
        socket.write(Message::binary(Vec::new())).unwrap();
    }
    socket.flush().unwrap();
    assert_eq!(next_text(&mut socket), "RECEIPT\nreceipt-id:r\n\n\0");
}

#[test]
fn ping_and_close_are_answered_and_what_came_before_the_close_counts() {
    let broker = Broker::start_with(settings());
    let mut socket = stomp(&broker);
    socket.send(Message::Ping("there?".into())).unwrap();
    assert_eq!(socket.read().unwrap(), Message::Pong("there?".into()));
    socket.write(frame("SEND\ndestination:/queue/q", "last").into()).unwrap();
    socket.close(None).unwrap();
    assert!(socket.read().unwrap().is_close());

    let mut reader = Stomp::connect(&broker);
    reader.subscribe("/queue/q");
    reader.message("last");
}

#[test]
fn error_frame_comes_before_the_close() {
    let broker = Broker::start_with(settings());
    let mut socket = stomp(&broker);
    socket.send("SHOUT\n\n\0".into()).unwrap();
    assert!(next_text(&mut socket).starts_with("ERROR\n"));
    assert_closed(&mut socket, CloseCode::Normal);
}

#[test]
fn oversized_message_is_refused_as_soon_as_it_is_announced() {
    let broker = Broker::start_with(settings());
    let mut socket = stomp(&broker);
    socket.get_mut().write_all(&[&[0x82, 0xff][..], &(1u64 << 40).to_be_bytes(), &[0; 4]].concat()).unwrap();
    assert_closed(&mut socket, CloseCode::Size);
}

#[test]
fn large_message_is_taken_only_after_the_login() {
    let broker = Broker::start_with(settings());
    let large = frame("SEND\ndestination:/queue/q\nreceipt:r", vec![1; 2 << 20]);
    let (mut stranger, _) = open(dial(&broker, "stomp+ws"), &[]);
    let _ = stranger.send([CONNECT.as_bytes(), &large].concat().into());
    assert!(!stranger.read().is_ok_and(|message| message.is_text()));

    let mut socket = stomp(&broker);
    socket.send(large.into()).unwrap();
    assert!(next_text(&mut socket).starts_with("RECEIPT\n"));
}

#[test]
fn other_requests_get_an_http_status() {
    let broker = Broker::start_with(settings());
    assert!(http_answer(&broker, "stomp+ws", "GET /ws HTTP/1.1\r\nHost: x\r\n\r\n").starts_with("HTTP/1.1 426"));
}

#[test]
fn it_runs_over_tls() {
    let authority = Authority::new();
    let broker = Broker::start_with(authority.settings().env("CROSSDOCK_STOMP__LISTEN_WSS", "127.0.0.1:0"));
    let mut socket = log_in(authority.client(None).dial(&broker, "stomp+wss"));
    socket.send("DISCONNECT\nreceipt:bye\n\n\0".into()).unwrap();
    assert_eq!(next_text(&mut socket), "RECEIPT\nreceipt-id:bye\n\n\0");
    assert_closed(&mut socket, CloseCode::Normal);
}

#[test]
fn mqtt_travels_in_binary_messages_under_its_subprotocol() {
    let broker = Broker::start_with(Settings::default().env("CROSSDOCK_MQTT__LISTEN_WS", "127.0.0.1:0"));
    assert!(http_answer(&broker, "mqtt+ws", &upgrade("/ws")).starts_with("HTTP/1.1 400"));
    let (mut socket, chosen) = open(dial(&broker, "mqtt+ws"), &["mqttv3.1", "mqtt"]);
    assert_eq!(chosen.as_deref(), Some("mqtt"));
    for piece in b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0".chunks(5) {
        socket.send(piece.into()).unwrap();
    }
    assert_eq!(socket.read().unwrap(), Message::binary(&b"\x20\x02\0\0"[..]));
    socket.send("text".into()).unwrap();
    assert_closed(&mut socket, CloseCode::Unsupported);
}

fn open_from<S: Read + Write>(stream: S, path: &str, origin: &str, subprotocol: &str) -> WebSocket<S> {
    let request = ClientRequestBuilder::new(format!("ws://localhost{path}").parse().unwrap());
    let request = request.with_header("Origin", origin).with_sub_protocol(subprotocol);
    let Ok((socket, _)) = tungstenite::client(request, stream) else { panic!("the handshake failed") };
    socket
}

fn is_let_in_by_stomp<S: Read + Write>(stream: S, origin: &str, login: &str) -> bool {
    let mut socket = open_from(stream, "/stomp/websocket", origin, "v12.stomp");
    socket.send(format!("CONNECT\naccept-version:1.2\n{login}\n\0").into()).unwrap();
    next_text(&mut socket).starts_with("CONNECTED\n")
}

#[test]
fn page_of_another_site_is_never_guest() {
    let broker = Broker::start_with(settings().env("CROSSDOCK_MQTT__LISTEN_WS", "127.0.0.1:0"));
    Api::of(&broker).add_user("app", "");
    for (origin, is_own) in [("http://localhost:3000", true), ("https://elsewhere.example", false), ("null", false)] {
        let by_stomp = |login: &str| is_let_in_by_stomp(dial(&broker, "stomp+ws"), origin, login);
        assert_eq!([by_stomp(""), by_stomp("login:guest\npasscode:guest\n")], [is_own; 2], "{origin}");
        assert!(by_stomp(&format!("login:app\npasscode:{PASSWORD}\n")), "{origin}");

        let mut socket = open_from(dial(&broker, "mqtt+ws"), "/mqtt", origin, "mqtt");
        socket.send(b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0"[..].into()).unwrap();
        assert_eq!(socket.read().unwrap().into_data()[3] == 0, is_own, "{origin}");
    }
}

#[test]
fn page_of_another_site_cannot_use_the_browsers_certificate() {
    let authority = Authority::new();
    let settings = authority.settings().env("CROSSDOCK_STOMP__LISTEN_WSS", "127.0.0.1:0");
    let broker = Broker::start_with(
        settings
            .env("CROSSDOCK_TLS__CLIENT_CA", authority.path("ca.pem").display())
            .env("CROSSDOCK_TLS__USER_FROM", "common_name"),
    );
    let api = Api::of(&broker);
    api.add_user("ada", "");
    let client = authority.client(Some(&authority.issue("ada", "client", 2)));
    assert!(is_let_in_by_stomp(client.dial(&broker, "stomp+wss"), "https://localhost", ""));
    assert!(!is_let_in_by_stomp(client.dial(&broker, "stomp+wss"), "https://elsewhere.example", ""));
}

#[test]
fn large_stomp_frame_is_one_message_too() {
    let broker = Broker::start_with(settings());
    let mut socket = stomp(&broker);
    let body = "aé".repeat(200_000);
    socket.send(Message::text("SUBSCRIBE\nid:1\ndestination:/queue/jobs\n\n\0")).unwrap();
    for _ in 0..2 {
        socket.send(Message::text(format!("SEND\ndestination:/queue/jobs\n\n{body}\0"))).unwrap();
    }
    for _ in 0..2 {
        let text = next_text(&mut socket);
        assert!(text.starts_with("MESSAGE\n") && text.ends_with(&format!("\n\n{body}\0")));
    }
    assert_eq!(crate::memory::used(&broker, "incoming"), 0);
}
