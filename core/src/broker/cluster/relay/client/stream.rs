//! Keeps a relay connected to whichever node leads its shard.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::{mpsc, oneshot};
use futures_util::{Sink, SinkExt, Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::codec::{FramedRead, FramedWrite};

use super::Relay;
use crate::broker::BrokerState;
use crate::broker::cluster::membership::NodeId;
use crate::broker::cluster::relay::protocol::{Hello, RelayReply, ReplyFrame, RequestFrame, StreamTime};
use crate::broker::cluster::relay::server::serve;
use crate::broker::cluster::relay::wire::Frames;
use crate::broker::cluster::{Cluster, Replication};
use crate::types::time::millis;

const RETRY_DELAY: Duration = Duration::from_millis(10);
const LONGEST_RETRY_DELAY: Duration = Duration::from_millis(200);

/// How long a stream goes on once another leader is known, so that a leader that hands over can finish.
const LAST_REPLIES: Duration = Duration::from_millis(20);

/// A reading of the leader's clock is replaced after this long, since two clocks run at slightly different rates.
const READING_LIFETIME: Duration = Duration::from_secs(60);

pub(crate) async fn keep_connected(
    shared: Arc<BrokerState>,
    cluster: Arc<Cluster>,
    relay: Arc<Relay>,
    replication: Arc<dyn Replication>,
) {
    let mut leaders = relay.leader.subscribe();
    let mut sessions = cluster.joined.subscribe();
    let mut backoff = RETRY_DELAY;
    loop {
        while relay.is_idle() {
            relay.has_requests.notified().await;
        }
        let known = (*leaders.borrow_and_update()).zip(*sessions.borrow_and_update());
        let attempt = async {
            let Some((leader, session)) = known else { return std::future::pending().await };
            let started = Instant::now();
            let outcome = match leader == cluster.node {
                true => connect_locally(&shared, &cluster, &relay, session).await,
                false => connect(&shared, &cluster, &relay, (leader, session), &*replication).await,
            };
            if let Err(error) = outcome {
                tracing::debug!(shard = %relay.shard, leader, %error, "a relay has lost its stream");
            }
            let has_lasted = started.elapsed() > 5 * LONGEST_RETRY_DELAY;
            backoff = if has_lasted { RETRY_DELAY } else { (2 * backoff).min(LONGEST_RETRY_DELAY) };
            tokio::time::sleep(backoff).await;
        };
        let leader_changed = async {
            let _ = leaders.changed().await;
            tokio::time::sleep(if known.is_some() { LAST_REPLIES } else { Duration::ZERO }).await;
        };
        tokio::select! {
            () = attempt => {}
            () = leader_changed => {}
            _ = sessions.changed() => {}
        }
    }
}

impl Relay {
    /// A new leader waits for each node that has had consumers, so such a node connects without a request.
    fn is_idle(&self) -> bool {
        let state = self.state.lock();
        state.requests.unanswered.is_empty() && !state.consumers.has_had_any()
    }

    fn begin_stream(&self, cluster: &Cluster, session: u64) -> Hello {
        let state = &mut *self.state.lock();
        state.requests.begin_stream();
        let consumers = state.consumers.begin_stream(&state.requests);
        Hello { incarnation: cluster.incarnation, session, catalog: session.max(*self.catalog.borrow()), consumers }
    }
}

async fn connect(
    shared: &BrokerState,
    cluster: &Cluster,
    relay: &Relay,
    (leader, session): (NodeId, u64),
    replication: &dyn Replication,
) -> io::Result<()> {
    let (transport, via) = replication.dial(leader, relay.shard).await?;
    let run = async {
        let (input, output) = tokio::io::split(transport);
        let mut output = FramedWrite::new(output, Frames::<()>::default());
        let mut replies = FramedRead::new(input, Frames::<ReplyFrame>::default());
        let (_, _ready) = replies.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        output.send(relay.begin_stream(cluster, session)).await?;
        let budget = &shared.environment.budget;
        run_stream(relay, replies.map_ok(|(time, reply)| (time, reply.charged(budget))), output).await
    };
    let Some(via) = via else { return run.await };
    tokio::select! {
        outcome = run => outcome,
        () = replication.wait_until_detour_ends(leader, via) => Ok(()),
    }
}

/// Runs a stream to a leader on this node. The channels are bounded in effect by the relay's unanswered requests and by
/// its clients' windows.
async fn connect_locally(
    shared: &Arc<BrokerState>,
    cluster: &Arc<Cluster>,
    relay: &Relay,
    session: u64,
) -> io::Result<()> {
    let (request_sender, requests) = mpsc::unbounded();
    let (reply_sender, mut replies) = mpsc::unbounded();
    let (hello_sender, hello) = oneshot::channel();
    let input = async { Ok((hello.await.map_err(io::Error::other)?, requests.map(Ok))) };
    let output = reply_sender.sink_map_err(io::Error::other);
    // The task ends when this end of the channels is dropped.
    tokio::spawn(serve(shared.clone(), cluster.clone(), relay.shard, cluster.node, (input, output)));
    let (_, _ready) = replies.next().await.ok_or(io::ErrorKind::UnexpectedEof)?;
    let _ = hello_sender.send(relay.begin_stream(cluster, session));
    run_stream(relay, replies.map(Ok), request_sender.sink_map_err(io::Error::other)).await
}

/// The leader's time as a reply gave it, and when that reply arrived.
#[derive(Clone, Copy)]
struct Reading(StreamTime, Instant);

impl Reading {
    /// The leader's clock is at least here.
    fn time_at(self, now: Instant) -> StreamTime {
        StreamTime(self.0.0 + millis(now.saturating_duration_since(self.1)))
    }
}

async fn run_stream(
    relay: &Relay,
    mut replies: impl Stream<Item = io::Result<ReplyFrame>> + Unpin,
    mut requests: impl Sink<RequestFrame, Error = io::Error> + Unpin,
) -> io::Result<()> {
    let (time, welcome) = replies.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
    relay.receive(welcome);
    let reading = Mutex::new(Reading(time, Instant::now()));
    let send = async {
        loop {
            let leaders_time = reading.lock().time_at(Instant::now());
            let unsent = relay.state.lock().requests.take_unsent(leaders_time);
            for frame in unsent {
                requests.feed(frame).await?;
            }
            requests.flush().await?;
            relay.has_requests.notified().await;
        }
    };
    let receive = async {
        loop {
            let (time, reply) = replies.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
            if matches!(reply, RelayReply::Goodbye) {
                return Ok(());
            }
            relay.receive(reply);
            let (now, known) = (Instant::now(), *reading.lock());
            if time > known.time_at(now) || now > known.1 + READING_LIFETIME {
                *reading.lock() = Reading(time, now);
            }
            tokio::task::coop::consume_budget().await;
        }
    };
    tokio::select! {
        outcome = send => outcome,
        outcome = receive => outcome,
    }
}
