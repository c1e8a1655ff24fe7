//! The leader's state for one relay stream: it applies a peer node's requests to the shard, and collects the replies.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_channel::oneshot;
use tokio::task::{AbortHandle, JoinSet};

use super::LeaderHandle;
use super::consumers::PeerConsumers;
use crate::broker::BrokerState;
use crate::broker::cluster::membership::NodeId;
use crate::broker::cluster::relay::payload::Payload;
use crate::broker::cluster::relay::protocol::{
    FetchReply, Hello, RelayReply, RelayRequest, RequestHeader, Subscription,
};
use crate::broker::rpc::{AnyRpc, RpcContext};
use crate::engine::Engine;
use crate::shard::{BatchOutcome, Position, PublishStatus, Sender, Sequence, ShardBatch, refused_among};
use crate::types::delivery::Outcome;
use crate::types::error::Result;
use crate::types::ids::{ConsumerId, QueueKey};
use crate::types::mailbox::Mailbox;

/// How long a leader that hands over lets calls finish. The next leader runs the others again.
const LAST_CALLS: Duration = Duration::from_millis(50);

pub(super) struct PeerSession {
    /// The epoch of the peer's node session.
    pub epoch: u64,
    shared: Arc<BrokerState>,
    engine: Arc<Engine>,
    peer: NodeId,
    incarnation: u64,
    consumers: PeerConsumers,
    /// Notified when the shard is no longer congested.
    throttle_waiter: (Arc<Mailbox>, Waker),
    is_congested: bool,
    replies: Vec<RelayReply>,
    /// Whether the replies must wait for their commit even with background replication.
    needs_commit: bool,
    calls: JoinSet<(u64, Result<Payload>, Option<ConsumerId>)>,
    abortable: BTreeMap<u64, AbortHandle>,
}

#[derive(Default)]
pub(super) struct Replies {
    pub list: Vec<RelayReply>,
    /// The end of the shard's log when the replies were made. They may be sent once this is committed.
    pub end_of_log: Position,
    pub needs_commit: bool,
}

impl PeerSession {
    pub(super) fn open(shared: Arc<BrokerState>, leader: Arc<LeaderHandle>, peer: NodeId, hello: Hello) -> Self {
        let engine = leader.engine.clone();
        let applied_through = engine.with(|shard| shard.senders().last_of(Sender::Node(peer), hello.incarnation));
        let mut consumers = PeerConsumers::new(leader, hello.session);
        let replies = consumers.restore(hello.consumers, applied_through);
        Self {
            epoch: hello.session,
            shared,
            engine,
            peer,
            incarnation: hello.incarnation,
            throttle_waiter: (Arc::default(), consumers.waker()),
            consumers,
            is_congested: false,
            replies,
            needs_commit: false,
            calls: JoinSet::new(),
            abortable: BTreeMap::new(),
        }
    }

    /// Whether to stop reading requests. If so, [`Self::ready`] returns when that may have changed.
    pub(super) fn is_congested(&mut self) -> bool {
        if self.is_congested {
            let (mailbox, waker) = &self.throttle_waiter;
            mailbox.register_waker(waker);
            self.is_congested = self.engine.with(|shard| shard.log().throttle(mailbox));
        }
        self.is_congested
    }

    /// Waits until a client has events, or a call has finished.
    pub(super) async fn ready(&mut self) {
        tokio::select! {
            () = self.consumers.ready() => {}
            Some(ended) = self.calls.join_next() => {
                let Ok((number, answer, fetcher)) = ended else { return };
                self.abortable.remove(&number);
                self.consumers.ending.extend(fetcher);
                self.replies.push(RelayReply::done(number, answer));
            }
        }
    }

    pub(super) async fn end_calls(&mut self) {
        let finish = async {
            while !self.calls.is_empty() {
                self.ready().await;
            }
        };
        let _ = tokio::time::timeout(LAST_CALLS, finish).await;
        self.calls.abort_all();
        while !self.calls.is_empty() {
            self.ready().await;
        }
    }

    pub(super) fn handle(&mut self, header: RequestHeader, request: RelayRequest, is_late: bool) {
        let RequestHeader { number, answered_below, .. } = header;
        let sequence =
            Sequence { sender: Sender::Node(self.peer), run: self.incarnation, number, after: 0, answered_below };
        let response = match request {
            RelayRequest::Batch { batch, statuses, is_atomic } => {
                if is_late {
                    self.engine.with(|shard| shard.record_outcome(Some(&sequence), BatchOutcome::Rejected));
                }
                let Some(outcome) = self.apply_batch(sequence, batch, statuses, is_atomic || is_late) else { return };
                Ok(Payload::new(outcome))
            }
            RelayRequest::Call(..) if is_late => return self.replies.push(RelayReply::Late(number)),
            RelayRequest::Call(queue, call) => return self.call(number, queue, call),
            RelayRequest::Subscribe(alias, subscription) => {
                self.consumers.subscribe(alias, subscription).map(Payload::new)
            }
            RelayRequest::Fetch(alias, subscription) => return self.fetch(number, alias, subscription),
            other => {
                self.handle_control(&sequence, other);
                Ok(Payload::new(()))
            }
        };
        self.replies.push(RelayReply::done(number, response));
    }

