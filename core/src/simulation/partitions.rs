//! A partitioned topic with one group, whose members pull and poll in turn, through checkpoints and power cuts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::machine::Machine;
use super::time::Time;
use crate::api::client::Client;
use crate::api::topics::{
    GroupMember, Labels, Outgoing, Poll, Pull, Pulled, Received, Resolution, RetryPolicy, SendBack, Sent, Start,
    Subscription, TopicSpec,
};
use crate::store::FakeDisk;
use crate::types::message::properties::Properties;
use crate::types::topic::{PARTITION, Stored};

const TOPIC: &str = "orders";
const MEMBER: GroupMember<'_> = GroupMember { group: "billing", name: "a" };
const LEASE: Duration = Duration::from_millis(500);

struct World {
    rng: fastrand::Rng,
    time: Time,
    machine: Machine,
    client: Client,
    count: Option<u16>,
    /// The stream offsets of each partition's messages.
    partitions: BTreeMap<u16, Vec<u64>>,
    /// The messages that the group has not finished, each with how often it was sent back.
    owed: BTreeMap<u64, u32>,
    /// Those that the broker has confirmed as finished.
    done: BTreeSet<u64>,
}

fn outgoing(partition: Option<u16>, message_group: Option<u8>) -> Outgoing {
    let mut properties = Properties::default();
    properties.headers.extend(partition.map(|partition| (PARTITION.to_owned(), i64::from(partition).into())));
    Labels { message_group: message_group.map(|group| group.to_string()), ..Labels::default() }.attach(&mut properties);
    Outgoing::new(properties, vec![7; 100].into())
}

impl World {
    fn new(seed: u64, spec: TopicSpec) -> Self {
        let time = Time::default();
        let mut machine = Machine::start(&FakeDisk::default(), &time, 1).unwrap();
        let mut client = machine.connect();
        let count = spec.partitions;
        machine.drive(client.declare_topic(TOPIC, spec)).unwrap();
        let (partitions, owed, done) = Default::default();
        Self { rng: fastrand::Rng::with_seed(seed), time, machine, client, count, partitions, owed, done }
    }

    fn with_count(count: u16) -> Self {
        Self::new(0, TopicSpec { partitions: Some(count), ..TopicSpec::default() })
    }

    fn set_count(&mut self, count: u16) -> crate::Result<bool> {
        let spec = TopicSpec { partitions: Some(count), ..TopicSpec::default() };
        self.machine.attempt(self.client.declare_topic(TOPIC, spec)).unwrap().inspect(|_| self.count = Some(count))
    }

    fn restart(&mut self) {
        let disk = self.machine.disk.after_power_cut(&mut self.rng);
        self.machine = Machine::start(&disk, &self.time, 1).unwrap();
        self.client = self.machine.connect();
    }

    fn pass(&mut self, millis: u64) {
        self.time.pass(millis);
        (0..20).for_each(|_| self.machine.turn().unwrap());
    }

    fn send(&mut self, batch: &[Outgoing]) {
        for (sent, message) in self.machine.drive(self.client.topics().send(TOPIC, batch)).unwrap().iter().zip(batch) {
            let Sent::Stored(seq) = *sent else { panic!("{sent:?}") };
            // Looking would start the index.
            let place = self.count.map_or((0, seq), |_| {
                self.machine.drive(self.client.topics().places_of(TOPIC, vec![seq])).unwrap()[0].unwrap()
            });
            let chosen = message.properties.header(PARTITION).and_then(|chosen| chosen.as_int());
            assert!(chosen.is_none_or(|chosen| chosen == place.0.into()) && place.0 < self.count.unwrap_or(1));
            let partition = self.partitions.entry(place.0).or_default();
            assert_eq!(place.1, partition.len() as u64, "offsets have no gaps");
            partition.push(seq);
            self.owed.insert(seq, 0);
        }
    }

    fn send_to(&mut self, partition: u16, count: usize) {
        self.send(&vec![outgoing(Some(partition), None); count]);
    }

    fn pull(&mut self, partition: u16, offset: u64, max: usize, member: Option<GroupMember<'_>>) -> Pulled {
        let pull = Pull { member, ..Pull::new(partition, offset, max) };
        let pulled = self.machine.drive(self.client.topics().pull(TOPIC, &pull)).unwrap();
        for found in &pulled.messages {
            assert_eq!(self.partitions[&partition][found.offset as usize], found.message.offset);
        }
        pulled
    }

