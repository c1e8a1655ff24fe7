//! What AMQP 1.0 and the stream protocol ask of a stream. A named publisher's messages are stored once and in order, a
//! reader gets no more than its credit, and two single active consumers never read at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use crossdock_core::streams::Activity;
use crossdock_core::{Client, ConsumeOptions, Credit, Event, StreamOffset};
use parking_lot::Mutex;

use super::client::{connect, events, eventually, persistent, rest};
use super::{Host, Workload};
use crate::facts::{self, NodeId, Process, Time};

const STREAM: &str = "numbered";

#[derive(Default)]
pub struct Streams {
    /// For each node's publisher, how many of its messages are confirmed.
    confirmed: Mutex<BTreeMap<NodeId, u64>>,
    /// The publisher and the id at each offset that a reader has seen.
    seen: Mutex<Vec<(NodeId, u64)>>,
    /// The single active consumer, and since when it is connected.
    active: Mutex<Option<(Process, Time)>>,
}

#[async_trait]
impl Workload for Streams {
    async fn declare(&self, client: &mut Client) {
        client.streams().create(STREAM, Default::default()).await.unwrap();
    }

    async fn run_on(self: Arc<Self>, host: Host) {
        tokio::join!(
            async {
                while !facts::is_ending() {
                    self.write(connect(&host.broker).await, host.process.node).await;
                }
            },
            async {
                loop {
                    self.read(connect(&host.broker).await).await;
                }
            },
            async {
                loop {
                    self.take_turns(connect(&host.broker).await, host.process).await;
                }
            },
        );
    }

    async fn audit(&self, _: &mut Client) {
        let unread = || {
            let seen = self.seen.lock();
            let is_missing = |&(&node, &count): &(&NodeId, &u64)| count > 0 && !seen.contains(&(node, count - 1));
            self.confirmed.lock().iter().find(is_missing).map(|lost| format!("confirmed messages are lost: {lost:?}"))
        };
        eventually(STREAM, unread).await;
        let mut next_ids = BTreeMap::<_, u64>::new();
        for &(node, id) in self.seen.lock().iter() {
            let next = next_ids.entry(node).or_default();
            assert!(id == *next, "{STREAM}: node {node}'s message {id} is where {next} is due");
            *next += 1;
        }
    }
}

impl Streams {
    /// Sends all that is not confirmed, without waiting, until a message is refused.
    async fn write(&self, mut client: Client, node: NodeId) -> Option<()> {
        let mut writer = client.open_writer(STREAM, Some(&node.to_string())).ok()?;
        let mut next = *self.confirmed.lock().entry(node).or_default();
        let mut due = Box::pin(rest(200));
        while !facts::is_ending() {
            tokio::select! {
                () = &mut due => {
                    due = Box::pin(rest(200));
                    if !client.is_throttled() {
                        let body = format!("{node} {next}");
                        client.append(&mut writer, next).ok()?.push(&persistent(STREAM, body.as_bytes()), next).unwrap();
                        next += 1;
                    }
                }
                events = events(&mut client) => for event in events {
                    let Event::Confirmed(ids) = event else { return None };
                    self.confirmed.lock().entry(node).and_modify(|count| *count = ids.end.max(*count));
                },
            }
        }
        None
    }

    /// Reads on from a little before the last message seen, with a few messages of credit at a time.
    async fn read(&self, mut client: Client) -> Option<()> {
        let first = self.seen.lock().len().saturating_sub(5) as u64;
        let mut options = ConsumeOptions::default();
        (options.auto_ack, options.credit, options.stream.offset) =
            (true, Credit::up_to(0), Some(StreamOffset::Offset(first)));
        let consumer = client.subscribe(STREAM, options).await.ok()?;
        let mut received = 0;
        loop {
            let credit = Credit { total: received + fastrand::u64(1..20), drains: true };
            client.set_credit(consumer, credit);
            let mut is_drained = false;
            while !is_drained {
                for event in events(&mut client).await {
                    match event {
                        Event::Delivery(delivery) => {
                            assert!(
                                !is_drained && received < credit.total,
                                "{STREAM}: a message has come without credit"
                            );
                            assert!(delivery.sequence == first + received, "{STREAM}: an offset is out of turn");
                            self.note(delivery.sequence as usize, delivery.message.parts().body);
                            received += 1;
                        }
                        Event::Drained(_, total) => is_drained = total == credit.total,
                        _ => return None,
                    }
                }
            }
            rest(300).await;
        }
    }

    fn note(&self, offset: usize, body: &[u8]) {
        let (node, id) = str::from_utf8(body).unwrap().split_once(' ').unwrap();
        let message = (node.parse().unwrap(), id.parse().unwrap());
        let mut seen = self.seen.lock();
        match seen.get(offset) {
            Some(earlier) => assert!(*earlier == message, "{STREAM}: offset {offset} has had another message"),
            None => seen.push(message),
        }
    }

    /// Is a candidate for a few seconds.
    async fn take_turns(&self, mut client: Client, process: Process) {
        let since = facts::now();
        let mut group = client.single_active();
        let mut is_in_group = group.join(&client, 0, STREAM, "turns", None).is_ok();
        let mut leaving = Box::pin(rest(5000));
        while is_in_group {
            let mut changes = Vec::new();
            let _ = group.review(&mut changes).await;
            for (_, activity) in changes {
                if activity == Activity::Stop {
                    self.active.lock().take_if(|active| *active == (process, since));
                    group.stopped(0);
                } else if facts::is_undisturbed(process, since)
                    && let Some((other, its_since)) = self.active.lock().replace((process, since))
                {
                    assert!(!facts::is_undisturbed(other, its_since), "{STREAM}: {other:?} is active too");
                }
            }
            tokio::select! {
                () = &mut leaving => is_in_group = false,
                () = rest(500) => {}
                events = events(&mut client) => is_in_group = events.is_empty(),
            }
        }
        self.active.lock().take_if(|active| *active == (process, since));
    }
}
