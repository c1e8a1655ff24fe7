//! Changing the topology. A durable change is on the disk before its call returns.

use std::sync::Arc;

use super::Client;
use crate::broker::audit::Kind;
use crate::broker::auth::Right;
use crate::broker::events;
use crate::broker::rpc::queue::Purge;
use crate::broker::topology::{
    Conditions, Declarer, GENERATED_QUEUE_PREFIX, QueueAddr, REPLY_QUEUE_PREFIX, TopologyRequest, TopologyResponse,
    Vhost, generate_name,
};
use crate::types::error::{Error, Resource, Result};
use crate::types::message::{Table, Value};
use crate::types::names;
use crate::types::spec::{Binding, DeleteIf, Destination, ExchangeSpec, QueueSpec, QueueStatus, Seen};
use crate::types::stats::QueueStats;

impl Client {
    pub(crate) fn vhost_state(&self) -> &Vhost {
        &self.vhost
    }

    async fn change(&mut self, request: TopologyRequest) -> Result<TopologyResponse> {
        self.flush();
        events::during(self.actor(), self.broker.0.request(&self.vhost, request, self.session_epoch)).await
    }

    /// The name of a queue without CR and LF, as RabbitMQ reads it when declaring, binding and deleting: a name that was
    /// read from a file often ends in one. A queue that has them in its name is still found.
    pub fn queue_name(&self, given: &str) -> String {
        without_line_ends(given, || self.vhost.read().queue(given).is_ok())
    }

    /// Like [`Self::queue_name`].
    pub fn exchange_name(&self, given: &str) -> String {
        without_line_ends(given, || self.vhost.read().exchange(given).is_ok())
    }

    /// The binding with [`Self::queue_name`] and [`Self::exchange_name`] for its ends.
    pub fn with_names(&self, binding: Binding) -> Binding {
        let destination = match &binding.destination {
            Destination::Queue(name) => Destination::Queue(self.queue_name(name)),
            Destination::Exchange(name) => Destination::Exchange(self.exchange_name(name)),
        };
        Binding { source: self.exchange_name(&binding.source), destination, ..binding }
    }

    /// How the queue was declared.
    pub fn queue_spec(&self, queue: &str) -> Result<Arc<QueueSpec>> {
        Ok(self.vhost.read().queue_for(queue, self.id)?.spec.clone())
    }

    pub fn bindings_to(&self, queue: &str) -> Result<Vec<Arc<Binding>>> {
        self.broker.admin().bindings_to(self.vhost(), &Destination::Queue(queue.to_owned()))
    }

    /// Creates an exchange, or checks that the one of that name is alike. Returns whether it is new.
    pub async fn declare_exchange(&mut self, spec: ExchangeSpec) -> Result<bool> {
        self.authorize(|it| it.require_exchange(Right::Configure, &spec.name)).await?;
        if let Some(alternate) = spec.arguments.get("alternate-exchange").and_then(Value::as_str) {
            self.authorize(|it| it.require_exchange(Right::Read, &spec.name)).await?;
            self.authorize(|it| it.require_exchange(Right::Write, alternate)).await?;
        }
        Ok(self.change(TopologyRequest::DeclareExchange(spec)).await?.is_new)
    }

    /// Fails unless the exchange exists.
    pub async fn find_exchange(&mut self, name: &str) -> Result<()> {
        self.vhost.read().exchange(name).map(drop)
    }

    /// Succeeds also if there is no such exchange.
    pub async fn delete_exchange(&mut self, name: &str, if_unused: bool) -> Result<()> {
        self.authorize(|it| it.require_exchange(Right::Configure, name)).await?;
        let exists = self.vhost.read().exchange(name).is_ok();
        let line = self.begin_deletion("exchange deleted", name);
        let deleted = self.change(TopologyRequest::DeleteExchange { name: name.into(), if_unused }).await;
        line.finish(deleted.map(drop), |()| exists.then(String::new))
    }

    /// Creates a queue, or checks that the one of that name is alike.
    pub async fn declare_queue(&mut self, mut spec: QueueSpec) -> Result<QueueStatus> {
        let generated_name = spec.name.is_empty();
        if generated_name {
            spec.name = generate_name(GENERATED_QUEUE_PREFIX);
        }
        self.authorize(|_| self.require_declare(&spec.name, &spec.arguments)).await?;
        self.broker.0.add_default_type(&self.vhost, &mut spec);
        self.vhost.read().check_new_queue(&spec)?;
        self.declare_named_queue(spec, generated_name).await
    }

