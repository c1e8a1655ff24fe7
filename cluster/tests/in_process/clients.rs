//! Helpers to publish and consume, and a background load that checks what it receives.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::sync::Arc;

use crossdock_core::{Broker, Client, ClientInfo, ConsumeOptions, Draft, Event, Outcome, Peer, QueueSpec, Table};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::world::{eventually, in_time};

async fn try_connect(broker: &Broker) -> crossdock_core::Result<Client> {
    let address = "127.0.0.1:1".parse().unwrap();
    let peer = Peer::new(address, address);
    broker.open(broker.log_in("guest", b"guest", &peer).await?, "/", ClientInfo::new("test", peer))
}

pub(crate) async fn connect(broker: &Broker) -> Client {
    try_connect(broker).await.unwrap()
}

pub(crate) async fn declare(broker: &Broker, name: &str, arguments: Table) {
    let mut spec = QueueSpec::new(name);
    spec.durable = true;
    spec.arguments = arguments;
    connect(broker).await.declare_queue(spec).await.unwrap();
}

pub(crate) async fn events(client: &mut Client) -> Vec<Event> {
    let mut events = Vec::new();
    client.flush();
    poll_fn(|cx| client.poll_events(cx, &mut events)).await;
    events
}

fn body(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(128)
}

pub(crate) fn number(message: &crossdock_core::Message) -> u64 {
    let number = u64::from_le_bytes(*message.parts().body.first_chunk().unwrap());
    assert_eq!(message.parts().body, body(number));
    number
}

/// Returns the numbers that were confirmed, or `None` if the client is disconnected.
pub(crate) async fn publish(client: &mut Client, queue: &str, numbers: std::ops::Range<u64>) -> Option<Vec<u64>> {
    let mut unanswered = numbers.end - numbers.start;
    let mut confirmed = Vec::new();
    for number in numbers {
        let body = body(number);
        let mut draft = Draft::new(b"", queue.as_bytes(), &body);
        draft.persistent = true;
        client.publish(&draft, Some(number)).unwrap();
    }
    while unanswered > 0 || client.is_throttled() {
        for event in events(client).await {
            match event {
                Event::Confirmed(run) => {
                    unanswered -= run.end - run.start;
                    confirmed.extend(run);
                }
                Event::Refused(_) => unanswered -= 1,
                _ => return None,
            }
        }
    }
    Some(confirmed)
}

pub(crate) async fn publish_all(broker: &Broker, queue: &str, numbers: std::ops::Range<u64>) {
    let confirmed = in_time("confirms", publish(&mut connect(broker).await, queue, numbers.clone())).await;
    assert_eq!(confirmed, Some(numbers.collect()));
}

/// Reads the numbers of all messages in a queue, and leaves the messages there.
pub(crate) async fn contents(broker: &Broker, queue: &str) -> Vec<u64> {
    let mut client = connect(broker).await;
    let mut found = Vec::new();
    let count = client.find_queue(queue).await.unwrap().ready as usize;
    client.subscribe(queue, ConsumeOptions::default()).await.unwrap();
    while found.len() < count {
        let deliveries = in_time("deliveries", events(&mut client)).await.into_iter();
        found.extend(
            deliveries.filter_map(|it| if let Event::Delivery(it) = it { Some(number(&it.message)) } else { None }),
        );
    }
    drop(client);
    connect(broker).await.find_queue(queue).await.unwrap();
    found
}

/// Publishers and consumers of one queue, and all that they have seen. A number's high bits name its publisher.
#[derive(Default)]
pub(crate) struct Load {
    history: Arc<Mutex<History>>,
    publishers: JoinSet<()>,
    consumers: JoinSet<()>,
    started: u64,
}

#[derive(Default)]
struct History {
    confirmed: BTreeSet<u64>,
    /// How many confirms each node has sent.
    confirms: BTreeMap<u8, u64>,
    consumed: BTreeSet<u64>,
    problems: Vec<String>,
}

pub(crate) const QUEUE: &str = "load";

impl Load {
    /// Starts a publisher and a consumer on a node. Both reconnect when they are disconnected.
    pub(crate) fn start_on(&mut self, node: u8, broker: Broker) {
        self.started += 1;
        self.publishers.spawn(keep_publishing(node, broker.clone(), self.started << 32, self.history.clone()));
        self.consumers.spawn(keep_consuming(broker, self.history.clone()));
    }

    pub(crate) async fn confirms_resume(&self, nodes: &[u8]) {
        for node in nodes {
            let count = || self.history.lock().confirms.get(node).copied().unwrap_or(0);
            let before = count();
            eventually(&format!("confirms on node {node}"), || (count() > before + 30).then_some(())).await;
        }
    }

    /// Checks that every confirmed message was consumed, and that duplicates and reordering were flagged.
    pub(crate) async fn audit(mut self) {
        self.publishers.shutdown().await;
        let is_all_consumed = || {
            let history = self.history.lock();
            history.confirmed.is_subset(&history.consumed).then_some(())
        };
        eventually("every confirmed message", is_all_consumed).await;
        self.consumers.shutdown().await;
        assert_eq!(self.history.lock().problems, [""; 0]);
    }
}

async fn reconnect(broker: &Broker) -> Client {
    loop {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        if let Ok(client) = try_connect(broker).await {
            return client;
        }
    }
}

async fn keep_publishing(node: u8, broker: Broker, mut next: u64, history: Arc<Mutex<History>>) {
    loop {
        let mut client = reconnect(&broker).await;
        loop {
            next += 10;
            let Some(confirmed) = publish(&mut client, QUEUE, next - 10..next).await else { break };
            *history.lock().confirms.entry(node).or_default() += confirmed.len() as u64;
            history.lock().confirmed.extend(confirmed);
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    }
}

async fn keep_consuming(broker: Broker, history: Arc<Mutex<History>>) {
    'connection: loop {
        let mut client = reconnect(&broker).await;
        let mut options = ConsumeOptions::default();
        let mut latest = BTreeMap::new();
        options.prefetch = 20;
        if client.subscribe(QUEUE, options).await.is_err() {
            continue;
        }
        loop {
            for event in events(&mut client).await {
                let Event::Delivery(delivery) = event else { continue 'connection };
                let number = number(&delivery.message);
                let mut history = history.lock();
                let is_repeat = !history.consumed.insert(number);
                if !delivery.redelivered && (is_repeat || latest.insert(number >> 32, number) > Some(number)) {
                    history.problems.push(format!("{number:#x} is out of order or a repeat, and not flagged"));
                }
                client.settle(delivery.lease, Outcome::Ack);
            }
        }
    }
}
