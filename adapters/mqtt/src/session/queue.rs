//! The queues behind sessions and shared subscriptions.

use std::collections::BTreeMap;

use crossdock_core::{ConsumeOptions, ErrorKind, QueueSpec, QueueStatus, Table, Value};
use twox_hash::XxHash3_128;

use super::Session;
use crate::codec::Qos;
use crate::fault::Result;

const MAX_NAME: usize = 255;
const TYPE_ARGUMENT: &str = "x-queue-type";

/// The longest `x-expires` that the core takes, in seconds. A session that is to last longer keeps its queue for good.
const MAX_EXPIRY: u32 = 315_000_000;

/// A queue outlasts its session by this many seconds, so that it cannot expire before its consumer has started.
const EXPIRY_MARGIN: u32 = 3;

/// What waits for a client whose subscriptions are all at QoS 0, before the oldest is dropped.
const QOS0_MESSAGES: i64 = 1_000_000;
const QOS0_BYTES: i64 = 128 << 20;

/// A name that is too long ends in a hash of the whole.
pub(super) fn name(prefix: &str, text: &str, suffix: &str) -> String {
    let room = MAX_NAME - prefix.len() - suffix.len();
    if text.len() < room {
        return [prefix, text, suffix].concat();
    }
    let start = &text[..text.floor_char_boundary(room - 32)];
    format!("{prefix}{start}{:032x}{suffix}", XxHash3_128::oneshot(text.as_bytes()))
}

/// The arguments of a durable queue that is to last `expiry` seconds without a consumer.
pub(super) fn durable_arguments(expiry: u32) -> Table {
    let mut arguments = Table::from([(TYPE_ARGUMENT.to_owned(), "classic".into())]);
    if expiry <= MAX_EXPIRY {
        arguments.insert("x-expires".to_owned(), Value::Int(i64::from(expiry + EXPIRY_MARGIN) * 1000));
    }
    arguments
}

impl Session {
    fn arguments(&self) -> Table {
        let mut arguments = if self.is_stored { durable_arguments(self.expiry) } else { Table::new() };
        if self.is_queue_limited {
            arguments.insert("x-max-length".to_owned(), Value::Int(QOS0_MESSAGES));
            arguments.insert("x-max-length-bytes".to_owned(), Value::Int(QOS0_BYTES));
        }
        arguments
    }

    pub(super) async fn declare_queue(&mut self) -> Result<()> {
        let mut spec = QueueSpec::new(&*self.queue);
        spec.durable = self.is_stored;
        spec.exclusive = !self.is_stored;
        spec.arguments = self.arguments();
        self.client.declare_queue(spec).await?;
        Ok(())
    }

    pub(super) async fn update_queue(&mut self) -> Result<()> {
        let mut arguments = self.arguments();
        // An imported queue may be of another type, which cannot change.
        if let Some(kind) = self.client.queue_spec(&self.queue)?.arguments.get(TYPE_ARGUMENT) {
            arguments.insert(TYPE_ARGUMENT.to_owned(), kind.clone());
        }
        Ok(self.client.update_queue(&self.queue, arguments).await?)
    }

    pub(super) async fn consume_queue(&mut self) -> Result<()> {
        let mut options = self.consume_options();
        // Only a session that outlasts its connection ever sends a message again.
        options.auto_ack = !self.is_stored;
        self.consumer = Some(self.client.subscribe(&self.queue, options).await?);
        Ok(())
    }

    pub(super) fn consume_options(&self) -> ConsumeOptions {
        let mut options = ConsumeOptions::default();
        options.name = "mqtt".to_owned();
        options.prefetch = self.inflight.window().into();
        options
    }

    pub(super) async fn find(&mut self, queue: &str) -> Result<Option<QueueStatus>> {
        match self.client.find_queue(queue).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    pub(super) async fn read_rows(&mut self, queue: &str) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let _turn = self.adapter.session_reads.acquire().await;
        Ok(self.client.stored_state().rows(queue).await?)
    }

    /// Whether [`Self::limit_queue`] is called for, now that the client has fallen behind or gone.
    pub(crate) fn should_limit_queue(&self) -> bool {
        !self.is_queue_limited && self.subscriptions.highest_qos() == Some(Qos::Zero)
    }

    /// Makes the queue drop its oldest messages. It is done late, so that a client that keeps up needs no memory for
    /// the arguments.
    pub(crate) async fn limit_queue(&mut self) -> Result<()> {
        self.is_queue_limited = true;
        self.update_queue().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_fit_and_stay_apart() {
        let names = ["a", "b"].map(|end| name("p-", &format!("{}{end}", "温".repeat(200)), "-s"));
        assert!(names[0] != names[1] && names.iter().all(|name| name.len() <= MAX_NAME && name.ends_with("-s")));
        assert_eq!(name("p-", "id", "-s"), "p-id-s");
    }
}
