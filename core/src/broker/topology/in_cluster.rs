//! The three ways of a topology request in a cluster: a node answers it from its own copy, applies it to a node-owned
//! queue, or proposes it to the catalog.

use super::node_owned::home_of;
use super::queues::check_queue_limit;
use super::{Scope, Topology, TopologyRequest, TopologyResponse, Vhost};
use crate::broker::BrokerState;
use crate::broker::cluster::{CatalogOp, CatalogOutcome, Cluster};
use crate::types::error::{Error, Resource, Result};
use crate::types::ids::QueueId;
use crate::types::spec::Binding;

impl Topology {
    fn is_for_node_owned(&self, request: &TopologyRequest) -> bool {
        match request {
            TopologyRequest::DeclareQueue(spec, _) if spec.exclusive => true,
            TopologyRequest::DeleteUnused { id, .. } => home_of(*id).is_some(),
            _ => request.queue().and_then(|name| self.queues.get(name)).is_some_and(|it| it.addr.is_node_owned()),
        }
    }

    /// Refuses what the catalog would allow only because it does not see node-owned queues.
    fn check_before_proposing(&self, request: &TopologyRequest) -> Result<()> {
        match request {
            TopologyRequest::DeclareQueue(spec, _)
                if self.node_owned_queues > 0 && self.queues.get(&spec.name).is_none() =>
            {
                check_queue_limit(self.queue_count(Scope::Node), self.max_queues, &self.vhost)
            }
            TopologyRequest::DeleteExchange { name, if_unused: true }
                if !name.starts_with("amq.")
                    && self.exchanges.get(name).is_some_and(|it| it.node_owned_bindings > 0) =>
            {
                Err(Error::WrongState { resource: Resource::exchange(name, &self.vhost), state: "in use" })
            }
            _ => Ok(()),
        }
    }
}

/// Releases a new hold unless its queue has got the binding, because the request may fail or be abandoned midway.
struct PendingHold<'a> {
    cluster: &'a Cluster,
    vhost: &'a Vhost,
    binding: Binding,
    queue: QueueId,
}

impl Drop for PendingHold<'_> {
    fn drop(&mut self) {
        let topology = self.vhost.read();
        let queue = topology.queue_with_id(self.binding.destination.name(), self.queue);
        if !queue.is_some_and(|queue| queue.is_bound_to(&self.binding.source)) {
            self.cluster.release_exchange(self.vhost, self.binding.source.clone(), self.queue);
        }
    }
}

impl Cluster {
    pub(super) fn release_exchange(&self, vhost: &Vhost, name: String, queue: QueueId) {
        let request = TopologyRequest::ReleaseExchange { name, queue };
        self.propose_unawaited(CatalogOp::Topology { vhost: vhost.name.clone(), request, session_epoch: None });
    }

    async fn propose_topology(
        &self,
        vhost: &Vhost,
        request: TopologyRequest,
        session_epoch: Option<u64>,
    ) -> Result<TopologyResponse> {
        match self.propose_awaited(CatalogOp::Topology { vhost: vhost.name.clone(), request, session_epoch }).await? {
            CatalogOutcome::Topology(response) => Ok(response),
            _ => Ok(TopologyResponse::default()),
        }
    }
}

impl BrokerState {
    pub(super) async fn request_in_cluster(
        &self,
        cluster: &Cluster,
        vhost: &Vhost,
        request: TopologyRequest,
        session_epoch: Option<u64>,
    ) -> Result<TopologyResponse> {
        cluster.refresh_catalog(session_epoch).await?;
        if vhost.read().is_for_node_owned(&request) {
            return self.request_node_owned(cluster, vhost, request, session_epoch).await;
        }
        let may_answer = !cluster.has_unawaited_proposals();
        let (answer, changed_at) = {
            let topology = vhost.read();
            topology.check_not_deleted()?;
            topology.check_before_proposing(&request)?;
            (may_answer.then(|| topology.answer_if_unchanged(&request)).flatten(), topology.changed_at)
        };
        // What this node has just applied for another client may not route on every node yet.
        if let Some(answer) = answer
            && cluster.is_in_force(changed_at).await
        {
            if let (TopologyRequest::DeclareQueue(spec, _), Ok(_)) = (&request, &answer) {
                vhost.topology.write().count_declaration(spec, false);
            }
            return answer;
        }
        cluster.propose_topology(vhost, request, session_epoch).await
    }

    /// Applies a request here, and returns once every other running node has the result.
    pub(super) async fn request_node_owned(
        &self,
        cluster: &Cluster,
        vhost: &Vhost,
        request: TopologyRequest,
        session_epoch: Option<u64>,
    ) -> Result<TopologyResponse> {
        cluster.await_room_to_share().await?;
        let mut hold = None;
        if let TopologyRequest::Bind(binding, client) = &request
            && let Some(queue) = { vhost.read().needs_hold(binding, *client)? }
        {
            hold = Some(PendingHold { cluster, vhost, binding: binding.clone(), queue });
            let request = TopologyRequest::HoldExchange { name: binding.source.clone(), queue };
            cluster.propose_topology(vhost, request, session_epoch).await?;
        }
        let name = request.queue().unwrap_or_default().to_owned();
        let (applied, _) = vhost.change(&self.shards, |change| {
            // Checked under the lock, so that the sweep at the session's end misses nothing.
            cluster.check_session(session_epoch)?;
            let response = change.apply_locally(request)?;
            let claim = response.addr.map(|addr| cluster.claim(addr.key.id));
            Ok::<_, Error>((response, claim, !change.releases.is_empty()))
        });
        drop(hold);
        let (response, claim, has_released) = applied?;
        cluster.await_shared().await?;
        if has_released {
            cluster.propose_awaited(CatalogOp::Barrier).await?;
        }
        if let Some(claim) = claim
            && (claim.is_lost() || vhost.read().queues.get(&name).is_some_and(|it| it.addr.key.id != claim.queue))
        {
            return Err(Error::Locked(Resource::queue(&name, &vhost.name)));
        }
        Ok(response)
    }
}