    fn offsets(&mut self, partition: u16, offset: u64) -> Vec<u64> {
        self.pull(partition, offset, 32, Some(MEMBER)).messages.iter().map(|found| found.offset).collect()
    }

    fn start_of(&mut self, partition: u16) -> Option<u64> {
        self.machine.drive(self.client.topics().start_of(TOPIC, MEMBER, partition)).unwrap()
    }

    fn commit(&mut self, partition: u16, offset: u64) {
        self.machine.drive(self.client.topics().commit(TOPIC, MEMBER, (partition, offset), true)).unwrap();
    }

    fn lock(&mut self, name: &str, partitions: &[u16]) -> Vec<u16> {
        self.machine
            .drive(self.client.topics().lock(TOPIC, GroupMember { name, ..MEMBER }, partitions.to_vec()))
            .unwrap()
    }

    fn lag(&mut self) -> u64 {
        self.machine.drive(self.client.topics().report(TOPIC, None)).unwrap().groups[0].lag
    }

    /// Returns whether the member has finished the message, and not sent it back.
    fn process(&mut self, stored: &Stored, retries: u32, may_fail: bool) -> bool {
        assert!(!self.done.contains(&stored.offset), "message {} has come again", stored.offset);
        assert!(retries >= self.owed[&stored.offset], "a failure of message {} is forgotten", stored.offset);
        let fails = may_fail && self.rng.u8(..5) == 0;
        if fails {
            let how = SendBack::Retry { delay: Some(Duration::from_millis(100)), max_retries: None };
            self.machine.drive(self.client.topics().send_back(stored.number(), MEMBER, how)).unwrap();
            self.owed.entry(stored.offset).and_modify(|retries| *retries += 1);
        }
        !fails
    }

    fn finish(&mut self, seq: u64) {
        self.owed.remove(&seq);
        self.done.insert(seq);
    }

    /// A member takes a partition over, consumes a little, and may go without a commit.
    fn consume(&mut self, partition: u16, may_fail: bool) {
        let start = self.start_of(partition).expect("the topic is young");
        let max = self.rng.usize(1..12);
        let pulled = self.pull(partition, start, max, Some(MEMBER));
        assert!(!pulled.is_moved);
        let finished: Vec<_> =
            pulled.messages.iter().filter(|it| self.process(&it.message, it.retries, may_fail)).collect();
        if !may_fail || self.rng.u8(..4) > 0 {
            self.commit(partition, pulled.next);
            finished.iter().for_each(|found| self.finish(found.message.offset));
        }
    }

    fn acknowledge(&mut self, all: Vec<Received>, may_fail: bool) {
        for Received { receipt, attempt, message } in all {
            let is_finished = self.process(&message, attempt - 1, may_fail);
            if !may_fail || self.rng.u8(..4) > 0 {
                let resolve = self.client.topics().resolve(TOPIC, MEMBER.group, vec![(receipt, Resolution::Ack)]);
                assert_eq!(self.machine.drive(resolve).unwrap(), [is_finished], "sending back makes a receipt void");
                is_finished.then(|| self.finish(message.offset));
            }
        }
    }

    fn take_retries(&mut self, may_fail: bool) {
        let taken = self.machine.drive(self.client.topics().take_retries(TOPIC, MEMBER, 5, LEASE)).unwrap();
        self.acknowledge(taken, may_fail);
    }

    fn poll(&mut self, may_fail: bool) {
        self.client.topics().stop_pulling(TOPIC, MEMBER.group);
        let wanted = Subscription { group: Some(MEMBER.group.into()), ..Subscription::default() };
        let poll = Poll { max: 6, invisible: LEASE, wait: Duration::ZERO };
        let received = self.machine.drive(self.client.topics().receive(TOPIC, &wanted, poll)).unwrap();
        self.acknowledge(received, may_fail);
    }

