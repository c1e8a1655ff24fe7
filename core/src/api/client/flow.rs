//! Pausing and resuming queues and groups, and looking at a fair queue's tenants.

use super::Client;
use crate::broker::audit::Kind;
use crate::broker::auth::Right;
use crate::broker::rpc::queue::{ListTenants, SetPaused};
use crate::broker::topology::QueueAddr;
use crate::types::error::{Error, Resource, Result};
use crate::types::flow::TenantReport;

impl Client {
    /// Stops or starts the deliveries of a queue or stream. The change is on the disk before this returns.
    pub async fn set_queue_paused(&self, queue: &str, is_paused: bool) -> Result<()> {
        self.authorize(|it| it.require_queue(Right::Configure, queue)).await?;
        let addr = self.vhost.read().queue(queue)?.addr;
        let line =
            self.audit_log().begin(Kind::Change, if is_paused { "queue paused" } else { "queue resumed" }, queue);
        let outcome = self.set_paused(queue, addr, SetPaused { group: None, is_paused }).await;
        line.finish(outcome, |is_change| is_change.then(String::new)).map(drop)
    }

    /// Like [`Self::set_queue_paused`], for one group of a topic.
    pub async fn set_group_paused(&self, topic: &str, group: &str, is_paused: bool) -> Result<()> {
        let addr = self.authorize(|_| self.locate_topic(Right::Configure, topic)).await?.addr;
        let line =
            self.audit_log().begin(Kind::Change, if is_paused { "group paused" } else { "group resumed" }, group);
        let outcome = self.set_paused(topic, addr, SetPaused { group: Some(group.to_owned()), is_paused }).await;
        line.finish(outcome, |is_change| is_change.then(|| format!("of topic '{topic}'"))).map(drop)
    }

    async fn set_paused(&self, queue: &str, addr: QueueAddr, request: SetPaused) -> Result<bool> {
        let is_change = self.broker.0.call(addr, request).await?;
        is_change.ok_or_else(|| Error::NotFound(Resource::queue(queue, self.vhost())))
    }

    /// The tenants that have the most messages in a fair queue, the largest first. Their names are the values of a
    /// header, so this needs the permission to read.
    pub async fn largest_tenants(&self, queue: &str) -> Result<Vec<TenantReport>> {
        self.authorize(|it| it.require_queue(Right::Read, queue)).await?;
        let addr = self.vhost.read().queue(queue)?.addr;
        self.broker.0.call(addr, ListTenants).await
    }
}
