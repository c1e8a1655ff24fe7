//! An endpoint in this broker. It uses a core client directly, without a socket.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use amq_protocol::uri::AMQPUserInfo;
use anyhow::{Result, bail};
use async_trait::async_trait;
use crossdock_amqp::client::{Message, Property};
use crossdock_core::{
    Binding, Broker, Client, ClientInfo, ConsumeOptions, ConsumerId, DeleteIf, Destination, Event, ExchangeSpec, Lease,
    Outcome, Peer, QueueSpec, Routed,
};
use foldhash::{HashMap, HashSet};

use super::{Endpoint, LocalBroker, SendResult, Subscription, if_found};
use crate::spec::Target;

pub(crate) struct Local {
    client: Client,
    /// Whether a message's `user_id` must be one that the client's user may claim.
    pub checks_user_id: bool,
    consumer: Option<ConsumerId>,
    /// The lease of each unacknowledged delivery, by its tag.
    unacked: HashMap<u64, Lease>,
    last_tag: u64,
    /// The numbers of messages that reached no queue. The core confirms these too, so they are told apart here.
    unroutable: HashSet<u64>,
    is_blocked: bool,
}

fn client_info(address: Ipv4Addr) -> ClientInfo {
    let address_only = SocketAddr::new(IpAddr::V4(address), 0);
    let mut client_info = ClientInfo::new("link", Peer::new(address_only, address_only));
    client_info.per_request = true;
    client_info
}

/// Opens a client that has every permission.
pub(crate) fn open_internal(broker: &Broker, vhost: &str) -> Result<Client> {
    Ok(broker.open_internal(vhost, client_info(Ipv4Addr::LOCALHOST))?)
}

impl Local {
    /// Opens an endpoint with the permissions of the link's author.
    pub(crate) fn open(LocalBroker { broker, author }: &LocalBroker, vhost: &str) -> Result<Self> {
        let Some(author) = author else { return Ok(Self::new(open_internal(broker, vhost)?, false)) };
        Ok(Self::new(broker.open(broker.identity_of(author)?, vhost, client_info(Ipv4Addr::UNSPECIFIED))?, true))
    }

    pub(super) async fn log_in(local: &LocalBroker, vhost: &str, login: &AMQPUserInfo) -> Result<Self> {
        let client_info = client_info(if local.may_be_guest() { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED });
        let identity = local.broker.log_in(&login.username, login.password.as_bytes(), &client_info.peer).await?;
        anyhow::ensure!(identity.has_account(), "a user without an account needs a URI that names the broker's host");
        Ok(Self::new(local.broker.open(identity, vhost, client_info)?, true))
    }

    fn new(mut client: Client, checks_user_id: bool) -> Self {
        client.mark_as_link();
        Self {
            client,
            checks_user_id,
            consumer: None,
            unacked: HashMap::default(),
            last_tag: 0,
            unroutable: HashSet::default(),
            is_blocked: false,
        }
    }

    fn poll_events(&mut self, cx: &mut Context<'_>) -> Poll<Vec<Event>> {
        let mut events = Vec::new();
        self.client.flush();
        self.client.poll_events(cx, &mut events).map(|()| events)
    }

    fn handle_other_event(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Cancelled(_) => bail!("the source queue is deleted, or may no longer be read"),
            Event::TimedOut(_, limit) => bail!("the destination confirmed nothing for {limit} ms"),
            Event::Evicted(reason) => bail!(reason),
            Event::Blocked => self.is_blocked = true,
            Event::Unblocked => self.is_blocked = false,
            _ => {}
        }
        Ok(())
    }
}

#[async_trait]
impl Endpoint for Local {
    fn is_remote(&self) -> bool {
        false
    }

    fn rejects_offset_on_queues(&self) -> bool {
        true
    }

    async fn find_queue(&mut self, name: &str) -> Result<Option<u64>> {
        Ok(if_found(self.client.find_queue(name).await.map_err(Into::into))?.map(|queue| queue.ready))
    }

    async fn has_exchange(&mut self, name: &str) -> Result<bool> {
        Ok(if_found(self.client.find_exchange(name).await.map_err(Into::into))?.is_some())
    }

