//! TLS, client certificates, and changing certificates while the broker runs.

use std::fs;
use std::io::{Read, Write};

use crossdock_tests::{Broker, Settings, eventually};

use crate::configuration::assert_refused;
use crate::support::pki::{Authority, TlsClient, TlsStream};
use crate::support::stomp::{CONNECT, Stomp, dial};
use crate::support::wire::{GREETING, method};

const ANONYMOUS: &str = "CONNECT\naccept-version:1.2\n\n\0";

fn verifying(authority: &Authority) -> Settings {
    authority.settings().env("CROSSDOCK_TLS__CLIENT_CA", authority.path("ca.pem").display())
}

fn log_in(broker: &Broker, client: &TlsClient, connect: &str) -> Stomp<TlsStream> {
    let mut stomp = Stomp::over(client.dial(broker, "stomp+tls"));
    stomp.write(connect);
    stomp
}

fn amqp_exchange(stream: &mut TlsStream, request: &[u8]) -> Option<Vec<u8>> {
    let mut header = [0; 7];
    stream.write_all(request).and_then(|()| stream.read_exact(&mut header)).ok()?;
    let mut payload = vec![0; u32::from_be_bytes(header[3..].try_into().unwrap()) as usize + 1];
    stream.read_exact(&mut payload).unwrap();
    Some(payload)
}

/// The first frame that an AMQP client gets, or `None` if the handshake fails.
fn amqp_start(broker: &Broker, client: &TlsClient) -> Option<String> {
    amqp_exchange(&mut client.dial(broker, "amqp+tls"), GREETING).map(|start| String::from_utf8_lossy(&start).into())
}

fn shown_certificate(broker: &Broker, authority: &Authority) -> Vec<u8> {
    let mut stomp = log_in(broker, &authority.client(None), CONNECT);
    stomp.expect("CONNECTED");
    stomp.stream.get_ref().conn.peer_certificates().unwrap()[0].to_vec()
}

fn reload(broker: &mut Broker, outcome: &str) {
    let before = broker.log().len();
    broker.hang_up();
    eventually(outcome, || broker.log()[before..].contains(outcome).then_some(()));
}

#[test]
fn large_messages_cross_between_tls_and_plain_clients() {
    let authority = Authority::new();
    let broker = Broker::start_with(authority.settings());
    let mut secure = log_in(&broker, &authority.client(None), CONNECT);
    let mut plain = Stomp::connect(&broker);
    let body: Vec<u8> = (0..3_000_000).map(|index| (index % 251) as u8).collect();
    secure.expect("CONNECTED");
    secure.subscribe("/queue/in");
    plain.subscribe("/queue/out");

    plain.call("SEND\ndestination:/queue/in", &body);
    assert!(secure.expect("MESSAGE").body == body);
    secure.call("SEND\ndestination:/queue/out", &body);
    assert!(plain.expect("MESSAGE").body == body);
}

#[test]
fn only_certificates_of_the_authority_get_in() {
    let authority = Authority::new();
    let broker = Broker::start_with(verifying(&authority));
    let known = authority.issue("meter", "m", 2);
    let stranger = Authority::new().issue("meter", "m", 2);
    assert!(amqp_start(&broker, &authority.client(Some(&known))).unwrap().contains("EXTERNAL"));
    assert_eq!(amqp_start(&broker, &authority.client(Some(&stranger))), None);
    assert_eq!(amqp_start(&broker, &authority.client(None)), None);
}

#[test]
fn optional_certificate_may_be_missing_but_not_false() {
    let authority = Authority::new();
    let broker = Broker::start_with(verifying(&authority).env("CROSSDOCK_TLS__REQUIRE_CLIENT_CERTIFICATE", false));
    assert!(!amqp_start(&broker, &authority.client(None)).unwrap().contains("EXTERNAL"));
    assert_eq!(amqp_start(&broker, &authority.client(Some(&Authority::new().issue("guest", "m", 2)))), None);
}

