//! Serving one connection to the remote broker.

use std::future::poll_fn;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use crossdock_core::{Client, ConsumeOptions, Event, ReplyQueue, Transport};
use crossdock_mqtt::client::{self, Ack, ConnAck, DISCONNECT, PING, Packet, describe_code, largest_packet};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};

use super::echoes::Echoes;
use super::exchanges::Exchanges;
use super::outbound::Outbound;
use super::remote::Remote;
use super::{Bridge, Notifications, Start, queue, queue_name};
use crate::link::LinkContext;
use crate::status::State;

const TICK: Duration = Duration::from_secs(1);

/// How long the bridge waits for its subscriptions before it counts as up without them.
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(5);

/// How long the subscriptions of a bridge with a two-way topic wait for its backlog to go out.
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a stopping bridge waits for the acknowledgements of what it has sent.
const STOP_TIMEOUT: Duration = Duration::from_millis(700);

/// The bridge counts as blocked when the remote broker has acknowledged nothing for this long.
const BLOCKED_AFTER: Duration = Duration::from_secs(10);

/// How often trouble with single messages is logged.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// No message is written while this many bytes are unsent.
const FULL_OUTPUT: usize = 256 << 10;

/// No message is read while this many acknowledgements wait for the disk, or this many bytes of them for the socket.
const MAX_REPLIES: usize = 1 << 17;
const MAX_REPLY_BYTES: usize = 2 << 20;

const READ_SIZE: usize = 64 << 10;

/// How many messages the queue may hand over beyond those in flight.
const READ_AHEAD: u32 = 256;

/// What is written once all before it is safe here.
pub(super) enum Reply {
    Ack(Ack, u16),
    /// Writes nothing, and only holds up the replies after it.
    Barrier,
}

/// The state of a connection, without its socket.
pub(super) struct Session<'a> {
    pub link: &'a LinkContext,
    pub bridge: &'a Bridge,
    pub client: Client,
    pub queue: String,
    pub connack: ConnAck,
    pub output: Vec<u8>,
    /// How much of `output` has been written.
    written: usize,
    /// The bytes of acknowledgements that were added since `output` was last empty.
    reply_bytes: usize,
    pub replies: ReplyQueue<Reply>,
    pub exchanges: Exchanges,
    /// `None` if the remote broker sends nothing back.
    pub echoes: Option<Echoes>,
    pub outbound: Outbound,
    pub awaited_subacks: usize,
    /// How many bytes of a packet that is too large are still to be skipped.
    skipping: usize,
    /// When a message last crossed, in either direction.
    pub active_at: Instant,
    pinged_at: Instant,
    awaits_answer: bool,
    /// A full queue has refused a message. The connection ends once the others are acknowledged.
    is_refused: bool,
    warned_at: Option<Instant>,
    topology_version: u64,
}

/// A session with its socket.
pub(super) struct Connected<'a> {
    session: Session<'a>,
    reader: ReadHalf<Box<dyn Transport>>,
    writer: WriteHalf<Box<dyn Transport>>,
    input: Vec<u8>,
    /// TLS may hold back some of what was written.
    needs_flush: bool,
}

