//! A fair queue with limits, and a paused one. The limits hold over all nodes and across a change of leader, a newcomer
//! does not wait behind a backlog, and a pause outlasts every fault.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use crossdock_core::{Client, Delivery, Event, Outcome, Properties};
use parking_lot::Mutex;

use super::client::{connect, durable, events, eventually, ids_in, keep_publishing, persistent, rest, subscribe};
use super::{Host, Workload};
use crate::facts::{self, Process, Time};
use crate::ledger::{self, Id, Ledger};

const FAIR: &str = "fair";
const PAUSED: &str = "paused";
const RATE: u64 = 12;
const MAX_UNACKED: usize = 4;
const MAX_UNACKED_PER_KEY: usize = 2;
/// How many of the whale's messages are kept waiting. Every other message has a tenant of its own.
const BACKLOG: usize = 40;
/// One turn, what was on its way when the newcomer arrived, and what overtakes it on the way to another node.
const MOST_AHEAD_OF_A_NEWCOMER: usize = 1 + 2 * MAX_UNACKED_PER_KEY;

#[derive(Default)]
pub struct Flow {
    ledger: Ledger,
    paused_ledger: Ledger,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    whale: BTreeSet<Id>,
    /// The whale's messages that are confirmed and not yet delivered.
    backlog: BTreeSet<Id>,
    /// For each confirmed newcomer: when that was, and how many of the whale's have been delivered since.
    newcomers: BTreeMap<Id, (Time, usize)>,
    delivered: BTreeSet<Id>,
    times: Vec<Time>,
    held: BTreeMap<Id, (Process, Time)>,
}

#[async_trait]
impl Workload for Flow {
    async fn declare(&self, client: &mut Client) {
        let arguments = [
            ("x-fair-key", "tenant".into()),
            ("x-rate-limit", (RATE as i64).into()),
            ("x-max-unacked", (MAX_UNACKED as i64).into()),
            ("x-max-unacked-per-key", (MAX_UNACKED_PER_KEY as i64).into()),
        ];
        client.declare_queue(durable(FAIR, &arguments)).await.unwrap();
        client.declare_queue(durable(PAUSED, &[])).await.unwrap();
        client.set_queue_paused(PAUSED, true).await.unwrap();
    }

    async fn run_on(self: Arc<Self>, host: Host) {
        let publish_to_paused = keep_publishing(&host, PAUSED, &self.paused_ledger, 1000);
        tokio::join!(self.keep_publishing(&host), self.keep_working(&host), publish_to_paused, keep_waiting(&host));
    }

    async fn audit(&self, client: &mut Client) {
        eventually(FAIR, || self.ledger.missing(|id| self.state.lock().delivered.contains(&id))).await;
        client.set_queue_paused(PAUSED, false).await.unwrap();
        self.paused_ledger.check_exactly_once(PAUSED, ids_in(client, PAUSED).await);
    }
}

/// Asks the paused queue for a message now and then.
async fn keep_waiting(host: &Host) {
    while !facts::is_ending() {
        let mut client = connect(&host.broker).await;
        while !facts::is_ending()
            && let Ok(fetched) = client.fetch(PAUSED, false).await
        {
            assert!(fetched.is_none() || facts::is_ending(), "{PAUSED}: it has delivered");
            rest(1000).await;
        }
    }
}

impl Flow {
    async fn keep_publishing(&self, host: &Host) {
        while !facts::is_ending() {
            let mut client = connect(&host.broker).await;
            while !facts::is_ending() && self.publish(&mut client).await.is_some() {
                rest(200).await;
            }
        }
    }

    /// Sends one message, and waits for its confirm.
    async fn publish(&self, client: &mut Client) -> Option<()> {
        let is_whale = fastrand::u8(..8) > 0;
        if client.is_throttled() || (is_whale && self.state.lock().backlog.len() >= BACKLOG) {
            return Some(());
        }
        let id = self.ledger.next_id();
        self.state.lock().whale.extend(is_whale.then_some(id));
        let mut properties = Properties::default();
        properties.headers.push(("tenant".into(), if is_whale { "whale".into() } else { id.to_string().into() }));
        let (properties, body) = (properties.encode(), ledger::body(id));
        let mut draft = persistent(FAIR, &body);
        draft.properties = &properties;
        client.publish(&draft, Some(id)).unwrap();
        let answer = loop {
            if let Some(event) = events(client).await.pop() {
                break event;
            }
        };
        let Event::Confirmed(_) = answer else { return None };
        self.ledger.confirm(id);
        let mut state = self.state.lock();
        match (state.delivered.contains(&id), is_whale) {
            (true, _) => {}
            (false, true) => _ = state.backlog.insert(id),
            (false, false) => _ = state.newcomers.insert(id, (facts::now(), 0)),
        }
        Some(())
    }

    async fn keep_working(&self, host: &Host) {
        loop {
            let mut client = connect(&host.broker).await;
            self.work(&mut client, host.process).await;
            self.state.lock().held.retain(|_, (process, _)| *process != host.process);
        }
    }

    /// Takes its time over each message, so that every fault finds some held.
    async fn work(&self, client: &mut Client, process: Process) -> Option<()> {
        subscribe(client, FAIR, 0).await?;
        let mut held = VecDeque::new();
        let mut done = Box::pin(rest(150));
        loop {
            tokio::select! {
                events = events(client) => for event in events {
                    let Event::Delivery(delivery) = event else { return None };
                    held.push_back((self.state.lock().check(process, &delivery), delivery.lease));
                },
                () = &mut done => {
                    done = Box::pin(rest(150));
                    for (id, lease) in held.drain(..) {
                        let mut state = self.state.lock();
                        if state.held.get(&id).is_some_and(|&(holder, _)| holder == process) {
                            state.held.remove(&id);
                        }
                        client.settle(lease, Outcome::Ack);
                    }
                }
            }
        }
    }
}

impl State {
    fn check(&mut self, process: Process, delivery: &Delivery) -> Id {
        let (id, now) = (ledger::id_of(&delivery.message), facts::now());
        assert!(self.delivered.insert(id) || delivery.redelivered, "{FAIR}: job {id} is repeated without the flag");

        self.held.insert(id, (process, now));
        let held = self.held.iter().filter(|&(_, &(process, since))| facts::is_undisturbed(process, since));
        let held: Vec<_> = held.map(|(&id, _)| id).collect();
        let of_whale = held.iter().filter(|id| self.whale.contains(id)).count();
        assert!(held.len() <= MAX_UNACKED && of_whale <= MAX_UNACKED_PER_KEY, "{FAIR}: {held:?} are held at once");

        self.times.push(now);
        for (count, &since) in (1..).zip(self.times.iter().rev().take(100)) {
            // Some may have been on their way at the start.
            let allowed = RATE + RATE * (now - since) / 1000 + MAX_UNACKED as u64 + 1;
            let is_known = facts::is_undisturbed(process, since);
            assert!(count <= allowed || !is_known, "{FAIR}: {count} deliveries in {} ms", now - since);
        }

        if self.whale.contains(&id) {
            self.backlog.remove(&id);
            self.newcomers.values_mut().for_each(|(_, ahead)| *ahead += 1);
        } else if let Some((since, ahead)) = self.newcomers.remove(&id) {
            // One that is flagged may have gone to a node that has died since.
            let is_known = !delivery.redelivered && facts::is_undisturbed(process, since);
            assert!(ahead <= MOST_AHEAD_OF_A_NEWCOMER || !is_known, "{FAIR}: job {id} has waited behind {ahead}");
        }
        id
    }
}
