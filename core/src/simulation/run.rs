//! One run of the broker under random traffic over all features of queues, checked against the model.

use std::collections::BTreeMap;
use std::io;

use super::machine::{FREE_FLOOR, Job, Machine, events};
use super::model::{Id, Kind, Model, body};
use super::time::Time;
use super::topic;
use super::topic::TopicModel;
use crate::api::client::consume_options::StreamSelection;
use crate::api::client::{Client, ConsumeOptions, Transaction};
use crate::store::FakeDisk;
use crate::types::delivery::{Event, Lease, Outcome};
use crate::types::ids::ConsumerId;
use crate::types::message::{Draft, Properties, Value};
use crate::types::spec::{Binding, Destination, ExchangeSpec, QueueSpec};

const FANNED_OUT: [Kind; 3] = [Kind::Plain, Kind::Scratch, Kind::Stream];
pub(super) const IN_TRANSACTIONS: [Kind; 2] = [Kind::Ranked, Kind::Stream];

/// The simulation's state that survives a crash.
pub(super) struct World {
    pub rng: fastrand::Rng,
    pub time: Time,
    pub reached: Reached,
    pub model: Model,
    pub topic: TopicModel,
    pub last_id: Id,
    pub transactions: Vec<Id>,
}

/// How often each fault has struck.
pub(super) type Reached = BTreeMap<Fault, u32>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    Kill,
    PowerCut,
    FailedWrite,
    FailedSync,
    CrashInRecovery,
    CleanStop,
    FullDisk,
    ClockStep,
    HarmlessFlip,
    RefusedFlip,
    SetAsideFlip,
}

impl World {
    pub(super) fn reach(&mut self, fault: Fault) {
        *self.reached.entry(fault).or_default() += 1;
    }
}

/// One run of the broker, with a single client.
pub(super) struct Run<'a> {
    pub world: &'a mut World,
    pub machine: Machine,
    pub client: Client,
    consumers: BTreeMap<ConsumerId, (Kind, bool)>,
    held: Vec<(Lease, Kind, bool, Id)>,
    last_look: u64,
    is_blocked: bool,
}

impl<'a> Run<'a> {
    pub(super) fn start(world: &'a mut World, disk: &FakeDisk, shards: u8) -> io::Result<Self> {
        let mut machine = Machine::start(disk, &world.time, shards)?;
        let mut client = machine.connect();
        let delayed = [("x-delayed-type".to_owned(), "fanout".into())].into();
        for (name, kind, arguments) in [("all", "fanout", Default::default()), ("later", "x-delayed-message", delayed)]
        {
            machine.drive(client.declare_exchange(ExchangeSpec {
                durable: true,
                arguments,
                ..ExchangeSpec::new(name, kind)
            }))?;
        }
        // Queues for dead letters first, since their sources may have some at once.
        for (kind, dead) in sources().into_iter().rev() {
            let arguments = if dead { Default::default() } else { kind.arguments() };
            let spec = QueueSpec { durable: kind != Kind::Scratch, arguments, ..QueueSpec::new(kind.queue(dead)) };
            machine.drive(client.declare_queue(spec))?;
        }
        for (source, kind) in FANNED_OUT.map(|kind| ("all", kind)).into_iter().chain([("later", Kind::Delayed)]) {
            let destination = Destination::Queue(kind.queue(false));
            let binding =
                Binding { source: source.into(), destination, key: String::new(), arguments: Default::default() };
            machine.drive(client.bind(binding))?;
        }
        topic::declare(&mut machine, &mut client)?;
        let last_look = world.time.now();
        Ok(Self { world, machine, client, consumers: BTreeMap::new(), held: Vec::new(), last_look, is_blocked: false })
    }

    pub(super) fn work(&mut self) -> io::Result<()> {
        (0..self.world.rng.u32(50..300)).try_for_each(|_| self.step())
    }

    /// Works until the broker stops or its disk fails.
    pub(super) fn live(mut self) -> io::Result<()> {
        self.work()?;
        match self.world.rng.u8(..5) {
            0 => {
                self.world.reach(Fault::CleanStop);
                drop(self.client);
                return self.machine.stop();
            }
            1 => self.machine.disk.fail_next_log_sync(),
            _ => self.machine.disk.fail_after(self.world.rng.u32(..80)),
        }
        (0..300).try_for_each(|_| self.step())
    }

