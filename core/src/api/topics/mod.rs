//! Topics: streams whose groups retry, keep order and dead-letter, and whose messages can be delayed, sent in
//! transactions and looked up. The calls are on [`Topics`], and `docs/topics.md` has the rules.

mod declare;
mod find;
pub(crate) mod groups;
mod import;
mod members;
mod partitions;
mod pending;
mod pipeline;
mod pull;
mod receive;
mod report;
pub(crate) mod send;

pub use self::groups::{Selector, Subscription};
pub use self::import::{ImportTarget, MAX_IMPORT_LEN};
pub use self::members::Roster;
pub use self::partitions::PartitionCounts;
pub use self::pending::Check;
pub use self::pipeline::{Accepted, Sends, When};
pub use self::pull::{GroupMember, MessageFilter, Pull};
pub use self::receive::Received;
pub use self::send::{Half, Outgoing, Sent};
use crate::api::client::Client;
pub use crate::broker::members::{Member, Notice, Question, Role};
pub use crate::broker::rpc::partition::imports::SourcePosition;
pub use crate::broker::rpc::topic::find::Query;
pub use crate::broker::rpc::topic::groups::Start;
pub use crate::broker::rpc::topic::receive::Poll;
pub use crate::broker::topics::TopicSpec;
pub use crate::shard::SourcePlace;
pub use crate::types::names::{dead_letter_topic, undecided_topic};
pub use crate::types::recent::Recent;
pub use crate::types::topic::labels::Labels;
pub use crate::types::topic::ledger::Ledger;
pub use crate::types::topic::levels::DelayLevels;
pub use crate::types::topic::number::MessageNumber;
pub use crate::types::topic::options::{Flush, RetryPolicy, TopicOptions};
pub use crate::types::topic::partition::{MAX_PARTITIONS, PartitionReport, Pulled, PulledMessage, SendBack};
pub use crate::types::topic::receipt::{Receipt, Resolution};
pub use crate::types::topic::report::{GroupReport, TopicReport};
pub use crate::types::topic::stored::{Origin, Stored};

/// A client's calls on topics, from [`Client::topics`]. They need no `&mut`, so they can run side by side.
#[derive(Clone, Copy)]
pub struct Topics<'a> {
    pub(crate) client: &'a Client,
}

impl Client {
    pub fn topics(&self) -> Topics<'_> {
        Topics { client: self }
    }
}
