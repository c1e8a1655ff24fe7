//! Answers the requests that would change nothing, without a write lock or a log.

use super::{Scope, Topology, TopologyRequest, TopologyResponse};

use crate::types::error::{Resource, Result};

impl Topology {
    /// The answer that applying the request would give, or `None` if that might change something.
    pub(super) fn answer_if_unchanged(&self, request: &TopologyRequest) -> Option<Result<TopologyResponse>> {
        let outcome = match request {
            TopologyRequest::DeclareQueue(spec, by) => {
                let found = self.find_equivalent(spec, *by, Scope::Catalog).transpose()?;
                return Some(found.map(|queue| TopologyResponse { addr: Some(queue.addr), ..Default::default() }));
            }
            TopologyRequest::DeclareExchange(spec) => {
                let current = self.exchanges.get(&spec.name)?;
                let resource = Resource::exchange(&spec.name, &self.vhost);
                self.check_not_default(&spec.name).and_then(|()| current.check_equivalent(spec, resource))
            }
            TopologyRequest::UpdateQueue { name, arguments, client } => {
                self.queues.get(name).filter(|queue| queue.spec.arguments == *arguments)?;
                self.queue_for(name, *client).map(drop)
            }
            TopologyRequest::Bind(binding, client) if self.has_binding(binding) => {
                self.check_may_bind(binding, *client)
            }
            TopologyRequest::Unbind(binding, client) if !self.has_binding(binding) => {
                self.check_may_bind(binding, *client)
            }
            TopologyRequest::DeleteQueue { name, .. } if self.queues.get(name).is_none() => Ok(()),
            TopologyRequest::DeleteUnused { name, id } if self.queue_with_id(name, *id).is_none() => Ok(()),
            _ => return None,
        };
        Some(outcome.map(|()| TopologyResponse::default()))
    }
}
