//! What the clients of the simulation may expect.

use std::collections::BTreeMap;

use crate::types::delivery::Delivery;
use crate::types::message::{Table, Value};

pub(super) type Id = u64;

/// The limits of [`Kind::Fair`].
const MAX_UNACKED: usize = 5;
const MAX_UNACKED_PER_KEY: usize = 2;

/// A queue, with the one that takes its dead letters. A message comes out of one or the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Plain,
    Quorum,
    Scratch,
    Ranked,
    Keyed,
    Fair,
    Mortal,
    Short,
    Delayed,
    Deduped,
    Stream,
}

impl Kind {
    pub(super) const ALL: [Self; 11] = {
        use Kind::*;
        [Plain, Quorum, Scratch, Ranked, Keyed, Fair, Mortal, Short, Delayed, Deduped, Stream]
    };

    pub(super) fn queue(self, dead: bool) -> String {
        format!("{self:?}{}", if dead { ".dead" } else { "" })
    }

    pub(super) fn has_dead_letters(self) -> bool {
        matches!(self, Self::Quorum | Self::Keyed | Self::Fair | Self::Mortal | Self::Short)
    }

    pub(super) fn arguments(self) -> Table {
        let mut arguments: Vec<(&str, Value)> = match self {
            Self::Plain | Self::Scratch | Self::Mortal | Self::Delayed => vec![],
            Self::Quorum => vec![("x-queue-type", "quorum".into()), ("x-delivery-limit", 2.into())],
            Self::Ranked => vec![("x-max-priority", 2.into())],
            Self::Keyed => {
                vec![("x-order-key", "key".into()), ("x-retry-delays", Value::List(vec![300.into(), 20.into()]))]
            }
            Self::Fair => vec![
                ("x-fair-key", "key".into()),
                ("x-max-unacked", (MAX_UNACKED as i64).into()),
                ("x-max-unacked-per-key", (MAX_UNACKED_PER_KEY as i64).into()),
                ("x-retry-delays", Value::List(vec![300.into(), 0.into(), 20.into()])),
            ],
            Self::Short => vec![("x-max-length", 5.into())],
            Self::Deduped => vec![("x-dedup-window", 86_400_000.into())],
            Self::Stream => vec![("x-queue-type", "stream".into())],
        };
        if self.has_dead_letters() {
            arguments.extend([
                ("x-dead-letter-exchange", "".into()),
                ("x-dead-letter-routing-key", self.queue(true).into()),
            ]);
        }
        arguments.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Gone {
    #[default]
    No,
    /// A crash may bring it back.
    Unsynced,
    Permanently,
}

/// What the model expects of one message in one kind of queue.
#[derive(Debug, Default)]
pub(super) struct Expectation {
    pub survives_restart: bool,
    pub key: u64,
    pub not_before: u64,
    pub expires: Option<u64>,
    /// Losing the message would be a fault.
    must_be_delivered: bool,
    gone: Gone,
    held: bool,
    /// The message has been delivered from its own queue, not as a dead letter.
    delivered_from_source: bool,
    /// A crash interrupted what may have been its move between shards.
    may_be_duplicated: bool,
    ever_delivered: bool,
    /// If so, a copy that is sent again may be dropped as a duplicate, whether a crash undid that or not.
    ever_acked: bool,
}

#[derive(Default)]
pub(super) struct Model {
    expectations: BTreeMap<(Kind, Id), Expectation>,
    /// The newest message that each queue has delivered for the first time, by order key.
    newest: BTreeMap<(Kind, u64), Id>,
    held_keys: BTreeMap<u64, Id>,
    /// The tenant of each message that is held from the fair queue.
    held_tenants: BTreeMap<Id, u64>,
}

pub(super) fn body(id: Id) -> Vec<u8> {
    id.to_le_bytes().repeat(1 + (id * 7 % 40) as usize)
}

pub(super) fn id_in(found: &[u8]) -> Id {
    let id = Id::from_le_bytes(found[..8].try_into().unwrap());
    assert_eq!(found, body(id), "a body has changed");
    id
}

impl Model {
    pub(super) fn published(&mut self, kind: Kind, id: Id, prepare: impl FnOnce(&mut Expectation)) {
        prepare(self.expectations.entry((kind, id)).or_default());
    }

    pub(super) fn confirmed(&mut self, id: Id) {
        for kind in Kind::ALL {
            self.expectations
                .entry((kind, id))
                .and_modify(|expected| expected.must_be_delivered = expected.gone == Gone::No && !expected.ever_acked);
        }
    }

    /// `since` is the earliest time at which the broker can have sent it.
    pub(super) fn delivered(&mut self, kind: Kind, dead: bool, delivery: &Delivery, since: u64, now: u64) -> Id {
        let id = id_in(delivery.message.parts().body);
        let expected = self.expectations.get_mut(&(kind, id)).expect("a message reached the wrong queue");
        let what = format!("message {id} from {}: {expected:?}", kind.queue(dead));
        assert!(expected.may_be_duplicated || (!expected.held && expected.gone == Gone::No), "delivered twice: {what}");
        assert!(now >= expected.not_before, "delivered early: {what}");
        if !dead {
            assert!(expected.expires.is_none_or(|expires| since <= expires), "delivered after it expired: {what}");
            // These can be published anew, after a crash has taken the copy that was seen.
            let may_be_new = matches!(kind, Kind::Delayed | Kind::Deduped);
            assert!(
                delivery.redelivered || !expected.delivered_from_source || may_be_new,
                "not flagged as redelivered: {what}"
            );
            // What overflowed returns to its queue if a crash comes before its move.
            if !expected.delivered_from_source
                && !matches!(kind, Kind::Ranked | Kind::Delayed | Kind::Short | Kind::Deduped)
            {
                let newest = self.newest.insert((kind, expected.key), id);
                assert!(newest < Some(id), "overtaken by {newest:?}: {what}");
            }
            if kind == Kind::Keyed {
                assert_eq!(self.held_keys.insert(expected.key, id), None, "its key is out twice: {what}");
            }
            if kind == Kind::Fair {
                self.held_tenants.insert(id, expected.key);
                let of_tenant = self.held_tenants.values().filter(|&&key| key == expected.key).count();
                assert!(of_tenant <= MAX_UNACKED_PER_KEY, "its tenant is over its limit: {what}");
                assert!(self.held_tenants.len() <= MAX_UNACKED, "its queue is over its limit: {what}");
            }
            expected.delivered_from_source = true;
        }
        expected.held = true;
        expected.ever_delivered = true;
        id
    }

    pub(super) fn returned(&mut self, kind: Kind, id: Id) {
        self.expectations.entry((kind, id)).and_modify(|expected| expected.held = false);
        self.held_keys.retain(|_, held| *held != id || kind != Kind::Keyed);
        self.held_tenants.retain(|&held, _| held != id || kind != Kind::Fair);
    }

    pub(super) fn acked(&mut self, kind: Kind, id: Id) {
        self.returned(kind, id);
        let expected = self.expectations.entry((kind, id)).or_default();
        expected.must_be_delivered = false;
        expected.gone = Gone::Unsynced;
        expected.ever_acked = true;
    }

    pub(super) fn purging(&mut self, kind: Kind) {
        let unheld = self
            .expectations
            .range_mut((kind, 0)..=(kind, Id::MAX))
            .filter(|(_, expected)| !expected.held && expected.gone == Gone::No);
        for (_, expected) in unheld {
            expected.must_be_delivered = false;
            expected.gone = Gone::Unsynced;
        }
    }

    pub(super) fn synced(&mut self, kinds: &[Kind]) {
        let settled = self
            .expectations
            .iter_mut()
            .filter(|((kind, _), expected)| kinds.contains(kind) && expected.gone == Gone::Unsynced);
        for (_, expected) in settled {
            expected.gone = Gone::Permanently;
        }
    }

    pub(super) fn restarted(&mut self, several_shards: bool) {
        self.held_keys.clear();
        self.held_tenants.clear();
        for ((kind, _), expected) in &mut self.expectations {
            expected.held = false;
            expected.may_be_duplicated |= several_shards && (kind.has_dead_letters() || *kind == Kind::Delayed);
            if !expected.survives_restart {
                expected.must_be_delivered = false;
                expected.gone = Gone::Permanently;
            } else if expected.gone == Gone::Unsynced {
                expected.gone = Gone::No;
            }
        }
    }

    pub(super) fn published_to(&self, kind: Kind) -> Vec<Id> {
        self.expectations.range((kind, 0)..=(kind, Id::MAX)).map(|((_, id), _)| *id).collect()
    }

    pub(super) fn was_delivered(&self, kind: Kind, id: Id) -> bool {
        self.expectations[&(kind, id)].ever_delivered
    }

    pub(super) fn outstanding(&self) -> Vec<(Kind, Id)> {
        self.expectations.iter().filter(|(_, expected)| expected.must_be_delivered).map(|(which, _)| *which).collect()
    }
}
