use std::io::{self, Read, Write};
use std::net::TcpStream;

use crossdock_tests::{Broker, Settings};
use fe2o3_amqp_types::definitions::Role;
use fe2o3_amqp_types::primitives::{Symbol, Value};
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, WebSocket};

use super::{assert_refused, start};
use crate::support::amqp10::{Amqp10, encode, message};
use crate::support::pki::Authority;
use crate::support::stomp::dial;
use crate::support::table;

/// A WebSocket as a stream of bytes.
struct Bytes(WebSocket<TcpStream>, io::Cursor<Vec<u8>>);

impl Read for Bytes {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.1.position() == self.1.get_ref().len() as u64 {
            self.1 = io::Cursor::new(self.0.read().map_err(io::Error::other)?.into_data().into());
        }
        self.1.read(into)
    }
}

impl Write for Bytes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes.to_vec().into()).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes one byte at a time.
struct Trickle(TcpStream);

impl Read for Trickle {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into)
    }
}

impl Write for Trickle {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(&bytes[..1])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn echo(mut client: Amqp10) {
    let sender = client.sender("echo").unwrap();
    client.publish(sender, &message("hello")).unwrap();
    let receiver = client.receiver("echo", 1).unwrap();
    assert_eq!(client.receive(receiver).text(), "hello");
}

#[test]
fn it_works_over_websocket_and_in_single_bytes_and_names_the_product_that_is_set() {
    let settings = Settings::default().env("CROSSDOCK_AMQP__LISTEN_WS", "127.0.0.1:0");
    let broker = Broker::start_with(settings.env("CROSSDOCK_AMQP__PRODUCT", "RabbitMQ"));
    let request = ClientRequestBuilder::new("ws://localhost/ws".parse().unwrap()).with_sub_protocol("amqp");
    let Ok((socket, _)) = tungstenite::client(request, dial(&broker, "amqp+ws")) else { panic!("no WebSocket") };
    let client = Amqp10::log_in(Bytes(socket, Default::default()), "ANONYMOUS", "", |_| ()).unwrap();
    let properties = client.open.clone().unwrap().properties.unwrap();
    assert_eq!(properties.get(&Symbol::from("product")), Some(&Value::from("RabbitMQ")));
    echo(client);
    echo(Amqp10::log_in(Trickle(dial(&broker, "amqp")), "PLAIN", "\0guest\0guest", |_| ()).unwrap());
}

#[test]
fn certificate_logs_in_only_where_there_is_one() {
    let authority = Authority::new();
    let settings = authority.settings().env("CROSSDOCK_TLS__CLIENT_CA", authority.path("ca.pem").display());
    let settings = settings.env("CROSSDOCK_ADMIN__USER", "CN=meter,O=Acme").env("CROSSDOCK_ADMIN__PASSWORD", "unused");
    let broker = Broker::start_with(settings);
    let meter = authority.client(Some(&authority.issue("meter", "m", 2)));
    echo(Amqp10::log_in(meter.dial(&broker, "amqp+tls"), "EXTERNAL", "", |_| ()).unwrap());
    assert_refused(Amqp10::log_in(dial(&broker, "amqp"), "EXTERNAL", "", |_| ()), "SASL Auth");
}

#[test]
fn missing_vhost_and_impossible_limits_are_named() {
    let broker = Broker::start();
    let open = |change: fn(&mut _)| Amqp10::log_in(dial(&broker, "amqp"), "ANONYMOUS", "", change);
    assert_refused(open(|open| open.hostname = Some("vhost:nowhere".into())), "amqp:not-allowed: no vhost 'nowhere'");
    assert_refused(open(|open| open.max_frame_size.0 = 511), "at least 512");
}

#[test]
fn bad_input_ends_no_more_than_it_must() {
    let (broker, old, mut client) = start(table! {});
    let sender = client.sender("/queues/jobs").unwrap();
    assert_refused(client.sender("/queues/none"), "amqp:not-found");
    assert_refused(client.sender("/nonsense/jobs"), "amqp:invalid-field");
    assert_refused(client.attach(Role::Receiver, Some("/exchanges/amq.topic"), |_| ()), "amqp:invalid-field");
    let answer = client.transfer(sender, &encode(&message("cut short"))[..12], None).unwrap();
    assert!(format!("{answer:?}").contains("DecodeError"), "{answer:?}");
    client.publish(sender, &message("whole")).unwrap();

    for (frame, condition) in [
        (&b"\0\x10\0\0\x02\0\0\0"[..], "framing-error: a frame has 1048576 bytes, and the limit is 131072"),
        (b"\0\0\0\x0c\x02\0\0\0\0\x53\x14\x45", "amqp:decode-error"),
        (b"\0\0\0\x0c\x02\0\0\x07\0\x53\x17\x45", "channel 7 has no session"),
        (b"\0\0\0\x10\x02\0\0\0\0\x53\x14\xc0\x03\x01\x52\x09", "amqp:session:unattached-handle"),
    ] {
        let mut other = Amqp10::connect(&broker);
        other.write(frame);
        assert_refused(other.until(|_| None::<()>), condition);
    }
    client.publish(sender, &message("after")).unwrap();
    assert_eq!(old.drain("jobs"), ["whole", "after"]);
}
