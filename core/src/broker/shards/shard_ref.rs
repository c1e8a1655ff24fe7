//! One shard as its clients use it, whether it is on this node or on another.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_channel::oneshot;
use futures_util::future::Either;

use super::barrier::Barrier;
use crate::broker::BrokerState;
use crate::broker::cluster::{Relay, Subscription};
use crate::broker::rpc::{AnyRpc, RpcContext, ShardRpc};
use crate::engine::Engine;
use crate::shard::{Cancel, ConsumerConfig, Placed, PublishStatus, Settlement, ShardBatch, StreamOptions};
use crate::types::credit::{Credit, SharedCredit};
use crate::types::delivery::{Fetched, Lease, Outcome};
use crate::types::error::Result;
use crate::types::ids::{ClientId, ConsumerId, QueueKey};
use crate::types::mailbox::Mailbox;
use crate::types::message::Amendment;

#[derive(Clone)]
pub(crate) enum ShardRef {
    /// Each call takes the shard's lock.
    Local(Arc<Engine>),
    /// Each call is a request to the shard's leader, which may be this node.
    Relayed(Arc<Relay>),
}

/// Who submits a batch, and what they need to hear of it.
#[derive(Clone, Copy)]
pub(crate) struct Submission<'a> {
    pub mailbox: &'a Arc<Mailbox>,
    /// The batch is applied entirely or not at all.
    pub is_atomic: bool,
    /// The client waits for the batch's outcome.
    pub is_awaited: bool,
}

#[derive(Default)]
pub(crate) struct Submitted {
    pub barrier: Option<Barrier>,
    /// The publisher should wait. Its mailbox is notified when it may go on.
    pub is_throttled: bool,
    /// Where the messages of a topic's send went, unless the barrier brings that.
    pub placed: Vec<Placed>,
}

impl ShardRef {
    pub(crate) fn relay(&self) -> Option<&Arc<Relay>> {
        if let Self::Relayed(relay) = self { Some(relay) } else { None }
    }

    /// The one way in which publishes and settlements reach a shard. `statuses` gets the outcome of each publish, unless
    /// the barrier brings that.
    #[inline]
    pub(crate) fn submit(&self, batch: ShardBatch, statuses: &mut [PublishStatus], how: Submission<'_>) -> Submitted {
        let adds_data = batch.adds_data();
        match self {
            Self::Local(engine) => engine.with(|shard| {
                let entries = batch.publishes.list.len();
                let applied = shard.apply_batch(batch, statuses, how.mailbox);
                let barrier = if let Some(ack) = applied.pending {
                    Some(Barrier::Ack(ack))
                } else if applied.is_rejected {
                    Some(Barrier::rejected(how.mailbox))
                } else {
                    let needs_fsync = applied.admitted.needs_fsync && engine.is_durable();
                    needs_fsync.then(|| {
                        Barrier::Fsync(engine.clone(), shard.log().dispatch_and_request_fsync(Some(how.mailbox)))
                    })
                };
                Submitted {
                    barrier,
                    is_throttled: adds_data
                        && !shard.checkpoints().has_room_for(entries)
                        && shard.log().throttle(how.mailbox),
                    placed: applied.admitted.placed,
                }
            }),
            Self::Relayed(relay) => Submitted {
                barrier: relay.send_batch(batch, statuses.len() as u32, how).map(Barrier::Ack),
                is_throttled: adds_data && relay.throttle(how.mailbox),
                placed: Vec::new(),
            },
        }
    }

    /// Describes settlements for an intent, and leaves out those whose leases have ended. Returns `None` if a change of
    /// leader has taken one of the messages from its consumer.
    pub(crate) fn settlements(&self, client: ClientId, settles: &[(Lease, Outcome)]) -> Option<Vec<Settlement>> {
        match self {
            Self::Local(engine) => Some(engine.with(|shard| {
                let describe = |&(lease, outcome): &(Lease, Outcome)| {
                    let (queue, holding) = shard.consumers().holding(lease)?;
                    Some(Settlement { client, queue, number: lease.number, holding, outcome })
                };
                settles.iter().filter_map(describe).collect()
            })),
            Self::Relayed(relay) => relay.settlements(settles),
        }
    }

    /// A barrier for all that the client has submitted so far. A scratch shard on this node needs none.
    pub(crate) fn request_fsync(&self, client: ClientId, mailbox: &Arc<Mailbox>) -> Option<Barrier> {
        match self {
            Self::Local(engine) => engine.is_durable().then(|| Barrier::request_fsync(engine, mailbox)),
            Self::Relayed(_) => self.request_round_trip(client, mailbox),
        }
    }

    /// A barrier after which all that the client has asked for has been done. A local shard does it at once.
    pub(crate) fn request_round_trip(&self, client: ClientId, mailbox: &Arc<Mailbox>) -> Option<Barrier> {
        let how = Submission { mailbox, is_atomic: false, is_awaited: true };
        self.relay()?.send_batch(ShardBatch::new(client), 1, how).map(Barrier::Ack)
    }

