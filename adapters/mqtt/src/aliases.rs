//! Topic aliases. Each direction has its own, and they end with the connection.

use foldhash::HashMap;

use crate::fault::{Fault, Reason, Result};

/// How many aliases each direction may have.
pub(crate) const MAX_ALIASES: u16 = 128;

/// Longer topics get no alias from the broker, which would have to remember them.
const MAX_ALIASED_LEN: usize = 1024;

#[derive(Default)]
pub(crate) struct IncomingAliases(Vec<Box<[u8]>>);

impl IncomingAliases {
    /// Sets the alias to `topic`, or if that is empty returns what it was set to.
    pub(crate) fn resolve(&mut self, alias: u16, topic: &[u8]) -> Result<&[u8]> {
        if !(1..=MAX_ALIASES).contains(&alias) {
            return Err(Fault::new(
                Reason::TopicAliasInvalid,
                format!("a topic alias must be from 1 to {MAX_ALIASES}"),
            ));
        }
        let index = usize::from(alias - 1);
        if self.0.len() <= index {
            self.0.resize_with(index + 1, Box::default);
        }
        let known = &mut self.0[index];
        if !topic.is_empty() && **known != *topic {
            *known = topic.into();
        }
        if known.is_empty() { Err(Fault::protocol(format!("topic alias {alias} has not been set"))) } else { Ok(known) }
    }
}

/// The first topics that a client is sent keep their aliases.
pub(crate) struct OutgoingAliases {
    limit: u16,
    by_key: HashMap<Box<[u8]>, u16>,
}

impl OutgoingAliases {
    pub(crate) fn new(client_maximum: u16) -> Self {
        Self { limit: client_maximum.min(MAX_ALIASES), by_key: HashMap::default() }
    }

    #[inline]
    pub(crate) fn is_used(&self) -> bool {
        self.limit > 0
    }

    /// The alias for a topic, and whether the client knows it already.
    pub(crate) fn assign(&mut self, key: &[u8]) -> Option<(u16, bool)> {
        if let Some(&alias) = self.by_key.get(key) {
            return Some((alias, true));
        }
        let alias = self.by_key.len() as u16 + 1;
        (alias <= self.limit && key.len() <= MAX_ALIASED_LEN).then(|| {
            self.by_key.insert(key.into(), alias);
            (alias, false)
        })
    }
}
