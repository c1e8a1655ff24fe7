//! The `cluster` directory in a node's data folder: its replicas, its Raft logs, and a few small files.
//!
//! ```text
//! small file: "XDOCKCLU" | format u32 | checksum of the contents u32 | contents
//! ```

use std::io;
use std::path::{Path, PathBuf};

use super::{DataDir, SCRATCH};
use crate::store::disk::File;
use crate::store::disk::folder::Folder;
use crate::store::replica::copy_replica;
use crate::store::{FORMAT, check_format, damaged};
use crate::types::host;
use crate::types::message::u32_at;
use crate::types::shard_id::ShardId;

pub(super) const CLUSTER: &str = "cluster";
const MAGIC: &[u8; 8] = b"XDOCKCLU";

impl DataDir {
    /// Whether the folder can be used only in a cluster. A single node's folder stays usable alone until the cluster
    /// has taken over its first shard.
    pub(crate) fn belongs_to_cluster(&self) -> bool {
        self.has(CLUSTER) && (self.stored_shards() == 0 || self.has_replica(ShardId::FIRST))
    }

    pub(crate) fn has_replica(&self, shard: ShardId) -> bool {
        self.disk.exists(&self.replica_path(shard))
    }

    fn cluster_folder(&self) -> Folder {
        Folder { path: self.folder.path.join(CLUSTER), ..self.folder.clone() }
    }

    fn replica_path(&self, shard: ShardId) -> PathBuf {
        self.cluster_folder().path.join(format!("shard-{shard}"))
    }

    pub(crate) fn cluster_directory(&self, name: &str) -> io::Result<Folder> {
        let path = self.cluster_folder().path.join(name);
        self.disk.create_directory(&path)?;
        self.sync_cluster_names().map(|()| Folder { path, ..self.folder.clone() })
    }

    fn sync_cluster_names(&self) -> io::Result<()> {
        self.cluster_folder().fsync_directory().and_then(|()| self.folder.fsync_directory())
    }

    pub(crate) fn read_cluster_file(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let folder = self.cluster_folder();
        let Some(file) = folder.open(name)? else { return Ok(None) };
        let read = || {
            let mut bytes = file.read_vec(0, file.len()? as usize)?;
            if bytes.len() < 16 || !bytes.starts_with(MAGIC) {
                return Err(damaged("its header is damaged"));
            }
            check_format(u32_at(&bytes, 8))?;
            let contents = bytes.split_off(16);
            if crc32fast::hash(&contents) == u32_at(&bytes, 12) { Ok(contents) } else { Err(damaged("it is damaged")) }
        };
        read().map(Some).map_err(|error| folder.name_in_error(name, error))
    }

    pub(crate) fn write_cluster_file(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        self.cluster_directory("")?;
        let header = [&MAGIC[..], &FORMAT.to_le_bytes(), &crc32fast::hash(contents).to_le_bytes()].concat();
        let fill = |file: &std::sync::Arc<dyn File>| {
            file.write_at(0, &header).and_then(|()| file.write_at(header.len() as u64, contents))
        };
        self.cluster_folder().create(name, fill).map(drop)
    }

    /// Opens a replica's directory. It first moves in a single node's shard with that number, or a received snapshot.
    pub(crate) fn replica(&self, shard: ShardId) -> io::Result<Folder> {
        let path = self.replica_path(shard);
        for replacement in [self.folder.path.join(format!("shard-{shard}")), path.with_extension("ready")] {
            if self.disk.exists(&replacement) {
                self.disk.remove_directory(&path)?;
                self.disk.rename(&replacement, &path)?;
            }
        }
        self.disk.create_directory(&path)?;
        self.sync_cluster_names()?;
        Ok(Folder { path, ..self.folder.clone() })
    }

    /// Durably marks `files` as the replica's replacement. The next call to [`Self::replica`] moves them into place.
    pub(crate) fn replace_replica(&self, shard: ShardId, files: &Path) -> io::Result<()> {
        self.disk.sync_directory(files)?;
        self.disk.rename(files, &self.replica_path(shard).with_extension("ready"))?;
        self.sync_cluster_names()
    }

    /// Creates a temporary directory for a snapshot. The next start removes it.
    pub(crate) fn transit_directory(&self) -> io::Result<Folder> {
        let path = self.folder.path.join(SCRATCH).join(format!("{:016x}", host::unique_number()));
        self.disk.create_directory(&path).map(|()| Folder { path, ..self.folder.clone() })
    }

    /// Copies a stopped node's `cluster` directory into the data folder at `to`, which can then be opened and changed.
    pub(super) fn copy_cluster_to(&self, to: &Path) -> io::Result<()> {
        let from = self.cluster_folder();
        let to = Folder { path: to.join(CLUSTER), ..from.clone() };
        self.disk.create_directory(&to.path)?;
        for (name, _) in from.list()? {
            let [inner_from, inner_to] = [&from, &to].map(|it| Folder { path: it.path.join(&name), ..it.clone() });
            if !inner_from.path.is_dir() {
                from.copy_to(&name, &to)?;
                continue;
            }
            self.disk.create_directory(&inner_to.path)?;
            if name.starts_with("shard-") {
                copy_replica(&*self.disk, &inner_from, &inner_to)?;
                continue;
            }
            // Of a Raft log, only the last file is ever written to.
            let files: Vec<_> = inner_from.list()?.into_iter().map(|(name, _)| name).collect();
            let last = files.iter().filter(|name| name.ends_with(".wal")).max();
            for name in &files {
                match Some(name) == last || !name.ends_with(".wal") {
                    true => inner_from.copy_to(name, &inner_to)?,
                    false => self.disk.hard_link(&inner_from.path.join(name), &inner_to.path.join(name))?,
                }
            }
        }
        Ok(())
    }
}
