//! The courier, which takes the parts of a shard's intents to the other shards, in order, until each is answered.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::shards::Shards;
use super::shards::barrier::Barrier;
use super::shards::shard_ref::Submission;
use crate::engine::Engine;
use crate::shard::{Part, PublishStatus, refused_among};
use crate::types::mailbox::Mailbox;
use crate::types::shard_id::ShardId;

#[derive(Default)]
pub(crate) struct Courier {
    routes: BTreeMap<ShardId, Route>,
}

/// The parts that are on their way to one shard.
#[derive(Default)]
struct Route {
    sent: VecDeque<(Option<Barrier>, Vec<PublishStatus>)>,
    /// A part has failed, so all are sent again from the first, after [`Courier::retry`].
    has_failed: bool,
}

impl Courier {
    /// Passes answers on to the shard, and sends what is due. `mailbox` is notified when there is more to do. Returns
    /// whether the shard has so many open intents that the broker should make no more.
    pub(crate) fn step(&mut self, shards: &Shards, engine: &Engine, mailbox: &Arc<Mailbox>) -> bool {
        loop {
            let answers = self.take_answers();
            let (ended, parts, has_backlog) = engine.with(|shard| {
                let mut intents = shard.intents();
                let ended: Vec<_> =
                    answers.into_iter().filter_map(|(to, refused)| intents.handle_answer(to, refused)).collect();
                let sent =
                    |to| self.routes.get(&to).map_or(Some(0), |route| (!route.has_failed).then_some(route.sent.len()));
                (ended, intents.next_parts(sent), intents.has_backlog())
            });
            for (outcome, watchers) in ended {
                watchers.iter().for_each(|watcher| watcher.set(outcome.clone()));
            }
            if parts.is_empty() {
                return has_backlog;
            }
            for Part { target, batch, statuses } in parts {
                let mut statuses = vec![PublishStatus::Accepted; statuses as usize];
                let how = Submission { mailbox, is_atomic: false, is_awaited: true };
                let barrier = shards.get(target).submit(batch, &mut statuses, how).barrier;
                self.routes.entry(target).or_default().sent.push_back((barrier, statuses));
            }
        }
    }

    /// Each answer has its shard, and the statuses that were refused.
    fn take_answers(&mut self) -> Vec<(ShardId, Vec<u32>)> {
        let mut answers = Vec::new();
        for (&target, route) in &mut self.routes {
            while let Some((barrier, mut statuses)) =
                route.sent.pop_front_if(|(it, _)| it.as_ref().is_none_or(Barrier::is_passed))
            {
                match barrier.as_ref().and_then(Barrier::outcome) {
                    Some(outcome) if !outcome.is_applied() => {
                        *route = Route { sent: VecDeque::new(), has_failed: true };
                        break;
                    }
                    Some(outcome) => outcome.mark_refused(&mut statuses),
                    None => {}
                }
                answers.push((target, refused_among(&statuses)));
            }
        }
        answers
    }

    pub(crate) fn has_failed_routes(&self) -> bool {
        self.routes.values().any(|route| route.has_failed)
    }

    pub(crate) fn retry(&mut self) {
        self.routes.values_mut().for_each(|route| route.has_failed = false);
    }
}

/// Waits until `target`, or with `None` every shard, has answered its parts of the intents that are open now.
pub(crate) async fn await_intents(engine: &Engine, target: Option<ShardId>) {
    let last = engine.with(|shard| shard.intents().last_id());
    while engine.with(|shard| shard.intents().awaits(target, last)) {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
