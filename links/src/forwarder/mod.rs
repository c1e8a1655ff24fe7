//! Moving messages from one end to the other, and acknowledging each once it is safe there.

mod report;
mod waiting;

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use crossdock_amqp::client::Message;
use tokio::time::{Instant, sleep_until, timeout};

use self::report::Health;
use crate::backlog::{Backlog, Traits};
use crate::destination::Destination;
use crate::end::{End, Subscription, Verdict};
use crate::holding;
use crate::link::Attempt;
use crate::plan::{AckAfter, Flow, Target};
use crate::progress::{Intake, Mark, Progress};

/// How long the messages in flight get to be confirmed once the source has failed.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Pump<'a> {
    pub source: Box<dyn End>,
    pub progress: &'a mut Progress,
    destination: Destination<'a>,
    /// The consumer of the link's holding queue.
    holding: Option<Box<dyn End>>,
    attempt: &'a Attempt,
    flow: &'a Flow,
    backlog: Backlog<Receipt>,
    subscription: Option<Subscription>,
    /// How many consumers it has started at the source.
    consumers: u64,
    /// Messages that take up prefetch of the running consumer, though they are not about to move.
    idle_credit: usize,
    /// Deliveries of the source so far.
    received: u64,
    health: Health,
}

/// What is to be done once a message is safe.
#[derive(Default)]
struct Receipt {
    /// Unless it is acknowledged already.
    tag: Option<u64>,
    is_from_holding: bool,
    /// Which of the source's consumers it counts against, until that has been made up for.
    consumer: Option<u64>,
    /// When it must leave a remote source for the holding queue, if the destination has not taken it.
    deadline: Option<Instant>,
    mark: Mark,
}

impl<'a> Pump<'a> {
    pub(crate) async fn new(
        attempt: &'a Attempt,
        flow: &'a Flow,
        source: Box<dyn End>,
        destination: Destination<'a>,
        progress: &'a mut Progress,
    ) -> Result<Self> {
        let backlog = Backlog::new(Traits { is_remote: true, has_many_queues: !destination.target.is_queue() });
        Ok(Self {
            source,
            progress,
            destination,
            holding: holding::subscribe(attempt).await?,
            attempt,
            flow,
            backlog,
            subscription: None,
            consumers: 0,
            idle_credit: 0,
            received: 0,
            health: Health::new(),
        })
    }

    pub(crate) async fn subscribe(&mut self, subscription: Subscription) -> Result<()> {
        self.source.subscribe(&subscription).await.context("at the source")?;
        self.subscription = Some(subscription);
        self.consumers += 1;
        self.idle_credit = 0;
        Ok(())
    }

    pub(crate) async fn unsubscribe(&mut self) -> Result<()> {
        self.subscription = None;
        self.source.unsubscribe().await.context("at the source")
    }

    pub(crate) fn received(&self) -> u64 {
        self.received
    }

    /// Whether it reads what the source sends.
    pub(crate) fn takes_more(&mut self) -> bool {
        self.destination.end().is_some_and(|end| !end.is_held_back())
            && self.backlog.has_room(self.flow.prefetch.into(), Instant::now())
    }

    /// Whether all that it has taken from the source is at the destination.
    pub(crate) async fn is_empty(&mut self) -> Result<bool> {
        let Some(holding) = self.holding.as_mut().filter(|_| self.backlog.len() == 0) else {
            return Ok(self.backlog.len() == 0);
        };
        let queue = holding::queue_name(self.attempt);
        holding.sync().await?;
        let load = self.attempt.home.broker.admin().queue(&self.attempt.key.vhost, &queue)?.load.now;
        Ok(load.ready + load.unacked == 0)
    }

    /// Works for `length`, or until it has taken a prefetch's worth. Returns false once the link is to stop.
    ///
    /// `prepare` changes each message of the source, or returns false for one to drop.
    pub(crate) async fn turn(&mut self, length: Duration, prepare: impl FnMut(&mut Message) -> bool) -> Result<bool> {
        let outcome = self.work(length, prepare).await;
        if outcome.is_err() {
            // A stream or a count then knows of them, and they need not be sent again.
            let _ = timeout(DRAIN_TIMEOUT, self.drain()).await;
        }
        self.progress.save_changes()?;
        outcome
    }

    async fn work(&mut self, length: Duration, mut prepare: impl FnMut(&mut Message) -> bool) -> Result<bool> {
        self.source.check().context("at the source")?;
        self.rescue_overdue().await?;
        let (end, last) = (Instant::now() + length, self.received + u64::from(self.flow.prefetch));
        let (mut deliveries, mut from_holding, mut verdicts) = (Vec::new(), Vec::new(), Vec::new());
        while self.received < last {
            self.send_ready()?;
            self.renew_credit().await?;
            self.report();
            let takes_more = self.takes_more();
            let retry_at = self.backlog.poll_timeout();
            tokio::select! {
                biased;
                () = self.attempt.stop.cancelled() => return Ok(false),
                () = sleep_until(end) => break,
                news = poll_fn(|cx| self.destination.poll_verdicts(cx, &mut verdicts)) => {
                    self.conclude(&mut verdicts, news)?;
                }
                () = sleep_until(retry_at.unwrap_or(end)), if retry_at.is_some() => {
                    self.backlog.handle_timeout(Instant::now());
                }
                news = poll_fn(|cx| match &mut self.holding {
                    Some(holding) => holding.poll_receive(cx, &mut from_holding),
                    None => Poll::Pending,
                }), if takes_more => {
                    news.context("at the holding queue")?;
                    self.take_from_holding(&mut from_holding);
                }
                news = poll_fn(|cx| self.source.poll_receive(cx, &mut deliveries)),
                    if takes_more && self.progress.wants_more() =>
                {
                    news.context("at the source")?;
                    self.take(&mut deliveries, &mut prepare)?;
                }
            }
            // Two ends in this broker never have to wait.
            tokio::task::yield_now().await;
        }
        self.send_ready()?;
        Ok(true)
    }

