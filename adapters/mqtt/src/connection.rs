//! The state of a connection after its CONNECT, and how the core's driver runs it.

use std::collections::VecDeque;
use std::task::Context;

use crossdock_core::{Client, Delivery, End, Event, Output, Protocol, ReplyQueue, Socket, Step};

use crate::aliases::{IncomingAliases, OutgoingAliases};
use crate::client_ids::ClientIdGuard;
use crate::codec::auth::{self, TokenMethod};
use crate::codec::connect::Connect;
use crate::codec::frame::{self, Ack, Kind};
use crate::codec::subscribe::{SubscribeFilter, read_subscribe, read_unsubscribe};
use crate::codec::{Reader, Version, ack, disconnect};
use crate::dialect::Origin;
use crate::fault::{Fault, Reason, Result};
use crate::publish::PublishBuffers;
use crate::replies::{MAX_REPLIES, Reply};
use crate::session::Session;
use crate::statistics::Tally;
use crate::will::StoredWill;

pub(crate) struct Connection {
    pub session: Session,
    pub output: Output,
    pub version: Version,
    /// The largest packet that the client takes.
    pub max_outgoing: usize,
    /// The largest PUBLISH that the client may send.
    max_incoming: usize,
    pub origin: Origin,
    pub is_bridge: bool,
    /// Only a client that has logged in with one may send AUTH.
    authentication_method: Option<TokenMethod>,
    /// Whether the CONNECT had a session expiry. Only then may the DISCONNECT have one.
    pub asked_for_expiry: bool,
    pub client_id_guard: ClientIdGuard,
    pub will: Option<StoredWill>,
    pub incoming_aliases: IncomingAliases,
    pub outgoing_aliases: OutgoingAliases,
    pub replies: ReplyQueue<Reply>,
    /// Deliveries that had to wait. No more are asked for until they are sent.
    pub backlog: VecDeque<Delivery>,
    /// A QoS 2 message of a stored session, and the packets after it. They are written once its row is on the disk.
    pub unsynced: Vec<u8>,
    pub awaits_sync: bool,
    /// `None` while the `$SYS` topics are off.
    pub tally: Option<Box<Tally>>,
}

/// Work that has to wait for the disk or the cluster.
pub(crate) enum AsyncOp {
    Subscribe(u16, Vec<SubscribeFilter>),
    Unsubscribe(u16, Vec<String>),
    Reauthenticate(TokenMethod, Vec<u8>),
    FindRetained,
    LimitQueue,
}

impl Connection {
    pub(crate) fn new(
        mut session: Session,
        client_id_guard: ClientIdGuard,
        version: Version,
        connect: &Connect,
        max_incoming: usize,
    ) -> Self {
        // A bridge may publish before it has subscribed, and the message may be routed after.
        session.uses_no_local |= connect.is_bridge;
        Self {
            origin: Origin::of(&session.client_id),
            session,
            output: Output::default(),
            version,
            max_outgoing: connect.max_packet,
            max_incoming,
            is_bridge: connect.is_bridge,
            authentication_method: connect.authentication_method.as_deref().and_then(TokenMethod::named),
            asked_for_expiry: connect.session_expiry > 0,
            client_id_guard,
            will: None,
            incoming_aliases: IncomingAliases::default(),
            outgoing_aliases: OutgoingAliases::new(connect.topic_alias_maximum),
            replies: ReplyQueue::default(),
            backlog: VecDeque::new(),
            unsynced: Vec::new(),
            awaits_sync: false,
            tally: None,
        }
    }

    #[inline(always)]
    pub(crate) fn count(&mut self, count: impl FnOnce(&mut Tally)) {
        if let Some(tally) = &mut self.tally {
            count(tally);
        }
    }

    fn report_tally(&mut self) {
        if let Some(tally) = &mut self.tally {
            let subscriptions = [self.session.subscriptions.len(), self.session.shared_subscriptions.len()];
            tally.report(self.output.written(), subscriptions.map(|count| count as u32));
        }
    }

    /// Flushes, so that the earlier packets are answered before the operation, and their messages are matched against
    /// the subscriptions as they were.
    fn stop_for(&mut self, op: AsyncOp) -> Step<AsyncOp> {
        self.session.client.flush();
        Step::Run(op)
    }
}

impl Protocol for Connection {
    /// Only the client sends pings.
    const HEARTBEAT: &'static [u8] = &[];

    /// Sensors often publish and hang up at once.
    const WAITS_FOR_LAST_INPUT: bool = true;

    /// Most MQTT clients are idle, and come in tens of thousands.
    const KEEPS_SPAN: bool = false;

    type AsyncOp = AsyncOp;
    type Fault = Fault;

    fn client(&mut self) -> &mut Client {
        &mut self.session.client
    }

    fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    /// A throttled client can still do all but publish.
    #[inline]
    fn accepts_input(&self, input: &[u8]) -> bool {
        !(self.output.is_overflowing()
            || self.replies.len() >= MAX_REPLIES
            || (self.session.client.is_throttled() && frame::starts_with_publish(input)))
    }

    fn handle_input(&mut self, input: &mut &[u8]) -> Result<Step<AsyncOp>, End<Fault>> {
        let mut buffers = PublishBuffers::default();
        while self.accepts_input(input) {
            let Some(frame) = frame::next(input, self.version, self.max_incoming)? else { return Ok(Step::NeedsInput) };
            let unhandled = std::mem::replace(input, &input[frame.len..]);
            self.count(|tally| tally.packet_received(frame.len));
            if matches!(frame.kind, Kind::Subscribe | Kind::Unsubscribe) {
                frame::check_size(frame.len, self.session.adapter.settings.max_packet_size.unwrap_or(usize::MAX))?;
            }
            match frame.kind {
                Kind::Publish { flags } => {
                    self.handle_publish(flags, frame.body, &mut buffers)?;
                    if self.session.client.is_asking() {
                        *input = unhandled;
                    }
                }
                Kind::Auth => {
                    let method = self.authentication_method.filter(|_| self.version == Version::V5);
                    let (method, token) = auth::read_auth(frame.body, method)?;
                    return Ok(self.stop_for(AsyncOp::Reauthenticate(method, token)));
                }
                Kind::Ack(kind) => match (kind, ack::read_ack(kind, frame.body, self.version)?) {
                    (Ack::PubRel, (id, _)) => self.handle_pubrel(id)?,
                    (_, (id, failed)) => self.handle_ack(kind, id, failed)?,
                },
                Kind::Ping => {
                    Reader(frame.body).finish()?;
                    self.output.buffer().extend_from_slice(&ack::PINGRESP);
                    self.count(Tally::packet_sent);
                }
                Kind::Subscribe => {
                    let (id, filters) = read_subscribe(frame.body, self.version)?;
                    return Ok(self.stop_for(AsyncOp::Subscribe(id, filters)));
                }
                Kind::Unsubscribe => {
                    let (id, filters) = read_unsubscribe(frame.body, self.version)?;
                    return Ok(self.stop_for(AsyncOp::Unsubscribe(id, filters)));
                }
                Kind::Disconnect => {
                    self.handle_disconnect(disconnect::read_disconnect(frame.body, self.version)?)?;
                    return Err(End::Closed);
                }
            }
        }
        Ok(Step::Paused)
    }

    fn handle_events(&mut self, events: &mut Vec<Event>) -> Result<bool> {
        self.write_events(events)
    }

    async fn run(&mut self, op: AsyncOp, _input: &mut &[u8]) -> Result<(), End<Fault>> {
        match op {
            AsyncOp::Subscribe(id, filters) => self.subscribe(id, filters).await?,
            AsyncOp::Unsubscribe(id, filters) => self.unsubscribe(id, &filters).await?,
            AsyncOp::Reauthenticate(method, token) => {
                let renewed = Box::pin(self.session.client.update_secret(&token)).await;
                renewed.map_err(|error| Fault::new(Reason::NotAuthorized, error.to_string()))?;
                auth::write_success(method, self.output.buffer());
            }
            AsyncOp::FindRetained => self.session.continue_replay().await?,
            AsyncOp::LimitQueue => self.session.limit_queue().await?,
        }
        Ok(())
    }

    fn close(self, end: End<Fault>, socket: &mut Socket) -> impl Future<Output = ()> + Send {
        self.shut_down(end, socket)
    }

    fn is_backlogged(&mut self) -> bool {
        self.output.is_full() || !self.backlog.is_empty() || !self.session.replays.is_empty()
    }

    fn waiting_bytes(&self) -> usize {
        let retained = self.session.replays.iter().flat_map(|replay| &replay.found).map(|found| found.message.size());
        self.backlog.iter().map(|delivery| delivery.message.size()).chain(retained).sum::<usize>() + self.unsynced.len()
    }

    fn poll_background(&mut self, cx: &mut Context<'_>) -> Result<()> {
        self.send_statistics(cx);
        self.report_tally();
        if self.client_id_guard.poll_takeover(cx).is_ready() { Err(Fault::taken_over()) } else { Ok(()) }
    }

    fn due_op(&self) -> Option<AsyncOp> {
        if self.output.is_full() {
            self.session.should_limit_queue().then_some(AsyncOp::LimitQueue)
        } else {
            self.session.replay_needs_more().then_some(AsyncOp::FindRetained)
        }
    }

    fn release_buffers(&mut self) {
        self.report_tally();
        self.session.release_buffers();
        self.replies.release_if_empty();
        if self.backlog.is_empty() {
            self.backlog = VecDeque::new();
        }
    }
}