    /// Replaces the arguments of a queue that exists. Its type and its priorities cannot change.
    pub async fn update_queue(&mut self, name: &str, arguments: Table) -> Result<()> {
        self.authorize(|_| self.require_declare(name, &arguments)).await?;
        let is_unchanged = self.vhost.read().queue_for(name, self.id)?.spec.arguments == arguments;
        // A node of a cluster must first make sure that its copy is current.
        if is_unchanged && self.session_epoch.is_none() {
            return Ok(());
        }
        if !is_unchanged {
            let spec = QueueSpec { arguments: arguments.clone(), ..(*self.queue_spec(name)?).clone() };
            self.vhost.read().check_flow(&spec)?;
        }
        let detail = Value::Table(arguments.clone()).to_string();
        let request = TopologyRequest::UpdateQueue { name: name.into(), arguments, client: self.id };
        if is_unchanged || self.has_session_queue() {
            return self.change(request).await.map(drop);
        }
        let line = self.audit_log().begin(Kind::Declaration, "queue arguments set", name);
        line.finish(self.change(request).await.map(drop), |()| Some(detail))
    }

    /// Whether the client has a session queue. Its adapter changes that queue's arguments and bindings constantly, so
    /// those changes are not audited.
    fn has_session_queue(&self) -> bool {
        self.session.info.client_id.is_some()
    }

    /// Dead-lettering moves messages on the user's behalf, so it needs what moving them by hand would.
    fn require_declare(&self, queue: &str, arguments: &Table) -> Result<()> {
        self.access().require_queue(Right::Configure, queue)?;
        if let Some(exchange) = arguments.get(names::DEAD_LETTER_EXCHANGE).and_then(Value::as_str) {
            self.access().require_queue(Right::Read, queue)?;
            self.access().require_exchange(Right::Write, exchange)?;
            if let Some(key) = arguments.get(names::DEAD_LETTER_ROUTING_KEY).and_then(Value::as_str) {
                self.check_topic(exchange, key)?;
            }
        }
        Ok(())
    }

    /// Creates a private queue for the answers to this client's requests, which goes with its consumer. Returns its
    /// name, under which anyone can publish to it.
    pub async fn declare_reply_queue(&mut self) -> Result<String> {
        let spec =
            QueueSpec { exclusive: true, auto_delete: true, ..QueueSpec::new(generate_name(REPLY_QUEUE_PREFIX)) };
        Ok(self.declare_named_queue(spec, true).await?.name)
    }

    async fn declare_named_queue(&mut self, spec: QueueSpec, generated_name: bool) -> Result<QueueStatus> {
        // Noted first, because the queue may come into being although this call fails or is cancelled.
        if spec.exclusive {
            self.exclusive_queues.add(spec.name.clone(), &self.vhost, self.id);
        }
        let by = Declarer { client: self.id, generated_name };
        // It repeats only after it has finished the deletion of a queue with this name.
        loop {
            let self_deleting = self.broker.0.self_deleting_queue(&self.vhost, &spec.name);
            match self.change(TopologyRequest::DeclareQueue(spec.clone(), by)).await {
                Ok(TopologyResponse { addr: Some(addr), is_new: false, .. }) => {
                    if let Some(status) = self.status(&spec.name, addr).await? {
                        return Ok(status);
                    }
                }
                Ok(_) => return Ok(QueueStatus { name: spec.name, ready: 0, consumers: 0, created: true }),
                Err(error) => {
                    let conflicting =
                        self_deleting.filter(|_| matches!(error, Error::Mismatch { .. } | Error::Locked(_)));
                    let Some(addr) = conflicting else { return Err(error) };
                    if !self.broker.0.finish_deletion(&self.vhost, &spec.name, addr, self.session_epoch).await {
                        return Err(error);
                    }
                }
            }
        }
    }

