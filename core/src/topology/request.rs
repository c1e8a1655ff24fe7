//! What clients ask of a vhost's topology, as plain data, so that every node of a cluster can carry it out.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Binding, Change, Declarant, DeleteIf, ExchangeSpec, QueueAddr, QueueSpec, Vhost};
use crate::broker::BrokerState;
use crate::cluster::{CatalogOp, CatalogOutcome};
use crate::error::Result;
use crate::message::Table;
use crate::shard::{ClientId, QueueId};

/// Stored by position: add variants at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum TopologyRequest {
    DeclareExchange(ExchangeSpec),
    DeleteExchange {
        name: String,
        if_unused: bool,
    },
    DeclareQueue(QueueSpec, Declarant),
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
    /// Unless the name has since gone to another queue.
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

/// Each request fills in what it has to tell.
#[derive(Default)]
pub(crate) struct TopologyResponse {
    pub is_new: bool,
    pub place: Option<QueueAddr>,
    /// In a deleted queue.
    pub ready: u64,
}

impl Change<'_> {
    pub(crate) fn apply(&mut self, request: TopologyRequest) -> Result<TopologyResponse> {
        self.check_not_deleted()?;
        let mut answer = TopologyResponse::default();
        match request {
            TopologyRequest::DeclareExchange(spec) => answer.is_new = self.declare_exchange(spec)?,
            TopologyRequest::DeleteExchange { name, if_unused } => self.delete_exchange(&name, if_unused)?,
            TopologyRequest::DeclareQueue(spec, by) => {
                let (place, is_new) = self.declare_queue(spec, by)?;
                (answer.place, answer.is_new) = (Some(place), is_new);
            }
            TopologyRequest::UpdateQueue { name, arguments, client } => self.update_queue(&name, arguments, client)?,
            TopologyRequest::DeleteQueue { name, only_if, client } => {
                answer.ready = self.delete_queue(&name, only_if, client)?
            }
            TopologyRequest::DeleteUnused { name, id } => {
                if self.queues.get(&name).is_some_and(|queue| queue.place.key.id == id) {
                    self.remove_queue(&name);
                }
            }
            TopologyRequest::DeleteOwned { name, client } => self.delete_owned(&name, client),
            TopologyRequest::Bind(binding, client) => answer.is_new = self.bind(binding, client)?,
            TopologyRequest::Unbind(binding, client) => self.unbind(binding, client)?,
        }
        Ok(answer)
    }
}

impl BrokerState {
    /// Returns once the change is on the disk, and in a cluster once it holds on every node that serves clients.
    pub(crate) async fn request(
        &self,
        vhost: &Vhost,
        request: TopologyRequest,
        session_epoch: Option<u64>,
    ) -> Result<TopologyResponse> {
        let Some(cluster) = self.shards.cluster() else {
            let (answer, is_durable) = vhost.change(&self.shards, |change| change.apply(request));
            if is_durable && answer.is_ok() {
                self.shards.catalog_synced().await?;
            }
            return answer;
        };
        vhost.read().check_not_deleted()?;
        match Box::pin(cluster.propose(CatalogOp::Topology { vhost: vhost.name.clone(), request, session_epoch }))
            .await?
        {
            CatalogOutcome::Topology(answer) => Ok(answer),
            _ => Ok(TopologyResponse::default()),
        }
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