#[test]
fn certificate_names_the_user() {
    let authority = Authority::new();
    let meter = authority.client(Some(&authority.issue("meter, 7", "m7.example", 2)));
    for (source, user) in
        [("distinguished_name", "'CN=meter\\, 7,O=Acme'"), ("common_name", "'meter, 7'"), ("san_dns", "'m7.example'")]
    {
        let broker = Broker::start_with(verifying(&authority).env("CROSSDOCK_TLS__USER_FROM", source));
        log_in(&broker, &meter, ANONYMOUS).error(user);
        log_in(&broker, &meter, CONNECT).expect("CONNECTED");
    }
}

#[test]
fn certificate_logs_in_without_a_password() {
    const TUNE: [u8; 4] = [0, 10, 0, 30];
    let authority = Authority::new();
    let settings = verifying(&authority).env("CROSSDOCK_ADMIN__USER", "CN=meter,O=Acme");
    let broker = Broker::start_with(settings.env("CROSSDOCK_ADMIN__PASSWORD", "unused"));
    let meter = authority.client(Some(&authority.issue("meter", "m", 2)));
    log_in(&broker, &meter, ANONYMOUS).expect("CONNECTED");

    let mut amqp = meter.dial(&broker, "amqp+tls");
    amqp_exchange(&mut amqp, GREETING).unwrap();
    let answer = amqp_exchange(&mut amqp, &method!(0, Connection::StartOk { mechanism: "EXTERNAL" }));
    assert_eq!(answer.unwrap()[..4], TUNE);
}

#[test]
fn hangup_takes_up_a_new_certificate_and_keeps_the_old_one_over_a_broken_one() {
    let authority = Authority::new();
    let mut broker = Broker::start_with(authority.settings());
    let first = shown_certificate(&broker, &authority);
    let mut open = log_in(&broker, &authority.client(None), CONNECT);
    open.expect("CONNECTED");

    authority.write("key.pem", authority.issue("other", "localhost", 9).key.serialize_pem());
    reload(&mut broker, "keeping the previous");
    assert_eq!(shown_certificate(&broker, &authority), first);

    let renewed = authority.renew_broker();
    reload(&mut broker, "reloaded");
    assert_eq!(shown_certificate(&broker, &authority), **renewed.certificate.der());
    open.send("/queue/q", &["still here"]);
}

#[test]
fn changed_files_are_noticed_without_a_signal() {
    let authority = Authority::new();
    let broker = Broker::start_with(authority.settings());
    let renewed = authority.renew_broker();
    eventually("the reload", || broker.log().contains("reloaded").then_some(()));
    assert_eq!(shown_certificate(&broker, &authority), **renewed.certificate.der());
}

#[test]
fn revoked_certificate_cannot_resume_its_session() {
    let authority = Authority::new();
    authority.revoke(99);
    let list = authority.path("revoked.pem");
    let mut broker = Broker::start_with(verifying(&authority).env("CROSSDOCK_TLS__REVOCATION_LIST", list.display()));
    let [lost, other] = [2, 3].map(|serial| authority.client(Some(&authority.issue("meter", "m", serial))));
    let is_served = |broker: &Broker, client: &TlsClient| {
        let mut stream = client.dial(broker, "stomp+tls");
        stream.write_all(CONNECT.as_bytes()).and_then(|()| stream.read_exact(&mut [0])).is_ok()
    };
    assert!(is_served(&broker, &lost));

    authority.revoke(2);
    reload(&mut broker, "reloaded");
    assert_eq!([&lost, &other].map(|client| is_served(&broker, client)), [false, true]);
}

#[test]
fn stalled_and_plain_clients_are_dropped() {
    let authority = Authority::new();
    let broker = Broker::start_with(authority.settings().env("CROSSDOCK_LIMITS__HANDSHAKE_TIMEOUT", "200ms"));
    for start in [&b""[..], b"\x16\x03\x01", GREETING] {
        let mut socket = dial(&broker, "amqp+tls");
        let mut answer = Vec::new();
        socket.write_all(start).unwrap();
        socket.read_to_end(&mut answer).unwrap();
        assert!(answer.is_empty() || answer[0] == 0x15, "not an alert: {answer:?}");
    }
}

#[test]
fn hangup_without_tls_is_harmless() {
    let mut broker = Broker::start();
    broker.hang_up();
    Stomp::connect(&broker).send("/queue/q", &["alive"]);
}

