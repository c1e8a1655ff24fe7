//! The data types of topics and their consumer groups.

pub(crate) mod labels;
pub(crate) mod ledger;
pub(crate) mod levels;
pub(crate) mod number;
pub(crate) mod options;
pub(crate) mod partition;
pub(crate) mod receipt;
pub(crate) mod report;
mod search_terms;
pub(crate) mod stored;

#[cfg(test)]
pub(crate) use self::labels::Labels;
pub(crate) use self::labels::{DELIVER_AT, MESSAGE_GROUP, TAG, time_in};
pub(crate) use self::ledger::Ledger;
pub(crate) use self::levels::DelayLevels;
pub(crate) use self::number::MessageNumber;
pub(crate) use self::options::{Flush, RetryPolicy, TopicOptions};
pub(crate) use self::partition::{MAX_PARTITIONS, PARTITION, PartitionReport, Pulled, PulledMessage, SendBack};
pub(crate) use self::receipt::{LONGEST_INVISIBLE, Receipt, Resolution, read_handle, write_handle};
pub(crate) use self::report::{GroupReport, TopicReport, TopicStats};
pub(crate) use self::search_terms::{Term, each_term};
pub(crate) use self::stored::{Origin, Stored, filtered_value, offset_in_id};
