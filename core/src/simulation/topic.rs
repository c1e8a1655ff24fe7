//! Random traffic on a topic with one group, and what it may expect.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use super::machine::Machine;
use super::model::{Id, body, id_in};
use super::run::{Run, World};
use crate::api::client::Client;
use crate::api::topics::groups::Subscription;
use crate::api::topics::send::{Half, Outgoing, Sent};
use crate::broker::rpc::topic::receive::Poll;
use crate::types::message::Properties;
use crate::types::topic::{Labels, Receipt, Resolution, RetryPolicy};

pub(super) const NAME: &str = "events";
const GROUP: &str = "workers";
const INVISIBLE_MS: u64 = 1500;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Due {
    /// A crash interrupted the call that would have told.
    #[default]
    Perhaps,
    Certainly,
    /// It is acknowledged, recalled, rolled back, or a half message that nobody has committed.
    Never,
}

#[derive(Debug, Default)]
struct Expectation {
    due: Due,
    message_group: Option<u8>,
    not_before: u64,
    /// A delivery time that the wall clock has not shown since it was sent.
    awaited_date: Option<u64>,
    hidden_until: u64,
    ever_delivered: bool,
}

#[derive(Default)]
pub(super) struct TopicModel {
    expectations: BTreeMap<Id, Expectation>,
    /// For each batch, the messages that are neither delayed nor half.
    batches: Vec<Vec<Id>>,
    delayed: Vec<(Id, String)>,
    /// Half messages, each with whether it is to be committed.
    undecided: Vec<(Id, String, bool)>,
    held: Vec<(Id, Receipt)>,
    /// A damaged message is passed over, also by its message group.
    pub may_have_damage: bool,
}

impl TopicModel {
    fn expectation(&mut self, id: Id) -> &mut Expectation {
        self.expectations.get_mut(&id).expect("a message reached the wrong topic")
    }

    pub(super) fn wall_shows(&mut self, date: u64) {
        for expected in self.expectations.values_mut() {
            expected.awaited_date.take_if(|awaited| *awaited <= date);
        }
    }

    /// The lease began between `asked_at` and `now`.
    fn delivered(&mut self, id: Id, asked_at: u64, now: u64) {
        let message_group = self.expectation(id).message_group;
        let is_ahead = |expected: &Expectation| {
            message_group.is_some() && expected.message_group == message_group && expected.due == Due::Certainly
        };
        let ahead = self.expectations.range(..id).find(|(_, expected)| is_ahead(expected));
        assert!(ahead.is_none() || self.may_have_damage, "message {id} has overtaken {ahead:?}");
        let expected = self.expectation(id);
        assert!(
            expected.due != Due::Never && now >= expected.not_before.max(expected.hidden_until),
            "message {id}: {expected:?}"
        );
        assert_eq!(expected.awaited_date, None, "message {id} has come before its date");
        expected.hidden_until = asked_at + INVISIBLE_MS;
        expected.ever_delivered = true;
    }

    pub(super) fn restarted(&mut self) {
        self.held.clear();
    }

    pub(super) fn owed(&self) -> usize {
        self.expectations.values().filter(|expected| expected.due == Due::Certainly).count()
    }

    pub(super) fn assert_all_came(&self) {
        let lost: Vec<_> = self.expectations.iter().filter(|(_, expected)| expected.due == Due::Certainly).collect();
        assert!(lost.is_empty(), "a topic has lost {lost:?}");
        for batch in &self.batches {
            let came = batch.iter().filter(|id| self.expectations[id].ever_delivered).count();
            assert!(came == 0 || came == batch.len(), "part of the batch {batch:?} survived");
        }
    }
}

pub(super) fn declare(machine: &mut Machine, client: &mut Client) -> io::Result<()> {
    let policy = RetryPolicy::new(1000, vec![0, 50, 400]).ok();
    machine.drive(client.declare_topic(NAME, Default::default()))?;
    machine.drive(client.topics().configure_group(NAME, GROUP, None, policy)).map(drop)
}

