//! Sending a snapshot, a megabyte at a time, on a stream of its own.

use std::io;

use bytes::{Bytes, BytesMut};
use crossdock_core::cluster::{Node, Replica, SnapshotFiles};
use openraft::raft::SnapshotResponse;
use serde::{Deserialize, Serialize};
use tokio::fs::{self, File};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Connection;
use crate::machine::{Contents, Snapshot};
use crate::types::{self, Progress, Types, blocking};

const CHUNK: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
enum Part {
    /// The chunks that follow belong to a file of this name.
    File(String),
    Chunk(Bytes),
    /// With the catalog, unless there were files.
    End(Progress, Option<Bytes>),
}

pub(super) async fn send(connection: &mut Connection, snapshot: Snapshot) -> io::Result<SnapshotResponse<Types>> {
    let end = match snapshot.snapshot {
        Contents::Catalog(bytes) => Part::End(snapshot.meta, Some(bytes)),
        Contents::Received(frozen) => send_files(connection, frozen).await?,
        Contents::Checkpoint(shard) => {
            let frozen = blocking(move || {
                let freeze = shard.lock().replica.snapshot_builder()?;
                freeze()
            });
            send_files(connection, frozen.await?).await?
        }
    };
    connection.call(&end).await?
}

async fn send_files(connection: &mut Connection, frozen: SnapshotFiles) -> io::Result<Part> {
    let mut files = fs::read_dir(&frozen.directory).await?;
    while let Some(entry) = files.next_entry().await? {
        connection.send(&Part::File(entry.file_name().to_string_lossy().into_owned())).await?;
        let mut file = File::open(entry.path()).await?;
        let mut chunk = BytesMut::with_capacity(CHUNK);
        while file.read_buf(&mut chunk).await? > 0 {
            connection.send(&Part::Chunk(chunk.split().freeze())).await?;
            chunk.reserve(CHUNK);
        }
    }
    Ok(Part::End(types::decode(&frozen.tag)?, None))
}

pub(super) async fn receive(connection: &mut Connection, node: &Node) -> io::Result<Snapshot> {
    let node = node.clone();
    let files = blocking(move || Replica::incoming(&node)).await?;
    let (mut open, invalid) = (None::<File>, || io::Error::from(io::ErrorKind::InvalidData));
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
                return Ok(Snapshot { meta, snapshot: catalog.map_or(Contents::Received(files), Contents::Catalog) });
            }
        }
    }
}
