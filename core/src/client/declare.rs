//! Changing the topology. A durable change is on the disk before its call returns.

use super::Client;
use super::calls::{Purge, Visit};
use crate::access::Right;
use crate::error::Result;
use crate::message::{Table, Value};
use crate::stats::QueueStats;
use crate::topology::{
    Answer, Binding, Declarer, DeleteIf, ExchangeSpec, GENERATED_QUEUE_PREFIX, Place, QueueSpec, QueueStatus,
    REPLY_QUEUE_PREFIX, Request, Vhost, generate_name,
};

const COUNT_WITHIN: std::time::Duration = std::time::Duration::from_secs(3);

impl Client {
    pub(crate) fn home(&self) -> &Vhost {
        &self.vhost
    }

    async fn change(&mut self, request: Request) -> Result<Answer> {
        self.flush();
        self.broker.0.request(&self.vhost, request, self.tenure).await
    }

    /// Creates an exchange, or checks that the one of that name is alike. Returns whether it is new.
    pub async fn declare_exchange(&mut self, spec: ExchangeSpec) -> Result<bool> {
        self.require_exchange(Right::Configure, &spec.name)?;
        if let Some(alternate) = spec.arguments.get("alternate-exchange").and_then(Value::as_str) {
            self.require_exchange(Right::Read, &spec.name)?;
            self.require_exchange(Right::Write, alternate)?;
        }
        Ok(self.change(Request::DeclareExchange(spec)).await?.is_new)
    }

    /// Fails unless the exchange exists.
    pub async fn find_exchange(&mut self, name: &str) -> Result<()> {
        self.vhost.read().exchange(name).map(drop)
    }

    /// Succeeds also if there is no such exchange.
    pub async fn delete_exchange(&mut self, name: &str, if_unused: bool) -> Result<()> {
        self.require_exchange(Right::Configure, name)?;
        self.change(Request::DeleteExchange { name: name.into(), if_unused }).await.map(drop)
    }

    /// Creates a queue, or checks that the one of that name is alike.
    pub async fn declare_queue(&mut self, mut spec: QueueSpec) -> Result<QueueStatus> {
        let generated_name = spec.name.is_empty();
        if generated_name {
            spec.name = generate_name(GENERATED_QUEUE_PREFIX);
        }
        self.require_to_shape(&spec.name, &spec.arguments)?;
        self.vhost.read().check_new_queue(&spec)?;
        self.declare_named_queue(spec, generated_name).await
    }

    /// Replaces the arguments of a queue that exists. Its type and its priorities cannot change.
    pub async fn amend_queue(&mut self, name: &str, arguments: Table) -> Result<()> {
        self.require_to_shape(name, &arguments)?;
        if self.vhost.read().queue_for(name, self.id)?.spec.arguments == arguments {
            return Ok(());
        }
        self.change(Request::AmendQueue { name: name.into(), arguments, client: self.id }).await.map(drop)
    }

    /// Dead-lettering moves messages on the user's behalf, so it needs what moving them by hand would.
    fn require_to_shape(&self, queue: &str, arguments: &Table) -> Result<()> {
        self.require_queue(Right::Configure, queue)?;
        if let Some(exchange) = arguments.get("x-dead-letter-exchange").and_then(Value::as_str) {
            self.require_queue(Right::Read, queue)?;
            self.require_exchange(Right::Write, exchange)?;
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
        let (name, exclusive, by) = (spec.name.clone(), spec.exclusive, Declarer { client: self.id, generated_name });
        let Answer { place, is_new, .. } = self.change(Request::DeclareQueue(spec, by)).await?;
        if exclusive {
            self.forget_deleted_queues();
            self.exclusive_queues.insert(name.clone());
        }
        match place.filter(|_| !is_new) {
            Some(place) => self.status(name, place).await,
            None => Ok(QueueStatus { name, ready: 0, consumers: 0, created: true }),
        }
    }

    /// Exclusive queues also go by expiry and auto-delete, so the set is weeded each time that it would grow.
    fn forget_deleted_queues(&mut self) {
        if self.exclusive_queues.len() == self.exclusive_queues.capacity() {
            let topology = self.vhost.read();
            self.exclusive_queues.retain(|name| topology.queue(name).is_ok_and(|queue| queue.owner == Some(self.id)));
            self.exclusive_queues.reserve(self.exclusive_queues.len());
        }
    }

    /// Fails unless the queue exists. Like a declaration, it puts off the queue's expiry.
    pub async fn find_queue(&mut self, name: &str) -> Result<QueueStatus> {
        self.flush();
        let place = {
            let topology = self.vhost.read();
            // A service may ask whether the caller that it is about to answer is still there.
            let is_open = name.starts_with(REPLY_QUEUE_PREFIX);
            if is_open { topology.queue(name) } else { topology.queue_for(name, self.id) }?.place
        };
        self.status(name.to_owned(), place).await
    }

    async fn status(&mut self, name: String, place: Place) -> Result<QueueStatus> {
        let QueueStats { ready, consumers, .. } = self.broker.0.ask(place, Visit).await?;
        Ok(QueueStatus { name, ready, consumers, created: false })
    }

    /// Returns how many messages were ready in it. Succeeds also if there is no such queue.
    pub async fn delete_queue(&mut self, name: &str, only_if: DeleteIf) -> Result<u64> {
        self.require_queue(Right::Configure, name)?;
        let request = |only_if| Request::DeleteQueue { name: name.into(), only_if, client: self.id };
        let (checked, unchecked) = (request(only_if), request(DeleteIf::default()));
        let place = self.vhost.read().queue_for(name, self.id).ok().map(|queue| queue.place);
        let Some(place) = place.filter(|_| self.broker.0.shards.cluster().is_some()) else {
            let request = if self.broker.0.shards.cluster().is_some() { unchecked } else { checked };
            return Ok(self.change(request).await?.ready);
        };
        // Only one node knows what is in the queue, and all must decide alike. A queue that no node serves can go too.
        self.flush();
        let stats = self.broker.0.ask(place, Visit);
        let stats = if only_if.unused || only_if.empty {
            stats.await?
        } else {
            tokio::time::timeout(COUNT_WITHIN, stats).await.ok().and_then(Result::ok).unwrap_or_default()
        };
        only_if.check(&stats, name, self.vhost())?;
        self.change(unchecked).await.map(|_| stats.ready)
    }

    /// Drops all messages that no consumer holds, and returns their number.
    pub async fn purge(&mut self, queue: &str) -> Result<u64> {
        self.flush();
        let place = self.find_plain_queue(queue, "purging")?;
        self.broker.0.ask(place, Purge).await
    }

    /// Returns whether the binding is new.
    pub async fn bind(&mut self, binding: Binding) -> Result<bool> {
        self.require_binding(&binding)?;
        Ok(self.change(Request::Bind(binding, self.id)).await?.is_new)
    }

    /// Succeeds also if there is no such binding.
    pub async fn unbind(&mut self, binding: Binding) -> Result<()> {
        self.require_binding(&binding)?;
        self.change(Request::Unbind(binding, self.id)).await.map(drop)
    }
}
