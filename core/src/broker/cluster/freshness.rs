//! When a node may answer a request from its own copy of the catalog.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::Cluster;
use super::catalog::{CatalogOp, CatalogOutcome};
use crate::types::error::{Error, ErrorKind, Result};

/// A node that takes longer than this to answer is left to the catalog's leader, which knows when its lease ends.
const ROUND_TRIP_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Freshness {
    /// The index of the entry that is being applied, or else of the last one.
    entry: AtomicU64,
    /// Every node that serves clients has applied this index.
    in_force: AtomicU64,
    /// How many of this node's topology requests were proposed without anyone seeing their outcome.
    unawaited: AtomicU64,
    /// How many of those are known to be applied or withdrawn.
    flushed: AtomicU64,
}

/// Counts a proposal as unawaited, unless it is answered before this is dropped.
struct InFlight<'a>(Option<&'a Freshness>);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        if let Some(freshness) = self.0 {
            freshness.unawaited.fetch_add(1, SeqCst);
        }
    }
}

impl Cluster {
    pub(super) fn begin_entry(&self, index: u64) {
        self.freshness.entry.store(index, SeqCst);
    }

    /// No change that is visible in the topology comes from a later entry than this.
    pub(crate) fn current_entry(&self) -> u64 {
        self.freshness.entry.load(SeqCst)
    }

    /// Waits until the applied index covers all that is visible in the topology. A relayed request carries that index,
    /// so its receiver then knows as much.
    pub(crate) async fn finish_entry(&self) {
        self.await_applied(self.current_entry()).await;
    }

    /// Fails unless this node is still in the session with this epoch, or with `None` in any.
    pub(crate) fn check_session(&self, session_epoch: Option<u64>) -> Result<()> {
        let current = self.current_session()?;
        let is_current = session_epoch.is_none_or(|epoch| epoch == current);
        // The state machine ends a session before it publishes that.
        if is_current && self.session_epoch_of(self.node) == Some(current) { Ok(()) } else { Err(Error::cut_off()) }
    }

    /// Returns once this node's copy has every change that was answered before the call. With a lease, it already does.
    pub(crate) async fn refresh_catalog(&self, session_epoch: Option<u64>) -> Result<()> {
        self.check_session(session_epoch)?;
        if self.node_lease.lease().is_none() {
            self.propose_awaited(CatalogOp::Barrier).await?;
        }
        Ok(())
    }

    /// Like [`Self::propose`]. Its answer also shows that this node's earlier requests are applied on every node.
    pub(crate) async fn propose_awaited(&self, op: CatalogOp) -> Result<CatalogOutcome> {
        let freshness = &self.freshness;
        let (unawaited, entry) = (freshness.unawaited.load(SeqCst), self.current_entry());
        let mut in_flight = InFlight(Some(freshness));
        let outcome = self.propose(op).await;
        if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
            in_flight.0 = None;
            freshness.flushed.fetch_max(unawaited, SeqCst);
            freshness.in_force.fetch_max(entry, SeqCst);
        }
        outcome
    }

    pub(crate) fn propose_unawaited(&self, op: CatalogOp) {
        self.propose_and_forget(op);
        self.freshness.unawaited.fetch_add(1, SeqCst);
    }

    /// Whether a deletion that this node has proposed may still be on its way. A declaration must not overtake it.
    pub(crate) fn has_unawaited_proposals(&self) -> bool {
        self.freshness.flushed.load(SeqCst) < self.freshness.unawaited.load(SeqCst)
    }

    /// Whether every node that serves clients has applied the entry at `index`. It asks them if that is not yet known.
    pub(crate) async fn is_in_force(&self, index: u64) -> bool {
        if self.freshness.in_force.load(SeqCst) < index {
            let entry = self.current_entry();
            if let Ok(Ok(())) = tokio::time::timeout(ROUND_TRIP_TIMEOUT, self.round_trip_to_peers()).await {
                self.freshness.in_force.fetch_max(entry, SeqCst);
            }
        }
        self.freshness.in_force.load(SeqCst) >= index
    }
}