    /// Handles the requests whose reply carries no data.
    fn handle_control(&mut self, sequence: &Sequence, request: RelayRequest) {
        match request {
            RelayRequest::SetPrefetch { consumers, prefetch } => self.consumers.set_prefetch(&consumers, prefetch),
            RelayRequest::SetCredit(consumer, credit) => self.consumers.set_credit(consumer, credit),
            RelayRequest::Amend(lease, amendments) => self.consumers.amend(lease, amendments),
            RelayRequest::Cancel { consumers, how } => {
                self.consumers.cancel(&consumers, how, sequence, &mut self.replies)
            }
            RelayRequest::ShareCredit { client, credit, joining } => {
                self.consumers.share_credit(client, credit, &joining)
            }
            RelayRequest::Collected { client, bytes } => self.consumers.note_collected(client, bytes),
            RelayRequest::Leave(client, how) => self.consumers.leave(client, how, sequence),
            RelayRequest::Abort(number) => {
                if let Some(call) = self.abortable.remove(&number) {
                    call.abort();
                }
                self.replies.push(RelayReply::done(number, Ok(Payload::new(()))));
            }
            _ => {}
        }
    }

    /// Returns `None` if the outcome comes later, because it depends on other shards.
    fn apply_batch(
        &mut self,
        sequence: Sequence,
        mut batch: ShardBatch,
        statuses: u32,
        is_atomic: bool,
    ) -> Option<BatchOutcome> {
        // A repeated ack does no harm, so a batch of nothing else is spared the row with its number.
        let is_idempotent =
            !batch.adds_data() && !is_atomic && batch.settles.iter().all(|(_, how)| *how == Outcome::Ack);
        self.needs_commit |= batch.sequence.is_some();
        batch.sequence = batch.sequence.or(Some(sequence).filter(|_| !is_idempotent));
        self.consumers.translate(&mut batch.settles);
        let (client, adds_data, is_reported) = (batch.client, batch.adds_data(), batch.publishes.is_reported());
        let mut statuses = vec![PublishStatus::Accepted; (statuses as usize).min(1 << 24)];
        let mailbox = &self.throttle_waiter.0;
        let applied = self.engine.with(|shard| {
            let applied = shard.apply_batch(batch, &mut statuses, mailbox);
            self.is_congested = adds_data && shard.log().throttle(mailbox);
            applied
        });
        self.needs_commit |= is_reported && applied.admitted.needs_fsync;
        self.consumers.resume_waiting_for_credit(client);
        if let Some(ack) = applied.pending {
            self.calls.spawn(async move { (sequence.number, Ok(Payload::new(ack.wait().await.clone())), None) });
            return None;
        }
        Some(match applied.is_rejected {
            true => BatchOutcome::Rejected,
            false => BatchOutcome::Applied { refused: refused_among(&statuses), placed: applied.admitted.placed },
        })
    }

    fn call(&mut self, number: u64, queue: QueueKey, call: AnyRpc) {
        let mut running = call.run(RpcContext { shared: self.shared.clone(), engine: self.engine.clone(), queue });
        // Poll once here, so that whatever the RPC does without waiting happens in request order.
        match running.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(response) => self.replies.push(RelayReply::done(number, response)),
            Poll::Pending => {
                _ = self.abortable.insert(number, self.calls.spawn(async move { (number, running.await, None) }))
            }
        }
    }

    fn fetch(&mut self, number: u64, alias: ConsumerId, subscription: Subscription) {
        let (reply, answer) = oneshot::channel();
        let id = match self.consumers.fetch(alias, subscription, reply) {
            Ok(id) => id,
            Err(error) => return self.replies.push(RelayReply::done(number, Err(error))),
        };
        let engine = self.engine.clone();
        self.calls.spawn(async move {
            let with_holding = |mut fetched: crate::types::delivery::Fetched| {
                let holding = engine.with(|shard| shard.consumers().holding(fetched.delivery.lease));
                fetched.delivery.lease.consumer = alias;
                (fetched, holding.map(|(_, holding)| holding))
            };
            let found = answer.await.ok().transpose();
            let reply = found.map(|found| -> FetchReply { found.map(|found| found.map(with_holding)) });
            (number, reply.map(Payload::new), id)
        });
    }

    pub(super) fn take_replies(&mut self) -> Option<Replies> {
        self.consumers.collect_and_forget_ended(&mut self.replies);
        let list = Some(mem::take(&mut self.replies)).filter(|replies| !replies.is_empty())?;
        let end_of_log = self.engine.with(|shard| shard.log().dispatch_and_close_frame());
        Some(Replies { list, end_of_log, needs_commit: mem::take(&mut self.needs_commit) })
    }
}
