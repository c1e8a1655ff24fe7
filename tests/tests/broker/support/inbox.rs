//! One consumer's deliveries.

use std::time::Duration;

use crossdock_tests::TEST_TIMEOUT;
use futures_lite::StreamExt;
use lapin::Consumer;
use lapin::options::BasicCancelOptions;

use super::{Client, Received, wait, wait_at_most};

/// How long a wrong delivery is given to show up. A slow machine can hide a fault here, but not invent one.
const SILENCE: Duration = Duration::from_millis(100);

/// Dropping it cancels the consumer.
pub(crate) struct Inbox {
    pub(super) client: Client,
    pub(super) consumer: Consumer,
}

impl Inbox {
    #[track_caller]
    pub(crate) fn next(&mut self) -> Received {
        self.next_within(TEST_TIMEOUT).expect("no message came")
    }

    #[track_caller]
    pub(crate) fn next_within(&mut self, limit: Duration) -> Option<Received> {
        let delivery = wait_at_most(limit, self.consumer.next())?;
        Some(Received::new(delivery.expect("the consumer was cancelled").unwrap()))
    }

    /// The next message, which must have this text.
    #[track_caller]
    pub(crate) fn expect(&mut self, text: &str) -> Received {
        let Some(message) = self.next_within(TEST_TIMEOUT) else { panic!("{text:?} did not come") };
        assert_eq!(message.text(), text);
        message
    }

    /// The next `count` messages, unacknowledged.
    #[track_caller]
    pub(crate) fn take(&mut self, count: usize) -> Vec<Received> {
        let mut messages = Vec::new();
        while messages.len() < count {
            let Some(message) = self.next_within(TEST_TIMEOUT) else { panic!("{} of {count} came", messages.len()) };
            messages.push(message);
        }
        messages
    }

    /// Acknowledges the next `count` messages, each as it comes, and gives their texts.
    #[track_caller]
    pub(crate) fn finish(&mut self, count: usize) -> Vec<String> {
        let mut texts = Vec::new();
        while texts.len() < count {
            let Some(message) = self.next_within(TEST_TIMEOUT) else { panic!("only these came: {texts:?}") };
            message.ack();
            texts.push(message.text().to_owned());
        }
        texts
    }

    #[track_caller]
    pub(crate) fn assert_silent(&mut self) {
        if let Some(message) = self.next_within(SILENCE) {
            panic!("{:?} came, where nothing was due", message.text());
        }
    }

    #[track_caller]
    pub(crate) fn assert_cancelled(&mut self) {
        assert!(wait(self.consumer.next()).is_none(), "the consumer was not cancelled");
    }

    /// Ends the subscription; what it holds stays unacknowledged.
    pub(crate) fn cancel(&self) {
        wait(self.client.channel.basic_cancel(self.consumer.tag(), BasicCancelOptions::default())).unwrap();
    }

    /// Closes the consumer's channel, which gives back what it holds.
    pub(crate) fn close(self) {
        self.client.close_channel();
    }
}
