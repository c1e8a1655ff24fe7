//! The unfinished QoS 2 exchanges of a bridge's session at the remote broker.
//!
//! They are rows of the bridge's queue, so they last over a restart and a move to another node.

use anyhow::Result;
use crossdock_core::Client;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// Each side chooses packet identifiers of its own. Rows store it by position.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Id {
    In(u16),
    Out(u16),
}

/// Rows store it by position.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Stage {
    /// The message is stored here, and the remote broker has not released it.
    Received,
    /// The queue's message with this sequence number may have reached the remote broker.
    Sent(u64),
    /// The remote broker has the message, and has not completed the exchange.
    Released,
}

pub(super) struct Exchanges {
    queue: String,
    stages: HashMap<Id, Stage>,
}

impl Exchanges {
    /// If the remote broker has not kept the session, its exchanges are void.
    pub(super) async fn load(client: &mut Client, queue: &str, session_present: bool) -> Result<Self> {
        let mut stages = HashMap::default();
        for (key, value) in client.stored_state().rows(queue).await? {
            if session_present {
                stages.insert(postcard::from_bytes(&key)?, postcard::from_bytes(&value)?);
            } else {
                client.stored_state().set_row(queue, &key, None)?;
            }
        }
        Ok(Self { queue: queue.to_owned(), stages })
    }

    pub(super) fn stage(&self, id: Id) -> Option<Stage> {
        self.stages.get(&id).copied()
    }

    /// The identifiers whose PUBREL is to be sent again.
    pub(super) fn released(&self) -> Vec<u16> {
        let released = self.stages.iter().filter_map(|found| match found {
            (&Id::Out(id), Stage::Released) => Some(id),
            _ => None,
        });
        let mut ids: Vec<_> = released.collect();
        ids.sort_unstable();
        ids
    }

    /// Stages the change. With `None`, the exchange is over.
    pub(super) fn set(&mut self, client: &mut Client, id: Id, stage: Option<Stage>) -> Result<()> {
        let before = match stage {
            Some(stage) => self.stages.insert(id, stage),
            None => self.stages.remove(&id),
        };
        if before != stage {
            let value = stage.as_ref().map(postcard::to_stdvec).transpose()?;
            client.stored_state().set_row(&self.queue, &postcard::to_stdvec(&id)?, value.as_deref())?;
        }
        Ok(())
    }
}