#[test]
fn one_file_from_windows_may_hold_key_and_certificate() {
    let authority = Authority::new();
    let holder = authority.renew_broker();
    let both = format!("\u{feff}{}{}", holder.key.serialize_pem(), holder.certificate.pem()).replace('\n', "\r\n");
    for file in ["key.pem", "certificate.pem"] {
        authority.write(file, &both);
    }
    assert_eq!(shown_certificate(&Broker::start_with(authority.settings()), &authority), **holder.certificate.der());
}

#[test]
fn unusable_settings_stop_the_start() {
    let authority = Authority::new();
    assert_refused(Settings::default().env("CROSSDOCK_AMQP__LISTEN_TLS", 0), &["amqp.listen_tls", "tls.certificate"]);
    assert_refused(authority.settings().env("CROSSDOCK_TLS__USER_FROM", "common_name"), &["tls.client_ca"]);
    assert_refused(
        authority.settings().env("CROSSDOCK_TLS__CLIENT_CA", "absent.pem"),
        &["tls.client_ca", "absent.pem"],
    );

    authority.write("key.pem", authority.issue("other", "localhost", 9).key.serialize_pem());
    assert_refused(authority.settings(), &["tls.key", "tls.certificate"]);
    let key = fs::read_to_string(authority.path("key.pem")).unwrap();
    authority.write("key.pem", key.replace("PRIVATE KEY", "ENCRYPTED PRIVATE KEY"));
    assert_refused(authority.settings(), &["tls.key", "unencrypted"]);
}

#[test]
fn mqtt_and_the_http_api_are_served_too() {
    let authority = Authority::new();
    let settings = authority.settings().env("CROSSDOCK_MQTT__LISTEN_TLS", "127.0.0.1:0");
    let broker = Broker::start_with(settings.env("CROSSDOCK_HTTP__LISTEN_TLS", "127.0.0.1:0"));
    let whoami = b"GET /api/whoami HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n";
    let exchanges: [(_, &[u8], &[u8]); 2] =
        [("mqtt+tls", b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0", b"\x20\x02\0\0"), ("http+tls", whoami, b"HTTP/1.1 200")];
    for (listener, request, expected) in exchanges {
        let mut stream = authority.client(None).dial(&broker, listener);
        let mut answer = vec![0; expected.len()];
        stream.write_all(request).and_then(|()| stream.read_exact(&mut answer)).unwrap();
        assert_eq!(answer, expected);
    }
}

/// The size of the last record that the broker sends before it waits for the client's Finished.
fn last_record_of_the_handshake(stream: &mut TlsStream) -> usize {
    stream.conn.write_tls(&mut stream.sock).unwrap();
    loop {
        let mut record = vec![0; 5];
        stream.sock.read_exact(&mut record).unwrap();
        record.resize(5 + usize::from(u16::from_be_bytes([record[3], record[4]])), 0);
        stream.sock.read_exact(&mut record[5..]).unwrap();
        stream.conn.read_tls(&mut &record[..]).unwrap();
        stream.conn.process_new_packets().unwrap();
        if !stream.conn.is_handshaking() {
            return record.len();
        }
    }
}

#[test]
fn finished_has_a_record_of_its_own_as_the_java_client_needs() {
    // The record's header, the message's, a SHA-384 hash, the content type and the tag.
    const FINISHED_ALONE: usize = 5 + 4 + 48 + 1 + 16;
    let authority = Authority::new();
    let holder = authority.issue("guest", "client", 2);
    for (settings, holder) in [(authority.settings(), None), (verifying(&authority), Some(&holder))] {
        let broker = Broker::start_with(settings);
        let client = authority.client(holder);
        // The Java client cannot read a session ticket either.
        for _ in 0..2 {
            let mut stream = client.dial(&broker, "amqp+tls");
            assert_eq!(last_record_of_the_handshake(&mut stream), FINISHED_ALONE);
            assert!(amqp_exchange(&mut stream, GREETING).is_some());
            assert_eq!(stream.conn.tls13_tickets_received(), 0);
        }
    }
}
