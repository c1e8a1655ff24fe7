//! Keeps a relay connected to whichever node leads its shard.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::mpsc;
use futures_util::{Sink, SinkExt, Stream, StreamExt, TryStreamExt};
use tokio::time::Instant;
use tokio_util::codec::{FramedRead, FramedWrite};

use super::client::Relay;
use super::lateness::Lateness;
use super::protocol::{Hello, ReplyFrame, RequestFrame, SentAt};
use super::server::serve;
use super::wire::Frames;
use crate::broker::BrokerState;
use crate::broker::cluster::membership::NodeId;
use crate::broker::cluster::{Cluster, Replication};

const RETRY_DELAY: Duration = Duration::from_millis(20);

pub(crate) async fn keep_connected(
    shared: Arc<BrokerState>,
    cluster: Arc<Cluster>,
    relay: Arc<Relay>,
    replication: Arc<dyn Replication>,
) {
    let mut leaders = relay.leader.subscribe();
    let mut backoff = RETRY_DELAY;
    loop {
        while relay.is_idle() {
            relay.has_requests.notified().await;
        }
        let leader = *leaders.borrow_and_update();
        let attempt = async {
            let Some(leader) = leader else { return std::future::pending().await };
            let started = Instant::now();
            let outcome = match leader == cluster.node {
                true => connect_locally(&shared, &cluster, &relay).await,
                false => connect(&shared, &cluster, &relay, leader, &*replication).await,
            };
            if let Err(error) = outcome {
                tracing::debug!(shard = %relay.shard, leader, %error, "a relay has lost its stream");
            }
            backoff =
                if started.elapsed() > 50 * RETRY_DELAY { RETRY_DELAY } else { (2 * backoff).min(10 * RETRY_DELAY) };
            tokio::time::sleep(backoff).await;
        };
        tokio::select! {
            () = attempt => {}
            _ = leaders.changed() => {}
        }
    }
}

async fn connect(
    shared: &BrokerState,
    cluster: &Cluster,
    relay: &Relay,
    leader: NodeId,
    replication: &dyn Replication,
) -> io::Result<()> {
    let (input, output) = tokio::io::split(replication.dial(leader, relay.shard).await?);
    let mut output = FramedWrite::new(output, Frames::<()>::default());
    let (epoch, subscriptions) = relay.begin_stream();
    output.feed(Hello { incarnation: cluster.incarnation, epoch }).await?;
    let budget = &shared.environment.budget;
    let replies = FramedRead::new(input, Frames::<ReplyFrame>::default())
        .map_ok(|(sent_at, reply)| (sent_at, reply.charged(budget)));
    run_stream(relay, subscriptions, replies, output).await
}

/// Runs a stream to a leader on this node. The channels are bounded in effect by the relay's unanswered requests and by
/// its clients' windows.
async fn connect_locally(shared: &Arc<BrokerState>, cluster: &Arc<Cluster>, relay: &Relay) -> io::Result<()> {
    let (request_sender, requests) = mpsc::unbounded();
    let (reply_sender, replies) = mpsc::unbounded();
    let (epoch, subscriptions) = relay.begin_stream();
    let hello = Hello { incarnation: cluster.incarnation, epoch };
    let streams = (requests.map(Ok), reply_sender.sink_map_err(io::Error::other));
    // The task ends when this end of the channels is dropped.
    tokio::spawn(serve(shared.clone(), cluster.clone(), relay.shard, (cluster.node, hello), streams));
    run_stream(relay, subscriptions, replies.map(Ok), request_sender.sink_map_err(io::Error::other)).await
}

async fn run_stream(
    relay: &Relay,
    mut unsent: Vec<RequestFrame>,
    mut replies: impl Stream<Item = io::Result<ReplyFrame>> + Unpin,
    mut requests: impl Sink<RequestFrame, Error = io::Error> + Unpin,
) -> io::Result<()> {
    let send = async {
        loop {
            unsent.extend(relay.take_unsent());
            for frame in unsent.drain(..) {
                requests.feed(frame).await?;
            }
            requests.flush().await?;
            relay.has_requests.notified().await;
        }
    };
    let receive = async {
        let mut lateness = Lateness::default();
        while let Some(frame) = replies.next().await {
            let (SentAt(sent_at), reply) = frame?;
            relay.receive(reply, lateness.is_late(Duration::from_micros(sent_at), Instant::now()));
            tokio::task::coop::consume_budget().await;
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    };
    tokio::select! {
        outcome = send => outcome,
        outcome = receive => outcome,
    }
}
