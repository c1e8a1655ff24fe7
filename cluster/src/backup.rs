//! Copies every shard of a running cluster from its leader, as of one cut.
//!
//! All leaders first stop passing messages to other shards, then each takes a checkpoint, and only then do they go on.
//! So a message that is on its way is in the copy of its source, and its target knows whether it has had it.

use std::io;
use std::time::Duration;

use crossdock_core::cluster::{ShardId, SnapshotFiles, node_of};
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

use crate::NodeState;
use crate::peers::{Connection, Request, snapshot};

/// How long a shard passes nothing on, at most.
const HOLD_TIMEOUT: Duration = Duration::from_secs(60);

/// A change of leader spoils an attempt.
const ATTEMPTS: usize = 3;

pub(crate) async fn copy_shards(state: &NodeState) -> io::Result<Vec<SnapshotFiles>> {
    for _ in 1..ATTEMPTS {
        match try_to_copy(state).await {
            Err(error) if error.kind() != io::ErrorKind::StorageFull => sleep(Duration::from_secs(1)).await,
            outcome => return outcome,
        }
    }
    try_to_copy(state).await
}

async fn try_to_copy(state: &NodeState) -> io::Result<Vec<SnapshotFiles>> {
    let mut held = try_join_all(state.membership().replicated_shards().map(|shard| hold(state, shard))).await?;
    // The first step has them take their checkpoints, and the second lets them go on.
    for _ in 0..2 {
        try_join_all(held.iter_mut().map(|connection| async { connection.call::<()>(&()).await? })).await?;
    }
    let mut shards = Vec::new();
    for mut connection in held {
        connection.send(&()).await?;
        let has_room = || !state.node.disk_is_low();
        shards.push(snapshot::receive_files(&mut connection, &state.node, has_room).await?.0);
    }
    Ok(shards)
}

async fn hold(state: &NodeState, shard: ShardId) -> io::Result<Connection> {
    let mut statuses = state.gossip.all_recent();
    statuses.push(state.status(state.peers.member).into());
    let leaders = statuses
        .iter()
        .filter_map(|status| Some((status.of(Some(shard)).filter(|it| it.is_leader)?.term, status.member)));
    let (_, leader) = leaders.max().ok_or_else(|| {
        let nodes: Vec<_> = state.membership().members_of(Some(shard)).into_iter().map(node_of).collect();
        io::Error::other(format!("shard {shard}, which is on the nodes {nodes:?}, has no leader"))
    })?;
    let mut connection = if leader == state.peers.member {
        let (near, far) = tokio::io::duplex(1 << 20);
        let node = state.node.clone();
        tokio::spawn(async move {
            let mut far = Connection::new(Box::new(far));
            far.receive::<Request>().await?;
            serve(&node, shard, far).await
        });
        Connection::new(Box::new(near))
    } else {
        state.peers.connect(node_of(leader)).await?
    };
    connection.call::<()>(&Request::Backup { shard }).await??;
    Ok(connection)
}

/// The leader's side, after [`Request::Backup`].
pub(crate) async fn serve(
    node: &crossdock_core::cluster::Node,
    shard: ShardId,
    mut connection: Connection,
) -> io::Result<()> {
    let done = || crate::types::encode(&());
    let Some(held) = node.hold_shard(shard) else {
        return connection.reply(Err(io::Error::other(format!("shard {shard} is changing its leader")))).await;
    };
    let checkpoint = async {
        connection.reply(done()).await?;
        connection.receive::<()>().await?;
        let files = held.checkpoint().await;
        connection
            .reply(files.as_ref().map_or_else(|error| Err(io::Error::other(error.to_string())), |_| done()))
            .await?;
        connection.receive::<()>().await?;
        files
    };
    let files = timeout(HOLD_TIMEOUT, checkpoint).await??;
    connection
        .reply(if held.release() { done() } else { Err(io::Error::other("a shard has changed its leader")) })
        .await?;
    connection.receive::<()>().await?;
    let end = snapshot::send_files(&mut connection, files).await?;
    connection.send(&end).await
}
