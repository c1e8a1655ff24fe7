//! Sends and receives a Raft snapshot, in chunks, on a connection of its own.

use std::io;

use bytes::{Bytes, BytesMut};
use crossdock_core::cluster::{Node, Replica, SnapshotFiles};
use openraft::raft::SnapshotResponse;
use serde::{Deserialize, Serialize};
use tokio::fs::{self, File};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Connection;
use crate::state_machine::{Snapshot, SnapshotData};
use crate::types::{self, AppliedState, Types, blocking};

const CHUNK_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
enum Part {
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

async fn send_files(connection: &mut Connection, snapshot_files: SnapshotFiles) -> io::Result<Part> {
    let mut files = fs::read_dir(&snapshot_files.directory).await?;
    while let Some(entry) = files.next_entry().await? {
        connection.send(&Part::File(entry.file_name().to_string_lossy().into_owned())).await?;
        let mut file = File::open(entry.path()).await?;
        let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
        while file.read_buf(&mut chunk).await? > 0 {
            connection.send(&Part::Chunk(chunk.split().freeze())).await?;
            chunk.reserve(CHUNK_BYTES);
        }
    }
    Ok(Part::End(types::decode(&snapshot_files.applied_state)?, None))
}

pub(super) async fn receive(connection: &mut Connection, node: &Node) -> io::Result<Snapshot> {
    let node = node.clone();
    let files = blocking(move || Replica::incoming(&node)).await?;
    let mut open = None::<File>;
    let invalid = || io::Error::from(io::ErrorKind::InvalidData);
    loop {
        let part = connection.receive().await?;
        if let Some(mut file) = open.take_if(|_| !matches!(part, Part::Chunk(_))) {
            file.flush().await?;
            file.sync_all().await?;
        }
        match part {
            Part::File(name) if name.starts_with('.') || name.contains('/') => return Err(invalid()),
            Part::File(name) => open = Some(File::create_new(files.directory.join(name)).await?),
            Part::Chunk(chunk) => open.as_mut().ok_or_else(invalid)?.write_all(&chunk).await?,
            Part::End(meta, catalog) => {
                return Ok(Snapshot {
                    meta,
                    snapshot: catalog.map_or(SnapshotData::Received(files), SnapshotData::Catalog),
                });
            }
        }
    }
}
