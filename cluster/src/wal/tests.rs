//! A Raft log on real files: what reopening keeps, cuts off and refuses.

use std::fs;
use std::path::PathBuf;

use crossdock_core::Options;
use crossdock_core::cluster::{LEVEL, Node, NodeOptions};
use openraft::EntryPayload;

use super::*;
use crate::types::{Payload, payload_of};

const FILE_BYTES: u64 = 2000;

struct Fixture {
    folder: Folder,
    _node: Node,
    _directory: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let options = NodeOptions { node: 1, replicates_in_background: false, level: LEVEL };
        let node = Node::open(Options::new(directory.path()), options).unwrap();
        Self { folder: node.log_directory(None).unwrap(), _node: node, _directory: directory }
    }

    fn open(&self) -> io::Result<Wal> {
        Wal::open(self.folder.clone(), FILE_BYTES)
    }

    fn files(&self) -> Vec<PathBuf> {
        let mut files: Vec<_> = fs::read_dir(&self.folder.path).unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    }

    /// A closed log with this many entries, each fsynced by itself.
    async fn with_entries(count: u64) -> Self {
        let fixture = Self::new();
        let wal = fixture.open().unwrap();
        for index in 0..count {
            wal.change_and_fsync([Record::Entry(entry(1, index))]).await.unwrap();
        }
        wal.change_and_fsync([Record::Synced]).await.unwrap();
        wal.close().await;
        fixture
    }
}

fn entry(term: u64, index: u64) -> Entry {
    let payload = EntryPayload::Normal(Payload(vec![index as u8; 100].into()));
    Entry { log_id: LogId::new(Vote::new(term, 1).leader_id, index), payload }
}

fn log_ids(wal: &Wal) -> Vec<LogId> {
    let entries = wal.read_batch(0, u64::MAX).unwrap();
    assert!(entries.iter().all(|it| payload_of(it) == payload_of(&entry(0, it.log_id.index))));
    entries.into_iter().map(|entry| entry.log_id).collect()
}

#[tokio::test]
async fn random_changes_survive_reopening() {
    for seed in 0..4 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let fixture = Fixture::new();
        let mut wal = fixture.open().unwrap();
        let (mut model, mut next, mut vote) = (Vec::<LogId>::new(), 0, None);
        for term in 1..150 {
            let chosen = rng.choice(&model).copied();
            let record = match (rng.u8(..20), chosen) {
                (0, Some(first)) => {
                    model.retain(|id| id.index < first.index);
                    next = first.index;
                    Record::Truncate(first.index)
                }
                (1, Some(through)) => {
                    model.retain(|id| id.index > through.index);
                    Record::Purge(through)
                }
                (2, _) => Record::Vote(*vote.insert(Vote::new(term, 1))),
                (3, _) => {
                    wal.close().await;
                    wal = fixture.open().unwrap();
                    continue;
                }
                _ => {
                    next += 1;
                    model.push(entry(term, next - 1).log_id);
                    Record::Entry(entry(term, next - 1))
                }
            };
            wal.change([record], Box::new(drop)).unwrap();
            assert_eq!((log_ids(&wal), wal.vote()), (model.clone(), vote), "seed {seed}");
        }
    }
}

#[tokio::test]
async fn torn_write_is_cut_off() {
    let fixture = Fixture::with_entries(3).await;
    let path = fixture.files().pop().unwrap();
    let whole = fs::read(&path).unwrap();
    for torn in [&whole[FILE_HEADER_LEN..], &[0; 500], &[0xff; 3]] {
        fs::write(&path, [&whole, torn].concat()).unwrap();
        assert_eq!(log_ids(&fixture.open().unwrap()).len(), 3);
        assert_eq!(fs::read(&path).unwrap(), whole);
    }
}

#[tokio::test]
async fn damage_to_any_synced_byte_is_refused() {
    let fixture = Fixture::with_entries(20).await;
    let marker_len = Record::Synced.len().unwrap() as usize;
    let files = fixture.files();
    assert!(files.len() > 1);
    for path in &files {
        let whole = fs::read(path).unwrap();
        for at in 0..whole.len() - if Some(path) == files.last() { marker_len } else { 0 } {
            let mut changed = whole.clone();
            changed[at] ^= 4;
            fs::write(path, &changed).unwrap();
            assert!(fixture.open().is_err(), "byte {at}");
            assert_eq!(fs::read(path).unwrap(), changed);
        }
        fs::write(path, whole).unwrap();
    }
    fs::remove_file(&files[0]).unwrap();
    assert!(fixture.open().err().unwrap().to_string().contains("entry 0 is missing"));
}

#[tokio::test]
async fn purge_frees_the_files() {
    let fixture = Fixture::with_entries(100).await;
    let wal = fixture.open().unwrap();
    wal.change_and_fsync([Record::Purge(entry(1, 99).log_id)]).await.unwrap();
    wal.close().await;
    assert_eq!(fixture.files().len(), 1);
    assert_eq!((wal.size() < 100, fixture.open().unwrap().last_log_id()), (true, Some(entry(1, 99).log_id)));
}
