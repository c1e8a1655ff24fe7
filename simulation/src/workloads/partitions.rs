//! A topic with partitions. Offsets have no gaps and never change, no confirmed message, commit or retry is lost, and two
//! members never hold one lock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use crossdock_core::topics::{GroupMember, Pull, Resolution, SendBack, Sends, Stored, TopicSpec, When};
use crossdock_core::{Client, Properties, Result, Value};
use parking_lot::Mutex;

use super::client::{connect, events, eventually, persistent, rest};
use super::{Host, Workload};
use crate::facts::{self, NodeId, Time};
use crate::ledger::{self, Id, Ledger};

const TOPIC: &str = "payments";
const COUNT: u16 = 3;

/// Its members share the partitions without locks, and send some messages back.
const CONCURRENT: GroupMember<'_> = GroupMember { group: "concurrent", name: "" };

/// For how long after asking a member trusts its lock, as RocketMQ's clients do.
const LOCK_TRUSTED_FOR: Time = 30_000;

#[derive(Default)]
pub struct Partitions {
    ledger: Ledger,
    model: Mutex<Model>,
}

#[derive(Default)]
struct Model {
    ids: BTreeMap<(u16, u64), Id>,
    places: BTreeMap<Id, (u16, u64)>,
    /// What the concurrent group has processed without failing.
    finished: BTreeSet<Id>,
    /// For each partition, the node that trusts its lock, and until when.
    locks: BTreeMap<u16, (NodeId, Time)>,
    /// The orderly group's confirmed commits.
    commits: BTreeMap<u16, u64>,
}

impl Model {
    fn note_place(&mut self, id: Id, place: (u16, u64)) {
        assert_eq!(*self.places.entry(id).or_insert(place), place, "{TOPIC}: message {id} has two places");
        assert_eq!(*self.ids.entry(place).or_insert(id), id, "{TOPIC}: {place:?} has two messages");
    }
}

#[async_trait]
impl Workload for Partitions {
    async fn declare(&self, client: &mut Client) {
        let mut spec = TopicSpec::default();
        spec.partitions = Some(COUNT);
        client.declare_topic(TOPIC, spec).await.unwrap();
    }

    async fn run_on(self: Arc<Self>, host: Host) {
        let send = async {
            while !facts::is_ending() {
                let mut client = connect(&host.broker).await;
                while !facts::is_ending() && self.send(&mut client).await.is_some() {
                    rest(150).await;
                }
            }
        };
        let concurrently = async {
            loop {
                let client = connect(&host.broker).await;
                while self.consume(&client).await.is_ok() {}
            }
        };
        let in_order = async {
            loop {
                let client = connect(&host.broker).await;
                while self.consume_in_order(&client, host.process.node).await.is_ok() {}
            }
        };
        tokio::join!(send, concurrently, in_order);
    }

    async fn audit(&self, client: &mut Client) {
        eventually(TOPIC, || self.ledger.missing(|id| self.model.lock().finished.contains(&id))).await;
        let mut found = Vec::new();
        for partition in 0..COUNT {
            let mut offset = 0;
            while let pulled = client.topics().pull(TOPIC, &Pull::new(partition, offset, 100)).await.unwrap()
                && offset < pulled.offsets.end
            {
                assert!(!pulled.messages.is_empty(), "{TOPIC}: partition {partition} has a gap at {offset}");
                for message in pulled.messages {
                    found.push(ledger::id_of(&message.message.message));
                    self.model.lock().note_place(found[found.len() - 1], (partition, offset));
                    offset += 1;
                }
            }
        }
        self.ledger.check_exactly_once(TOPIC, found);
    }
}

impl Partitions {
    async fn send(&self, client: &mut Client) -> Option<()> {
        let (id, mut sends) = (self.ledger.next_id(), Sends::default());
        let mut properties = Properties::default();
        properties.headers.push(("x-partition".into(), Value::Int(fastrand::u16(..COUNT).into())));
        let (body, properties) = (ledger::body(id), properties.encode());
        let mut draft = persistent(TOPIC, &body);
        draft.properties = &properties;
        sends.stage(client, TOPIC, std::iter::once(draft), When::Now, ()).ok()?;
        sends.flush(client);
        let mut place = None;
        while !sends.is_empty() {
            events(client).await;
            sends.take_outcomes(client, |(), outcome| place = outcome.ok().map(|accepted| accepted.place().unwrap()));
        }
        self.model.lock().note_place(id, place?);
        self.ledger.confirm(id);
        Some(())
    }

    /// Returns whether the message is finished, and not sent back.
    async fn process(&self, client: &Client, stored: &Stored) -> Result<bool> {
        if !facts::is_ending() && fastrand::u8(..8) == 0 {
            let how = SendBack::Retry { delay: Some(Duration::from_millis(500)), max_retries: Some(1000) };
            return client.topics().send_back(stored.number(), CONCURRENT, how).await.map(|()| false);
        }
        self.model.lock().finished.insert(ledger::id_of(&stored.message));
        Ok(true)
    }

    async fn consume(&self, client: &Client) -> Result<()> {
        let (topics, partition) = (client.topics(), fastrand::u16(..COUNT));
        let start = topics.start_of(TOPIC, CONCURRENT, partition).await?.unwrap_or(0);
        let mut pull = Pull::new(partition, start, 32);
        (pull.member, pull.wait) = (Some(CONCURRENT), Duration::from_millis(300));
        let pulled = topics.pull(TOPIC, &pull).await?;
        for found in &pulled.messages {
            self.model.lock().note_place(ledger::id_of(&found.message.message), (partition, found.offset));
            self.process(client, &found.message).await?;
        }
        topics.commit(TOPIC, CONCURRENT, (partition, pulled.next), false).await?;
        for retry in topics.take_retries(TOPIC, CONCURRENT, 8, Duration::from_secs(3)).await? {
            if self.process(client, &retry.message).await? {
                topics.resolve(TOPIC, CONCURRENT.group, vec![(retry.receipt, Resolution::Ack)]).await?;
            }
        }
        rest(200).await;
        Ok(())
    }

    async fn consume_in_order(&self, client: &Client, node: NodeId) -> Result<()> {
        rest(400).await;
        let (topics, partition, name) = (client.topics(), fastrand::u16(..COUNT), node.to_string());
        let member = GroupMember { group: "orderly", name: &name };
        let trusted_until = facts::now() + LOCK_TRUSTED_FOR;
        if topics.lock(TOPIC, member, vec![partition]).await?.is_empty() || facts::now() >= trusted_until {
            return Ok(());
        }
        let earlier = self.model.lock().locks.insert(partition, (node, trusted_until));
        let is_free = earlier.is_none_or(|(holder, until)| holder == node || until <= facts::now());
        assert!(is_free, "{TOPIC}: nodes {node} and {earlier:?} hold the lock of partition {partition}");

        let committed = self.model.lock().commits.get(&partition).copied().unwrap_or(0);
        let start = topics.start_of(TOPIC, member, partition).await?.unwrap_or(0);
        assert!(start >= committed, "{TOPIC}: the commit of {committed} in partition {partition} is lost");
        let mut pull = Pull::new(partition, start, 32);
        pull.member = Some(member);
        let next = topics.pull(TOPIC, &pull).await?.next;
        topics.commit(TOPIC, member, (partition, next), true).await?;
        if facts::now() < trusted_until {
            let mut model = self.model.lock();
            model.commits.insert(partition, next);
            model.locks.remove(&partition);
        }
        topics.unlock(TOPIC, member, vec![partition]).await
    }
}
