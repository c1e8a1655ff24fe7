//! Moving messages from source to destination. Each is acknowledged at the source once the destination has confirmed
//! it.

mod health;
mod refused;

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use crossdock_amqp::client::Message;
use crossdock_core::{Charge, MemoryUse};
use tokio::time::{Instant, sleep_until, timeout};

use self::health::Health;
use crate::backlog::{Backlog, DestinationTraits};
use crate::destination::Destination;
use crate::endpoint::{Endpoint, SendResult, Subscription};
use crate::holding;
use crate::link::LinkContext;
use crate::progress::{Disposition, Progress, ProgressMark};
use crate::spec::{AckAfter, CommonSettings, Target};

/// How long the messages in flight get to be confirmed once the source has failed.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Forwarder<'a> {
    pub source: Box<dyn Endpoint>,
    pub progress: &'a mut Progress,
    destination: Destination<'a>,
    /// The consumer of the link's holding queue.
    holding: Option<Box<dyn Endpoint>>,
    link: &'a LinkContext,
    common: &'a CommonSettings,
    backlog: Backlog<PendingAck>,
    /// For the messages in the backlog.
    charge: Charge,
    subscription: Option<Subscription>,
    /// How many consumers the link has started at the source. The number identifies the current one.
    consumers: u64,
    /// Messages that use prefetch of the current consumer, but are not expected to move soon.
    stuck_prefetch: usize,
    /// The number of deliveries from the source so far.
    received: u64,
    health: Health,
}

/// What to acknowledge once the destination has confirmed a message.
#[derive(Default)]
struct PendingAck {
    /// The delivery tag, or `None` if the message is already acknowledged.
    tag: Option<u64>,
    is_from_holding: bool,
    /// The source consumer whose prefetch the message uses. `None` once that prefetch has been replaced.
    consumer: Option<u64>,
    /// When it must leave a remote source for the holding queue, if the destination has not taken it.
    deadline: Option<Instant>,
    mark: ProgressMark,
}

impl<'a> Forwarder<'a> {
    pub(crate) async fn new(
        link: &'a LinkContext,
        common: &'a CommonSettings,
        source: Box<dyn Endpoint>,
        destination: Destination<'a>,
        progress: &'a mut Progress,
    ) -> Result<Self> {
        let backlog =
            Backlog::new(DestinationTraits { is_remote: true, has_many_queues: !destination.target.is_queue() });
        Ok(Self {
            source,
            progress,
            destination,
            holding: holding::subscribe(link).await?,
            link,
            common,
            backlog,
            charge: link.local.broker.memory_budget().charge(MemoryUse::Links, 0),
            subscription: None,
            consumers: 0,
            stuck_prefetch: 0,
            received: 0,
            health: Health::new(),
        })
    }

    pub(crate) async fn subscribe(&mut self, subscription: Subscription) -> Result<()> {
        self.source.subscribe(&subscription).await.context("at the source")?;
        self.subscription = Some(subscription);
        self.consumers += 1;
        self.stuck_prefetch = 0;
        Ok(())
    }

    pub(crate) async fn unsubscribe(&mut self) -> Result<()> {
        self.subscription = None;
        self.source.unsubscribe().await.context("at the source")
    }

    pub(crate) fn received(&self) -> u64 {
        self.received
    }

    /// Whether the destination and the backlog can take more messages from the source.
    pub(crate) fn has_capacity(&mut self) -> bool {
        self.charge.set(self.backlog.bytes());
        // All links share a quarter of the budget, and each may always hold a little.
        let budget = self.charge.budget();
        let has_memory =
            self.backlog.bytes() < budget.limit() / 256 || budget.used_for(MemoryUse::Links) < budget.limit() / 4;
        has_memory
            && self.destination.endpoint().is_some_and(|endpoint| !endpoint.is_throttled())
            && self.backlog.has_room(self.common.prefetch.into(), Instant::now())
    }