    fn step(&mut self) {
        let partition = self.rng.choice(self.partitions.keys().copied().collect::<Vec<_>>()).unwrap_or(0);
        match self.rng.u8(..40) {
            0..10 => {
                let message = |world: &mut Self| {
                    let chosen = world.count.filter(|_| world.rng.bool()).map(|count| world.rng.u16(..count));
                    outgoing(chosen, Some(world.rng.u8(..10)).filter(|&group| group < 3))
                };
                let batch: Vec<_> = (0..self.rng.u8(1..8)).map(|_| message(self)).collect();
                self.send(&batch);
            }
            10..22 if self.count.is_some() => self.consume(partition, true),
            22..26 if self.count.is_some() => self.take_retries(true),
            26..30 => self.poll(self.count.is_some()),
            30..33 => self.machine.checkpoint().unwrap(),
            33 => self.restart(),
            34 | 35 => {
                let count = self.rng.u16(1..6);
                self.set_count(count).unwrap();
            }
            _ => self.pass(150),
        }
    }
}

#[test]
fn group_loses_and_repeats_nothing_whichever_way_its_members_consume() {
    for seed in 0..24 {
        println!("seed {seed}");
        let mut world = World::new(seed, TopicSpec::default());
        let policy = RetryPolicy::new(1000, vec![50]).ok();
        world.machine.drive(world.client.topics().configure_group(TOPIC, MEMBER.group, None, policy)).unwrap();
        (0..250).for_each(|_| world.step());
        world.set_count(3).unwrap();
        // Either kind of member must be able to finish alone.
        for _ in 0..300 {
            if world.owed.is_empty() {
                break;
            }
            world.pass(200);
            if seed % 2 == 0 {
                world.poll(false);
            } else {
                world.partitions.clone().into_keys().for_each(|partition| world.consume(partition, false));
                world.take_retries(false);
            }
        }
        assert_eq!(world.owed, BTreeMap::new());
        for (partition, seqs) in world.partitions.clone() {
            let mut offset = 0;
            while offset < seqs.len() as u64 {
                let pulled = world.pull(partition, offset, 32, None);
                assert_eq!(pulled.next, offset + pulled.messages.len().max(1) as u64, "a replay leaves nothing out");
                offset = pulled.next;
            }
            world.commit(partition, offset);
        }
        assert_eq!(world.lag(), 0);
    }
}

#[test]
fn lower_commit_brings_back_that_partition_alone() {
    let mut world = World::with_count(2);
    (0..6).for_each(|number| world.send_to(number % 2, 1));
    [0, 1].into_iter().for_each(|partition| world.commit(partition, 3));
    world.machine.checkpoint().unwrap();
    world.commit(1, 1);
    world.restart();
    assert_eq!(([world.start_of(0), world.start_of(1)], world.lag()), ([Some(3), Some(1)], 2));
    world.done.extend([0, 1, 2, 4]);
    world.poll(false);
    assert_eq!(world.done.len(), 6);
}

#[test]
fn reset_holds_against_the_commits_of_a_member_that_has_not_heard_of_it() {
    let mut world = World::with_count(1);
    world.send_to(0, 5);
    world.commit(0, 4);
    world.machine.drive(world.client.topics().reset_group(TOPIC, MEMBER.group, Start::Offset(2))).unwrap();
    world.commit(0, 5);
    world.restart();
    let pulled = world.pull(0, 5, 32, Some(MEMBER));
    assert_eq!((pulled.is_moved, pulled.next), (true, 2));
    assert_eq!(world.offsets(0, 2), [2, 3, 4]);
    world.commit(0, 5);
    assert_eq!(world.lag(), 0);
}

#[test]
fn retention_moves_a_pull_to_the_first_offset_that_is_left() {
    let mut world = World::new(0, TopicSpec { partitions: Some(2), max_bytes: Some(1000), ..TopicSpec::default() });
    for round in 0..30 {
        world.send_to(round % 2, 1);
        world.machine.checkpoint().unwrap();
    }
    world.restart();
    world.pass(1);
    let pulled = world.pull(1, 3, 32, None);
    assert_eq!((pulled.is_moved, pulled.next, pulled.offsets), (true, 10, 10..15));
    assert_eq!(world.start_of(1), None, "a new group may choose where to start");
    assert_eq!(world.offsets(1, 10), [10, 11, 12, 13, 14]);
}

