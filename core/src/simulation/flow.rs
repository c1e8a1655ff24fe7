//! Fairness, limits and pauses over a backlog on the disk, while fairness is turned on and off and the broker restarts.

use std::collections::{BTreeMap, BTreeSet};

use super::machine::{Job, Machine, events};
use super::random::named_seeds;
use super::time::Time;
use crate::api::client::{Client, ConsumeOptions};
use crate::store::FakeDisk;
use crate::types::delivery::{Delivery, Event, Lease, Outcome};
use crate::types::ids::ConsumerId;
use crate::types::message::{Draft, Properties, Table, Value};
use crate::types::spec::QueueSpec;

const QUEUE: &str = "jobs";

type Tenant = u8;
type Number = u32;

#[derive(Clone, Copy, Default)]
struct Limits {
    rate: Option<f64>,
    max_unacked: Option<usize>,
}

impl Limits {
    fn random(rng: &mut fastrand::Rng, rates: [f64; 2], max_unacked: usize) -> Self {
        let rate = (rng.u8(..3) == 0).then(|| rates[rng.usize(..2)]);
        Self { rate, max_unacked: rng.bool().then(|| rng.usize(1..=max_unacked)) }
    }

    fn arguments(self, suffix: &str) -> impl Iterator<Item = (String, Value)> {
        let rate = self.rate.map(|rate| (format!("x-rate-limit{suffix}"), Value::Float(rate)));
        rate.into_iter().chain(self.max_unacked.map(|max| (format!("x-max-unacked{suffix}"), Value::Int(max as i64))))
    }

    /// `times` are those of all deliveries so far.
    fn check(self, times: &[u64], unacked: usize) {
        assert!(self.max_unacked.is_none_or(|max| unacked <= max), "{unacked} are unacknowledged");
        let Some((rate, now)) = self.rate.zip(times.last()) else { return };
        for (count, time) in (1..).zip(times.iter().rev().take(200)) {
            let allowed = rate.max(1.0) + rate * (now - time) as f64 / 1000.0;
            assert!(f64::from(count) <= allowed + 1e-6, "{count} deliveries in {} ms, at {rate} a second", now - time);
        }
    }
}

#[derive(Default)]
struct Model {
    is_fair: bool,
    is_paused: bool,
    overall: Limits,
    per_key: Limits,
    published: Number,
    ready: BTreeMap<Tenant, BTreeSet<Number>>,
    held: Vec<(Lease, Tenant, Number)>,
    delivered: BTreeSet<Number>,
    /// After a kill, messages that were never delivered may be flagged too.
    was_killed: bool,
    /// For each tenant that is sure to be waiting for its turn, those who have had one since.
    overtaken_by: BTreeMap<Tenant, BTreeSet<Tenant>>,
    times: Vec<u64>,
    times_by_tenant: BTreeMap<Tenant, Vec<u64>>,
    /// How often fairness was put to the test.
    turns_checked: usize,
}

impl Model {
    fn arguments(&self) -> Table {
        let fair = self.per_key.arguments("-per-key").chain([("x-fair-key".to_owned(), "tenant".into())]);
        self.overall.arguments("").chain(fair.filter(|_| self.is_fair)).collect()
    }

    fn unacked(&self, tenant: Tenant) -> usize {
        self.held.iter().filter(|held| held.1 == tenant).count()
    }

