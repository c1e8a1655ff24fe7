//! Topics: streams whose groups retry, keep order and dead-letter, and whose messages can be delayed, sent in
//! transactions and looked up. The calls are on [`Client`](crate::Client), and `docs/topics.md` has the rules.

pub(crate) mod declare;
pub(crate) mod find;
pub(crate) mod groups;
mod labels;
mod options;
pub(crate) mod parked;
mod receipt;
pub(crate) mod receive;
mod repeats;
pub(crate) mod report;
pub(crate) mod send;
mod stored;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll as Readiness;

pub use self::declare::TopicSpec;
pub use self::find::Query;
pub use self::groups::{Selector, Start, Subscription};
pub use self::labels::Labels;
pub(crate) use self::labels::{KEYS, MESSAGE_GROUP, TAG, each_key};
pub use self::options::{Flush, RetryPolicy, TopicOptions, delay_of_level};
pub use self::parked::Check;
pub use self::receipt::Receipt;
pub use self::receive::{Poll, Received, Resolution};
pub(crate) use self::report::TopicStats;
pub use self::report::{GroupReport, TopicReport};
pub use self::send::{Half, Outgoing, Sent};
pub(crate) use self::stored::filtered_value;
pub use self::stored::{Origin, Stored};
use crate::call::RpcContext;
use crate::client::Mailbox;
use crate::error::Error;

pub(crate) const DEAD_LETTERS_OF: &str = "%DLQ%";

/// The topic to which a group's messages go when it gives up on them.
pub fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTERS_OF}{group}")
}

/// The topic that keeps a topic's half messages when no check has decided them.
pub fn undecided_topic(topic: &str) -> String {
    let name = format!("%UNDECIDED%{topic}");
    name[..name.floor_char_boundary(crate::topology::MAX_NAME_LEN)].to_owned()
}

impl Error {
    /// It was deleted while a call was on its way.
    pub(crate) fn topic_gone() -> Self {
        Self::invalid("topic", "it has just been deleted")
    }
}

impl RpcContext {
    /// Waits while the disk is behind, as a publisher does.
    async fn await_room(&self) {
        let mailbox = Arc::new(Mailbox::default());
        poll_fn(|cx| {
            mailbox.register_waker(cx.waker());
            if self.engine.with(|shard| shard.throttle(&mailbox)) { Readiness::Pending } else { Readiness::Ready(()) }
        })
        .await;
    }
}
