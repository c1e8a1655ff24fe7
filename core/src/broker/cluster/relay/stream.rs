//! Keeping a relay connected to whichever node serves its shard.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use tokio::time::Instant;
use tokio_util::codec::{FramedRead, FramedWrite};

use super::client::Relay;
use super::lateness::Lateness;
use super::protocol;
use super::protocol::{Hello, SentAt};
use crate::broker::BrokerState;
use crate::broker::cluster::membership::NodeId;
use crate::broker::cluster::{Cluster, Replication};
use crate::types::codec;
use crate::types::peer::Transport;

const RETRY_AFTER: Duration = Duration::from_millis(20);
const LOCAL_BUFFER: usize = 256 << 10;

pub(crate) async fn keep_connected(
    shared: Arc<BrokerState>,
    cluster: Arc<Cluster>,
    relay: Arc<Relay>,
    replication: Arc<dyn Replication>,
) {
    let (mut hosts, mut pause) = (relay.host.subscribe(), RETRY_AFTER);
    loop {
        while relay.is_idle() {
            relay.has_requests.notified().await;
        }
        let host = *hosts.borrow_and_update();
        let attempt = async {
            let Some(host) = host else { return std::future::pending().await };
            let started = Instant::now();
            if let Err(error) = connect(&shared, &cluster, &relay, host, &*replication).await {
                tracing::debug!(shard = relay.shard, host, %error, "a relay has lost its stream");
            }
            pause = if started.elapsed() > 50 * RETRY_AFTER { RETRY_AFTER } else { (2 * pause).min(10 * RETRY_AFTER) };
            tokio::time::sleep(pause).await;
        };
        tokio::select! {
            () = attempt => {}
            _ = hosts.changed() => {}
        }
    }
}

async fn connect(
    shared: &Arc<BrokerState>,
    cluster: &Arc<Cluster>,
    relay: &Relay,
    host: NodeId,
    replication: &dyn Replication,
) -> io::Result<()> {
    if host != cluster.node {
        return run_stream(cluster, relay, replication.dial(host, relay.shard).await?).await;
    }
    let (near, far) = tokio::io::duplex(LOCAL_BUFFER);
    // It ends when this end of the stream is dropped.
    tokio::spawn(super::server::serve(shared.clone(), cluster.clone(), relay.shard, host, Box::new(far)));
    run_stream(cluster, relay, Box::new(near)).await
}

async fn run_stream(cluster: &Cluster, relay: &Relay, transport: Box<dyn Transport>) -> io::Result<()> {
    let (input, output) = tokio::io::split(transport);
    let (mut input, mut output) =
        (FramedRead::new(input, protocol::framing()), FramedWrite::new(output, protocol::framing()));
    let (epoch, mut frames) = relay.begin_stream();
    frames.insert(0, protocol::encode(&Hello { incarnation: cluster.incarnation, epoch }));
    let send = async {
        loop {
            frames.extend(relay.take_unsent());
            for frame in frames.drain(..) {
                output.feed(frame).await?;
            }
            SinkExt::<bytes::Bytes>::flush(&mut output).await?;
            relay.has_requests.notified().await;
        }
    };
    let receive = async {
        let mut lateness = Lateness::default();
        while let Some(frame) = input.next().await {
            let (SentAt(made), reply) = codec::decode(&frame?)?;
            relay.receive(reply, lateness.is_late(Duration::from_micros(made), Instant::now()));
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    };
    tokio::select! {
        outcome = send => outcome,
        outcome = receive => outcome,
    }
}
