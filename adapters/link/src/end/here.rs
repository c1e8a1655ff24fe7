//! The end of a link that is in this broker. It needs no socket.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::task::{Context, Poll, ready};

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use crossdock_core::{
    Annotations, Binding, Client, ClientInfo, ConsumerId, DeleteIf, Destination, Draft, ErrorKind, Event, ExchangeSpec,
    Lease, Outcome, Peer, QueueSpec, Routed, Terms,
};
use lapin::types::AMQPValue;
use lapin::uri::AMQPUserInfo;

use super::{End, Home, Subscription, Verdict};
use crate::parcel::{self, Parcel};

pub(crate) struct Here {
    home: Home,
    client: Client,
    /// Without a login, it vouches for any `user_id`.
    has_login: bool,
    consumer: Option<ConsumerId>,
    held: VecDeque<Lease>,
    events: Vec<Event>,
}

fn info() -> ClientInfo {
    let nowhere = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let mut info = ClientInfo::new("link", Peer::new(nowhere, nowhere));
    info.momentary = true;
    info
}

impl Here {
    pub(crate) fn open(home: &Home, vhost: &str) -> Result<Self> {
        Ok(Self::new(home, home.broker.open_own(vhost, info())?, false))
    }

    pub(super) async fn log_in(home: &Home, vhost: &str, login: &AMQPUserInfo) -> Result<Self> {
        let identity = home.broker.log_in(&login.username, login.password.as_bytes(), &info().peer).await?;
        Ok(Self::new(home, home.broker.open(identity, vhost, info())?, true))
    }

    fn new(home: &Home, client: Client, has_login: bool) -> Self {
        Self { home: home.clone(), client, has_login, consumer: None, held: VecDeque::new(), events: Vec::new() }
    }

    fn poll_events(&mut self, cx: &mut Context<'_>) -> Poll<Vec<Event>> {
        self.client.flush();
        self.client.poll_events(cx, &mut self.events).map(|()| std::mem::take(&mut self.events))
    }
}

fn check_event(event: Event) -> Result<()> {
    match event {
        Event::Cancelled(_) => bail!("the source queue is deleted, or may no longer be read"),
        Event::TimedOut(_, limit) => bail!("the destination confirmed nothing for {limit} ms"),
        Event::Evicted(reason) => bail!(reason),
        _ => Ok(()),
    }
}

fn found<T>(outcome: crossdock_core::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

#[async_trait]
impl End for Here {
    async fn find_queue(&mut self, name: &str) -> Result<Option<u64>> {
        Ok(found(self.client.find_queue(name).await)?.map(|queue| queue.ready))
    }

    async fn has_exchange(&mut self, name: &str) -> Result<bool> {
        Ok(found(self.client.find_exchange(name).await)?.is_some())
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

    async fn subscribe(&mut self, Subscription { queue, tag, prefetch, arguments }: &Subscription) -> Result<()> {
        let mut terms = Terms::default();
        (terms.name, terms.prefetch, terms.arguments) = (tag.clone(), (*prefetch).into(), arguments.clone());
        self.consumer = Some(self.client.subscribe(queue, terms).await?);
        Ok(())
    }

    async fn unsubscribe(&mut self) -> Result<()> {
        self.consumer.take().into_iter().for_each(|consumer| self.client.unsubscribe(consumer));
        Ok(())
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>, out: &mut Vec<Parcel>) -> Poll<Result<()>> {
        Poll::Ready(ready!(self.poll_events(cx)).into_iter().try_for_each(|event| {
            let Event::Delivery(delivery) = event else { return check_event(event) };
            self.held.push_back(delivery.lease);
            out.push(Parcel::from_delivery(&self.home.broker, self.home.amqp, &delivery));
            Ok(())
        }))
    }

    async fn acknowledge(&mut self, count: usize) -> Result<()> {
        self.held.drain(..count).for_each(|lease| self.client.settle(lease, Outcome::Ack));
        self.client.flush();
        Ok(())
    }

    fn send(&mut self, parcel: &Parcel, number: u64, mandatory: bool) -> Result<()> {
        let (properties, raw) = (&parcel.properties, parcel::encode(&parcel.properties)?);
        if let Some(claimed) = properties.user_id().as_ref().filter(|_| self.has_login) {
            self.client.check_user_id(claimed.as_str())?;
        }
        // A message that is meant for one queue goes to no other.
        let copies = parcel.header("CC").and_then(AMQPValue::as_array).filter(|_| !mandatory).map(|keys| {
            let keys = keys.into_iter().filter_map(AMQPValue::as_long_string).map(ToString::to_string);
            Annotations::with_extra_keys(keys.collect(), Vec::new())
        });
        let mut draft = Draft::new(parcel.exchange.as_bytes(), parcel.routing_key.as_bytes(), &parcel.body);
        (draft.dialect, draft.properties, draft.annotations) = (self.home.amqp, &raw, copies.as_ref());
        (draft.persistent, draft.priority) =
            (*properties.delivery_mode() == Some(2), properties.priority().unwrap_or(0));
        draft.ttl = properties.expiration().as_ref().and_then(|millis| millis.as_str().parse().ok());
        let routed = self.client.publish(&draft, Some(number))?;
        ensure!(routed == Routed::Somewhere || !mandatory, "the destination queue is deleted");
        Ok(())
    }

    fn poll_verdicts(&mut self, cx: &mut Context<'_>, out: &mut Vec<(u64, Verdict)>) -> Poll<Result<()>> {
        Poll::Ready(ready!(self.poll_events(cx)).into_iter().try_for_each(|event| {
            match event {
                Event::Confirmed(numbers) => out.extend(numbers.map(|number| (number, Verdict::Safe))),
                Event::Refused(number) => out.push((number, Verdict::Refused)),
                other => return check_event(other),
            }
            Ok(())
        }))
    }

    fn is_held_back(&self) -> bool {
        self.client.is_held_back()
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }

    async fn close(&mut self) -> Result<()> {
        Ok(self.client.sync().await?)
    }
}
