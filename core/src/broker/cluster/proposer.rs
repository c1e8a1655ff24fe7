//! Getting this node's requests into the catalog's log: in order, each once, and many to an entry.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use super::catalog::{CatalogEntry, CatalogOp, CatalogOutcome};
use super::{Cluster, Replication};
use crate::types::codec;
use crate::types::error::{Error, Result};

const BATCH: usize = 256;
const RETRY_AFTER: Duration = Duration::from_millis(25);

/// How long a caller waits for a majority.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

type Reply = oneshot::Sender<Result<CatalogOutcome>>;

#[derive(Default)]
pub(super) struct Proposer {
    line: Mutex<VecDeque<(CatalogOp, Option<Reply>)>>,
    has_line: Notify,
    /// The serial of this node's last applied batch, and its outcomes.
    applied: Mutex<Option<(u64, Vec<Result<CatalogOutcome>>)>>,
    has_applied: Notify,
}

impl Proposer {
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
    /// Returns once every node that serves clients has carried it out.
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
        self.proposer.line.lock().push_back((op, reply));
        self.proposer.has_line.notify_one();
    }

    pub(super) async fn keep_proposing(&self, replication: &dyn Replication) {
        for serial in 1.. {
            let (ops, replies) = self.next_batch().await;
            let batch = CatalogEntry::Batch { node: self.node, incarnation: self.incarnation, serial, ops };
            let entry = Bytes::from(codec::encode(&batch));
            while let Err(error) = replication.propose(entry.clone()).await {
                tracing::debug!(%error, "a change to the catalog is proposed again");
                tokio::time::sleep(RETRY_AFTER).await;
            }
            // They never come if a snapshot takes this node past the batch.
            let outcomes = timeout(REQUEST_TIMEOUT / 3, self.proposer.outcomes(serial)).await.unwrap_or_default();
            for (reply, outcome) in replies.into_iter().zip(outcomes) {
                let _ = reply.map(|reply| reply.send(outcome));
            }
        }
    }

    async fn next_batch(&self) -> (Vec<CatalogOp>, Vec<Option<Reply>>) {
        loop {
            let batch: (Vec<_>, Vec<_>) = {
                let mut line = self.proposer.line.lock();
                let wanted = std::iter::from_fn(|| line.pop_front());
                wanted.filter(|(_, reply)| reply.as_ref().is_none_or(|reply| !reply.is_closed())).take(BATCH).unzip()
            };
            if !batch.0.is_empty() {
                return batch;
            }
            self.proposer.has_line.notified().await;
        }
    }
}