    fn step(&mut self) -> io::Result<()> {
        let rng = &mut self.world.rng;
        let shard = rng.usize(..self.machine.shards());
        let disk_is_low = self.machine.measure_disk();
        match rng.u8(..112) {
            0..20 if !self.client.is_throttled() => {
                for _ in 0..rng.u8(1..8) {
                    self.publish();
                }
                self.look();
                assert_eq!(self.is_blocked, disk_is_low, "a publisher is blocked just while the disk is low");
                if disk_is_low {
                    self.world.reach(Fault::FullDisk);
                }
            }
            0..20 => {}
            20..36 => {
                for _ in 0..rng.u8(1..8) {
                    self.settle();
                }
            }
            36..41 => self.subscribe_to_any()?,
            41..43 => self.abandon_one(),
            104 => self.skim()?,
            43..45 => self.transact()?,
            45..47 => {
                self.machine.drive(self.client.sync())?;
                self.world.model.synced(&Kind::ALL);
            }
            47 if rng.bool() => self.purge()?,
            47..55 => self.world.time.pass(rng.u64(..[200, 2000][shard % 2])),
            105 if rng.bool() => self.step_wall_clock()?,
            55..88 => self.machine.run(shard, [Job::Write, Job::Load, Job::Tick, Job::Forward][rng.usize(..4)])?,
            88..92 => self.machine.turn()?,
            92 => self.machine.disk.leave_free((!disk_is_low && rng.bool()).then(|| rng.u64(..2 * FREE_FLOOR))),
            93..104 => self.use_topic(disk_is_low)?,
            _ => {
                let reclaim = [Job::Reclaim, Job::ReclaimSlice, Job::ReclaimSlice, Job::PlanReclaiming][rng.usize(..4)];
                self.machine.run(shard, [Job::BeginCheckpoint, Job::SaveCheckpoint, reclaim][rng.usize(..3)])?;
            }
        }
        self.client.flush();
        self.look();
        Ok(())
    }

    /// Steps the wall clock by seconds or by a year, in either direction, or back to the right time.
    fn step_wall_clock(&mut self) -> io::Result<()> {
        let World { rng, time, topic, .. } = &mut *self.world;
        topic.wall_shows(time.date());
        time.set_wall_error(
            rng.choice([0, 5000, 3_600_000, 365 * 86_400_000]).unwrap() * if rng.bool() { 1 } else { -1 },
        );
        topic.wall_shows(time.date());
        self.world.reach(Fault::ClockStep);
        // A step that a crash keeps from the log cannot be told from time without a broker.
        let fuse = self.machine.disk.hold_faults();
        self.machine.on_all_shards(&[Job::Tick, Job::Sync])?;
        self.machine.disk.resume_faults(fuse);
        Ok(())
    }

    fn publish(&mut self) {
        let World { rng, model, last_id, time, .. } = &mut *self.world;
        *last_id += 1;
        let now = time.now();
        let kind = Kind::ALL[rng.usize(..Kind::ALL.len())];
        let sent_before = (kind == Kind::Deduped && rng.bool()).then(|| rng.choice(model.published_to(kind)));
        let id = sent_before.flatten().unwrap_or(*last_id);
        let fans_out = FANNED_OUT.contains(&kind) && rng.bool();
        let exchange = if kind == Kind::Delayed { "later" } else { ["", "all"][usize::from(fans_out)] };
        let key = if matches!(kind, Kind::Keyed | Kind::Fair) { rng.u64(1..5) } else { 0 };
        let delay = rng.u64(..[2000, 30_000][id as usize % 2]);
        let headers = vec![("key".into(), Value::Int(key as i64)), ("x-delay".into(), Value::Int(delay as i64))];
        let properties = Properties { headers, message_id: Some(id.to_string()), ..Default::default() }.encode();
        let queue = kind.queue(false);
        let body = body(id);
        let mut draft = Draft::new(exchange.as_bytes(), queue.as_bytes(), &body);
        draft.properties = &properties;
        draft.priority = rng.u8(..4);
        draft.persistent = !(matches!(kind, Kind::Plain | Kind::Ranked | Kind::Fair) && rng.u8(..3) == 0);
        draft.ttl = (matches!(kind, Kind::Mortal | Kind::Fair) && rng.u8(..5) > 0).then_some(delay);
        for &kind in if fans_out { &FANNED_OUT[..] } else { std::slice::from_ref(&kind) } {
            model.published(kind, id, |fate| {
                fate.survives_restart = kind == Kind::Stream || (draft.persistent && kind != Kind::Scratch);
                fate.key = key;
                fate.expires = draft.ttl.map(|ttl| now + ttl);
                fate.not_before = if kind == Kind::Delayed { now + delay } else { 0 };
            });
        }
        self.client.publish(&draft, Some(id)).unwrap();
    }

    fn transact(&mut self) -> io::Result<()> {
        self.world.last_id += 1;
        let id = self.world.last_id;
        let mut transaction = Transaction::default();
        self.world.transactions.push(id);
        for kind in IN_TRANSACTIONS {
            let queue = kind.queue(false);
            let body = body(id);
            let draft = Draft { persistent: true, ..Draft::new(b"", queue.as_bytes(), &body) };
            self.client.publish_in(&mut transaction, &draft, false).unwrap();
            self.world.model.published(kind, id, |fate| fate.survives_restart = true);
        }
        self.machine.drive(self.client.commit(transaction))?;
        self.world.model.confirmed(id);
        Ok(())
    }

    fn settle(&mut self) {
        let World { rng, model, .. } = &mut *self.world;
        if self.held.is_empty() {
            return;
        }
        let (lease, kind, dead, id) = self.held.remove(if rng.bool() { 0 } else { rng.usize(..self.held.len()) });
        let outcome = match rng.u8(..10) {
            0..3 => Outcome::Requeue,
            3 if kind.has_dead_letters() && !dead => Outcome::Reject,
            _ => Outcome::Ack,
        };
        if outcome == Outcome::Ack {
            model.acked(kind, id)
        } else {
            model.returned(kind, id)
        }
        self.client.settle(lease, outcome);
    }

