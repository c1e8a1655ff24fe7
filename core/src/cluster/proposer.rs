//! Getting this node's requests into the catalog's log: in order, each once, and many to an entry.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use super::catalog::{Entry, Op, Outcome};
use super::{Cluster, Replication};
use crate::codec;
use crate::error::{Error, Result};

const BATCH: usize = 256;
const RETRY_AFTER: Duration = Duration::from_millis(25);

/// How long a caller waits for a majority.
const PATIENCE: Duration = Duration::from_secs(30);

type Reply = oneshot::Sender<Result<Outcome>>;

#[derive(Default)]
pub(super) struct Proposer {
    line: Mutex<VecDeque<(Op, Option<Reply>)>>,
    has_line: Notify,
    /// The serial of this node's last applied batch, and its outcomes.
    applied: Mutex<Option<(u64, Vec<Result<Outcome>>)>>,
    has_applied: Notify,
}

impl Proposer {
    pub(super) fn handle_applied(&self, serial: u64, outcomes: Vec<Result<Outcome>>) {
        *self.applied.lock() = Some((serial, outcomes));
        self.has_applied.notify_one();
    }

    async fn outcomes(&self, serial: u64) -> Vec<Result<Outcome>> {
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
    pub(crate) async fn propose(&self, op: Op) -> Result<Outcome> {
        let (reply, outcome) = oneshot::channel();
        self.line_up(op, Some(reply));
        let outcome = timeout(PATIENCE, outcome).await.ok().and_then(Result::ok);
        outcome.ok_or_else(|| Error::Unavailable("a majority of the cluster's nodes does not answer".into()))?
    }

    pub(crate) fn propose_and_forget(&self, op: Op) {
        self.line_up(op, None);
    }

    fn line_up(&self, op: Op, reply: Option<Reply>) {
        self.proposer.line.lock().push_back((op, reply));
        self.proposer.has_line.notify_one();
    }

    pub(super) async fn keep_proposing(&self, replication: &dyn Replication) {
        for serial in 1.. {
            let (ops, replies) = self.next_batch().await;
            let batch = Entry::Batch { node: self.node, incarnation: self.incarnation, serial, ops };
            let entry = Bytes::from(codec::encode(&batch));
            while let Err(error) = replication.propose(entry.clone()).await {
                tracing::debug!(%error, "a change to the catalog is proposed again");
                tokio::time::sleep(RETRY_AFTER).await;
            }
            // They never come if a snapshot takes this node past the batch.
            let outcomes = timeout(PATIENCE / 3, self.proposer.outcomes(serial)).await.unwrap_or_default();
            for (reply, outcome) in replies.into_iter().zip(outcomes) {
                let _ = reply.map(|reply| reply.send(outcome));
            }
        }
    }

    async fn next_batch(&self) -> (Vec<Op>, Vec<Option<Reply>>) {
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