    /// Fails unless the queue exists. Like a declaration, it puts off the queue's expiry.
    pub async fn find_queue(&mut self, name: &str) -> Result<QueueStatus> {
        self.flush();
        let addr = {
            let topology = self.vhost.read();
            // A service may ask whether the caller that it is about to answer is still there.
            let is_open = name.starts_with(REPLY_QUEUE_PREFIX);
            if is_open { topology.queue(name) } else { topology.queue_for(name, self.id) }?.addr
        };
        self.status(name, addr).await?.ok_or_else(|| Error::NotFound(Resource::queue(name, self.vhost())))
    }

    /// `None` if the queue has been deleted meanwhile.
    async fn status(&mut self, name: &str, addr: QueueAddr) -> Result<Option<QueueStatus>> {
        let stats = self.broker.0.touch_queue(&self.vhost, name, addr, self.session_epoch).await?;
        Ok(stats.map(|QueueStats { ready, consumers, .. }| QueueStatus {
            name: name.into(),
            ready,
            consumers,
            created: false,
        }))
    }

    /// Returns how many messages were ready in it. Succeeds also if there is no such queue.
    pub async fn delete_queue(&mut self, name: &str, only_if: DeleteIf) -> Result<u64> {
        Ok(self.delete_queue_as_seen(name, only_if, None).await?.ready)
    }

    /// Like [`Self::delete_queue`], but fails with [`Error::Changed`] unless the queue is as it was `seen`. Returns its
    /// last statistics.
    pub async fn delete_queue_as_seen(
        &mut self,
        name: &str,
        only_if: DeleteIf,
        seen: Option<Seen>,
    ) -> Result<QueueStats> {
        self.authorize(|it| it.require_queue(Right::Configure, name)).await?;
        let exists = self.vhost.read().queue(name).is_ok();
        let line = self.begin_deletion("queue deleted", name);
        self.flush();
        let conditions = Conditions { only_if, seen };
        let deleting = self.broker.0.delete_queue(&self.vhost, name, conditions, self.id, self.session_epoch);
        let stats = events::during(self.actor(), deleting).await;
        line.finish(stats, |stats| exists.then(|| format!("{} ready messages", stats.ready)))
    }

    /// Drops all messages that no consumer holds, and returns their number.
    pub async fn purge(&mut self, queue: &str) -> Result<u64> {
        self.purge_as_seen(queue, None).await
    }

    /// Like [`Self::purge`], but fails with [`Error::Changed`] unless the queue is as it was `seen`.
    pub async fn purge_as_seen(&mut self, queue: &str, seen: Option<Seen>) -> Result<u64> {
        self.flush();
        let addr = self.authorize(|_| self.find_plain_queue(queue, "purging")).await?;
        let changed = Error::Changed(Resource::queue(queue, self.vhost()));
        if seen.is_some_and(|seen| seen.id != addr.key.id) {
            return Err(changed);
        }
        let line = self.begin_deletion("queue purged", queue);
        let purged = self.broker.0.call(addr, Purge(seen)).await.and_then(|count| count.ok_or(changed));
        line.finish(purged, |count| Some(format!("{count} messages")))
    }

    /// Returns whether the binding is new.
    pub async fn bind(&mut self, binding: Binding) -> Result<bool> {
        self.authorize(|it| it.require_binding(&binding)).await?;
        Ok(self.change(TopologyRequest::Bind(binding, self.id)).await?.is_new)
    }

    /// Succeeds also if there is no such binding.
    pub async fn unbind(&mut self, binding: Binding) -> Result<()> {
        self.authorize(|it| it.require_binding(&binding)).await?;
        if self.has_session_queue() {
            return self.change(TopologyRequest::Unbind(binding, self.id)).await.map(drop);
        }
        let exists = self.vhost.read().exchange(&binding.source).is_ok_and(|source| source.outgoing.contains(&binding));
        let detail = exists.then(|| format!("from exchange '{}' with key '{}'", binding.source, binding.key));
        let line = self.begin_deletion("binding deleted", binding.destination.name());
        line.finish(self.change(TopologyRequest::Unbind(binding, self.id)).await.map(drop), |()| detail)
    }
}

fn without_line_ends(name: &str, exists: impl FnOnce() -> bool) -> String {
    const LINE_ENDS: [char; 2] = ['\r', '\n'];
    if name.contains(LINE_ENDS) && !exists() { name.replace(LINE_ENDS, "") } else { name.to_owned() }
}
