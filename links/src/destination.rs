//! The endpoint that a link publishes to. It reconnects on its own, so the source does not have to requeue its
//! messages.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use crossdock_core::ErrorKind;

use crate::endpoint::{Endpoint, SendResult, kind_of};
use crate::link::{Backoff, LinkContext, pick};
use crate::spec::{Address, CommonSettings, NamedQueue, Target};

pub(crate) struct Destination<'a> {
    link: &'a LinkContext,
    addresses: &'a [Address],
    pub target: &'a Target,
    state: Connection<'a>,
    backoff: Backoff,
    /// The destination has failed, and has not confirmed anything since.
    pub has_failed: bool,
}

enum Connection<'a> {
    Open(Box<dyn Endpoint>),
    Connecting(Connecting<'a>),
}

type Connecting<'a> = Pin<Box<dyn Future<Output = Result<Box<dyn Endpoint>>> + Send + 'a>>;

impl<'a> Destination<'a> {
    pub(crate) async fn open(
        link: &'a LinkContext,
        addresses: &'a [Address],
        target: &'a Target,
        common: &CommonSettings,
    ) -> Result<Self> {
        let state = Connection::Open(connect(link, addresses, target, Duration::ZERO).await?);
        let backoff = Backoff::new(common, addresses.len());
        Ok(Self { link, addresses, target, state, backoff, has_failed: false })
    }

    pub(crate) fn endpoint(&mut self) -> Option<&mut (dyn Endpoint + 'static)> {
        match &mut self.state {
            Connection::Open(endpoint) => Some(&mut **endpoint),
            Connection::Connecting(_) => None,
        }
    }

    /// Polls for send results. It is also ready when a reconnect completes. After an error, call [`Self::reconnect`].
    pub(crate) fn poll_send_results(&mut self, cx: &mut Context<'_>, out: &mut Vec<SendResult>) -> Poll<Result<()>> {
        match &mut self.state {
            Connection::Open(endpoint) => {
                endpoint.poll_send_results(cx, out).map(|polled| polled.context("at the destination"))
            }
            Connection::Connecting(connecting) => {
                self.state = Connection::Open(ready!(connecting.as_mut().poll(cx))?);
                Poll::Ready(Ok(()))
            }
        }
    }

    /// Starts to reconnect. Returns the error instead if the link must stop at its first failure.
    pub(crate) fn reconnect(&mut self, error: anyhow::Error) -> Result<()> {
        let Some(delay) = self.backoff.next_delay() else { return Err(error) };
        self.link.report_failure(&error);
        self.has_failed = true;
        self.state = Connection::Connecting(Box::pin(connect(self.link, self.addresses, self.target, delay)));
        Ok(())
    }

    pub(crate) fn note_working(&mut self) {
        self.has_failed = false;
        self.backoff.reset();
    }

    /// Whether every other message would get the same refusal.
    pub(crate) fn refuses_all(&self, refusal: &anyhow::Error) -> bool {
        let has_one_exchange = !matches!(self.target, Target::Exchange { name: None, .. });
        match kind_of(refusal) {
            Some(ErrorKind::NotFound) => has_one_exchange,
            // A topic permission refuses only some routing keys. RabbitMQ's error has the same words.
            Some(ErrorKind::Forbidden) => has_one_exchange && !refusal.to_string().contains("access to topic"),
            Some(ErrorKind::Unavailable) => true,
            _ => false,
        }
    }
}

async fn connect(
    link: &LinkContext,
    addresses: &[Address],
    target: &Target,
    delay: Duration,
) -> Result<Box<dyn Endpoint>> {
    tokio::time::sleep(delay).await;
    let address_index = &link.status.destination_address_index;
    let connecting = async {
        let mut endpoint =
            link.local.connect(pick(addresses, address_index.load(Relaxed)), &link.connection_name()).await?;
        prepare(&mut *endpoint, target).await.context("at the destination")?;
        Ok(endpoint)
    };
    connecting.await.inspect_err(|_| _ = address_index.fetch_add(1, Relaxed))
}

async fn prepare(endpoint: &mut (dyn Endpoint + 'static), target: &Target) -> Result<()> {
    match target {
        Target::Queue(NamedQueue { name, arguments }) => endpoint.ensure_queue(name, arguments.as_ref()).await?,
        Target::Exchange { name: Some(name), .. } | Target::FederatedExchange(name) if !name.is_empty() => {
            ensure!(endpoint.has_exchange(name).await?, "there is no exchange '{name}'");
        }
        Target::Exchange { .. } | Target::FederatedExchange(_) => {}
    }
    Ok(())
}
