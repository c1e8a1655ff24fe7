//! Single stories about a wall clock that steps.

use std::time::Duration;

use super::machine::Machine;
use super::time::Time;
use crate::api::client::Client;
use crate::api::topics::groups::Subscription;
use crate::api::topics::send::Outgoing;
use crate::broker::rpc::topic::receive::Poll;
use crate::store::FakeDisk;
use crate::types::message::{Draft, Properties};
use crate::types::spec::QueueSpec;
use crate::types::topic::Labels;

const MINUTE: u64 = 60_000;
const HOUR: i64 = 3_600_000;

struct Story {
    time: Time,
    machine: Machine,
    client: Client,
}

impl Story {
    fn start(disk: &FakeDisk, time: Time) -> Self {
        let machine = Machine::start(disk, &time, 1).unwrap();
        Self { time, client: machine.connect(), machine }
    }

    /// With one message that lives for ten minutes, in a queue that expires after twenty.
    fn with_mortal_message() -> Self {
        let mut story = Self::start(&FakeDisk::default(), Time::default());
        let arguments = [("x-expires".to_owned(), (20 * MINUTE as i64).into())].into();
        let spec = QueueSpec { durable: true, arguments, ..QueueSpec::new("jobs") };
        story.machine.drive(story.client.declare_queue(spec)).unwrap();
        let draft = Draft { persistent: true, ttl: Some(10 * MINUTE), ..Draft::new(b"", b"jobs", b"job") };
        story.client.publish(&draft, None).unwrap();
        story.machine.drive(story.client.sync()).unwrap();
        story
    }

    fn pass(&mut self, millis: u64) {
        self.time.pass(millis);
        for _ in 0..10 {
            self.machine.turn().unwrap();
        }
        self.machine.come_to_rest().unwrap();
    }

    fn step(&mut self, wall_error: i64) {
        self.time.set_wall_error(wall_error);
        self.pass(0);
    }

    fn restart(self) -> Self {
        Self::start(&self.machine.disk.after_kill(), self.time)
    }

    /// Sends one message for the date in `minutes`, and one with that delay.
    fn send_both(&mut self, minutes: u64) {
        let mut properties = Properties::default();
        Labels { deliver_at: Some(self.time.date() + minutes * MINUTE), ..Labels::default() }.attach(&mut properties);
        let delay = Some(Duration::from_millis(minutes * MINUTE));
        let batch = [
            Outgoing::new(properties, "date".into()),
            Outgoing { delay, ..Outgoing::new(Properties::default(), "delay".into()) },
        ];
        self.machine.drive(self.client.open_topic("events")).unwrap();
        self.machine.drive(self.client.topics().send("events", &batch)).unwrap();
    }

    fn receive(&mut self) -> Vec<bytes::Bytes> {
        let wanted = Subscription { group: Some("all".into()), ..Subscription::default() };
        let poll = Poll { max: 10, invisible: Duration::from_secs(12 * 3600), wait: Duration::ZERO };
        let received = self.machine.drive(self.client.topics().receive("events", &wanted, poll)).unwrap();
        received.iter().map(|received| received.message.message.body()).collect()
    }
}

#[test]
fn time_to_live_ignores_a_step_also_across_a_restart() {
    for (step, restarts) in [(HOUR, false), (-HOUR, false), (HOUR, true), (-HOUR, true)] {
        let mut story = Story::with_mortal_message();
        story.step(step);
        story.pass(4 * MINUTE);
        if restarts {
            story.time.pass(MINUTE);
            story = story.restart();
        }
        story.pass(4 * MINUTE);
        assert_eq!(story.machine.stats("jobs").ready, 1);
        story.pass(3 * MINUTE);
        assert_eq!(story.machine.stats("jobs").ready, 0);
    }
}

#[test]
fn step_back_while_the_broker_is_down_freezes_nothing() {
    let story = Story::with_mortal_message();
    story.time.set_wall_error(-1000 * HOUR);
    let mut story = story.restart();
    story.pass(11 * MINUTE);
    assert_eq!(story.machine.stats("jobs").ready, 0);
}

#[test]
fn date_follows_the_wall_clock_and_a_delay_does_not() {
    let mut story = Story::start(&FakeDisk::default(), Time::default());
    story.send_both(30);
    story.step(HOUR);
    assert_eq!(story.receive(), ["date"]);
    story.pass(31 * MINUTE);
    assert_eq!(story.receive(), ["delay"]);

    story.send_both(30);
    story.step(0);
    let mut story = story.restart();
    story.pass(31 * MINUTE);
    assert_eq!(story.receive(), ["delay"]);
    story.pass(60 * MINUTE);
    assert_eq!(story.receive(), ["date"]);
}
