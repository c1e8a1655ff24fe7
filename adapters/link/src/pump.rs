//! Moving messages from one end to the other, and acknowledging each once it is safe there.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep_until};

use crate::end::{End, Verdict};
use crate::link::Attempt;
use crate::parcel::Parcel;
use crate::plan::{AckAfter, Flow};

/// No more is taken from the source while this much is unconfirmed.
const MAX_BYTES: usize = 16 << 20;

/// How long messages that a full queue has refused wait before they are offered again.
const RETRY_DELAY: Duration = Duration::from_millis(250);

pub(crate) struct Pump<'a> {
    pub source: Box<dyn End>,
    sink: Box<dyn End>,
    attempt: &'a Attempt,
    flow: &'a Flow,
    /// Each message is meant for one queue, so finding none must not count as having delivered it.
    pub mandatory: bool,
    /// How many more it may take, if that is limited.
    pub allowance: Option<u64>,
    /// All that has been received and is not known to be safe, or stands behind one that is not.
    window: VecDeque<Option<Parcel>>,
    /// The number of the window's first.
    first: u64,
    bytes: usize,
    refused: Vec<u64>,
    retry_at: Instant,
}

impl<'a> Pump<'a> {
    pub(crate) fn new(attempt: &'a Attempt, flow: &'a Flow, source: Box<dyn End>, sink: Box<dyn End>) -> Self {
        let (mandatory, allowance, window, first, bytes, refused) = Default::default();
        let retry_at = Instant::now();
        Self { source, sink, attempt, flow, mandatory, allowance, window, first, bytes, refused, retry_at }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.allowance == Some(0) && self.window.is_empty()
    }

    /// Works for `length`, or until it has taken a prefetch's worth. Returns false once the link is to stop.
    ///
    /// `prepare` readdresses each message, or returns false for one to drop.
    pub(crate) async fn turn(
        &mut self,
        length: Duration,
        mut prepare: impl FnMut(&mut Parcel) -> bool,
    ) -> Result<bool> {
        self.source.check().context("at the source")?;
        self.sink.check().context("at the destination")?;
        let (end, last) = (Instant::now() + length, self.next_number() + u64::from(self.flow.prefetch));
        let (mut parcels, mut verdicts) = (Vec::new(), Vec::new());
        while self.next_number() < last && !self.is_done() {
            let has_room = self.has_room();
            tokio::select! {
                biased;
                () = self.attempt.stop.cancelled() => return Ok(false),
                () = sleep_until(end) => break,
                news = poll_fn(|cx| self.sink.poll_verdicts(cx, &mut verdicts)) => {
                    news.context("at the destination")?;
                    self.conclude(&mut verdicts).await?;
                }
                () = sleep_until(self.retry_at), if !self.refused.is_empty() => self.retry()?,
                news = poll_fn(|cx| self.source.poll_receive(cx, &mut parcels)), if has_room => {
                    news.context("at the source")?;
                    self.forward(&mut parcels, &mut prepare).await?;
                }
            }
            // Two ends in this broker never have to wait.
            tokio::task::yield_now().await;
        }
        Ok(true)
    }

    /// Lets what is under way arrive, so that it is not sent again.
    pub(crate) async fn finish(mut self) -> Result<()> {
        let mut verdicts = Vec::new();
        while !self.window.is_empty() && self.refused.is_empty() {
            poll_fn(|cx| self.sink.poll_verdicts(cx, &mut verdicts)).await?;
            self.conclude(&mut verdicts).await?;
        }
        self.source.close().await?;
        self.sink.close().await
    }

    fn next_number(&self) -> u64 {
        self.first + self.window.len() as u64
    }

    fn has_room(&self) -> bool {
        let has_space = self.bytes < MAX_BYTES && self.window.len() < self.flow.prefetch.into();
        has_space && self.refused.is_empty() && self.allowance != Some(0) && !self.sink.is_held_back()
    }

    async fn forward(&mut self, parcels: &mut Vec<Parcel>, mut prepare: impl FnMut(&mut Parcel) -> bool) -> Result<()> {
        if let Some(allowance) = &mut self.allowance {
            parcels.truncate(usize::try_from(*allowance).unwrap_or(usize::MAX));
            *allowance -= parcels.len() as u64;
        }
        let count = parcels.len();
        self.acknowledge(AckAfter::Receipt, count).await?;
        for mut parcel in parcels.drain(..) {
            let is_wanted = prepare(&mut parcel);
            if is_wanted {
                self.sink.send(&parcel, self.next_number(), self.mandatory).context("at the destination")?;
                self.bytes += parcel.body.len();
            }
            self.window.push_back(is_wanted.then_some(parcel));
        }
        self.acknowledge(AckAfter::Publish, count).await?;
        self.conclude(&mut Vec::new()).await
    }

    async fn conclude(&mut self, verdicts: &mut Vec<(u64, Verdict)>) -> Result<()> {
        let mut forwarded = 0;
        for (number, verdict) in verdicts.drain(..) {
            if verdict == Verdict::Refused {
                self.refused.push(number);
                self.retry_at = Instant::now() + RETRY_DELAY;
            } else if let Some(parcel) = self.place(number).and_then(Option::take) {
                self.bytes -= parcel.body.len();
                forwarded += 1;
            }
        }
        let safe = self.window.iter().take_while(|parcel| parcel.is_none()).count();
        self.window.drain(..safe);
        self.first += safe as u64;
        self.attempt.status.count(forwarded, self.window.len());
        self.acknowledge(AckAfter::Confirm, safe).await
    }

    /// They are not handed back to the source, where each return would count towards a delivery limit.
    fn retry(&mut self) -> Result<()> {
        self.refused.sort_unstable();
        for number in std::mem::take(&mut self.refused) {
            if let Some(Some(parcel)) = self.window.get((number - self.first) as usize) {
                self.sink.send(parcel, number, self.mandatory).context("at the destination")?;
            }
        }
        Ok(())
    }

    fn place(&mut self, number: u64) -> Option<&mut Option<Parcel>> {
        self.window.get_mut(number.checked_sub(self.first)? as usize)
    }

    async fn acknowledge(&mut self, moment: AckAfter, count: usize) -> Result<()> {
        if self.flow.ack_mode == moment && count > 0 {
            self.source.acknowledge(count).await.context("at the source")?;
        }
        Ok(())
    }
}
