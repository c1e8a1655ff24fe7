//! The `cluster` directory in a node's data folder: its replicas, its Raft logs, and a few small files.
//!
//! ```text
//! small file: "XDOCKCLU" | format u32 | checksum of the contents u32 | contents
//! ```

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{DataDir, SCRATCH};
use crate::store::disk::folder::Folder;
use crate::store::disk::{Disk, File};
use crate::store::{FORMAT, check_format, damaged};
use crate::types::message::u32_at;
use crate::types::shard_id::ShardId;

pub(super) const CLUSTER: &str = "cluster";
const MAGIC: &[u8; 8] = b"XDOCKCLU";

impl DataDir {
    /// Whether the folder can be used only in a cluster. A single node's folder stays usable alone until the cluster
    /// has taken over its first shard.
    pub(crate) fn belongs_to_cluster(&self) -> bool {
        self.folder.path.join(CLUSTER).exists()
            && (self.stored_shards() == 0 || self.replica_path(ShardId::FIRST).exists())
    }

    fn cluster_folder(&self) -> Folder {
        Folder { path: self.folder.path.join(CLUSTER), ..self.folder.clone() }
    }

    fn replica_path(&self, shard: ShardId) -> PathBuf {
        self.cluster_folder().path.join(format!("shard-{shard}"))
    }

    pub(crate) fn cluster_directory(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.cluster_folder().path.join(name);
        self.disk.create_directory(&path)?;
        self.sync_cluster_names().map(|()| path)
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
            if replacement.exists() {
                if path.exists() {
                    fs::remove_dir_all(&path)?;
                }
                fs::rename(replacement, &path)?;
            }
        }
        self.disk.create_directory(&path)?;
        self.sync_cluster_names()?;
        Ok(Folder { path, ..self.folder.clone() })
    }

    /// Durably marks `files` as the replica's replacement. The next call to [`Self::replica`] moves them into place.
    pub(crate) fn replace_replica(&self, shard: ShardId, files: &Path) -> io::Result<()> {
        self.disk.sync_directory(files)?;
        fs::rename(files, self.replica_path(shard).with_extension("ready"))?;
        self.sync_cluster_names()
    }

    /// Creates a temporary directory for a snapshot. The next start removes it.
    pub(crate) fn transit_directory(&self) -> io::Result<PathBuf> {
        let path = self.folder.path.join(SCRATCH).join(uuid::Uuid::new_v4().to_string());
        self.disk.create_directory(&path).map(|()| path)
    }
}
