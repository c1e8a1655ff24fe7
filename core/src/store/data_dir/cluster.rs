//! What a data folder holds as that of a cluster's node.
//!
//! ```text
//! small file: "XDOCKCLU" | format u32 | checksum of the contents u32 | contents
//! ```

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Root, SCRATCH};
use crate::store::disk::folder::Folder;
use crate::store::disk::{Disk, File};
use crate::store::{FORMAT, check_format, damaged};
use crate::types::message::u32_at;
use crate::types::shard_id::ShardId;

pub(super) const CLUSTER: &str = "cluster";
const MAGIC: &[u8; 8] = b"XDOCKCLU";

impl Root {
    /// A single node's shards are its own until the cluster has taken the first.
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
        self.cluster_folder().sync_names().and_then(|()| self.folder.sync_names())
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

    /// Takes over a single node's shard of that number, and finishes a replacement that a crash interrupted.
    pub(crate) fn replica(&self, shard: ShardId) -> io::Result<Folder> {
        let path = self.replica_path(shard);
        for successor in [self.folder.path.join(format!("shard-{shard}")), path.with_extension("ready")] {
            if successor.exists() {
                if path.exists() {
                    fs::remove_dir_all(&path)?;
                }
                fs::rename(successor, &path)?;
            }
        }
        self.disk.create_directory(&path)?;
        self.sync_cluster_names()?;
        Ok(Folder { path, ..self.folder.clone() })
    }

    /// [`Self::replica`] finds the new files from now on.
    pub(crate) fn replace_replica(&self, shard: ShardId, files: &Path) -> io::Result<()> {
        self.disk.sync_directory(files)?;
        fs::rename(files, self.replica_path(shard).with_extension("ready"))?;
        self.sync_cluster_names()
    }

    /// A new directory, which the next start removes.
    pub(crate) fn transit_directory(&self) -> io::Result<PathBuf> {
        let path = self.folder.path.join(SCRATCH).join(uuid::Uuid::new_v4().to_string());
        self.disk.create_directory(&path).map(|()| path)
    }
}
