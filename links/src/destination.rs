//! The end that a link sends to. It connects anew by itself, so that the source need not take its messages back.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use crossdock_core::ErrorKind;

use crate::end::{End, Verdict, kind_of};
use crate::link::{Attempt, Backoff, pick};
use crate::plan::{Address, Flow, NamedQueue, Target};

pub(crate) struct Destination<'a> {
    attempt: &'a Attempt,
    addresses: &'a [Address],
    pub target: &'a Target,
    state: State<'a>,
    backoff: Backoff,
    /// It has failed, and not yet shown that it works again.
    pub has_failed: bool,
}

enum State<'a> {
    Open(Box<dyn End>),
    Connecting(Connecting<'a>),
}

type Connecting<'a> = Pin<Box<dyn Future<Output = Result<Box<dyn End>>> + Send + 'a>>;

impl<'a> Destination<'a> {
    pub(crate) async fn open(
        attempt: &'a Attempt,
        addresses: &'a [Address],
        target: &'a Target,
        flow: &Flow,
    ) -> Result<Self> {
        let state = State::Open(connect(attempt, addresses, target, Duration::ZERO).await?);
        let backoff = Backoff::new(flow, addresses.len());
        Ok(Self { attempt, addresses, target, state, backoff, has_failed: false })
    }

    pub(crate) fn end(&mut self) -> Option<&mut (dyn End + 'static)> {
        match &mut self.state {
            State::Open(end) => Some(&mut **end),
            State::Connecting(_) => None,
        }
    }

    /// Also ready when it has connected. After an error, call [`Self::reconnect`].
    pub(crate) fn poll_verdicts(&mut self, cx: &mut Context<'_>, out: &mut Vec<Verdict>) -> Poll<Result<()>> {
        match &mut self.state {
            State::Open(end) => end.poll_verdicts(cx, out).map(|news| news.context("at the destination")),
            State::Connecting(connecting) => {
                self.state = State::Open(ready!(connecting.as_mut().poll(cx))?);
                Poll::Ready(Ok(()))
            }
        }
    }

    /// Hands the error back if the link is to stop at its first failure.
    pub(crate) fn reconnect(&mut self, error: anyhow::Error) -> Result<()> {
        let Some(delay) = self.backoff.next_delay() else { return Err(error) };
        self.attempt.announce_failure(&error);
        self.has_failed = true;
        self.state = State::Connecting(Box::pin(connect(self.attempt, self.addresses, self.target, delay)));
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
            // A topic permission is about the key. RabbitMQ has the same words for it.
            Some(ErrorKind::Forbidden) => has_one_exchange && !refusal.to_string().contains("access to topic"),
            Some(ErrorKind::Unavailable) => true,
            _ => false,
        }
    }
}

async fn connect(attempt: &Attempt, addresses: &[Address], target: &Target, delay: Duration) -> Result<Box<dyn End>> {
    tokio::time::sleep(delay).await;
    let round = &attempt.status.destination_round;
    let connecting = async {
        let mut end = attempt.home.connect(pick(addresses, round.load(Relaxed)), &attempt.purpose()).await?;
        prepare(&mut *end, target).await.context("at the destination")?;
        Ok(end)
    };
    connecting.await.inspect_err(|_| _ = round.fetch_add(1, Relaxed))
}

async fn prepare(end: &mut (dyn End + 'static), target: &Target) -> Result<()> {
    match target {
        Target::Queue(NamedQueue { name, arguments }) => end.ensure_queue(name, arguments.as_ref()).await?,
        Target::Exchange { name: Some(name), .. } | Target::FederatedExchange(name) if !name.is_empty() => {
            ensure!(end.has_exchange(name).await?, "there is no exchange '{name}'");
        }
        Target::Exchange { .. } | Target::FederatedExchange(_) => {}
    }
    Ok(())
}
