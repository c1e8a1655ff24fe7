//! Taking chosen messages out of their queue.
//!
//! A moved message is set aside, so that no consumer gets it meanwhile, and leaves only once it is safe at its target.
//! Within one shard both happen in one frame. Between shards, a crash can leave a duplicate but never a loss.

use std::future::poll_fn;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{RpcContext, ShardRpc};
use crate::broker::BrokerState;
use crate::broker::publish::Outbox;
use crate::broker::topology::{Hop, Origin, Router, Vhost};
use crate::shard::{PublishStatus, Shard};
use crate::types::delivery::Event;
use crate::types::error::{Error, Result};
use crate::types::ids::{MessageRef, QueueKey};
use crate::types::inspect::SkipReason;
use crate::types::message::{Draft, Message};

type Outcomes = Vec<Result<(), SkipReason>>;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Delete(pub Vec<MessageRef>);

impl ShardRpc for Delete {
    type Response = Outcomes;

    async fn run(self, at: RpcContext) -> Result<Outcomes> {
        let outcomes = at.engine.with(|shard| {
            self.0.into_iter().map(|message_ref| shard.inspect().delete(at.queue, message_ref)).collect()
        });
        at.fsync().await.map(|()| outcomes)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MovedMessage {
    pub message_ref: MessageRef,
    /// The message as the target is to receive it.
    pub message: Message,
    /// The target queue. With `None`, the message is routed like a new one.
    pub queue: Option<String>,
}

/// Moves messages to other queues. The outcomes are not in the order of `items`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Transfer {
    pub vhost: Arc<str>,
    pub items: Vec<MovedMessage>,
}

impl ShardRpc for Transfer {
    type Response = Outcomes;

    async fn run(self, at: RpcContext) -> Result<Outcomes> {
        // On a task of its own, so that nothing stays set aside if the caller hangs up.
        tokio::spawn(self.execute(at)).await.map_err(|error| Error::Storage(error.to_string()))?
    }
}

impl Transfer {
    async fn execute(self, at: RpcContext) -> Result<Outcomes> {
        let shared = &*at.shared;
        let queue = at.queue;
        let vhost = shared.vhost(&self.vhost)?;
        let mut router = Router::default();
        let mut outcomes = Outcomes::new();
        let mut routed: Vec<_> = self.items.iter().map(|it| (it, it.route(&mut router, &vhost, shared))).collect();
        at.engine.with(|shard| {
            routed.retain(|(item, hops)| {
                let taken = if hops.is_empty() {
                    Err(SkipReason::Unroutable)
                } else {
                    shard.inspect().set_aside(queue, item.message_ref)
                };
                taken.inspect_err(|&why| outcomes.push(Err(why))).is_ok()
            });
        });

        let mut outbox = Outbox::for_broker(Arc::default());
        let mut staged = Vec::new();
        for (item, hops) in &routed {
            let parts = item.message.parts();
            let annotations = parts.annotations();
            let token = Some(staged.len() as u64);
            match outbox.stage(&parts.to_draft(annotations.as_ref()), hops, token, &shared.environment.dialects) {
                Ok(()) => staged.push(item.message_ref),
                Err(_) => outcomes.push(at.engine.with(|shard| finish_move(shard, queue, item.message_ref, false))),
            }
        }
        let is_same_shard =
            |hop: &Hop| shared.shards.serving(hop.addr.shard).is_some_and(|engine| Arc::ptr_eq(&engine, &at.engine));
        if routed.iter().flat_map(|(_, hops)| hops).all(is_same_shard) {
            at.engine.with(|shard| {
                let statuses = outbox.admit_to(shard, &at.shared.environment.budget).into_iter().zip(staged);
                outcomes.extend(statuses.map(|(status, message_ref)| {
                    finish_move(shard, queue, message_ref, status != PublishStatus::Refused)
                }));
            });
        } else {
            let accepted = await_confirms(outbox, staged.len(), shared).await.into_iter().zip(staged);
            at.engine.with(|shard| {
                outcomes.extend(accepted.map(|(taken, message_ref)| finish_move(shard, queue, message_ref, taken)))
            });
        }
        at.fsync().await.map(|()| outcomes)
    }
}

/// Removes a set-aside message from its source queue if the target has it, and otherwise puts it back.
fn finish_move(
    shard: &mut Shard,
    queue: QueueKey,
    message_ref: MessageRef,
    has_arrived: bool,
) -> Result<(), SkipReason> {
    if has_arrived {
        shard.inspect().remove_set_aside(queue, message_ref);
        Ok(())
    } else {
        shard.inspect().restore_set_aside(queue, message_ref);
        Err(SkipReason::Refused)
    }
}

/// Flushes, and returns for each token below `count` whether its message was confirmed.
async fn await_confirms(mut outbox: Outbox, count: usize, shared: &BrokerState) -> Vec<bool> {
    outbox.flush(&shared.shards);
    let mut accepted = vec![None; count];
    let mut events = Vec::new();
    while accepted.contains(&None) {
        poll_fn(|cx| outbox.poll_events(&shared.shards, cx, &mut events)).await;
        for event in events.drain(..) {
            match event {
                Event::Confirmed(tokens) => {
                    for token in tokens {
                        accepted[token as usize] = Some(true);
                    }
                }
                Event::Refused(token) => accepted[token as usize] = Some(false),
                _ => {}
            }
        }
    }
    accepted.into_iter().flatten().collect()
}

impl MovedMessage {
    fn route(&self, router: &mut Router, vhost: &Vhost, shared: &BrokerState) -> Vec<Hop> {
        let parts = self.message.parts();
        let annotations = parts.annotations();
        let address = match &self.queue {
            Some(queue) => Draft::new(b"", queue.as_bytes(), b""),
            None => parts.to_draft(annotations.as_ref()),
        };
        let hops = router.route(vhost, &address, Origin::Client, &shared.environment.dialects).unwrap_or_default();
        // A queue that has seen its id would drop it as a duplicate, and it would be lost.
        hops.iter().map(|hop| Hop { may_be_duplicate: false, ..hop.clone() }).collect()
    }
}
