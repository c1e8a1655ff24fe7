//! Resource usage of a node's process. Most of it needs `/proc`.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use super::BrokerState;
use super::rpc::{RpcContext, ShardRpc};
use crate::types::budget::MemoryUse;
use crate::types::error::Result;

/// The unit of CPU time in `/proc` (`USER_HZ`), whatever the kernel's own tick rate is.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProcessReport {
    pub id: u32,
    pub uptime: Duration,
    pub processors: usize,
    pub cpu_seconds: Option<f64>,
    pub tasks: usize,
    /// Tasks that wait for a worker.
    pub queued_tasks: usize,
    pub resident_bytes: Option<u64>,
    pub machine_bytes: Option<u64>,
    pub memory_limit: u64,
    /// What counts against that limit, in the order of [`MemoryUse::ALL`].
    pub memory_uses: Vec<u64>,
    pub memory_is_short: bool,
    /// Open file descriptors, including sockets.
    pub open_files: Option<u64>,
    pub max_files: Option<u64>,
    /// Clients' connections of every protocol but HTTP.
    pub connections: usize,
    pub disk_free: u64,
    pub disk_free_floor: u64,
    /// Whether this node's own disk is low. Another node's blocks its publishers too.
    pub disk_is_low: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DescribeProcess;

impl ShardRpc for DescribeProcess {
    type Response = ProcessReport;

    async fn run(self, at: RpcContext) -> Result<ProcessReport> {
        let shared = at.shared.clone();
        at.run_blocking(move |_, _| Ok(shared.describe_process())).await
    }
}

impl BrokerState {
    pub(crate) fn describe_process(&self) -> ProcessReport {
        let runtime = tokio::runtime::Handle::try_current().ok().map(|runtime| runtime.metrics());
        let health = &self.environment.health;
        let budget = &self.environment.budget;
        ProcessReport {
            id: std::process::id(),
            uptime: self.admin.started.0.elapsed(),
            processors: std::thread::available_parallelism().map_or(1, usize::from),
            cpu_seconds: cpu_seconds(),
            tasks: runtime.as_ref().map_or(0, |runtime| runtime.num_alive_tasks()),
            queued_tasks: runtime.map_or(0, |runtime| runtime.global_queue_depth()),
            resident_bytes: read_size_in_bytes("/proc/self/status", "VmRSS:"),
            machine_bytes: read_size_in_bytes("/proc/meminfo", "MemTotal:"),
            memory_limit: budget.limit() as u64,
            memory_uses: MemoryUse::ALL.map(|usage| budget.used_for(usage) as u64).into(),
            memory_is_short: budget.has_alarm(),
            open_files: fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as u64),
            max_files: getrlimit(Resource::Nofile).current,
            connections: self.sessions.all().iter().filter(|session| session.is_listed()).count(),
            disk_free: health.free_bytes.load(Relaxed),
            disk_free_floor: self.options.disk_free_floor,
            disk_is_low: health.own_disk_is_low(),
        }
    }
}

/// When the broker started, on the monotonic clock.
pub(super) struct Started(std::time::Instant);

impl Default for Started {
    fn default() -> Self {
        Self(std::time::Instant::now())
    }
}

fn cpu_seconds() -> Option<f64> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    user_and_system.map(|ticks| Some(ticks.parse::<f64>().ok()? / TICKS_PER_SECOND)).sum()
}

fn read_size_in_bytes(path: &str, label: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    let number = text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?;
    number.parse::<u64>().ok().map(|kilobytes| kilobytes << 10)
}
