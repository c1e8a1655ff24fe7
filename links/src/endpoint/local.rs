//! The end of a link that is in this broker. It needs no socket.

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

use super::{End, Home, Subscription, Verdict, found};
use crate::plan::Target;

pub(crate) struct Here {
    client: Client,
    /// Whether a message's `user_id` must be one that the client's user may claim.
    pub checks_user_id: bool,
    consumer: Option<ConsumerId>,
    /// By tag.
    held: HashMap<u64, Lease>,
    last_tag: u64,
    /// The core confirms these as well.
    unroutable: HashSet<u64>,
    is_blocked: bool,
}

fn info(address: Ipv4Addr) -> ClientInfo {
    let nowhere = SocketAddr::new(IpAddr::V4(address), 0);
    let mut info = ClientInfo::new("link", Peer::new(nowhere, nowhere));
    info.per_request = true;
    info
}

/// With every permission.
pub(crate) fn open_own(broker: &Broker, vhost: &str) -> Result<Client> {
    Ok(broker.open_internal(vhost, info(Ipv4Addr::LOCALHOST))?)
}

impl Here {
    /// As the link's author.
    pub(crate) fn open(Home { broker, author }: &Home, vhost: &str) -> Result<Self> {
        let Some(author) = author else { return Ok(Self::new(open_own(broker, vhost)?, false)) };
        Ok(Self::new(broker.open(broker.identity_of(author)?, vhost, info(Ipv4Addr::UNSPECIFIED))?, true))
    }

    pub(super) async fn log_in(home: &Home, vhost: &str, login: &AMQPUserInfo) -> Result<Self> {
        let info = info(if home.may_be_guest() { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED });
        let identity = home.broker.log_in(&login.username, login.password.as_bytes(), &info.peer).await?;
        Ok(Self::new(home.broker.open(identity, vhost, info)?, true))
    }

    fn new(client: Client, checks_user_id: bool) -> Self {
        let (held, unroutable) = Default::default();
        Self { client, checks_user_id, consumer: None, held, last_tag: 0, unroutable, is_blocked: false }
    }

    fn poll_events(&mut self, cx: &mut Context<'_>) -> Poll<Vec<Event>> {
        let mut events = Vec::new();
        self.client.flush();
        self.client.poll_events(cx, &mut events).map(|()| events)
    }

    fn handle_news(&mut self, event: Event) -> Result<()> {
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
impl End for Here {
    fn is_remote(&self) -> bool {
        false
    }

    fn tells_streams_apart(&self) -> bool {
        true
    }

    async fn find_queue(&mut self, name: &str) -> Result<Option<u64>> {
        Ok(found(self.client.find_queue(name).await.map_err(Into::into))?.map(|queue| queue.ready))
    }

    async fn has_exchange(&mut self, name: &str) -> Result<bool> {
        Ok(found(self.client.find_exchange(name).await.map_err(Into::into))?.is_some())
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
        let mut terms = ConsumeOptions::default();
        terms.name = subscription.tag.clone();
        terms.prefetch = subscription.prefetch.into();
        terms.arguments = subscription.arguments_for(true);
        let consumer = self.client.subscribe(&subscription.queue, terms).await?;
        // The old one goes last, or an auto-delete queue would go with it.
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
                    self.held.insert(self.last_tag, delivery.lease);
                    out.push((self.last_tag, Message::from_delivery(&delivery, self.client.broker())));
                }
                other => self.handle_news(other)?,
            }
        }
        Poll::Ready(Ok(()))
    }

    fn acknowledge(&mut self, tags: &[u64]) {
        for lease in tags.iter().filter_map(|tag| self.held.remove(tag)) {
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

    fn poll_verdicts(&mut self, cx: &mut Context<'_>, out: &mut Vec<Verdict>) -> Poll<Result<()>> {
        for event in ready!(self.poll_events(cx)) {
            match event {
                Event::Confirmed(numbers) => out.extend(numbers.map(|number| match self.unroutable.remove(&number) {
                    true => Verdict::Unroutable(number),
                    false => Verdict::Safe(number),
                })),
                Event::Refused(number) => out.push(Verdict::Full(number)),
                other => self.handle_news(other)?,
            }
        }
        Poll::Ready(Ok(()))
    }

    fn is_held_back(&self) -> bool {
        self.client.is_throttled()
    }

    fn alarm(&self) -> Option<&str> {
        self.is_blocked.then_some("low on disk")
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }

    async fn sync(&mut self) -> Result<()> {
        Ok(self.client.sync().await?)
    }
}
