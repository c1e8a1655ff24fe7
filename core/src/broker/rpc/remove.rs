//! Taking chosen messages out of their queue.
//!
//! A moved message is set aside, so that no consumer gets it meanwhile, and leaves only once it is safe at its target.
//! Within one shard both happen in one frame, and between shards through an intent.

use std::future::poll_fn;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{RpcContext, ShardRpc};
use crate::broker::BrokerState;
use crate::broker::publish::Outbox;
use crate::broker::shards::Shards;
use crate::broker::topology::{Hop, Origin, Router, Vhost};
use crate::shard::{Source, SourceKind};
use crate::types::delivery::Event;
use crate::types::error::Result;
use crate::types::ids::MessageRef;
use crate::types::inspect::SkipReason;
use crate::types::message::{Draft, Message};
use crate::types::queue_config::Room;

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

        // Nothing is awaited before the flush. From then on the shard sees the move through, even if the caller hangs up.
        let home = at.engine.with(|shard| shard.id());
        let shards = shared.shards.with_local(home, at.engine.clone());
        let mut outbox = Outbox::for_broker(Arc::default());
        let mut staged = 0;
        for (&MovedMessage { message_ref, ref message, .. }, hops) in routed {
            let parts = message.parts();
            let annotations = parts.annotations();
            outbox.tie_next_publish_to(home, &shards);
            outbox.begin_message(&shards);
            let status = outbox.next_status();
            if outbox
                .stage(&parts.to_draft(annotations.as_ref()), &hops, Some(staged), &shared.environment.dialects)
                .is_ok()
            {
                let (statuses, kind) = (status..status + 1, SourceKind::Moved);
                outbox.add_source(Source { statuses, queue: queue.id, reader: 0, message_ref, kind, lease: None });
                staged += 1;
            } else {
                at.engine.with(|shard| shard.inspect().restore_set_aside(queue, message_ref));
                outcomes.push(Err(SkipReason::Refused));
            }
        }
        let accepted = await_confirms(outbox, staged as usize, &shards).await;
        outcomes.extend(accepted.into_iter().map(|is_accepted| is_accepted.then_some(()).ok_or(SkipReason::Refused)));
        at.fsync().await.map(|()| outcomes)
    }
}

/// Flushes, and returns for each token below `count` whether its message was confirmed.
async fn await_confirms(mut outbox: Outbox, count: usize, shards: &Shards) -> Vec<bool> {
    outbox.flush(shards);
    let mut accepted = vec![None; count];
    let mut events = Vec::new();
    while accepted.contains(&None) {
        poll_fn(|cx| outbox.poll_events(shards, cx, &mut events)).await;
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
        hops.iter().map(|hop| Hop { may_be_duplicate: false, room: Room::Required, ..hop.clone() }).collect()
    }
}
