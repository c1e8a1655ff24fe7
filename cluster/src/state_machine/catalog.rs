//! The catalog's state machine. The catalog lives in memory, and its snapshot is one file. Every method may block.

use std::io;

use bytes::Bytes;
use crossdock_core::cluster::Node;
use parking_lot::Mutex;

use super::{Snapshot, SnapshotData, advance};
use crate::types::{self, AppliedState, Entry, payload_of};

const FILE: &str = "catalog";

pub(crate) struct Catalog {
    node: Node,
    /// Locked while the catalog changes, so that a snapshot matches its applied state.
    applied: Mutex<AppliedState>,
    /// Held from taking a snapshot until it is stored, so that an older snapshot cannot overwrite a newer one.
    storing: Mutex<()>,
}

impl Catalog {
    pub(crate) fn open(node: Node) -> io::Result<Self> {
        let catalog = Self { node, applied: Mutex::default(), storing: Mutex::new(()) };
        if let Some(Snapshot { meta, snapshot: SnapshotData::Catalog(bytes) }) = catalog.read_saved()? {
            catalog.load(meta, &bytes)?;
        }
        Ok(catalog)
    }

    pub(super) fn applied(&self) -> AppliedState {
        self.applied.lock().clone()
    }

    pub(super) fn apply(&self, entry: &Entry) -> io::Result<()> {
        let mut applied = self.applied.lock();
        advance(&mut applied, entry);
        self.node.apply(entry.log_id.index, payload_of(entry))
    }

    pub(super) fn read_saved(&self) -> io::Result<Option<Snapshot>> {
        let saved = self.node.read_file(FILE)?.map(|file| types::decode(&file)).transpose()?;
        Ok(saved.map(|(meta, bytes)| Snapshot { meta, snapshot: SnapshotData::Catalog(bytes) }))
    }

    pub(super) fn save(&self) -> io::Result<()> {
        let _storing = self.storing.lock();
        let applied = self.applied.lock();
        let snapshot = (applied.clone(), Bytes::from(self.node.save_catalog()));
        drop(applied);
        self.node.write_file(FILE, &types::encode(&snapshot)?)
    }

    pub(super) fn install(&self, meta: AppliedState, bytes: Bytes) -> io::Result<()> {
        let _storing = self.storing.lock();
        self.node.write_file(FILE, &types::encode(&(&meta, &bytes))?)?;
        self.load(meta, &bytes)
    }

    fn load(&self, meta: AppliedState, bytes: &[u8]) -> io::Result<()> {
        let mut applied = self.applied.lock();
        *applied = meta;
        self.node.install_catalog(applied.last_log_id.map_or(0, |last| last.index), bytes)
    }
}
