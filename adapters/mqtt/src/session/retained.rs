//! Finding the retained messages for a new subscription, a page at a time.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use crossdock_core::Retained;
use serde::{Deserialize, Serialize};

use super::reserved::is_system_filter;
use super::subscribe::MAX_SUBSCRIPTIONS;
use super::{Row, Session};
use crate::fault::Result;
use crate::topic::{EXCHANGE, Filter};

#[derive(Serialize, Deserialize)]
pub(crate) struct RetainedReplay {
    pub filter: Filter,
    /// The routing keys that are still to be read.
    keys: Range<Vec<u8>>,
    /// Messages that are read and not yet sent. Only a session's first replay has any.
    #[serde(skip)]
    pub found: VecDeque<Retained>,
}

impl Session {
    pub(super) async fn start_replay(&mut self, filter: Filter) -> Result<()> {
        if let Some(feed) = self.feed.as_mut().filter(|_| is_system_filter(&filter))
            && feed.owed.len() < MAX_SUBSCRIPTIONS
        {
            feed.owed.push_back(filter.clone());
        }
        self.replays.push_back(RetainedReplay { keys: filter.keys(), filter, found: VecDeque::new() });
        // Looking before the SUBACK means that the client gets what was retained when it subscribed.
        if self.replays.len() == 1 { self.continue_replay().await } else { Ok(()) }
    }

    pub(crate) fn replay_needs_more(&self) -> bool {
        self.replays.front().is_some_and(|replay| replay.found.is_empty())
    }

    /// Looks at the next page of the first replay, and ends that replay if there is no more to it.
    pub(crate) async fn continue_replay(&mut self) -> Result<()> {
        let Some(RetainedReplay { filter, keys, found }) = self.replays.front_mut() else { return Ok(()) };
        let is_wanted = self.subscriptions.get(filter).is_some();
        if is_wanted {
            let page = self.client.retained().next(EXCHANGE, keys).await?;
            found.extend(page.into_iter().filter(|retained| filter.matches(retained.message.parts().routing_key)));
        }
        if !is_wanted || (found.is_empty() && keys.is_empty()) {
            self.replays.pop_front();
        }
        Ok(())
    }

    pub(super) fn store_replays(&mut self) -> Result<()> {
        let mut replays = mem::take(&mut self.replays);
        for replay in &mut replays {
            if let Some(next) = replay.found.front() {
                replay.keys.start = next.message.parts().routing_key.to_vec();
            }
        }
        if replays.is_empty() { Ok(()) } else { self.store(Row::Replays, &replays) }
    }
}
