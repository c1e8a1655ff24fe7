//! The state of an open connection, and how the core's driver runs it.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use crossdock_core::topics::{Roster, Sends};
use crossdock_core::{Charge, Client, End, Event, LARGE_MESSAGE, MemoryUse, Output, Peer, Protocol, Socket, Step};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;

use crate::Listener;
use crate::auth::Login;
use crate::codec::frame::Frame;
use crate::codec::reply::{Body, Kind, Reply};
use crate::fault::{Code, Fault, Refusal, Result};
use crate::notices::Questions;
use crate::produce::send::{Preparation, SendToken};
use crate::session::Session;

/// With this many unanswered, the connection's input waits.
const MAX_CALLS: usize = 4096;
const MAX_SENDS: usize = 65_536;

/// About the memory that a waiting poll takes.
const BYTES_PER_POLL: usize = 1024;

/// How long the requests that are under way may hold up a close.
const LAST_CALLS_TIMEOUT: Duration = Duration::from_secs(5);

/// A request that is under way. It ends with what to send, if anything.
type Running = BoxFuture<'static, Answer>;

pub(crate) enum Answer {
    /// To the request with this `opaque`, unless that wants none.
    Response(Option<i32>, Result<Reply>),
    /// One-way requests of the broker's.
    Requests(Vec<Reply>),
}

pub(crate) struct Connection {
    pub client: Client,
    pub output: Output,
    pub session: Arc<Session>,
    login: Login,
    pub sends: Sends<SendToken>,
    /// Room for the properties of the messages at hand.
    pub raw_properties: Vec<u8>,
    pub roster: Roster,
    pub questions: Questions,
    /// Requests that end soon. They begin in their order, and are finished even if the client goes.
    pub calls: FuturesUnordered<Running>,
    /// Requests that wait for messages. They rest while the output is full.
    polls: FuturesUnordered<Running>,
    poll_memory: Charge,
}

impl Connection {
    pub(crate) fn new(
        client: Client,
        login: Login,
        peer: &Peer,
        listener: Arc<Listener>,
    ) -> crossdock_core::Result<Self> {
        Ok(Self {
            session: Arc::new(Session::new(client.child()?, peer, listener)),
            output: Output::default(),
            login,
            sends: Sends::default(),
            raw_properties: Vec::new(),
            roster: client.roster(),
            questions: Questions::default(),
            calls: FuturesUnordered::new(),
            polls: FuturesUnordered::new(),
            poll_memory: client.broker().memory_budget().charge(MemoryUse::Requests, 0),
            client,
        })
    }

    /// Runs a request beside the others.
    pub(crate) fn call(&mut self, asker: Option<i32>, work: impl Future<Output = Result<Reply>> + Send + 'static) {
        self.calls.push(answering(asker, work));
    }

    /// Like [`Self::call`] for a request that may wait long. One connection's take at most a quarter of the memory budget.
    pub(crate) fn poll(&mut self, asker: Option<i32>, work: impl Future<Output = Result<Reply>> + Send + 'static) {
        let limit = self.poll_memory.budget().limit() / 4 / BYTES_PER_POLL;
        if self.polls.len() >= limit {
            return self
                .respond(asker, Err(Refusal::new(Code::Busy, format!("a connection may have {limit} polls waiting"))));
        }
        self.polls.push(answering(asker, work));
    }

    pub(crate) fn respond(&mut self, asker: Option<i32>, outcome: Result<Reply>) {
        respond(&mut self.output, &self.session, asker, outcome);
    }

    pub(crate) fn write(&mut self, kind: Kind, opaque: i32, reply: Reply) {
        write(&mut self.output, &self.session, kind, opaque, reply);
    }

    fn write_answer(&mut self, answer: Answer) {
        match answer {
            Answer::Response(asker, outcome) => self.respond(asker, outcome),
            Answer::Requests(requests) => requests.into_iter().for_each(|request| self.write(Kind::OneWay, 0, request)),
        }
    }

    fn handle_frames(&mut self, input: &mut &[u8]) -> Result<Step<Preparation>, Fault> {
        while self.accepts_input(input) {
            let Some((frame, len)) = Frame::parse(input)? else { return Ok(Step::NeedsInput) };
            if frame.is_response() {
                self.questions.answer(frame.opaque, &input[..len]);
            } else if let Err(refusal) = self.login.check(&frame, &self.client, &self.session)? {
                self.respond(frame.asker(), Err(refusal));
            } else if let Some(preparation) = self.dispatch(frame) {
                return Ok(Step::Run(preparation));
            }
            *input = &input[len..];
        }
        Ok(Step::Paused)
    }