    fn deliver(&mut self, delivery: &Delivery, now: u64) {
        let body = delivery.message.parts().body;
        let (tenant, number) = (body[0], Number::from_le_bytes(body[1..].try_into().unwrap()));
        assert!(!self.is_paused, "a paused queue has delivered");
        assert_eq!(self.ready.entry(tenant).or_default().pop_first(), Some(number), "the order of tenant {tenant}");
        let is_repeat = !self.delivered.insert(number);
        assert!(delivery.redelivered == is_repeat || (self.was_killed && !is_repeat), "the flag of message {number}");
        self.held.push((delivery.lease, tenant, number));
        self.times.push(now);
        self.overall.check(&self.times, self.held.len());
        if self.is_fair {
            self.times_by_tenant.entry(tenant).or_default().push(now);
            self.per_key.check(&self.times_by_tenant[&tenant], self.unacked(tenant));
        }
        self.overtaken_by.remove(&tenant);
        for (waiting, others) in &mut self.overtaken_by {
            assert!(others.insert(tenant), "tenant {tenant} has had two turns while tenant {waiting} waited");
            self.turns_checked += 1;
        }
    }

    /// Call it when every message is indexed.
    fn note_waiting_tenants(&mut self) {
        for (&tenant, _) in self.ready.iter().filter(|(_, numbers)| !numbers.is_empty()) {
            if self.per_key.max_unacked.is_none_or(|max| self.unacked(tenant) < max) {
                self.overtaken_by.entry(tenant).or_default();
            }
        }
    }

    fn take_back(&mut self, is_returned: impl Fn(Lease) -> bool) {
        for (_, tenant, number) in self.held.extract_if(.., |held| is_returned(held.0)) {
            self.ready.entry(tenant).or_default().insert(number);
        }
    }
}

struct Run<'a> {
    rng: &'a mut fastrand::Rng,
    time: &'a Time,
    model: &'a mut Model,
    machine: Machine,
    client: Client,
    consumers: Vec<ConsumerId>,
}