impl<'a> Session<'a> {
    /// Returns once the bridge has subscribed. The queue's messages below `backlog_end` are from before the connection.
    pub(super) async fn start(
        link: &'a LinkContext,
        bridge: &'a Bridge,
        mut client: Client,
        Remote { transport, input, connack, echoes }: Remote,
        backlog_end: u64,
    ) -> Result<Connected<'a>> {
        let queue = queue_name(bridge);
        let exchanges = Exchanges::load(&mut client, &queue, connack.session_present).await?;
        let is_empty = client.find_queue(&queue).await?.ready == 0;
        let outbound = Outbound::new(bridge, &connack, backlog_end, is_empty);
        let mut options = ConsumeOptions::default();
        options.name = format!("bridge {}", bridge.name);
        options.prefetch = u32::from(bridge.max_in_flight) + READ_AHEAD;
        options.counts_attempts = false;
        client.subscribe(&queue, options).await?;
        let now = Instant::now();
        let mut session = Self {
            link,
            bridge,
            topology_version: client.broker().admin().topology_version(&bridge.vhost)?,
            client,
            queue,
            connack,
            output: Vec::new(),
            written: 0,
            reply_bytes: 0,
            replies: ReplyQueue::default(),
            exchanges,
            echoes: echoes.then(Echoes::default),
            outbound,
            awaited_subacks: 0,
            skipping: 0,
            active_at: now,
            pinged_at: now,
            awaits_answer: false,
            is_refused: false,
            warned_at: None,
        };
        session.resume_outbound();
        let (reader, writer) = tokio::io::split(transport);
        let mut connected = Connected { session, reader, writer, input, needs_flush: false };
        // A subscription brings the remote broker's retained messages, which must not undo changes that have waited here.
        if bridge.retain && bridge.topics.iter().any(|topic| topic.goes_out() && topic.comes_in()) {
            timeout(BACKLOG_TIMEOUT, connected.send_backlog()).await.unwrap_or(Ok(()))?;
        }
        connected.session.subscribe();
        connected.session.announce();
        timeout(SUBSCRIBE_TIMEOUT, connected.await_subscriptions()).await.unwrap_or(Ok(()))?;
        Ok(connected)
    }

    pub(super) fn is_output_full(&self) -> bool {
        self.output.len() >= FULL_OUTPUT
    }

    fn takes_messages(&self) -> bool {
        let has_room = self.replies.len() < MAX_REPLIES && self.reply_bytes < MAX_REPLY_BYTES;
        has_room && !self.is_refused && !self.client.is_throttled()
    }

    /// While this is false, the socket is not read. Acknowledgements are, unless a message is in front of them.
    fn accepts(&self, input: &[u8]) -> bool {
        self.takes_messages() || (!Packet::is_publish(input) && self.reply_bytes < MAX_REPLY_BYTES)
    }

    /// Queues a packet that must not be written before all that is staged now is on the disk.
    pub(super) fn reply_when_stored(&mut self, reply: Reply) {
        let token = self.replies.push_unconfirmed(reply);
        self.client.confirm_when_synced(token);
    }

    /// Notes that a message, or a subscription, has not crossed. The bridge goes on without it.
    pub(super) fn report_refusal(&mut self, reason: String) {
        if self.warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            self.warned_at = Some(Instant::now());
            self.link.warn("a bridge goes on after a refusal", &reason);
        }
        self.link.status.count_refused(reason);
    }

    /// Handles the whole packets at the start of `input`, and returns their length.
    fn handle_input(&mut self, input: &[u8]) -> Result<usize> {
        let max_publish = largest_packet(self.client.broker());
        let mut rest = input;
        loop {
            let skipped = self.skipping.min(rest.len());
            self.skipping -= skipped;
            rest = &rest[skipped..];
            let packet = self.accepts(rest).then(|| Packet::read(rest, self.bridge.version, max_publish));
            let packet = packet.transpose().context("the remote broker has sent a malformed packet")?.flatten();
            let Some((packet, len)) = packet else { return Ok(input.len() - rest.len()) };
            self.skipping = len;
            match packet {
                Packet::Publish(message, id) => self.handle_publish(message, id)?,
                Packet::TooLarge(qos, id) => {
                    self.pass_over(qos, id, Some(format!("a message of {len} bytes is too large")))
                }
                Packet::Ack(Ack::PubRel, id, _) => self.handle_release(id)?,
                Packet::Ack(kind, id, code) => self.handle_ack(kind, id, code)?,
                Packet::SubAck(id, code) => self.handle_suback(id, code),
                Packet::UnsubAck | Packet::Pong => {}
                Packet::Disconnect(code) => bail!("the remote broker has disconnected: {}", describe_code(code)),
                Packet::ConnAck(_) => bail!("the remote broker has sent a second CONNACK"),
            }
        }
    }

    fn handle_event(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Delivery(delivery) => self.outbound.waiting.push_back(delivery),
            Event::Confirmed(tokens) => self.replies.confirm(tokens),
            Event::Refused(token) => {
                self.handle_refusal(token)?;
                self.is_refused = true;
            }
            Event::Cancelled(_) => bail!("its queue was deleted"),
            Event::TimedOut(..) => bail!("the remote broker has left a message unacknowledged for too long"),
            Event::Evicted(reason) => bail!(reason),
            _ => {}
        }
        Ok(())
    }

    fn write_replies(&mut self) {
        while let Some(reply) = self.replies.pop_ready() {
            if let Ok(Reply::Ack(kind, id)) = reply {
                client::write_ack(kind, id, self.bridge.version, &mut self.output);
                self.reply_bytes += 4;
            }
        }
    }

    fn handle_written(&mut self, len: usize) {
        self.written += len;
        if self.written == self.output.len() {
            (self.written, self.reply_bytes) = (0, 0);
            self.output.clear();
            self.output.shrink_to(2 * FULL_OUTPUT);
        } else if self.awaits_answer && len > 0 {
            // The ping may be behind a large message on a slow line.
            self.pinged_at = Instant::now();
        }
    }

    /// `is_reading` is false while the bridge itself keeps the answer to a ping from being read.
    async fn handle_tick(&mut self, is_reading: bool) -> Result<()> {
        let keep_alive = Duration::from_secs(self.connack.keep_alive.unwrap_or(self.bridge.keep_alive).into());
        if !keep_alive.is_zero() && self.pinged_at.elapsed() >= keep_alive {
            ensure!(!self.awaits_answer || self.client.is_throttled(), "the remote broker does not answer");
            self.output.extend(PING);
            (self.pinged_at, self.awaits_answer) = (Instant::now(), true);
        }
        if !is_reading && self.client.is_throttled() {
            self.link.status.set(Some(State::Blocked("this broker takes no messages now".into())));
        } else if self.outbound.is_stalled_for(BLOCKED_AFTER) {
            self.link.status.set(Some(State::Blocked("the remote broker acknowledges nothing".into())));
        } else {
            self.link.report_running();
        }
        self.outbound.handle_tick();
        // Someone may have unbound the queue.
        let version = self.client.broker().admin().topology_version(&self.bridge.vhost)?;
        if std::mem::replace(&mut self.topology_version, version) != version
            && self.client.queue_spec(&self.queue).is_ok()
        {
            queue::declare(&mut self.client, self.bridge).await?;
        }
        Ok(())
    }

    fn is_settled(&self) -> bool {
        self.outbound.is_settled() && self.replies.is_empty() && self.output.is_empty()
    }

    fn should_rest(&self) -> bool {
        matches!(self.bridge.start, Start::Lazy(_, idle) if self.is_settled() && self.active_at.elapsed() >= idle)
    }
}