    /// Finishes what the client has asked for, and leaves its groups.
    async fn wind_up(&mut self) {
        self.polls.clear();
        while let Some(answer) = self.calls.next().await {
            self.write_answer(answer);
        }
        let groups: Vec<_> = self.session.state.lock().groups.keys().cloned().collect();
        for group in groups {
            self.session.leave_group(&group).await;
        }
        std::future::poll_fn(|cx| {
            while self.client.poll_events(cx, &mut Vec::new()).is_ready() {}
            self.answer_sends();
            if self.sends.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

/// `map` adds no second copy of the future, as an `async` block would.
fn answering(asker: Option<i32>, work: impl Future<Output = Result<Reply>> + Send + 'static) -> Running {
    Box::pin(futures_util::FutureExt::map(work, move |outcome| Answer::Response(asker, outcome)))
}

pub(crate) fn respond(output: &mut Output, session: &Session, asker: Option<i32>, outcome: Result<Reply>) {
    if let Some(refusal) = outcome.as_ref().err().filter(|refusal| !refusal.is_routine() || asker.is_none()) {
        session.client.log_error("refusing a RocketMQ request", &refusal.remark);
    }
    if let Some(opaque) = asker {
        write(output, session, Kind::Response, opaque, outcome.unwrap_or_else(Reply::from));
    }
}

fn write(output: &mut Output, session: &Session, kind: Kind, opaque: i32, reply: Reply) {
    match &reply.body {
        Body::Bytes(body) => {
            reply.write_header(output.buffer(), kind, opaque, body.len());
            match body.len() {
                0..LARGE_MESSAGE => output.buffer().extend_from_slice(body),
                _ => output.append_shared(body.clone()),
            }
        }
        Body::Messages(topic, messages) => {
            let len = messages.iter().map(|message| message.len(topic, session)).sum();
            reply.write_header(output.buffer(), kind, opaque, len);
            messages.iter().for_each(|message| message.write(output, topic, session));
            output.count_delivery(len);
        }
    }
}

impl Protocol for Connection {
    const HEARTBEAT: &'static [u8] = b"";
    const WAITS_FOR_LAST_INPUT: bool = true;

    type AsyncOp = Preparation;
    type Fault = Fault;

    fn client(&mut self) -> &mut Client {
        &mut self.client
    }

    fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    #[inline]
    fn accepts_input(&self, _: &[u8]) -> bool {
        !self.client.is_throttled()
            && !self.output.is_overflowing()
            && self.sends.len() < MAX_SENDS
            && self.calls.len() < MAX_CALLS
    }

    fn handle_input(&mut self, input: &mut &[u8]) -> Result<Step<Preparation>, End<Fault>> {
        let step = self.handle_frames(input);
        self.sends.flush(&mut self.client);
        Ok(step?)
    }

    fn handle_events(&mut self, events: &mut Vec<Event>) -> Result<bool, Fault> {
        self.answer_sends();
        if events.drain(..).any(|event| matches!(event, Event::Evicted(_))) {
            return Err(Fault::Evicted);
        }
        self.handle_notices();
        Ok(false)
    }

    fn poll_background(&mut self, cx: &mut Context<'_>) -> Result<(), Fault> {
        let was_accepting = self.accepts_input(&[]);
        while let Poll::Ready(Some(answer)) = self.calls.poll_next_unpin(cx) {
            self.write_answer(answer);
        }
        while !self.output.is_full()
            && let Poll::Ready(Some(answer)) = self.polls.poll_next_unpin(cx)
        {
            self.write_answer(answer);
        }
        // In steps, so that a busy connection does not touch the budget for each poll.
        self.poll_memory.set(self.polls.len() / 64 * 64 * BYTES_PER_POLL);
        if !was_accepting && self.accepts_input(&[]) {
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    async fn run(&mut self, preparation: Preparation, input: &mut &[u8]) -> Result<(), End<Fault>> {
        if let Some((frame, len)) = Frame::parse(input).map_err(Fault::from)? {
            self.prepare_and_send(&frame, preparation).await;
            self.sends.flush(&mut self.client);
            *input = &input[len..];
        }
        Ok(())
    }

    async fn close(mut self, end: End<Fault>, socket: &mut Socket) {
        match &end {
            End::Fault(Fault::Malformed(problem) | Fault::Refused(Refusal { remark: problem, .. })) => {
                self.client.log_error("closing a RocketMQ connection", problem);
            }
            End::Fault(Fault::Evicted) | End::Closed | End::Lost(_) | End::TimedOut => {}
        }
        let _ = tokio::time::timeout(LAST_CALLS_TIMEOUT, self.wind_up()).await;
        socket.output = std::mem::take(&mut self.output);
        drop(self);
        if let End::Fault(Fault::Refused(refusal)) = end {
            crate::refused::refuse_all(&refusal, socket).await;
        }
    }

    fn release_buffers(&mut self) {
        if self.sends.is_empty() {
            self.raw_properties = Vec::new();
        }
    }
}
