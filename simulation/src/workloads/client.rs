//! What the workloads do through the core's client.

use std::future::poll_fn;
use std::time::Duration;

use crossdock_core::{
    Binding, Broker, Client, ClientInfo, ConsumeOptions, Destination, Draft, Event, Peer, QueueSpec, Table, Value,
};

use super::Host;
use crate::facts::{self, Time};
use crate::ledger::{self, Id, Ledger};
use crate::world::PATIENCE;

/// Sleeps for about this long.
pub async fn rest(millis: Time) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(millis / 2..=millis * 3 / 2))).await;
}

pub async fn connect(broker: &Broker) -> Client {
    let address = ([127, 0, 0, 1], 1).into();
    loop {
        rest(20).await;
        if let Ok(client) = broker.open_internal("/", ClientInfo::new("simulation", Peer::new(address, address))) {
            return client;
        }
    }
}

pub fn durable(name: &str, arguments: &[(&str, Value)]) -> QueueSpec {
    let mut spec = QueueSpec::new(name);
    spec.durable = true;
    spec.arguments = arguments.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect();
    spec
}

/// Queues that are declared one after the other are in different shards.
pub async fn declare(client: &mut Client, names: &[&str]) {
    for name in names {
        client.declare_queue(durable(name, &[])).await.unwrap();
    }
}

/// Declares a queue that gets a copy of all that is published to the MQTT topic of its name.
pub async fn declare_for_mqtt(client: &mut Client, name: &str) {
    declare(client, &[name]).await;
    let destination = Destination::Queue(name.into());
    let binding = Binding { source: "amq.topic".into(), destination, key: name.into(), arguments: Table::new() };
    client.bind(binding).await.unwrap();
}

pub async fn subscribe(client: &mut Client, queue: &str, prefetch: u32) -> Option<()> {
    let mut options = ConsumeOptions::default();
    options.prefetch = prefetch;
    client.subscribe(queue, options).await.ok().map(drop)
}

pub async fn events(client: &mut Client) -> Vec<Event> {
    let mut events = Vec::new();
    client.flush();
    poll_fn(|cx| client.poll_events(cx, &mut events)).await;
    events
}

pub fn persistent<'a>(queue: &'a str, body: &'a [u8]) -> Draft<'a> {
    let mut draft = Draft::new(b"", queue.as_bytes(), body);
    draft.persistent = true;
    draft
}

/// Publishes a message about once in each `interval`, without waiting for the confirms. It never sends one twice.
pub async fn keep_publishing(host: &Host, queue: &'static str, ledger: &Ledger, interval: Time) {
    'connection: while !facts::is_ending() {
        let mut client = connect(&host.broker).await;
        let mut due = Box::pin(rest(interval));
        loop {
            let events = tokio::select! {
                events = events(&mut client) => events,
                () = &mut due => {
                    due = Box::pin(rest(interval));
                    if !facts::is_ending() && !client.is_throttled() {
                        let id = ledger.next_id();
                        client.publish(&persistent(queue, &ledger::body(id)), Some(id)).unwrap();
                    }
                    continue;
                }
            };
            for event in events {
                match event {
                    Event::Confirmed(ids) => ids.for_each(|id| {
                        ledger.confirm(id);
                        let sent_at = ledger.sent_at(id);
                        facts::with(|facts| facts.served.insert((host.process.node, queue), sent_at));
                    }),
                    Event::Refused(_) => {}
                    _ => continue 'connection,
                }
            }
        }
    }
}

/// The bodies of all that a queue holds, in order.
pub async fn bodies_in(client: &mut Client, queue: &str) -> Vec<Vec<u8>> {
    let count = client.find_queue(queue).await.unwrap().ready as usize;
    let mut found = Vec::new();
    subscribe(client, queue, 0).await.unwrap();
    while found.len() < count {
        for event in events(client).await {
            let Event::Delivery(delivery) = event else { panic!("{queue}: {event:?}") };
            found.push(delivery.message.parts().body.to_vec());
        }
    }
    found
}

pub async fn ids_in(client: &mut Client, queue: &str) -> Vec<Id> {
    bodies_in(client, queue).await.iter().map(|body| ledger::id_in(body)).collect()
}

pub async fn until_empty(client: &mut Client, queue: &str) {
    let deadline = facts::now() + PATIENCE;
    while client.find_queue(queue).await.unwrap().ready > 0 {
        assert!(facts::now() < deadline, "{queue}: it does not drain");
        rest(100).await;
    }
    // What has left the queue may be on its way.
    rest(1000).await;
}

/// Waits for `problem` to go away.
pub async fn eventually(place: &str, problem: impl Fn() -> Option<String>) {
    let deadline = facts::now() + PATIENCE;
    while let Some(problem) = problem() {
        assert!(facts::now() < deadline, "{place}: {problem}");
        rest(100).await;
    }
}
