//! A topic with delays, transactions and a group. A message has one offset, comes no earlier than it should, and does
//! not come back once it is acknowledged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use crossdock_core::topics::{Half, Outgoing, Poll, Received, Resolution, Sent, Subscription};
use crossdock_core::{Client, Properties, Result};
use parking_lot::Mutex;

use super::client::{connect, eventually, rest};
use super::{Host, Workload};
use crate::facts::{self, Time};
use crate::ledger::{self, Id, Ledger};

const TOPIC: &str = "events";
const GROUP: &str = "readers";
const DELAY: Time = 8000;

/// By how much the nodes' times may differ.
const CLOCK_ERROR: Time = 200;

#[derive(Default)]
pub struct Topics {
    ledger: Ledger,
    model: Mutex<Model>,
}

#[derive(Default)]
struct Model {
    offsets: BTreeMap<Id, u64>,
    ids: BTreeMap<u64, Id>,
    /// The earliest time at which each may be received.
    due: BTreeMap<Id, Time>,
    received: BTreeSet<Id>,
    acknowledged_at: BTreeMap<Id, Time>,
}

impl Model {
    fn note_offset(&mut self, id: Id, offset: u64) {
        assert_eq!(*self.offsets.entry(id).or_insert(offset), offset, "{TOPIC}: message {id} has two offsets");
        assert_eq!(*self.ids.entry(offset).or_insert(id), id, "{TOPIC}: offset {offset} has two messages");
    }

    fn note_received(&mut self, received: &Received, asked_at: Time) -> Id {
        let id = ledger::id_of(&received.message.message);
        self.note_offset(id, received.message.offset);
        assert!(facts::now() >= self.due[&id], "{TOPIC}: message {id} has come before its time");
        let is_done = self.acknowledged_at.get(&id).is_some_and(|&at| at < asked_at);
        assert!(!is_done, "{TOPIC}: message {id} is back after its acknowledgement");
        self.received.insert(id);
        id
    }
}

#[async_trait]
impl Workload for Topics {
    async fn declare(&self, client: &mut Client) {
        client.open_topic(TOPIC).await.unwrap();
    }

    async fn run_on(self: Arc<Self>, host: Host) {
        let send = async {
            while !facts::is_ending() {
                let client = connect(&host.broker).await;
                while !facts::is_ending() && self.send(&client).await.is_ok() {
                    rest(100).await;
                }
            }
        };
        let receive = async {
            loop {
                let client = connect(&host.broker).await;
                while self.receive(&client).await.is_ok() {}
            }
        };
        tokio::join!(send, receive);
    }

    async fn audit(&self, _: &mut Client) {
        eventually(TOPIC, || self.ledger.missing(|id| self.model.lock().received.contains(&id))).await;
    }
}

impl Topics {
    async fn send(&self, client: &Client) -> Result<()> {
        let id = self.ledger.next_id();
        let mut message = Outgoing::new(Properties::default(), ledger::body(id).into());
        let mut due = facts::now();
        match fastrand::u8(..5) {
            0 => (message.delay, due) = (Some(Duration::from_millis(DELAY)), due + DELAY - CLOCK_ERROR),
            1 => (message.half, due) = (Some(Half::default()), Time::MAX),
            _ => {}
        }
        self.model.lock().due.insert(id, due);
        match client.topics().send(TOPIC, &[message]).await?.remove(0) {
            Sent::Stored(offset) => self.model.lock().note_offset(id, offset),
            Sent::Half(transaction) if fastrand::bool() => {
                return client.topics().end_transaction(TOPIC, &transaction, false).await;
            }
            Sent::Half(transaction) => {
                self.model.lock().due.insert(id, facts::now());
                client.topics().end_transaction(TOPIC, &transaction, true).await?;
            }
            Sent::Delayed(_) => {}
            Sent::Duplicate => panic!("{TOPIC}: message {id} was taken for a duplicate"),
        }
        self.ledger.confirm(id);
        Ok(())
    }

    async fn receive(&self, client: &Client) -> Result<()> {
        let mut subscription = Subscription::default();
        subscription.group = Some(GROUP.into());
        let poll = Poll { max: 16, invisible: Duration::from_secs(5), wait: Duration::from_secs(2) };
        let asked_at = facts::now();
        let all = client.topics().receive(TOPIC, &subscription, poll).await?;
        let ids: Vec<_> = all.iter().map(|received| self.model.lock().note_received(received, asked_at)).collect();
        rest(50).await;
        let acknowledgements = all.iter().map(|received| (received.receipt, Resolution::Ack)).collect();
        let were_good = client.topics().resolve(TOPIC, GROUP, acknowledgements).await?;
        for (id, _) in ids.into_iter().zip(were_good).filter(|&(_, was_good)| was_good) {
            self.model.lock().acknowledged_at.entry(id).or_insert(facts::now());
        }
        Ok(())
    }
}