    fn subscribe_to_any(&mut self) -> io::Result<()> {
        let (kind, dead) = self.world.rng.choice(sources()).unwrap();
        let prefetch = self.world.rng.u32(..6);
        self.subscribe(kind, dead, prefetch)
    }

    fn subscribe(&mut self, kind: Kind, dead: bool, prefetch: u32) -> io::Result<()> {
        let stream =
            StreamSelection { group: (kind == Kind::Stream).then(|| "group".to_owned()), ..Default::default() };
        let queue = kind.queue(dead);
        let terms = ConsumeOptions { prefetch, stream, ..ConsumeOptions::default() };
        self.consumers.insert(self.machine.drive(self.client.subscribe(&queue, terms))?, (kind, dead));
        Ok(())
    }

    /// For a moment, the scratch queue also has a consumer that does not acknowledge.
    fn skim(&mut self) -> io::Result<()> {
        let queue = Kind::Scratch.queue(false);
        let terms = ConsumeOptions { auto_ack: true, ..ConsumeOptions::default() };
        let consumer = self.machine.drive(self.client.subscribe(&queue, terms))?;
        self.consumers.insert(consumer, (Kind::Scratch, false));
        for _ in 0..10 {
            self.publish();
            self.client.flush();
        }
        self.client.unsubscribe(consumer);
        self.look();
        self.consumers.remove(&consumer);
        for (_, kind, _, id) in self.held.extract_if(.., |held| held.0.consumer() == consumer) {
            self.world.model.acked(kind, id);
        }
        Ok(())
    }

    fn abandon_one(&mut self) {
        let Some(&consumer) = self.world.rng.choice(self.consumers.keys()) else { return };
        self.consumers.remove(&consumer);
        self.client.cancel_and_requeue(&[consumer]);
        for (_, kind, _, id) in self.held.extract_if(.., |held| held.0.consumer() == consumer) {
            self.world.model.returned(kind, id);
        }
    }

    fn purge(&mut self) -> io::Result<()> {
        // What an abandoned consumer held is spared until it is back.
        (0..20).try_for_each(|_| self.machine.on_all_shards(&[Job::Tick]))?;
        self.look();
        self.world.model.purging(Kind::Plain);
        self.machine.drive(self.client.purge(&Kind::Plain.queue(false)))?;
        self.world.model.synced(&[Kind::Plain]);
        Ok(())
    }

    /// Takes in all events.
    fn look(&mut self) {
        let now = self.world.time.now();
        while let events = events(&mut self.client)
            && !events.is_empty()
        {
            for event in events {
                match event {
                    Event::Confirmed(ids) => {
                        for id in ids {
                            self.world.model.confirmed(id);
                        }
                    }
                    Event::Delivery(delivery) => {
                        let (kind, dead) = self.consumers[&delivery.lease.consumer()];
                        let id = self.world.model.delivered(kind, dead, &delivery, self.last_look, now);
                        self.held.push((delivery.lease, kind, dead, id));
                    }
                    Event::Blocked => self.is_blocked = true,
                    Event::Unblocked => self.is_blocked = false,
                    other => panic!("unexpected {other:?}"),
                }
            }
        }
        self.last_look = now;
    }

    /// Takes every message that will ever come.
    pub(super) fn drain(&mut self) -> io::Result<()> {
        // Every date has come.
        let World { time, topic, .. } = &mut *self.world;
        time.set_wall_error(2 * 365 * 86_400_000);
        topic.wall_shows(time.date());
        self.machine.disk.leave_free(None);
        self.machine.measure_disk();
        sources().into_iter().try_for_each(|(kind, dead)| self.subscribe(kind, dead, 0))?;
        let mut quiet_turns = 0;
        while quiet_turns < 60 {
            self.look();
            quiet_turns = if self.drain_topic_once()? == 0 && self.held.is_empty() { quiet_turns + 1 } else { 0 };
            for (lease, kind, _, id) in self.held.drain(..) {
                self.world.model.acked(kind, id);
                self.client.settle(lease, Outcome::Ack);
            }
            self.client.flush();
            self.world.time.pass(600);
            self.machine.turn()?;
        }
        Ok(())
    }

    pub(super) fn assert_empty(&self) {
        for (kind, dead) in sources().into_iter().filter(|(kind, _)| *kind != Kind::Stream) {
            let stats = self.machine.stats(&kind.queue(dead));
            let left =
                [stats.ready, stats.ready_bytes, stats.unacked, stats.unacked_bytes, stats.backing_off, stats.leaving];
            assert_eq!(left, [0; 6], "{} is not empty", kind.queue(dead));
        }
    }
}

/// Each queue, and whether it is one for dead letters.
fn sources() -> Vec<(Kind, bool)> {
    let dead = Kind::ALL.into_iter().filter(|kind| kind.has_dead_letters()).map(|kind| (kind, true));
    Kind::ALL.into_iter().map(|kind| (kind, false)).chain(dead).collect()
}
