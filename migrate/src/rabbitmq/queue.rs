//! Moving one queue's backlog. A message is acknowledged at the source only once crossdock has it on its disk.
//!
//! It goes in windows, each with a consumer of its own that ends before its messages are acknowledged. So the source
//! never sends more than is asked for: a message that goes back would use up one of its delivery attempts.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use crossdock_amqp::client::Message;
use crossdock_cli::{Api, JsonExt};
use crossdock_core::Table;

use super::Queue;
use super::amqp::{Amqp, take_header, to_imported};
use crate::batch::Batch;
use crate::report::Progress;

/// The most messages of one queue that a kill can repeat.
const WINDOW: u64 = 1000;

/// After this long without a delivery, the source is asked whether there is anything left.
const QUIET_TIME: Duration = Duration::from_secs(1);
const STALL_TIME: Duration = Duration::from_secs(15);

const LARGE_BODY: usize = 1 << 20;

const FULL: &str = "it is full in crossdock: raise its limit there, or let consumers take some";

pub(super) struct Mover<'a, 'b> {
    pub amqp: &'a mut Amqp<'b>,
    pub target: &'a Api,
    pub queue: &'a mut Queue,
    pub progress: &'a Progress,
}

#[derive(Default)]
struct Window {
    batch: Batch,
    /// The delivery tags of the messages in the batch, and of those that crossdock has stored.
    sending: Vec<u64>,
    stored: Vec<u64>,
    received: u64,
}

impl Mover<'_, '_> {
    /// Moves as many messages as wait now, so that it ends even if publishers go on.
    pub(super) fn run(&mut self) -> Result<()> {
        let mut left = self.depth()?;
        while left > 0 {
            // A size is known only once the message is taken, so those that may not fit go one at a time.
            let fitting = self.queue.fitting.map_or(WINDOW, |fitting| fitting.saturating_sub(self.queue.moved));
            let size = left.min(fitting.clamp(1, WINDOW)).min(self.room()?);
            ensure!(size > 0, FULL);
            let mut window = Window::default();
            // Ending a consumer would delete such a queue, with all that it still holds.
            let outcome =
                if self.queue.is_auto_delete { self.get(size, &mut window) } else { self.consume(size, &mut window) };
            let outcome = self.send(&mut window).and(outcome);
            self.acknowledge(&window);
            let depth = self.depth();
            outcome?;
            left = if window.received == 0 { 0 } else { depth?.min(left.saturating_sub(window.received)) };
        }
        Ok(())
    }

    fn depth(&mut self) -> Result<u64> {
        self.queue.waiting = self.amqp.depth(&self.queue.id.name)?.unwrap_or(0);
        Ok(self.queue.waiting)
    }

    fn room(&self) -> Result<u64> {
        let Some(limit) = self.queue.max_length else { return Ok(u64::MAX) };
        let queue = self.target.get(&format!("queues/{}?columns=messages_ready", self.queue.id.path()))?;
        Ok(limit.saturating_sub(queue.number("messages_ready")))
    }

    fn get(&mut self, size: u64, window: &mut Window) -> Result<()> {
        while window.received < size
            && let Some(delivery) = self.amqp.get(&self.queue.id.name)?
        {
            self.take(delivery, window)?;
        }
        Ok(())
    }

    fn consume(&mut self, size: u64, window: &mut Window) -> Result<()> {
        self.amqp.consume(&self.queue.id.name, size as u16, Table::new())?;
        let outcome = self.receive(size, window);
        // The consumer must end even so, or the acks would make the source send more.
        let cancelled = self.amqp.cancel();
        outcome.and(cancelled)?;
        while let Some(delivery) = self.amqp.receive(Duration::ZERO)? {
            self.take(delivery, window)?;
        }
        Ok(())
    }

    fn receive(&mut self, size: u64, window: &mut Window) -> Result<()> {
        let mut last = Instant::now();
        while window.received < size {
            match self.amqp.receive(QUIET_TIME)? {
                Some(delivery) => last = self.take(delivery, window).map(|()| Instant::now())?,
                // They have expired, or another consumer has taken them.
                None if self.depth()? == 0 => break,
                None if last.elapsed() > STALL_TIME => bail!("the source delivers to another consumer: stop that"),
                None => {}
            }
        }
        Ok(())
    }

    fn take(&mut self, (tag, mut message): (u64, Message), window: &mut Window) -> Result<()> {
        window.received += 1;
        if self.queue.kind == "quorum" && message.redelivered {
            take_header(&mut message, "x-delivery-count");
        }
        // It may be too large for crossdock, which then refuses its whole batch.
        if message.body.len() >= LARGE_BODY {
            self.send(window)?;
        }
        window.batch.push(&to_imported(0, &message)?);
        window.sending.push(tag);
        if window.batch.is_full() { self.send(window) } else { Ok(()) }
    }

    fn send(&mut self, window: &mut Window) -> Result<()> {
        let sent = std::mem::take(&mut window.sending);
        let answer = window.batch.send(self.target, &format!("queues/{}/import", self.queue.id.path()))?;
        let refused: Vec<_> = answer["refused"].rows().iter().filter_map(|index| index.as_u64()).collect();
        let stored = (0..).zip(&sent).filter(|(index, _)| refused.binary_search(index).is_err());
        window.stored.extend(stored.map(|(_, tag)| tag));
        self.progress.add(sent.len() - refused.len());
        ensure!(refused.is_empty(), FULL);
        Ok(())
    }

    fn acknowledge(&mut self, window: &Window) {
        self.queue.moved += window.stored.len() as u64;
        self.queue.unstored = window.received - window.stored.len() as u64;
        match window.stored.last() {
            Some(&last) if self.queue.unstored == 0 => self.amqp.acknowledge(last, true),
            _ => window.stored.iter().for_each(|&tag| self.amqp.acknowledge(tag, false)),
        }
    }
}
