//! What the clients of the simulation may expect.

use std::collections::BTreeMap;

use crate::types::delivery::Delivery;
use crate::types::message::{Table, Value};

pub(super) type Id = u64;

/// A queue, with the one that takes its dead letters. A message comes out of one or the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Plain,
    Quorum,
    Scratch,
    Ranked,
    Keyed,
    Mortal,
    Short,
    Delayed,
    Deduped,
    Stream,
}

impl Kind {
    pub(super) const ALL: [Self; 10] = {
        use Kind::*;
        [Plain, Quorum, Scratch, Ranked, Keyed, Mortal, Short, Delayed, Deduped, Stream]
    };

    pub(super) fn queue(self, dead: bool) -> String {
        format!("{self:?}{}", if dead { ".dead" } else { "" })
    }

    pub(super) fn has_dead_letters(self) -> bool {
        matches!(self, Self::Quorum | Self::Keyed | Self::Mortal | Self::Short)
    }

    pub(super) fn arguments(self) -> Table {
        let mut arguments: Vec<(&str, Value)> = match self {
            Self::Plain | Self::Scratch | Self::Mortal | Self::Delayed => vec![],
            Self::Quorum => vec![("x-queue-type", "quorum".into()), ("x-delivery-limit", 2.into())],
            Self::Ranked => vec![("x-max-priority", 2.into())],
            Self::Keyed => {
                vec![("x-order-key", "key".into()), ("x-retry-delays", Value::List(vec![300.into(), 20.into()]))]
            }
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
    ForGood,
}

/// One message in one kind of queue.
#[derive(Debug, Default)]
pub(super) struct PendingState {
    pub survives_restart: bool,
    pub key: u64,
    pub not_before: u64,
    pub expires: Option<u64>,
    /// It must still be delivered.
    owed: bool,
    gone: Gone,
    held: bool,
    /// From its own queue.
    seen: bool,
    /// A crash interrupted what may have been its move between shards.
    may_be_doubled: bool,
    ever_delivered: bool,
    /// If so, a copy that is sent again may be dropped as a duplicate, whether a crash undid that or not.
    ever_acked: bool,
}

#[derive(Default)]
pub(super) struct Model {
    fates: BTreeMap<(Kind, Id), PendingState>,
    /// The newest message that each queue has delivered for the first time, by order key.
    newest: BTreeMap<(Kind, u64), Id>,
    held_keys: BTreeMap<u64, Id>,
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
    pub(super) fn published(&mut self, kind: Kind, id: Id, prepare: impl FnOnce(&mut PendingState)) {
        prepare(self.fates.entry((kind, id)).or_default());
    }

    pub(super) fn confirmed(&mut self, id: Id) {
        for kind in Kind::ALL {
            self.fates.entry((kind, id)).and_modify(|fate| fate.owed = fate.gone == Gone::No && !fate.ever_acked);
        }
    }

    /// `since` is the earliest time at which the broker can have sent it.
    pub(super) fn delivered(&mut self, kind: Kind, dead: bool, delivery: &Delivery, since: u64, now: u64) -> Id {
        let id = id_in(delivery.message.parts().body);
        let fate = self.fates.get_mut(&(kind, id)).expect("a message reached the wrong queue");
        let what = format!("message {id} from {}: {fate:?}", kind.queue(dead));
        assert!(fate.may_be_doubled || (!fate.held && fate.gone == Gone::No), "delivered twice: {what}");
        assert!(now >= fate.not_before, "delivered early: {what}");
        if !dead {
            assert!(fate.expires.is_none_or(|expires| since <= expires), "delivered after it expired: {what}");
            // These can be published anew, after a crash has taken the copy that was seen.
            let may_be_new = matches!(kind, Kind::Delayed | Kind::Deduped);
            assert!(delivery.redelivered || !fate.seen || may_be_new, "not flagged as redelivered: {what}");
            // What overflowed returns to its queue if a crash comes before its move.
            if !fate.seen && !matches!(kind, Kind::Ranked | Kind::Delayed | Kind::Short | Kind::Deduped) {
                let newest = self.newest.insert((kind, fate.key), id);
                assert!(newest < Some(id), "overtaken by {newest:?}: {what}");
            }
            if kind == Kind::Keyed {
                assert_eq!(self.held_keys.insert(fate.key, id), None, "its key is out twice: {what}");
            }
            fate.seen = true;
        }
        fate.held = true;
        fate.ever_delivered = true;
        id
    }

    pub(super) fn returned(&mut self, kind: Kind, id: Id) {
        self.fates.entry((kind, id)).and_modify(|fate| fate.held = false);
        self.held_keys.retain(|_, held| *held != id || kind != Kind::Keyed);
    }

    pub(super) fn acked(&mut self, kind: Kind, id: Id) {
        self.returned(kind, id);
        let fate = self.fates.entry((kind, id)).or_default();
        fate.owed = false;
        fate.gone = Gone::Unsynced;
        fate.ever_acked = true;
    }

    pub(super) fn purging(&mut self, kind: Kind) {
        let unheld =
            self.fates.range_mut((kind, 0)..=(kind, Id::MAX)).filter(|(_, fate)| !fate.held && fate.gone == Gone::No);
        for (_, fate) in unheld {
            fate.owed = false;
            fate.gone = Gone::Unsynced;
        }
    }

    pub(super) fn synced(&mut self, kinds: &[Kind]) {
        let settled =
            self.fates.iter_mut().filter(|((kind, _), fate)| kinds.contains(kind) && fate.gone == Gone::Unsynced);
        for (_, fate) in settled {
            fate.gone = Gone::ForGood;
        }
    }

    pub(super) fn restarted(&mut self, several_shards: bool) {
        self.held_keys.clear();
        for ((kind, _), fate) in &mut self.fates {
            fate.held = false;
            fate.may_be_doubled |= several_shards && (kind.has_dead_letters() || *kind == Kind::Delayed);
            if !fate.survives_restart {
                fate.owed = false;
                fate.gone = Gone::ForGood;
            } else if fate.gone == Gone::Unsynced {
                fate.gone = Gone::No;
            }
        }
    }

    pub(super) fn published_to(&self, kind: Kind) -> Vec<Id> {
        self.fates.range((kind, 0)..=(kind, Id::MAX)).map(|((_, id), _)| *id).collect()
    }

    pub(super) fn was_delivered(&self, kind: Kind, id: Id) -> bool {
        self.fates[&(kind, id)].ever_delivered
    }

    pub(super) fn owed(&self) -> Vec<(Kind, Id)> {
        self.fates.iter().filter(|(_, fate)| fate.owed).map(|(which, _)| *which).collect()
    }
}