    /// Whether every message that was taken from the source has reached the destination.
    pub(crate) async fn is_empty(&mut self) -> Result<bool> {
        let Some(holding) = self.holding.as_mut().filter(|_| self.backlog.len() == 0) else {
            return Ok(self.backlog.len() == 0);
        };
        let queue = holding::queue_name(self.link);
        holding.sync().await?;
        let load = self.link.local.broker.admin().queue(&self.link.key.vhost, &queue)?.load.now;
        Ok(load.ready + load.unacked == 0)
    }

    /// Forwards messages for `length`, or until one prefetch of them has been received. Returns false if the link must
    /// stop.
    ///
    /// `prepare` may change each message from the source, and returns false to drop it.
    pub(crate) async fn run_for(
        &mut self,
        length: Duration,
        prepare: impl FnMut(&mut Message) -> bool,
    ) -> Result<bool> {
        let outcome = self.forward(length, prepare).await;
        if outcome.is_err() {
            // Wait for the last confirms, so that the stored progress includes them and they are not sent again.
            let _ = timeout(DRAIN_TIMEOUT, self.drain()).await;
        }
        self.progress.save_changes()?;
        outcome
    }

    async fn forward(&mut self, length: Duration, mut prepare: impl FnMut(&mut Message) -> bool) -> Result<bool> {
        self.source.check().context("at the source")?;
        self.move_overdue_to_holding().await?;
        let deadline = Instant::now() + length;
        let last = self.received + u64::from(self.common.prefetch);
        let mut deliveries = Vec::new();
        let mut from_holding = Vec::new();
        let mut results = Vec::new();
        while self.received < last {
            self.send_ready()?;
            self.renew_prefetch().await?;
            self.report();
            let has_capacity = self.has_capacity();
            let retry_at = self.backlog.poll_timeout();
            tokio::select! {
                biased;
                () = self.link.stop.cancelled() => return Ok(false),
                () = sleep_until(deadline) => break,
                polled = poll_fn(|cx| self.destination.poll_send_results(cx, &mut results)) => {
                    self.handle_send_results(&mut results, polled)?;
                }
                () = sleep_until(retry_at.unwrap_or(deadline)), if retry_at.is_some() => {
                    self.backlog.handle_timeout(Instant::now());
                }
                polled = poll_fn(|cx| match &mut self.holding {
                    Some(holding) => holding.poll_receive(cx, &mut from_holding),
                    None => Poll::Pending,
                }), if has_capacity => {
                    polled.context("at the holding queue")?;
                    self.take_from_holding(&mut from_holding);
                }
                polled = poll_fn(|cx| self.source.poll_receive(cx, &mut deliveries)),
                    if has_capacity && self.progress.wants_more() =>
                {
                    polled.context("at the source")?;
                    self.take(&mut deliveries, &mut prepare)?;
                }
            }
            // Two local endpoints are always ready, so other tasks would never run.
            tokio::task::yield_now().await;
        }
        self.send_ready()?;
        Ok(true)
    }

    /// Waits for the messages in flight to be confirmed and acknowledged, so that they are not sent again.
    pub(crate) async fn finish(mut self) -> Result<()> {
        self.drain().await?;
        self.progress.sync().await?;
        self.source.sync().await
    }

    async fn drain(&mut self) -> Result<()> {
        let mut results = Vec::new();
        while self.backlog.has_in_flight() {
            let polled = poll_fn(|cx| self.destination.poll_send_results(cx, &mut results)).await;
            self.handle_send_results(&mut results, polled)?;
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
            let mark = match self.progress.take(&message, self.link)? {
                Disposition::Forward(mark) => mark,
                Disposition::Acknowledge => {
                    done.push(tag);
                    continue;
                }
                Disposition::Leave => continue,
            };
            if !prepare(&mut message) {
                self.progress.settle(mark);
                done.push(tag);
                continue;
            }
            let mut pending_ack = PendingAck { mark, ..PendingAck::default() };
            if self.common.ack_mode == AckAfter::Confirm {
                pending_ack.tag = Some(tag);
                pending_ack.consumer = Some(self.consumers);
                if self.source.is_remote() && !mark.is_in_a_stream() {
                    pending_ack.deadline = holding::longest_wait(&message).map(|wait| Instant::now() + wait);
                }
            } else {
                done.push(tag);
            }
            self.destination.target.readdress(&mut message);
            self.backlog.push(message, pending_ack);
        }
        if self.common.ack_mode == AckAfter::Publish {
            self.send_ready()?;
        }
        self.source.acknowledge(&done);
        Ok(())
    }