    /// Whether publishers should wait. If so, `mailbox` is notified when they may go on.
    pub(crate) fn throttle(&self, mailbox: &Arc<Mailbox>) -> bool {
        match self {
            Self::Local(engine) => engine.with(|shard| shard.log().throttle(mailbox)),
            Self::Relayed(relay) => relay.throttle(mailbox),
        }
    }

    /// Waits until the shard stops throttling, for a publisher that has no events to poll meanwhile.
    pub(crate) async fn wait_while_throttled(&self, mailbox: &Arc<Mailbox>) {
        poll_fn(|cx| {
            mailbox.register_waker(cx.waker());
            if self.throttle(mailbox) { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    /// It is no `async fn`, whose future would hold a second copy of the call. Very many calls may be waiting.
    pub(crate) fn call<C: ShardRpc + Into<AnyRpc>>(
        &self,
        broker: &Arc<BrokerState>,
        queue: QueueKey,
        call: C,
    ) -> impl Future<Output = Result<C::Response>> + use<C> {
        match self {
            Self::Local(engine) => {
                Either::Left(call.run(RpcContext { shared: broker.clone(), engine: engine.clone(), queue }))
            }
            Self::Relayed(relay) => Either::Right(relay.call(queue, call.into())),
        }
    }

    /// Returns `None` if the queue is gone.
    pub(crate) async fn subscribe(
        &self,
        (queue, name): (QueueKey, &str),
        config: ConsumerConfig,
        stream: Option<StreamOptions>,
    ) -> Result<Option<ConsumerId>> {
        match self {
            Self::Local(engine) => engine.with(|shard| shard.consumers().subscribe(queue, config, stream)).transpose(),
            // Boxed, so that it does not enlarge the future of every connection.
            Self::Relayed(relay) => Box::pin(relay.subscribe(Subscription::new(queue, name, config, stream))).await,
        }
    }

    /// Returns `None` if the queue is gone, and `Some(None)` if it is empty.
    pub(crate) async fn fetch(
        &self,
        (queue, name): (QueueKey, &str),
        config: ConsumerConfig,
    ) -> Result<Option<Option<Fetched>>> {
        match self {
            Self::Local(engine) => {
                let (reply, response) = oneshot::channel();
                engine.with(|shard| shard.consumers().fetch(queue, config, reply))?;
                response.await.ok().transpose()
            }
            Self::Relayed(relay) => Box::pin(relay.fetch(Subscription::new(queue, name, config, None))).await,
        }
    }

    /// Cancels consumers. An auto-delete queue is deleted with its last consumer.
    pub(crate) fn cancel(&self, broker: &BrokerState, consumers: Vec<ConsumerId>, how: Cancel) {
        match self {
            _ if consumers.is_empty() => {}
            Self::Local(engine) => broker.end_consumers(engine, |shard| {
                for id in consumers {
                    shard.consumers().cancel(id, how);
                }
            }),
            Self::Relayed(relay) => relay.cancel(consumers, how),
        }
    }

    /// Cancels all consumers of a client that has closed.
    pub(crate) fn leave(&self, broker: &BrokerState, client: ClientId, how: Cancel) {
        match self {
            Self::Local(engine) => {
                broker.end_consumers(engine, |shard| drop(shard.consumers().cancel_all_of(client, how)))
            }
            Self::Relayed(relay) => relay.leave(client, how),
        }
    }

    pub(crate) fn set_prefetch(&self, consumers: Vec<ConsumerId>, prefetch: u32) {
        match self {
            Self::Local(engine) => engine.with(|shard| {
                for id in consumers {
                    shard.consumers().set_prefetch(id, prefetch);
                }
            }),
            Self::Relayed(relay) => relay.set_prefetch(consumers, prefetch),
        }
    }

    pub(crate) fn set_credit(&self, consumer: ConsumerId, credit: Credit) {
        match self {
            Self::Local(engine) => engine.with(|shard| shard.consumers().set_credit(consumer, credit)),
            Self::Relayed(relay) => relay.set_credit(consumer, credit),
        }
    }

    pub(crate) fn amend(&self, lease: Lease, amendments: Vec<Amendment>) {
        match self {
            Self::Local(engine) => engine.with(|shard| shard.amend(lease, amendments)),
            Self::Relayed(relay) => relay.amend(lease, amendments),
        }
    }

    pub(crate) fn share_credit(&self, client: ClientId, credit: &SharedCredit, joining: Vec<ConsumerId>) {
        match self {
            Self::Local(engine) => engine.with(|shard| {
                for id in joining {
                    shard.consumers().share_credit(id, credit);
                }
            }),
            Self::Relayed(relay) => relay.share_credit(client, credit, joining),
        }
    }

    /// A client's consumers, each with the name of its queue.
    pub(crate) fn subscriptions_of(&self, client: ClientId) -> Vec<(ConsumerId, Arc<str>)> {
        match self {
            Self::Local(engine) => engine.with(|shard| shard.inspect().subscriptions_of(client)),
            Self::Relayed(relay) => relay.subscriptions_of(client),
        }
    }
}
