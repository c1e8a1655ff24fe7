//! Clients' topology changes as plain data, so that every node of a cluster can apply them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::queues::Declarer;
use super::{Change, QueueAddr, Vhost};
use crate::broker::BrokerState;
use crate::broker::cluster::{CatalogOp, CatalogOutcome};
use crate::broker::rpc::queue::TouchQueue;
use crate::types::error::Result;
use crate::types::ids::{ClientId, QueueId};
use crate::types::message::Table;
use crate::types::spec::{Binding, DeleteIf, ExchangeSpec, QueueSpec};
use crate::types::stats::QueueStats;

const COUNT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(3);

/// Stored by position: add variants at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum TopologyRequest {
    DeclareExchange(ExchangeSpec),
    DeleteExchange {
        name: String,
        if_unused: bool,
    },
    DeclareQueue(QueueSpec, Declarer),
    UpdateQueue {
        name: String,
        arguments: Table,
        client: ClientId,
    },
    DeleteQueue {
        name: String,
        only_if: DeleteIf,
        client: ClientId,
    },
    /// Deletes an auto-delete or expired queue, unless the name now belongs to another queue.
    DeleteUnused {
        name: Arc<str>,
        id: QueueId,
    },
    DeleteOwned {
        name: String,
        client: ClientId,
    },
    Bind(Binding, ClientId),
    Unbind(Binding, ClientId),
}

/// The result of a [`TopologyRequest`]. Each kind of request sets only the fields that concern it.
#[derive(Default)]
pub(crate) struct TopologyResponse {
    pub is_new: bool,
    pub addr: Option<QueueAddr>,
    /// How many messages were ready in a deleted queue.
    pub ready: u64,
}

impl Change<'_> {
    pub(crate) fn apply(&mut self, request: TopologyRequest) -> Result<TopologyResponse> {
        self.check_not_deleted()?;
        let mut response = TopologyResponse::default();
        match request {
            TopologyRequest::DeclareExchange(spec) => response.is_new = self.declare_exchange(spec)?,
            TopologyRequest::DeleteExchange { name, if_unused } => self.delete_exchange(&name, if_unused)?,
            TopologyRequest::DeclareQueue(spec, by) => {
                let (addr, is_new) = self.declare_queue(spec, by)?;
                response.addr = Some(addr);
                response.is_new = is_new;
            }
            TopologyRequest::UpdateQueue { name, arguments, client } => self.update_queue(&name, arguments, client)?,
            TopologyRequest::DeleteQueue { name, only_if, client } => {
                response.ready = self.delete_queue(&name, only_if, client)?
            }
            TopologyRequest::DeleteUnused { name, id } => {
                if self.queues.get(&name).is_some_and(|queue| queue.addr.key.id == id) {
                    self.remove_queue(&name);
                }
            }
            TopologyRequest::DeleteOwned { name, client } => self.delete_owned(&name, client),
            TopologyRequest::Bind(binding, client) => response.is_new = self.bind(binding, client)?,
            TopologyRequest::Unbind(binding, client) => self.unbind(binding, client)?,
        }
        Ok(response)
    }
}

impl BrokerState {
    /// Applies a change. Returns once it is fsynced, or in a cluster once every node with a lease has applied it.
    pub(crate) async fn request(
        &self,
        vhost: &Vhost,
        request: TopologyRequest,
        session_epoch: Option<u64>,
    ) -> Result<TopologyResponse> {
        let Some(cluster) = self.shards.cluster() else {
            let (response, is_durable) = vhost.change(&self.shards, |change| change.apply(request));
            if is_durable && response.is_ok() {
                self.shards.catalog_synced().await?;
            }
            return response;
        };
        vhost.read().check_not_deleted()?;
        match Box::pin(cluster.propose(CatalogOp::Topology { vhost: vhost.name.clone(), request, session_epoch }))
            .await?
        {
            CatalogOutcome::Topology(response) => Ok(response),
            _ => Ok(TopologyResponse::default()),
        }
    }

    /// Returns how many messages were ready in the queue.
    pub(crate) async fn delete_queue(
        self: &Arc<Self>,
        vhost: &Vhost,
        name: &str,
        only_if: DeleteIf,
        client: ClientId,
        session_epoch: Option<u64>,
    ) -> Result<u64> {
        let delete = |only_if| {
            self.request(vhost, TopologyRequest::DeleteQueue { name: name.into(), only_if, client }, session_epoch)
        };
        if self.shards.cluster().is_none() {
            return Ok(delete(only_if).await?.ready);
        }
        // Only the queue's leader knows its contents, but every node must reach the same decision. So check the
        // conditions here, and propose an unconditional deletion.
        let addr = vhost.read().queue_for(name, client).ok().map(|queue| queue.addr);
        let stats = match addr {
            None => QueueStats::default(),
            Some(addr) if only_if.unused || only_if.empty => self.call(addr, TouchQueue).await?,
            // A queue without a leader can be deleted too.
            Some(addr) => {
                let stats = tokio::time::timeout(COUNT_TIMEOUT, self.call(addr, TouchQueue)).await;
                stats.ok().and_then(Result::ok).unwrap_or_default()
            }
        };
        only_if.check(&stats, name, &vhost.name)?;
        delete(DeleteIf::default()).await.map(|_| stats.ready)
    }

    pub(crate) fn request_and_forget(&self, vhost: &Vhost, request: TopologyRequest) {
        match self.shards.cluster() {
            None => drop(vhost.change(&self.shards, |change| change.apply(request))),
            Some(cluster) => cluster.propose_and_forget(CatalogOp::Topology {
                vhost: vhost.name.clone(),
                request,
                session_epoch: None,
            }),
        }
    }
}