impl Run<'_> {
    pub(super) fn use_topic(&mut self, disk_is_low: bool) -> io::Result<()> {
        let most = self.world.rng.usize(1..6);
        match self.world.rng.u8(..10) {
            0..3 if !disk_is_low => self.send_batch(most),
            3 => self.end_transaction(),
            4 => self.recall(),
            5..7 => self.receive(most).map(drop),
            _ => (0..most).try_for_each(|_| {
                let how = if self.world.rng.u8(..4) == 0 { Resolution::Retry } else { Resolution::Ack };
                self.resolve(how)
            }),
        }
    }

    /// Returns how many messages came.
    pub(super) fn drain_topic_once(&mut self) -> io::Result<usize> {
        while !self.world.topic.undecided.is_empty() {
            self.end_transaction()?;
        }
        let count = self.receive(100)?;
        while !self.world.topic.held.is_empty() {
            self.resolve(Resolution::Ack)?;
        }
        Ok(count)
    }

    fn send_batch(&mut self, count: usize) -> io::Result<()> {
        let World { rng, topic, last_id, time, .. } = &mut *self.world;
        let ids = *last_id + 1..=*last_id + count as Id;
        let mut batch = Vec::new();
        let mut plain = Vec::new();
        *last_id = *ids.end();
        for id in ids.clone() {
            let mut expected = Expectation::default();
            let mut labels = Labels::default();
            let mut half = None;
            let mut delay = None;
            match rng.u8(..5) {
                0 => (expected.due, half) = (Due::Never, Some(Half::default())),
                1 if rng.bool() => {
                    expected.awaited_date = Some(*labels.deliver_at.insert(time.date() + rng.u64(1..20_000)))
                }
                1 => {
                    expected.not_before =
                        time.now() + delay.insert(Duration::from_millis(rng.u64(1..20_000))).as_millis() as u64
                }
                kind => {
                    expected.message_group = (kind > 2).then(|| rng.u8(..3));
                    labels.message_group = expected.message_group.map(|group| group.to_string());
                    plain.push(id);
                }
            }
            let mut properties = Properties::default();
            labels.attach(&mut properties);
            batch.push(Outgoing { half, delay, ..Outgoing::new(properties, body(id).into()) });
            topic.expectations.insert(id, expected);
        }
        topic.batches.push(plain);
        for (id, sent) in ids.zip(self.machine.drive(self.client.topics().send(NAME, &batch))?) {
            match sent {
                Sent::Half(transaction) => topic.undecided.push((id, transaction, rng.bool())),
                Sent::Delayed(handle) => {
                    topic.expectation(id).due = Due::Certainly;
                    topic.delayed.push((id, handle));
                }
                Sent::Stored(_) | Sent::Duplicate => topic.expectation(id).due = Due::Certainly,
            }
        }
        Ok(())
    }

    /// Ends a transaction. After a crash it is ended again, in the same way.
    fn end_transaction(&mut self) -> io::Result<()> {
        let topic = &mut self.world.topic;
        let Some((id, transaction, commit)) = topic.undecided.last().cloned() else { return Ok(()) };
        let is_first_to_bring_it = commit && !topic.expectation(id).ever_delivered;
        if is_first_to_bring_it {
            topic.expectation(id).due = Due::Perhaps;
        }
        self.machine.drive(self.client.topics().end_transaction(NAME, &transaction, commit))?;
        if is_first_to_bring_it {
            topic.expectation(id).due = Due::Certainly;
        }
        topic.undecided.pop();
        Ok(())
    }

    fn recall(&mut self) -> io::Result<()> {
        let World { topic, time, .. } = &mut *self.world;
        let Some((id, handle)) = topic.delayed.pop() else { return Ok(()) };
        topic.wall_shows(time.date());
        let expected = topic.expectation(id);
        let before = expected.due;
        if before == Due::Certainly {
            expected.due = Due::Perhaps;
        }
        let is_recalled = self.machine.attempt(self.client.topics().recall(NAME, &handle))?.is_ok();
        let is_due = time.now() >= expected.not_before && expected.awaited_date.is_none();
        assert!(is_recalled || is_due, "message {id} cannot be recalled: {expected:?}");
        assert!(!(is_recalled && expected.ever_delivered), "message {id} is recalled too late: {expected:?}");
        expected.due = if is_recalled { Due::Never } else { before };
        Ok(())
    }

    fn receive(&mut self, max: usize) -> io::Result<usize> {
        let wanted = Subscription { group: Some(GROUP.into()), ..Subscription::default() };
        let poll = Poll { max, invisible: Duration::from_millis(INVISIBLE_MS), wait: Duration::ZERO };
        let asked_at = self.world.time.now();
        let received = self.machine.drive(self.client.topics().receive(NAME, &wanted, poll))?;
        let World { topic, time, .. } = &mut *self.world;
        topic.wall_shows(time.date());
        for received in &received {
            let id = id_in(received.message.message.parts().body);
            topic.delivered(id, asked_at, time.now());
            topic.held.retain(|held| held.0 != id);
            topic.held.push((id, received.receipt));
        }
        Ok(received.len())
    }

    fn resolve(&mut self, how: Resolution) -> io::Result<()> {
        let World { rng, topic, .. } = &mut *self.world;
        let Some(index) = rng.choice(0..topic.held.len()) else { return Ok(()) };
        let (id, receipt) = topic.held.swap_remove(index);
        let expected = topic.expectation(id);
        match how {
            Resolution::Ack => expected.due = Due::Perhaps,
            _ => expected.hidden_until = 0,
        }
        let good = self.machine.drive(self.client.topics().resolve(NAME, GROUP, vec![(receipt, how)]))?;
        assert_eq!(good, [true], "the newest receipt of message {id} is refused");
        if how == Resolution::Ack {
            expected.due = Due::Never;
        }
        Ok(())
    }
}