impl Run<'_> {
    fn publish(&mut self, tenants: Tenant) {
        // The lower tenants are the more common, and some messages come in long runs. Tenant 0 has no header.
        let mut tenant = 0;
        for index in 0..self.rng.u32(1..60) {
            if index == 0 || self.rng.bool() {
                tenant = self.rng.u8(..tenants).min(self.rng.u8(..tenants));
            }
            let headers = Vec::from_iter((tenant > 0).then(|| ("tenant".to_owned(), i64::from(tenant).into())));
            let properties = Properties { headers, ..Properties::default() }.encode();
            let body = [&[tenant][..], &self.model.published.to_le_bytes()].concat();
            let draft = Draft { persistent: true, properties: &properties, ..Draft::new(b"", QUEUE.as_bytes(), &body) };
            self.client.publish(&draft, None).unwrap();
            self.model.ready.entry(tenant).or_default().insert(self.model.published);
            self.model.published += 1;
        }
    }

    fn settle_one(&mut self, outcome: Outcome) {
        let Some(index) = self.rng.choice(0..self.model.held.len()) else { return };
        let lease = self.model.held[index].0;
        if outcome == Outcome::Ack {
            self.model.held.remove(index);
        }
        self.model.take_back(|held| held == lease);
        self.client.settle(lease, outcome);
    }

    fn subscribe(&mut self, prefetch: u32) {
        let options = ConsumeOptions { prefetch, ..ConsumeOptions::default() };
        self.consumers.push(self.machine.drive(self.client.subscribe(QUEUE, options)).unwrap());
    }

    fn look(&mut self) {
        self.client.flush();
        for event in events(&mut self.client) {
            let Event::Delivery(delivery) = event else { panic!("unexpected {event:?}") };
            self.model.deliver(&delivery, self.time.now());
        }
        // The rate of a tenant decides when it joins the turns, which the model leaves open.
        if self.model.is_fair && self.model.per_key.rate.is_none() && self.machine.stats(QUEUE).flow.unindexed == 0 {
            self.model.note_waiting_tenants();
        }
    }

    fn set_paused(&mut self, is_paused: bool) {
        self.model.is_paused &= is_paused;
        self.machine.drive(self.client.set_queue_paused(QUEUE, is_paused)).unwrap();
        self.model.is_paused = is_paused;
    }

    /// The queue is paused meanwhile, so that each delivery is judged by the arguments that it was made under.
    fn toggle_fairness(&mut self) {
        let was_paused = self.model.is_paused;
        self.set_paused(true);
        self.model.is_fair ^= true;
        self.model.overtaken_by.clear();
        self.model.times_by_tenant.clear();
        self.machine.drive(self.client.update_queue(QUEUE, self.model.arguments())).unwrap();
        self.set_paused(was_paused);
    }

    fn step(&mut self, tenants: Tenant) {
        match self.rng.u16(..300) {
            0..24 => self.publish(tenants),
            24..110 => {
                for _ in 0..self.rng.u8(1..6) {
                    let outcome = if self.rng.u8(..6) == 0 { Outcome::Requeue } else { Outcome::Ack };
                    self.settle_one(outcome);
                }
            }
            110..116 if self.consumers.len() < 3 => {
                let prefetch = self.rng.choice([0, 1, 4, 20]).unwrap();
                self.subscribe(prefetch);
            }
            116..119 if !self.consumers.is_empty() => {
                let consumer = self.consumers.remove(0);
                self.model.take_back(|lease| lease.consumer() == consumer);
                self.client.cancel_and_requeue(&[consumer]);
            }
            119 => self.toggle_fairness(),
            120..123 if !self.model.is_fair => self.toggle_fairness(),
            123 => self.set_paused(true),
            124..130 => self.set_paused(false),
            130..150 => self.time.pass(self.rng.u64(..700)),
            150..175 => {
                let job = self.rng.choice([Job::BeginCheckpoint, Job::SaveCheckpoint, Job::Reclaim]).unwrap();
                self.machine.run(0, job).unwrap();
            }
            _ => {
                let job = self.rng.choice([Job::Write, Job::Sync, Job::Load, Job::Load, Job::Tick]).unwrap();
                self.machine.run(0, job).unwrap();
            }
        }
        self.look();
    }

    fn drain(&mut self) {
        self.set_paused(false);
        self.subscribe(0);
        self.look();
        let mut idle_turns = 0;
        while self.model.ready.values().any(|numbers| !numbers.is_empty()) || !self.model.held.is_empty() {
            self.time.pass(500);
            self.machine.turn().unwrap();
            self.look();
            idle_turns = if self.model.held.is_empty() { idle_turns + 1 } else { 0 };
            assert!(idle_turns < 500, "nothing more is delivered");
            while !self.model.held.is_empty() {
                self.settle_one(Outcome::Ack);
            }
        }
        self.look();
        self.time.pass(10_000);
        (0..20).for_each(|_| self.machine.turn().unwrap());
        let stats = self.machine.stats(QUEUE);
        assert_eq!([stats.ready, stats.unacked, stats.flow.tenants, stats.flow.unindexed], [0; 4]);
    }
}

fn simulate(seed: u64) -> usize {
    const RUNS: usize = 3;
    fastrand::seed(seed);
    let rng = &mut fastrand::Rng::with_seed(seed);
    let tenants = [3, 9, 120][seed as usize % 3];
    let (overall, per_key) = (Limits::random(rng, [7.5, 60.0], 12), Limits::random(rng, [0.8, 12.0], 3));
    let model = &mut Model { is_fair: rng.bool(), overall, per_key, ..Model::default() };
    let time = &Time::default();
    let mut disk = FakeDisk::default();
    for number in 1..=RUNS {
        let mut machine = Machine::start(&disk, time, 1).unwrap();
        let mut client = machine.connect();
        let spec = QueueSpec { durable: true, arguments: model.arguments(), ..QueueSpec::new(QUEUE) };
        machine.drive(client.declare_queue(spec)).unwrap();
        let mut run = Run { rng, time, model, machine, client, consumers: Vec::new() };
        (0..500).for_each(|_| run.step(tenants));
        if number == RUNS {
            run.drain();
        }
        run.machine.drive(run.client.sync()).unwrap();
        run.look();
        if run.rng.bool() {
            drop(run.client);
            run.machine.stop().unwrap();
            disk = disk.after_kill();
        } else {
            disk = disk.after_kill();
            run.model.was_killed = true;
            drop((run.client, run.machine));
        }
        model.take_back(|_| true);
        model.overtaken_by.clear();
    }
    model.turns_checked
}

