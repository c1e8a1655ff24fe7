//! The terms by which a topic's messages are indexed: their ids and keys.

use twox_hash::XxHash3_64;

use super::labels::{KEYS, each_key};
use super::stored::made_up_id;
use crate::types::message::{Dialects, Message};

/// How many keys of one message are indexed. Further ones are not.
const MOST_KEYS: usize = 1024;

/// What a message can be found by.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Term<'a> {
    Id(&'a str),
    Key(&'a str),
}

impl Term<'_> {
    /// The term's hash. It is stored in the index, so it must never change.
    pub(crate) fn hash(self) -> u64 {
        match self {
            Self::Id(id) => XxHash3_64::oneshot(id.as_bytes()),
            Self::Key(key) => XxHash3_64::oneshot(key.as_bytes()).rotate_left(17),
        }
    }
}

pub(crate) fn each_term(message: &Message, dialects: &Dialects, mut visit: impl FnMut(Term<'_>)) {
    let parts = message.parts();
    let dialect = dialects.get(parts.dialect);
    let of_original = || parts.annotations()?.origin.map(|origin| made_up_id((origin.topic_id, origin.offset)));
    if let Some(id) = dialect.message_id(parts.properties).filter(|id| !id.is_empty()).or_else(of_original) {
        visit(Term::Id(&id));
    }
    if let Some(keys) = dialect.header(parts.properties, KEYS) {
        let mut count = 0..MOST_KEYS;
        each_key(&keys, &mut |key| {
            if count.next().is_some() {
                visit(Term::Key(key));
            }
        });
    }
}