    /// Lets what is under way arrive, so that it is not sent again.
    pub(crate) async fn finish(mut self) -> Result<()> {
        self.drain().await?;
        self.progress.sync().await?;
        self.source.sync().await
    }

    async fn drain(&mut self) -> Result<()> {
        let mut verdicts = Vec::new();
        while self.backlog.has_in_flight() {
            let news = poll_fn(|cx| self.destination.poll_verdicts(cx, &mut verdicts)).await;
            self.conclude(&mut verdicts, news)?;
        }
        Ok(())
    }

    fn take(
        &mut self,
        deliveries: &mut Vec<(u64, Message)>,
        mut prepare: impl FnMut(&mut Message) -> bool,
    ) -> Result<()> {
        let mut done = Vec::new();
        for (tag, mut message) in deliveries.drain(..) {
            self.received += 1;
            let mark = match self.progress.take(&message, self.attempt)? {
                Intake::Forward(mark) => mark,
                Intake::Acknowledge => {
                    done.push(tag);
                    continue;
                }
                Intake::Leave => continue,
            };
            if !prepare(&mut message) {
                self.progress.settle(mark);
                done.push(tag);
                continue;
            }
            let mut receipt = Receipt { mark, ..Receipt::default() };
            if self.flow.ack_mode == AckAfter::Confirm {
                receipt.tag = Some(tag);
                receipt.consumer = Some(self.consumers);
                if self.source.is_remote() && !mark.is_in_a_stream() {
                    receipt.deadline = holding::longest_wait(&message).map(|wait| Instant::now() + wait);
                }
            } else {
                done.push(tag);
            }
            self.destination.target.readdress(&mut message);
            self.backlog.push(message, receipt);
        }
        if self.flow.ack_mode == AckAfter::Publish {
            self.send_ready()?;
        }
        self.source.acknowledge(&done);
        Ok(())
    }

    fn send_ready(&mut self) -> Result<()> {
        let (target, now) = (self.destination.target, Instant::now());
        while let Some(end) = self.destination.end().filter(|end| !end.is_held_back()) {
            self.backlog.set_remote(end.is_remote());
            let was_idle = !self.backlog.has_in_flight();
            let Some((number, message)) = self.backlog.poll_send(now) else { break };
            if was_idle {
                self.health.note_answer(now);
            }
            if let Err(refusal) = end.send(&message, number, target) {
                self.conclude(&mut vec![Verdict::Refused(number, refusal)], Ok(()))?;
            }
        }
        Ok(())
    }

    /// `news` is whether the destination is still there after these verdicts.
    fn conclude(&mut self, verdicts: &mut Vec<Verdict>, mut news: Result<()>) -> Result<()> {
        let now = Instant::now();
        let mut safe = Vec::new();
        for verdict in verdicts.drain(..) {
            self.health.note_answer(now);
            match self.handle_verdict(verdict, &mut safe, now) {
                Ok(()) if news.is_ok() => self.destination.note_working(),
                Ok(()) => {}
                Err(error) => news = Err(error.context("at the destination")),
            }
        }
        self.attempt.status.count_forwarded(safe.len());
        if !safe.is_empty() {
            self.health.note_forwarded();
        }
        self.settle(safe)?;
        if let Err(error) = news {
            self.backlog.handle_disconnect();
            self.destination.reconnect(error)?;
        }
        Ok(())
    }

    /// Fails if the fault is the destination's, and not the message's.
    fn handle_verdict(&mut self, verdict: Verdict, safe: &mut Vec<Receipt>, now: Instant) -> Result<()> {
        match (verdict, self.destination.target) {
            // Only bound keys cross such a link, so the last binding has gone since. Nobody here wants the message.
            (Verdict::Safe(number), _) | (Verdict::Unroutable(number), Target::FederatedExchange(_)) => {
                safe.extend(self.backlog.handle_safe(number));
            }
            (Verdict::Full(number), _) => self.backlog.handle_full(number, now),
            (Verdict::Unroutable(_), Target::Queue(_)) => return Err(anyhow!("the queue is deleted")),
            (Verdict::Unroutable(number), Target::Exchange { .. }) => {
                if self.backlog.handle_unroutable(number, now) {
                    self.note_parked(number, "it is unroutable: no queue is bound for it".to_owned());
                }
            }
            (Verdict::Refused(_, refusal) | Verdict::Aborted(refusal), _) if self.destination.refuses_all(&refusal) => {
                return Err(refusal);
            }
            (Verdict::Refused(number, refusal), _) => {
                if self.backlog.handle_refused(number, now) {
                    self.note_parked(number, refusal.to_string());
                }
            }
            (Verdict::Aborted(refusal), _) => {
                if let Some(number) = self.backlog.handle_aborted() {
                    self.handle_verdict(Verdict::Refused(number, refusal), safe, now)?;
                }
            }
        }
        Ok(())
    }

    fn settle(&mut self, receipts: Vec<Receipt>) -> Result<()> {
        let (mut of_source, mut of_holding) = (Vec::new(), Vec::new());
        for Receipt { tag, is_from_holding, mark, .. } in receipts {
            self.progress.settle(mark);
            if is_from_holding { &mut of_holding } else { &mut of_source }.extend(tag);
        }
        self.progress.save_if_due()?;
        self.source.acknowledge(&of_source);
        if let Some(holding) = &mut self.holding {
            holding.acknowledge(&of_holding);
        }
        Ok(())
    }
}