#[test]
fn tenants_take_turns_within_their_limits_whatever_happens() {
    let seeds = named_seeds().map_or_else(|| (0..6).chain([fastrand::u64(..1 << 48)]).collect(), Vec::from_iter);
    let run = |seed: u64| {
        let outcome = std::panic::catch_unwind(|| simulate(seed));
        outcome.unwrap_or_else(|_| panic!("seed {seed} has failed: repeat it with SIM_SEEDS={seed}..{}", seed + 1))
    };
    let turns_checked: usize = seeds.into_iter().map(run).sum();
    assert!(turns_checked > 1000 || named_seeds().is_some(), "only {turns_checked} turns were checked");
}

/// A queue that has `whale` messages of tenant 1 on the disk, and then one of tenant 2.
fn start_with_backlog(disk: &FakeDisk, time: &Time, whale: usize) -> (Machine, Client) {
    let mut machine = Machine::start(disk, time, 1).unwrap();
    let mut client = machine.connect();
    let arguments = Model { is_fair: true, ..Model::default() }.arguments();
    machine.drive(client.declare_queue(QueueSpec { durable: true, arguments, ..QueueSpec::new(QUEUE) })).unwrap();
    for (index, tenant) in std::iter::repeat_n(1, whale).chain([2]).enumerate() {
        let headers = vec![("tenant".to_owned(), Value::Int(tenant))];
        let (properties, body) = (Properties { headers, ..Properties::default() }.encode(), [tenant as u8]);
        let draft = Draft { persistent: true, properties: &properties, ..Draft::new(b"", QUEUE.as_bytes(), &body) };
        client.publish(&draft, None).unwrap();
        if index % 20 == 0 || index == whale {
            client.flush();
            machine.turn().unwrap();
        }
        if index % 500 == 0 || index == whale {
            machine.checkpoint().unwrap();
        }
    }
    (machine, client)
}

#[test]
fn work_to_reach_another_tenant_after_a_restart_does_not_grow_with_the_backlog() {
    let loads = [500, 5000].map(|whale| {
        let (disk, time) = (FakeDisk::default(), Time::default());
        let (_machine, _client) = start_with_backlog(&disk, &time, whale);
        let mut machine = Machine::start(&disk.after_kill(), &time, 1).unwrap();
        let mut client = machine.connect();
        machine.drive(client.subscribe(QUEUE, ConsumeOptions { prefetch: 2, ..ConsumeOptions::default() })).unwrap();
        let (mut tenants, mut loads) = (Vec::new(), 0);
        for _ in 0..100 {
            loads += usize::from(machine.load());
            machine.run(0, Job::Sync).unwrap();
            for event in events(&mut client) {
                let Event::Delivery(delivery) = event else { panic!("unexpected {event:?}") };
                tenants.push(delivery.message.parts().body[0]);
            }
        }
        assert_eq!(tenants, [1, 2]);
        loads
    });
    assert_eq!(loads[0], loads[1]);
}

#[test]
fn labels_leave_the_index_with_their_messages() {
    let (disk, time) = (FakeDisk::default(), Time::default());
    let (mut machine, mut client) = start_with_backlog(&disk, &time, 600);
    let largest = machine.drive(client.largest_tenants(QUEUE)).unwrap();
    let counts: Vec<_> = largest.iter().map(|it| (it.name.as_deref(), it.messages)).collect();
    assert_eq!(counts, [(Some("1"), 600), (Some("2"), 1)]);
    assert!(machine.label_pages() > 0);

    machine.drive(client.purge(QUEUE)).unwrap();
    machine.checkpoint().unwrap();
    assert_eq!(machine.label_pages(), 0);
}
