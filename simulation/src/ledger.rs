//! Numbered messages, and which of them the broker has confirmed.

use std::collections::BTreeSet;

use crossdock_core::Message;
use parking_lot::Mutex;

use crate::facts::{self, NodeId, Time};

pub type Id = u64;

#[derive(Default)]
pub struct Ledger(Mutex<Vec<Entry>>);

struct Entry {
    node: NodeId,
    sent_at: Time,
    is_confirmed: bool,
}

/// A body whose length and every byte follow from its id.
pub fn body(id: Id) -> Vec<u8> {
    id.to_le_bytes().repeat(if id.is_multiple_of(64) { 1000 } else { 1 + id as usize % 40 })
}

pub fn id_in(bytes: &[u8]) -> Id {
    let id = Id::from_le_bytes(*bytes.first_chunk().unwrap());
    assert!(bytes == body(id), "message {id} is damaged");
    id
}

pub fn id_of(message: &Message) -> Id {
    id_in(message.parts().body)
}

impl Ledger {
    pub fn next_id(&self) -> Id {
        let mut entries = self.0.lock();
        entries.push(facts::with(|facts| Entry { node: facts.current, sent_at: facts.now, is_confirmed: false }));
        entries.len() as Id - 1
    }

    pub fn sent_at(&self, id: Id) -> Time {
        self.0.lock()[id as usize].sent_at
    }

    pub fn confirm(&self, id: Id) {
        self.0.lock()[id as usize].is_confirmed = true;
        facts::with(|facts| facts.confirmed += 1);
    }

    pub fn confirmed(&self) -> BTreeSet<Id> {
        (0..).zip(self.0.lock().iter()).filter(|(_, entry)| entry.is_confirmed).map(|(id, _)| id).collect()
    }

    /// Describes the first confirmed message that `has` lacks.
    pub fn missing(&self, has: impl Fn(Id) -> bool) -> Option<String> {
        let id = self.confirmed().into_iter().find(|&id| !has(id))?;
        Some(format!("confirmed message {id}, sent at {} ms, is lost", self.sent_at(id)))
    }

    /// No message may have been stored after the session in which it was sent had ended. `found` is in the queue's order.
    pub fn check_fencing(&self, place: &str, found: &[Id]) {
        let (entries, fenced) = (self.0.lock(), facts::with(|facts| facts.fenced.clone()));
        let mut stored_after = 0;
        for &id in found {
            let Entry { node, sent_at, .. } = entries[id as usize];
            let is_late = fenced.iter().any(|&(gone, at)| gone == node && (sent_at..stored_after).contains(&at));
            assert!(!is_late, "{place}: message {id}, sent at {sent_at} ms, was stored after its session had ended");
            stored_after = stored_after.max(sent_at);
        }
    }

    /// Each confirmed message must be there once, and any other at most once.
    pub fn check_exactly_once(&self, place: &str, found: impl IntoIterator<Item = Id>) {
        let mut seen = BTreeSet::new();
        for id in found {
            assert!(seen.insert(id), "{place}: message {id}, sent at {} ms, is there twice", self.sent_at(id));
        }
        if let Some(problem) = self.missing(|id| seen.contains(&id)) {
            panic!("{place}: {problem}");
        }
    }
}
