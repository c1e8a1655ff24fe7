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
    PendingBatch,
    /// It is acknowledged, recalled, rolled back, or a half message that nobody has committed.
    Never,
}

#[derive(Debug, Default)]
struct PendingState {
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
    fates: BTreeMap<Id, PendingState>,
    /// Of each batch, the messages that are neither delayed nor half.
    batches: Vec<Vec<Id>>,
    delayed: Vec<(Id, String)>,
    /// Each with whether it is to be committed.
    undecided: Vec<(Id, String, bool)>,
    held: Vec<(Id, Receipt)>,
    /// A damaged message is passed over, also by its message group.
    pub may_have_damage: bool,
}

impl TopicModel {
    fn pending_state(&mut self, id: Id) -> &mut PendingState {
        self.fates.get_mut(&id).expect("a message reached the wrong topic")
    }

    pub(super) fn wall_shows(&mut self, date: u64) {
        for fate in self.fates.values_mut() {
            fate.awaited_date.take_if(|awaited| *awaited <= date);
        }
    }

    /// The lease began between `asked_at` and `now`.
    fn delivered(&mut self, id: Id, asked_at: u64, now: u64) {
        let message_group = self.pending_state(id).message_group;
        let is_ahead = |fate: &PendingState| {
            message_group.is_some() && fate.message_group == message_group && fate.due == Due::PendingBatch
        };
        let ahead = self.fates.range(..id).find(|(_, fate)| is_ahead(fate));
        assert!(ahead.is_none() || self.may_have_damage, "message {id} has overtaken {ahead:?}");
        let fate = self.pending_state(id);
        assert!(fate.due != Due::Never && now >= fate.not_before.max(fate.hidden_until), "message {id}: {fate:?}");
        assert_eq!(fate.awaited_date, None, "message {id} has come before its date");
        fate.hidden_until = asked_at + INVISIBLE_MS;
        fate.ever_delivered = true;
    }

    pub(super) fn restarted(&mut self) {
        self.held.clear();
    }

    pub(super) fn owed(&self) -> usize {
        self.fates.values().filter(|fate| fate.due == Due::PendingBatch).count()
    }

    pub(super) fn assert_all_came(&self) {
        let lost: Vec<_> = self.fates.iter().filter(|(_, fate)| fate.due == Due::PendingBatch).collect();
        assert!(lost.is_empty(), "a topic has lost {lost:?}");
        for batch in &self.batches {
            let came = batch.iter().filter(|id| self.fates[id].ever_delivered).count();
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
            let mut fate = PendingState::default();
            let mut labels = Labels::default();
            let mut half = None;
            let mut delay = None;
            match rng.u8(..5) {
                0 => (fate.due, half) = (Due::Never, Some(Half::default())),
                1 if rng.bool() => {
                    fate.awaited_date = Some(*labels.deliver_at.insert(time.date() + rng.u64(1..20_000)))
                }
                1 => {
                    fate.not_before =
                        time.now() + delay.insert(Duration::from_millis(rng.u64(1..20_000))).as_millis() as u64
                }
                kind => {
                    fate.message_group = (kind > 2).then(|| rng.u8(..3));
                    labels.message_group = fate.message_group.map(|group| group.to_string());
                    plain.push(id);
                }
            }
            let mut properties = Properties::default();
            labels.attach(&mut properties);
            batch.push(Outgoing { half, delay, ..Outgoing::new(properties, body(id).into()) });
            topic.fates.insert(id, fate);
        }
        topic.batches.push(plain);
        for (id, sent) in ids.zip(self.machine.drive(self.client.topics().send(NAME, &batch))?) {
            match sent {
                Sent::Half(transaction) => topic.undecided.push((id, transaction, rng.bool())),
                Sent::Delayed(handle) => {
                    topic.pending_state(id).due = Due::PendingBatch;
                    topic.delayed.push((id, handle));
                }
                Sent::Stored(_) | Sent::Duplicate => topic.pending_state(id).due = Due::PendingBatch,
            }
        }
        Ok(())
    }

    /// After a crash it is ended again, in the same way.
    fn end_transaction(&mut self) -> io::Result<()> {
        let topic = &mut self.world.topic;
        let Some((id, transaction, commit)) = topic.undecided.last().cloned() else { return Ok(()) };
        let is_first_to_bring_it = commit && !topic.pending_state(id).ever_delivered;
        if is_first_to_bring_it {
            topic.pending_state(id).due = Due::Perhaps;
        }
        self.machine.drive(self.client.topics().end_transaction(NAME, &transaction, commit))?;
        if is_first_to_bring_it {
            topic.pending_state(id).due = Due::PendingBatch;
        }
        topic.undecided.pop();
        Ok(())
    }

    fn recall(&mut self) -> io::Result<()> {
        let World { topic, time, .. } = &mut *self.world;
        let Some((id, handle)) = topic.delayed.pop() else { return Ok(()) };
        topic.wall_shows(time.date());
        let fate = topic.pending_state(id);
        let before = fate.due;
        if before == Due::PendingBatch {
            fate.due = Due::Perhaps;
        }
        let is_recalled = self.machine.attempt(self.client.topics().recall(NAME, &handle))?.is_ok();
        let is_due = time.now() >= fate.not_before && fate.awaited_date.is_none();
        assert!(is_recalled || is_due, "message {id} cannot be recalled: {fate:?}");
        assert!(!(is_recalled && fate.ever_delivered), "message {id} is recalled too late: {fate:?}");
        fate.due = if is_recalled { Due::Never } else { before };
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
        let fate = topic.pending_state(id);
        match how {
            Resolution::Ack => fate.due = Due::Perhaps,
            _ => fate.hidden_until = 0,
        }
        let good = self.machine.drive(self.client.topics().resolve(NAME, GROUP, vec![(receipt, how)]))?;
        assert_eq!(good, [true], "the newest receipt of message {id} is refused");
        if how == Resolution::Ack {
            fate.due = Due::Never;
        }
        Ok(())
    }
}
