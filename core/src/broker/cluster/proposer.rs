//! Proposes this node's catalog requests: in order, each exactly once, and batched into few entries.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use super::catalog::{CatalogEntry, CatalogOp, CatalogOutcome};
use super::{Cluster, Replication};
use crate::broker::events::{self, Actor};
use crate::types::codec;
use crate::types::error::{Error, Result};

const MAX_BATCH: usize = 256;
const RETRY_DELAY: Duration = Duration::from_millis(25);

/// How long a caller waits for a majority.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

type Reply = oneshot::Sender<Result<CatalogOutcome>>;

/// With where its outcome goes, and in whose name its events are reported.
type Request = (CatalogOp, Option<Reply>, Option<Actor>);

#[derive(Default)]
pub(super) struct Proposer {
    /// The requests that are not in a batch yet.
    queue: Mutex<VecDeque<Request>>,
    /// The serial of the batch that is being proposed, and who has asked for each of its requests.
    actors: Mutex<(u64, Vec<Option<Actor>>)>,
    has_requests: Notify,
    /// The serial of this node's last applied batch, and its outcomes.
    applied: Mutex<Option<(u64, Vec<Result<CatalogOutcome>>)>>,
    has_applied: Notify,
}

impl Proposer {
    pub(super) fn take_actors(&self, serial: u64) -> Vec<Option<Actor>> {
        let mut actors = self.actors.lock();
        if actors.0 == serial { std::mem::take(&mut actors.1) } else { Vec::new() }
    }

    pub(super) fn handle_applied(&self, serial: u64, outcomes: Vec<Result<CatalogOutcome>>) {
        *self.applied.lock() = Some((serial, outcomes));
        self.has_applied.notify_one();
    }

    async fn outcomes(&self, serial: u64) -> Vec<Result<CatalogOutcome>> {
        loop {
            if let Some((_, outcomes)) = self.applied.lock().take_if(|applied| applied.0 == serial) {
                return outcomes;
            }
            self.has_applied.notified().await;
        }
    }
}

impl Cluster {
    /// Returns once every node with a lease has applied the request.
    pub(crate) async fn propose(&self, op: CatalogOp) -> Result<CatalogOutcome> {
        let (reply, outcome) = oneshot::channel();
        self.enqueue(op, Some(reply));
        let outcome = timeout(REQUEST_TIMEOUT, outcome).await.ok().and_then(Result::ok);
        outcome.ok_or_else(|| Error::Unavailable("a majority of the cluster's nodes does not answer".into()))?
    }

    pub(crate) fn propose_and_forget(&self, op: CatalogOp) {
        self.enqueue(op, None);
    }

    fn enqueue(&self, op: CatalogOp, reply: Option<Reply>) {
        self.proposer.queue.lock().push_back((op, reply, events::current_actor()));
        self.proposer.has_requests.notify_one();
    }

    pub(super) async fn keep_proposing(&self, replication: &dyn Replication) {
        for serial in 1.. {
            let (ops, replies, actors) = self.next_batch().await;
            *self.proposer.actors.lock() = (serial, actors);
            let mut batch = CatalogEntry::Batch { node: self.node, incarnation: self.incarnation, serial, ops };
            while let Err(error) = replication.propose(Bytes::from(codec::encode(&batch))).await {
                tracing::debug!(%error, "a change to the catalog is proposed again");
                tokio::time::sleep(RETRY_DELAY).await;
                // What a caller has given up on must not happen whenever the partition ends.
                if let CatalogEntry::Batch { ops, .. } = &mut batch {
                    let abandoned =
                        ops.iter_mut().zip(&replies).filter(|(_, reply)| reply.as_ref().is_some_and(Reply::is_closed));
                    abandoned.for_each(|(op, _)| *op = CatalogOp::Barrier);
                }
            }
            // The outcomes never arrive if this node skips the batch by installing a snapshot.
            let outcomes = timeout(REQUEST_TIMEOUT / 3, self.proposer.outcomes(serial)).await.unwrap_or_default();
            for (reply, outcome) in replies.into_iter().zip(outcomes) {
                if let Some(reply) = reply {
                    let _ = reply.send(outcome);
                }
            }
        }
    }

    /// Waits for requests, and skips those whose callers have given up.
    async fn next_batch(&self) -> (Vec<CatalogOp>, Vec<Option<Reply>>, Vec<Option<Actor>>) {
        loop {
            let batch: (Vec<_>, Vec<_>, Vec<_>) = {
                let mut queue = self.proposer.queue.lock();
                let queued = std::iter::from_fn(|| queue.pop_front());
                queued
                    .filter(|(_, reply, _)| reply.as_ref().is_none_or(|reply| !reply.is_closed()))
                    .take(MAX_BATCH)
                    .collect()
            };
            if !batch.0.is_empty() {
                return batch;
            }
            self.proposer.has_requests.notified().await;
        }
    }
}