    fn send_ready(&mut self) -> Result<()> {
        let target = self.destination.target;
        let now = Instant::now();
        while let Some(endpoint) = self.destination.endpoint().filter(|endpoint| !endpoint.is_throttled()) {
            self.backlog.set_remote(endpoint.is_remote());
            let was_idle = !self.backlog.has_in_flight();
            let Some((number, message)) = self.backlog.poll_send(now) else { break };
            if was_idle {
                self.health.note_answer(now);
            }
            if let Err(refusal) = endpoint.send(&message, number, target) {
                self.handle_send_results(&mut vec![SendResult::Refused(number, refusal)], Ok(()))?;
            }
        }
        Ok(())
    }

    /// Applies send results. `polled` is an error if the destination failed after giving them.
    fn handle_send_results(&mut self, results: &mut Vec<SendResult>, mut polled: Result<()>) -> Result<()> {
        let now = Instant::now();
        let mut confirmed = Vec::new();
        for result in results.drain(..) {
            self.health.note_answer(now);
            match self.handle_send_result(result, &mut confirmed, now) {
                Ok(()) if polled.is_ok() => self.destination.note_working(),
                Ok(()) => {}
                Err(error) => polled = Err(error.context("at the destination")),
            }
        }
        self.link.status.count_forwarded(confirmed.len());
        if !confirmed.is_empty() {
            self.health.note_forwarded();
        }
        self.settle(confirmed)?;
        if let Err(error) = polled {
            self.backlog.handle_disconnect();
            self.destination.reconnect(error)?;
        }
        Ok(())
    }

    /// Applies one send result. Fails if the destination is at fault, and not the message.
    fn handle_send_result(&mut self, result: SendResult, confirmed: &mut Vec<PendingAck>, now: Instant) -> Result<()> {
        match (result, self.destination.target) {
            // Only bound keys cross a federation link. If one is unroutable, its last binding has just been removed.
            (SendResult::Confirmed(number), _) | (SendResult::Unroutable(number), Target::FederatedExchange(_)) => {
                confirmed.extend(self.backlog.handle_confirmed(number));
            }
            (SendResult::Full(number), _) => self.backlog.handle_full(number, now),
            (SendResult::Unroutable(_), Target::Queue(_)) => return Err(anyhow!("the queue is deleted")),
            (SendResult::Unroutable(number), Target::Exchange { .. }) => {
                if self.backlog.handle_unroutable(number, now) {
                    self.note_parked(number, "it is unroutable: no queue is bound for it".to_owned());
                }
            }
            (SendResult::Refused(_, refusal) | SendResult::Aborted(refusal), _)
                if self.destination.refuses_all(&refusal) =>
            {
                return Err(refusal);
            }
            (SendResult::Refused(number, refusal), _) => {
                if self.backlog.handle_refused(number, now) {
                    self.note_parked(number, refusal.to_string());
                }
            }
            (SendResult::Aborted(refusal), _) => {
                if let Some(number) = self.backlog.handle_aborted() {
                    self.handle_send_result(SendResult::Refused(number, refusal), confirmed, now)?;
                }
            }
        }
        Ok(())
    }

    fn settle(&mut self, pending_acks: Vec<PendingAck>) -> Result<()> {
        let mut of_source = Vec::new();
        let mut of_holding = Vec::new();
        for PendingAck { tag, is_from_holding, mark, .. } in pending_acks {
            self.progress.settle(mark);
            if is_from_holding {
                of_holding.extend(tag);
            } else {
                of_source.extend(tag);
            }
        }
        self.progress.save_if_due()?;
        self.source.acknowledge(&of_source);
        if let Some(holding) = &mut self.holding {
            holding.acknowledge(&of_holding);
        }
        Ok(())
    }
}
