//! Clients' topology changes as plain data, so that every node of a cluster can apply them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::queues::Declarer;
use super::{Change, Conditions, QueueAddr, Scope, Vhost};
use crate::broker::{BrokerState, events};
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::{ClientId, QueueId};
use crate::types::message::Table;
use crate::types::spec::{Binding, DeleteIf, Destination, ExchangeSpec, QueueSpec, Seen};
use crate::types::stats::QueueStats;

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
        /// Only in a request that is applied where it is made. No catalog's log has one.
        #[serde(skip)]
        seen: Option<Seen>,
    },
    /// Deletes a queue that its shard has found unused or empty, unless the name now belongs to another queue.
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
    /// See `holds.rs`.
    HoldExchange {
        name: String,
        queue: QueueId,
    },
    ReleaseExchange {
        name: String,
        queue: QueueId,
    },
    DeclareEventExchange,
}

impl TopologyRequest {
    /// The name of the queue that the request is about.
    pub(super) fn queue(&self) -> Option<&str> {
        match self {
            Self::DeclareQueue(spec, _) => Some(&spec.name),
            Self::UpdateQueue { name, .. } | Self::DeleteQueue { name, .. } | Self::DeleteOwned { name, .. } => {
                Some(name)
            }
            Self::DeleteUnused { name, .. } => Some(name),
            Self::Bind(binding, _) | Self::Unbind(binding, _) => {
                matches!(binding.destination, Destination::Queue(_)).then(|| binding.destination.name())
            }
            Self::DeclareExchange(_)
            | Self::DeleteExchange { .. }
            | Self::DeclareEventExchange
            | Self::HoldExchange { .. }
            | Self::ReleaseExchange { .. } => None,
        }
    }
}

/// The result of a [`TopologyRequest`]. Each kind of request sets only the fields that concern it.
#[derive(Default)]
pub(crate) struct TopologyResponse {
    pub is_new: bool,
    pub addr: Option<QueueAddr>,
    /// The last statistics of a deleted queue.
    pub deleted: Option<Box<QueueStats>>,
}

impl Change<'_> {
    /// Applies a request that is not in a cluster's log. There, it can change only this node's own queues.
    pub(super) fn apply_locally(&mut self, request: TopologyRequest) -> Result<TopologyResponse> {
        if self.shards.cluster().is_some() {
            self.scope = Scope::Node;
        }
        self.apply(request)
    }

    /// Fails if the request would change a queue that is not for this kind of change to touch. A queue of another kind
    /// can take the name at any time.
    fn check_scope(&self, request: &TopologyRequest) -> Result<()> {
        let Some(queue) = request.queue().and_then(|name| self.queues.get(name)) else { return Ok(()) };
        let is_allowed = match (request, self.scope) {
            (TopologyRequest::DeclareQueue(..) | TopologyRequest::DeleteUnused { .. }, _) => true,
            (_, Scope::Node) => self.is_home_of(queue.addr.key.id),
            (_, Scope::Catalog) => !queue.addr.is_node_owned(),
        };
        if is_allowed { Ok(()) } else { Err(Error::Locked(Resource::queue(&queue.spec.name, &self.vhost))) }
    }

    pub(crate) fn apply(&mut self, request: TopologyRequest) -> Result<TopologyResponse> {
        self.check_not_deleted()?;
        self.check_scope(&request)?;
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
            TopologyRequest::DeleteQueue { name, only_if, client, seen } => {
                response.deleted = self.delete_queue(&name, Conditions { only_if, seen }, client)?.map(Box::new)
            }
            TopologyRequest::DeleteUnused { name, id } => {
                if self.scope == Scope::Catalog || self.is_home_of(id) {
                    self.remove_queue_with_id(&name, id);
                }
            }
            TopologyRequest::DeleteOwned { name, client } => self.delete_owned(&name, client),
            TopologyRequest::Bind(binding, client) => response.is_new = self.bind(binding, client)?,
            TopologyRequest::Unbind(binding, client) => self.unbind(binding, client)?,
            TopologyRequest::HoldExchange { name, queue } => self.hold_exchange(&name, queue),
            TopologyRequest::ReleaseExchange { name, queue } => self.release_exchange(&name, queue),
            TopologyRequest::DeclareEventExchange => self.declare_event_exchange()?,
        }
        Ok(response)
    }
}

impl BrokerState {
    /// Applies a change. Returns once it is fsynced, or in a cluster once it is in force on every node.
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
        Box::pin(self.request_in_cluster(cluster, vhost, request, session_epoch)).await
    }

    /// Deletes an exclusive queue whose client has gone. A cluster's other nodes hear of it afterwards.
    pub(crate) fn delete_owned(&self, vhost: &Vhost, name: String, client: ClientId) {
        let request = TopologyRequest::DeleteOwned { name, client };
        let _ = events::by(self.actor(None), || vhost.change(&self.shards, |change| change.apply_locally(request)));
    }
}
