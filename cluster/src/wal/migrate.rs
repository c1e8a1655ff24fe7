//! Converts a Raft log of format 1, which the raft-log crate wrote.

use std::io::{self, Read};
use std::sync::Arc;

use crossdock_core::cluster::Folder;
use raft_log::RaftLog;
use serde::de::DeserializeOwned;

use super::format::Record;
use super::writer::Writer;
use super::{LogState, contents::Contents};
use crate::types::{self, Entry, LogId, Types, Vote};

/// Exists from when the new files are complete until the old ones are gone.
const DONE: &str = "CONVERTED";

fn is_old(name: &str) -> bool {
    name.starts_with("r-") || name == "LOCK"
}

/// Does nothing to a log of a later format. A crash at any point leaves a folder that this can finish. Blocks.
pub(super) fn convert(folder: &Folder, file_bytes: u64) -> io::Result<()> {
    let names: Vec<_> = folder.list()?.into_iter().map(|(name, _)| name).collect();
    let is_converted = names.iter().any(|name| name == DONE);
    if !is_converted && !names.iter().any(|name| name.starts_with("r-")) {
        return Ok(());
    }
    if !is_converted {
        names.iter().filter(|name| !is_old(name)).try_for_each(|name| folder.remove(name))?;
        copy_records(folder, file_bytes).map_err(|error| folder.name_in_error("", error))?;
        folder.create(DONE, |_| Ok(()))?;
    }
    folder.list()?.iter().filter(|(name, _)| is_old(name)).try_for_each(|(name, _)| folder.remove(name))?;
    folder.fsync_directory()?;
    folder.remove(DONE)
}

fn copy_records(folder: &Folder, file_bytes: u64) -> io::Result<()> {
    let path = folder.path.to_str().ok_or_else(|| io::Error::other("the path must be UTF-8"))?;
    let mut config = raft_log::Config::new(path);
    config.log_cache_capacity = Some(8 << 20);
    config.wal.read_buffer_size = Some(1 << 20);
    let old = RaftLog::<OldTypes>::open(Arc::new(config))?;
    let (vote, purged) = (old.log_state().vote().map(|vote| vote.0), old.log_state().purged().map(|id| id.0));
    let mut new = LogState::new(Contents { vote, purged, ..Contents::default() }, file_bytes);
    let mut writer = Writer::new(folder.clone(), &new.contents)?;
    new.push(Record::Synced)?;
    for found in old.read(0, u64::MAX) {
        let (Postcard(log_id), Postcard(payload)) = found?;
        new.push(Record::Entry(Entry { log_id, payload }))?;
        writer.write(&mut new.changes)?;
    }
    writer.write(&mut new.changes)?;
    writer.sync()
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct OldTypes;

impl raft_log::Types for OldTypes {
    type LogId = Postcard<LogId>;
    type LogPayload = Postcard<<Types as openraft::RaftTypeConfig>::Payload>;
    type Vote = Postcard<Vote>;
    type Callback = std::sync::mpsc::SyncSender<io::Result<()>>;
    type UserData = Postcard<u32>;

    fn log_index(log_id: &Self::LogId) -> u64 {
        log_id.0.index
    }

    fn payload_size(payload: &Self::LogPayload) -> u64 {
        64 + if let openraft::EntryPayload::Normal(payload) = &payload.0 { payload.0.len() as u64 } else { 0 }
    }
}

/// A value that is stored as its length followed by its postcard encoding.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Postcard<T>(T);

impl<T: serde::Serialize> raft_log::codeq::Encode for Postcard<T> {
    fn encode<W: io::Write>(&self, mut out: W) -> io::Result<usize> {
        let bytes = types::encode(&self.0)?;
        out.write_all(&(bytes.len() as u32).to_le_bytes())?;
        out.write_all(&bytes).map(|()| 4 + bytes.len())
    }
}

impl<T: DeserializeOwned> raft_log::codeq::Decode for Postcard<T> {
    fn decode<R: io::Read>(mut input: R) -> io::Result<Self> {
        let mut len = [0; 4];
        let mut bytes = Vec::new();
        input.read_exact(&mut len)?;
        let len = u32::from_le_bytes(len);
        if input.take(len.into()).read_to_end(&mut bytes)? < len as usize {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        types::decode(&bytes).map(Self)
    }
}
