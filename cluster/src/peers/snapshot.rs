//! Sends and receives a Raft snapshot, in chunks, on a connection of its own.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use crossdock_core::cluster::{File, Node, SnapshotFiles};
use openraft::raft::SnapshotResponse;
use serde::{Deserialize, Serialize};

use super::Connection;
use crate::state_machine::{Snapshot, SnapshotData};
use crate::types::{self, AppliedState, Types, blocking};

const CHUNK_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) enum Part {
    /// The chunks that follow belong to a file of this name.
    File(String),
    Chunk(Bytes),
    /// The last part, with the snapshot's metadata. It holds the catalog, or `None` after a shard's files.
    End(AppliedState, Option<Bytes>),
}

pub(super) async fn send(connection: &mut Connection, snapshot: Snapshot) -> io::Result<SnapshotResponse<Types>> {
    let end = match snapshot.snapshot {
        SnapshotData::Catalog(bytes) => Part::End(snapshot.meta, Some(bytes)),
        SnapshotData::Received(snapshot_files) => send_files(connection, snapshot_files).await?,
        SnapshotData::Checkpoint(shard) => {
            let snapshot_files = blocking(move || {
                let build = shard.lock().replica.snapshot_builder()?;
                build()
            });
            send_files(connection, snapshot_files.await?).await?
        }
    };
    connection.call(&end).await?
}

/// Returns the last part, which is left to the caller.
pub(crate) async fn send_files(connection: &mut Connection, snapshot_files: SnapshotFiles) -> io::Result<Part> {
    let folder = snapshot_files.folder.clone();
    for (name, len) in blocking(move || folder.list()).await? {
        connection.send(&Part::File(name.clone())).await?;
        let folder = snapshot_files.folder.clone();
        let file = blocking(move || folder.open(&name)).await?.ok_or(io::ErrorKind::NotFound)?;
        for at in (0..len).step_by(CHUNK_BYTES as usize) {
            let file = file.clone();
            let chunk = blocking(move || file.read_vec(at, CHUNK_BYTES.min(len - at) as usize)).await?;
            connection.send(&Part::Chunk(chunk.into())).await?;
        }
    }
    Ok(Part::End(types::decode(&snapshot_files.applied_state)?, None))
}

pub(super) async fn receive(connection: &mut Connection, node: &Node) -> io::Result<Snapshot> {
    let (files, meta, catalog) = receive_files(connection, node, || true).await?;
    Ok(Snapshot { meta, snapshot: catalog.map_or(SnapshotData::Received(files), SnapshotData::Catalog) })
}

/// Returns the fsynced files, and the contents of the last part.
pub(crate) async fn receive_files(
    connection: &mut Connection,
    node: &Node,
    has_room: impl Fn() -> bool,
) -> io::Result<(SnapshotFiles, AppliedState, Option<Bytes>)> {
    let node = node.clone();
    let files = blocking(move || SnapshotFiles::incoming(&node)).await?;
    let mut open = None::<(Arc<dyn File>, u64)>;
    let invalid = || io::Error::from(io::ErrorKind::InvalidData);
    loop {
        let part = connection.receive().await?;
        if let Some((file, _)) = open.take_if(|_| !matches!(part, Part::Chunk(_))) {
            blocking(move || file.sync()).await?;
        }
        match part {
            _ if !has_room() => {
                return Err(io::Error::new(io::ErrorKind::StorageFull, "this node has too little disk space"));
            }
            Part::File(name) if name.starts_with('.') || name.contains('/') => return Err(invalid()),
            Part::File(name) => {
                let folder = files.folder.clone();
                open = Some((blocking(move || folder.create_empty(&name)).await?, 0));
            }
            Part::Chunk(chunk) => {
                let (file, len) = open.as_mut().ok_or_else(invalid)?;
                let (file, at) = (file.clone(), std::mem::replace(len, *len + chunk.len() as u64));
                blocking(move || file.write_at(at, &chunk)).await?;
            }
            Part::End(meta, catalog) => return Ok((files, meta, catalog)),
        }
    }
}
