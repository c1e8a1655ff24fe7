//! RabbitMQ's stream protocol, beyond what `conformance/` asks of every protocol.

mod groups;
mod publishing;
mod reading;

use crossdock_tests::Broker;
use crossdock_tests::stream::{StreamClient, data, entry};

fn connect(broker: &Broker) -> StreamClient {
    StreamClient::connect(broker.address("stream"))
}

/// A broker with the stream `events`, and a client whose publisher 0 writes to it.
fn start() -> (Broker, StreamClient) {
    let broker = Broker::start();
    let mut client = connect(&broker);
    client.create("events", &[]).unwrap();
    client.declare_publisher(0, "", "events").unwrap();
    (broker, client)
}

fn entries(texts: impl IntoIterator<Item: AsRef<str>>) -> Vec<Vec<u8>> {
    texts.into_iter().map(|text| entry(data(text.as_ref()))).collect()
}

/// The next messages that [`entries`] has made, with their offsets. It gives credit for each chunk.
#[track_caller]
fn read(client: &mut StreamClient, count: usize) -> Vec<(u64, String)> {
    let mut found = Vec::new();
    while found.len() < count {
        let chunk = client.chunk();
        found.extend((chunk.offset..).zip(chunk.entries().map(|it| String::from_utf8(it[8..].to_vec()).unwrap())));
        client.credit(chunk.subscription, 1);
    }
    found
}

fn texts(found: Vec<(u64, String)>) -> Vec<String> {
    found.into_iter().map(|(_, text)| text).collect()
}

#[test]
fn port_is_open_by_default_only_while_no_listener_is_named() {
    let listens_at = |flags: &[&str]| {
        let printed = crossdock_tests::CommandLine::new(&[&["config", "--json"], flags].concat()).succeed();
        serde_json::from_str::<serde_json::Value>(&printed).unwrap()["stream.listen"]["value"].clone()
    };
    assert_eq!([listens_at(&[]), listens_at(&["--amqp", "5673"])], ["0.0.0.0:5552", "off"]);
}