    async fn declare_queue(&mut self, spec: QueueSpec) -> Result<String> {
        Ok(self.client.declare_queue(spec).await?.name)
    }

    async fn declare_exchange(&mut self, spec: ExchangeSpec) -> Result<()> {
        Ok(self.client.declare_exchange(spec).await.map(drop)?)
    }

    async fn bind(&mut self, binding: Binding) -> Result<()> {
        Ok(self.client.bind(binding).await.map(drop)?)
    }

    async fn unbind(&mut self, binding: Binding) -> Result<()> {
        Ok(self.client.unbind(binding).await?)
    }

    async fn delete(&mut self, what: Destination) -> Result<()> {
        match what {
            Destination::Queue(name) => Ok(self.client.delete_queue(&name, DeleteIf::default()).await.map(drop)?),
            Destination::Exchange(name) => Ok(self.client.delete_exchange(&name, false).await?),
        }
    }

    async fn subscribe(&mut self, subscription: &Subscription) -> Result<()> {
        let mut options = ConsumeOptions::default();
        options.name = subscription.tag.clone();
        options.prefetch = subscription.prefetch.into();
        options.read_arguments(&subscription.arguments_for(true))?;
        let consumer = self.client.subscribe(&subscription.queue, options).await?;
        // Cancel the old consumer last, or an auto-delete queue would be deleted.
        if let Some(old) = self.consumer.replace(consumer) {
            self.client.unsubscribe(old);
        }
        Ok(())
    }

    async fn unsubscribe(&mut self) -> Result<()> {
        if let Some(consumer) = self.consumer.take() {
            self.client.unsubscribe(consumer);
        }
        Ok(())
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>, out: &mut Vec<(u64, Message)>) -> Poll<Result<()>> {
        for event in ready!(self.poll_events(cx)) {
            match event {
                Event::Delivery(delivery) => {
                    self.last_tag += 1;
                    self.unacked.insert(self.last_tag, delivery.lease);
                    out.push((self.last_tag, Message::from_delivery(&delivery, self.client.broker())));
                }
                other => self.handle_other_event(other)?,
            }
        }
        Poll::Ready(Ok(()))
    }

    fn acknowledge(&mut self, tags: &[u64]) {
        for lease in tags.iter().filter_map(|tag| self.unacked.remove(tag)) {
            self.client.settle(lease, Outcome::Ack);
        }
        self.client.flush();
    }

    fn send(&mut self, message: &Arc<Message>, number: u64, target: &Target) -> Result<()> {
        let mut draft = message.to_draft()?;
        if let Some(claimed) = message.property(Property::UserId).filter(|_| self.checks_user_id) {
            self.client.check_user_id(&String::from_utf8_lossy(claimed))?;
        }
        // A message that is meant for one queue goes to no other.
        let extra_keys = if target.is_queue() { None } else { message.extra_keys() };
        draft.annotations = extra_keys.as_ref();
        if self.client.publish_to_remaining(&draft, number)? == Routed::Nowhere {
            self.unroutable.insert(number);
        }
        Ok(())
    }

    fn forget(&mut self, number: u64) {
        self.client.forget_token(number);
    }

    fn poll_send_results(&mut self, cx: &mut Context<'_>, out: &mut Vec<SendResult>) -> Poll<Result<()>> {
        for event in ready!(self.poll_events(cx)) {
            match event {
                Event::Confirmed(numbers) => {
                    for number in numbers {
                        let is_unroutable = self.unroutable.remove(&number);
                        out.push(if is_unroutable {
                            SendResult::Unroutable(number)
                        } else {
                            SendResult::Confirmed(number)
                        });
                    }
                }
                Event::Refused(number) => out.push(SendResult::Full(number)),
                other => self.handle_other_event(other)?,
            }
        }
        Poll::Ready(Ok(()))
    }

    fn is_throttled(&self) -> bool {
        self.client.is_throttled()
    }

    fn alarm(&self) -> Option<&str> {
        self.is_blocked.then(|| self.client.blocked_reason())
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }

    async fn sync(&mut self) -> Result<()> {
        Ok(self.client.sync().await?)
    }
}