impl Connected<'_> {
    async fn send_backlog(&mut self) -> Result<()> {
        loop {
            self.session.send_waiting().await?;
            if self.session.outbound.has_sent_backlog() || self.session.is_refused {
                return Ok(());
            }
            tokio::task::coop::consume_budget().await;
            self.turn().await?;
        }
    }

    async fn await_subscriptions(&mut self) -> Result<()> {
        while self.session.awaited_subacks > 0 && !self.session.is_refused {
            self.turn().await?;
        }
        Ok(())
    }

    /// Ends well when the link is stopped, or a lazy bridge is idle.
    pub(super) async fn serve(mut self) -> Result<()> {
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let stop = &self.session.link.stop;
        while !stop.is_cancelled() && !self.session.should_rest() && !self.session.is_refused {
            self.session.send_waiting().await?;
            // Passing over a long backlog needs no socket, which would otherwise make the task yield.
            tokio::task::coop::consume_budget().await;
            let is_tick = tokio::select! {
                turned = self.turn() => turned.map(|()| false)?,
                _ = ticks.tick() => true,
                () = stop.cancelled() => false,
            };
            if is_tick {
                self.session.handle_tick(self.session.accepts(&self.input)).await?;
            }
        }
        let _ = timeout(STOP_TIMEOUT, self.finish()).await;
        ensure!(!self.session.is_refused, "a full queue here has refused a message");
        Ok(())
    }

    /// Waits for what is under way, so that it is not sent twice.
    async fn finish(&mut self) -> Result<()> {
        while !self.session.is_settled() {
            self.turn().await?;
        }
        // Without a DISCONNECT the remote broker publishes the will, which says that the bridge is down.
        if self.session.bridge.notifications != Notifications::Both {
            self.writer.write_all(&DISCONNECT).await?;
        }
        Ok(self.writer.shutdown().await?)
    }

    /// Waits for the socket or the broker, and handles what they have. Cancelling it loses nothing.
    async fn turn(&mut self) -> Result<()> {
        let Self { session, reader, writer, input, needs_flush } = self;
        let handled = session.handle_input(input)?;
        input.drain(..handled);
        session.write_replies();
        session.client.flush();
        if handled > 0 || (session.is_refused && session.is_settled()) {
            // An acknowledgement may have made room for more.
            return Ok(());
        }
        if input.is_empty() {
            input.shrink_to(READ_SIZE);
        }
        input.reserve(READ_SIZE);
        session.client.pause_deliveries(!session.outbound.waiting.is_empty());
        let (is_reading, may_send) = (session.accepts(input), session.may_send());
        let unsent = &session.output[session.written..];
        let mut events = Vec::new();
        tokio::select! {
            read = reader.read_buf(input), if is_reading => {
                ensure!(read.context("the connection has failed")? > 0, "the remote broker has closed the connection");
                session.awaits_answer = false;
            }
            written = write_some(writer, unsent), if !unsent.is_empty() || *needs_flush => {
                let written = written.context("the connection has failed")?;
                *needs_flush = written > 0;
                session.handle_written(written);
            }
            () = poll_fn(|cx| session.client.poll_events(cx, &mut events)) => {}
            () = session.outbound.has_own_messages(), if may_send => {}
        }
        // Every refusal is noted, even if an event before it ends the connection.
        events.into_iter().map(|event| session.handle_event(event)).fold(Ok(()), Result::and)
    }
}

/// With nothing to write, it flushes.
async fn write_some(writer: &mut WriteHalf<Box<dyn Transport>>, bytes: &[u8]) -> io::Result<usize> {
    if bytes.is_empty() { writer.flush().await.map(|()| 0) } else { writer.write(bytes).await }
}
