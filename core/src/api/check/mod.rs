//! Verifying and repairing the data folder of a broker that is not running.
//!
//! Both do the same work. [`verify`] only keeps its changes in memory, so its findings are what [`repair`] will do.

mod catalog;
mod messages;

use std::fs::File;
use std::io;
use std::path::Path;

use self::catalog::Catalog;
use crate::shard::{CATALOG, Command};
use crate::store::{Folder, Repair, Root};
use crate::types::inspect::MessagePosition;
use crate::types::shard_id::ShardId;
use crate::types::time::Clock;

/// Where messages go whose queue is no longer known.
pub const RECOVERY_VHOST: &str = "recovered";

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Findings {
    /// What is intact.
    pub queues: u64,
    pub messages: u64,
    pub bytes: u64,
    /// Each file, from the data folder on, with what is wrong with it.
    pub damage: Vec<(String, String)>,
    pub losses: Vec<Loss>,
    /// Whether some of the log cannot be replayed. Nothing tells then which declarations, acknowledgements and damaged
    /// messages that part had.
    pub has_gap: bool,
    /// Whether the state of MQTT sessions, retained messages and the positions of groups may be gone with an index.
    pub has_lost_index: bool,
    /// Each with how many acknowledgements after a gap cannot be matched to their messages, which so come again.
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

/// Messages in a row that cannot be read.
#[derive(Debug)]
#[non_exhaustive]
pub struct Loss {
    pub holder: Holder,
    pub first: MessagePosition,
    pub last: MessagePosition,
    pub messages: u64,
    /// Of their bodies.
    pub bytes: u64,
    /// When the first and the last arrived, in milliseconds since the Unix epoch.
    pub arrived: Option<(u64, u64)>,
    /// Why the first cannot be read.
    pub problem: String,
}

/// Reads every message and changes nothing. `acks` is told how many are read, and of how many. It blocks.
pub fn verify(data_dir: &Path, acks: &dyn Fn(u64, u64)) -> io::Result<Findings> {
    run(Root::for_check(data_dir, false)?, acks)
}

/// Gives up what cannot be read, so that a broker can start and all its queues can run.
pub fn repair(data_dir: &Path, acks: &dyn Fn(u64, u64)) -> io::Result<Findings> {
    run(Root::for_check(data_dir, true)?, acks)
}

fn run((_lock, folders): (File, Vec<Folder>), acks: &dyn Fn(u64, u64)) -> io::Result<Findings> {
    let (mut findings, now) = (Findings::default(), Clock::system().read());
    let mut shards = folders
        .into_iter()
        .zip(0..)
        .map(|(folder, number)| Repair::open(folder, ShardId(number), now))
        .collect::<io::Result<Vec<_>>>()?;
    for (number, shard) in shards.iter().enumerate() {
        let path = |name: &str| format!("{}/{name}", Root::shard_name(number));
        findings.damage.extend(shard.damage.iter().map(|(name, problem)| (path(name), problem.clone())));
        findings.has_gap |= shard.gaps.has_gap;
        findings.has_lost_index |= shard.gaps.has_gap && shard.has_new_index;
    }
    let mut catalog = Catalog::read(shards[0].catalog()?, &mut findings);
    if let Some(number) = catalog.highest_shard.filter(|&number| number.index() >= shards.len()) {
        let name = Root::shard_name(shards.len().min(number.index()));
        let problem =
            format!("{name} is missing: restore it, or give up all its messages by making it as an empty folder");
        return Err(io::Error::new(io::ErrorKind::NotFound, problem));
    }
    if findings.has_gap || !findings.changes.is_empty() {
        catalog.adopt_orphans(&mut shards, &mut findings);
        catalog.repair_streams(&mut shards);
        catalog.drop_dangling(&mut findings);
    }
    messages::read_all(&mut shards, &catalog, &mut findings, acks);
    if !findings.is_sound() {
        catalog.edits.into_iter().for_each(|(key, value)| shards[0].shard.apply(CATALOG, Command::Row { key, value }));
        // The first goes first: a start drops any queue that its catalog does not know.
        shards.into_iter().try_for_each(Repair::commit)?;
    }
    Ok(findings)
}