#[test]
fn lock_has_one_owner_and_starts_afresh_after_a_restart() {
    let mut world = World::with_count(2);
    assert_eq!([world.lock("a", &[0, 7]), world.lock("b", &[0, 1])], [[0], [1]]);
    world.send_to(1, 2);
    world.commit(1, 2);
    assert_eq!(world.start_of(1), Some(0), "only the owner commits");
    world.pass(50_000);
    world.restart();
    assert!(world.lock("b", &[0]).is_empty());
    world.pass(59_000);
    assert!(world.lock("b", &[0]).is_empty());
    world.pass(1001);
    assert_eq!(world.lock("b", &[0]), [0]);
}

#[test]
fn group_that_keeps_order_finishes_a_keys_old_partition_before_its_new_one() {
    let mut world = World::with_count(2);
    world.send_to(1, 1);
    world.lock("a", &[0, 1]);
    assert!(world.set_count(3).unwrap_err().to_string().contains("group 'billing' consumes in order"));

    world.set_count(4).unwrap();
    world.send_to(3, 1);
    // A producer that has not heard of the change yet.
    world.send_to(1, 1);
    world.pass(61_000);
    world.restart();
    world.lock("a", &[0, 1, 2, 3]);
    world.commit(1, 1);
    assert!(world.offsets(3, 0).is_empty());
    world.commit(1, 2);
    assert_eq!(world.offsets(3, 0), [0]);

    world.set_count(2).unwrap();
    world.send_to(1, 1);
    assert_eq!(world.machine.drive(world.client.topics().partition_counts(TOPIC)).unwrap().readable, 4);
    assert!(world.offsets(1, 2).is_empty());
    world.commit(3, 1);
    assert_eq!(world.offsets(1, 2), [2]);
}

#[test]
fn group_that_keeps_order_gets_a_retry_in_its_place() {
    let mut world = World::with_count(1);
    world.send_to(0, 3);
    let first = world.pull(0, 0, 1, Some(MEMBER)).messages.remove(0).message;
    let how = SendBack::Retry { delay: None, max_retries: None };
    world.machine.drive(world.client.topics().send_back(first.number(), MEMBER, how)).unwrap();
    assert_eq!(world.offsets(0, 0), [1, 2]);
    world.lock("a", &[0]);
    assert_eq!(world.offsets(0, 0), [0, 1, 2]);
    world.commit(0, 3);
    assert_eq!(world.lag(), 0);
}

#[test]
fn group_that_keeps_order_gets_each_keys_messages_in_order_whatever_the_counts() {
    for seed in 0..30 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = World::with_count(2);
        let (mut count, mut sent) = (2, Vec::new());
        for _ in 0..5 {
            for key in 0..8 {
                world.send_to(key % count, 1);
                sent.push(key);
            }
            count = 1 << rng.u8(..4);
            world.set_count(count).unwrap();
            world.pass(rng.u64(..3) * 35_000);
        }
        world.pass(61_000);

        let mut partitions: Vec<_> = world.partitions.keys().copied().collect();
        world.lock("a", &partitions);
        let (mut last_of_key, mut consumed) = (BTreeMap::new(), 0);
        while consumed < sent.len() {
            let before = consumed;
            rng.shuffle(&mut partitions);
            for &partition in &partitions {
                let start = world.start_of(partition).unwrap();
                let pulled = world.pull(partition, start, 3, Some(MEMBER));
                for seq in pulled.messages.iter().map(|found| found.message.offset) {
                    assert!(last_of_key.insert(sent[seq as usize], seq) < Some(seq), "seed {seed}: out of order");
                    consumed += 1;
                }
                world.commit(partition, pulled.next);
            }
            assert!(consumed > before, "seed {seed}: the group is stuck");
        }
    }
}

#[test]
fn member_of_an_earlier_topic_of_the_name_skips_nothing() {
    let mut world = World::with_count(1);
    world.send_to(0, 3);
    world.commit(0, 60);
    let pull = Pull { member: Some(MEMBER), commit: Some(60), ..Pull::new(0, 62, 32) };
    let pulled = world.machine.drive(world.client.topics().pull(TOPIC, &pull)).unwrap();
    assert_eq!((pulled.is_moved, pulled.next, world.lag()), (true, 0, 3));
}
