//! Verifies and repairs the data folder of a broker that is not running.
//!
//! Both do the same work. [`verify`] only keeps its changes in memory, so its findings are what [`repair`] will do.

mod catalog;
mod messages;

use std::fs::File;
use std::io;
use std::path::Path;

use self::catalog::Catalog;
use crate::shard::{CATALOG, Command};
use crate::store::{DataDir, Folder, Repair};
use crate::types::inspect::MessagePosition;
use crate::types::shard_id::ShardId;
use crate::types::time::Clock;

/// The vhost for recovered messages whose queue is no longer known.
pub const RECOVERY_VHOST: &str = "recovered";

/// What a check found, and what a repair does about it.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Findings {
    /// How many queues there are.
    pub queues: u64,
    /// How many messages are intact.
    pub messages: u64,
    /// The size of the intact messages' bodies.
    pub bytes: u64,
    /// Each damaged file, by its path within the data folder, with what is wrong with it.
    pub damage: Vec<(String, String)>,
    pub losses: Vec<Loss>,
    /// Whether part of the log cannot be replayed. It is then unknown which declarations, acknowledgements and damaged
    /// messages that part held.
    pub has_gap: bool,
    /// Whether an index was lost, and with it perhaps MQTT sessions, retained messages and the positions of groups.
    pub has_lost_index: bool,
    /// Queues with acknowledgements after a gap that cannot be matched to messages, each with their number. Those
    /// messages are delivered again.
    pub returning: Vec<(Holder, u64)>,
    /// Queues in [`RECOVERY_VHOST`], each with its number of messages.
    pub recovered: Vec<(String, u64)>,
    /// What had to be changed in the topology, in words.
    pub changes: Vec<String>,
}

impl Findings {
    pub fn is_sound(&self) -> bool {
        self.damage.is_empty() && self.losses.is_empty() && !self.has_gap
    }
}

/// A queue, or a delayed exchange.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    pub vhost: String,
    pub name: String,
    pub is_exchange: bool,
}

/// Consecutive messages that cannot be read.
#[derive(Debug)]
#[non_exhaustive]
pub struct Loss {
    pub holder: Holder,
    pub first: MessagePosition,
    pub last: MessagePosition,
    pub messages: u64,
    /// The total size of their bodies.
    pub bytes: u64,
    /// When the first and the last arrived, in milliseconds since the Unix epoch.
    pub arrived: Option<(u64, u64)>,
    /// Why the first cannot be read.
    pub problem: String,
}

/// Reads every message and changes nothing. `progress` is given the number of messages read and their total. Blocks.
pub fn verify(data_dir: &Path, progress: &dyn Fn(u64, u64)) -> io::Result<Findings> {
    run(DataDir::for_check(data_dir, false)?, progress)
}

/// Drops what cannot be read, so that a broker can start and all its queues can run.
pub fn repair(data_dir: &Path, progress: &dyn Fn(u64, u64)) -> io::Result<Findings> {
    run(DataDir::for_check(data_dir, true)?, progress)
}

fn run((_lock, folders): (File, Vec<Folder>), progress: &dyn Fn(u64, u64)) -> io::Result<Findings> {
    let mut findings = Findings::default();
    let now = Clock::system().read();
    let mut shards = folders
        .into_iter()
        .zip(0..)
        .map(|(folder, number)| Repair::open(folder, ShardId(number), now))
        .collect::<io::Result<Vec<_>>>()?;
    for (number, shard) in shards.iter().enumerate() {
        let path = |name: &str| format!("{}/{name}", DataDir::shard_name(number));
        findings.damage.extend(shard.damage.iter().map(|(name, problem)| (path(name), problem.clone())));
        findings.has_gap |= shard.gaps.has_gap;
        findings.has_lost_index |= shard.gaps.has_gap && shard.has_new_index;
    }
    let mut catalog = Catalog::read(shards[0].catalog()?, &mut findings);
    if let Some(number) = catalog.highest_shard.filter(|&number| number.index() >= shards.len()) {
        let name = DataDir::shard_name(shards.len().min(number.index()));
        let problem =
            format!("{name} is missing: restore it, or give up all its messages by making it as an empty folder");
        return Err(io::Error::new(io::ErrorKind::NotFound, problem));
    }
    if findings.has_gap || !findings.changes.is_empty() {
        catalog.adopt_orphans(&mut shards, &mut findings);
        catalog.repair_streams(&mut shards);
        catalog.drop_dangling(&mut findings);
    }
    messages::read_all(&mut shards, &catalog, &mut findings, progress);
    if !findings.is_sound() {
        for (key, value) in catalog.edits {
            shards[0].shard.apply(CATALOG, Command::Row { key, value });
        }
        // Commit the first shard, with the catalog, first: a start drops any queue that the catalog does not know.
        shards.into_iter().try_for_each(Repair::commit)?;
    }
    Ok(findings)
}
