//! Waiting for a node, and stopping it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Command;
use super::call::{Call, number};
use crate::actions::broker;
use crate::output::JsonExt;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const DEFAULT_TIMEOUT_SECONDS: u64 = 300;

/// How long a broker that was started a moment ago gets to lock its folder. RabbitMQ's tools take as long to start.
const LAUNCH_TIME: Duration = Duration::from_secs(2);

pub(super) const COMMANDS: &[Command] = &[
    Command("await_startup [--no-progress-bar]", |call| await_startup(call, LAUNCH_TIME)),
    // The data folder tells which broker is meant, so no pid is needed.
    Command("wait [pid-file] [--pid=PID]", |call| {
        await_startup(call, if call.flags.has("timeout") { Duration::MAX } else { Duration::from_secs(10) })
    }),
    Command("start_app", |call| await_startup(call, LAUNCH_TIME)),
    Command("is_booting", is_booting),
    Command("await_online_nodes <count>", await_online_nodes),
    Command("await_online_quorum_plus_one", await_spare_replicas),
    Command("stop [pid-file] [--idempotent]", stop),
    Command("shutdown [--wait] [--no-wait]", stop),
];

/// Whether a broker holds the folder's lock. Trying the lock could make a broker that is just starting fail.
fn is_locked(call: &Call) -> bool {
    let Ok(folder) = fs::metadata(&call.folder) else { return false };
    let inode = format!(":{} ", folder.ino());
    fs::read_to_string("/proc/locks")
        .is_ok_and(|locks| locks.lines().any(|it| it.contains("FLOCK") && it.contains(&inode)))
}

fn wait_until(call: &Call, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    call.limit_time(Some(DEFAULT_TIMEOUT_SECONDS))?;
    while !is_done()? {
        sleep(RETRY_INTERVAL);
    }
    Ok(())
}

/// Fails if no broker has the folder after `launch_time`.
fn await_startup(call: &Call, launch_time: Duration) -> Result<()> {
    let started = Instant::now();
    wait_until(call, || match broker::check(&call.api, "is-in-service") {
        Err(_) if started.elapsed() < launch_time || is_locked(call) => Ok(false),
        outcome => outcome.map(|()| true),
    })
}

fn is_booting(call: &Call) -> Result<()> {
    match call.node() {
        Err(_) if is_locked(call) => call.passed("RabbitMQ on the node is booting"),
        node => call.passed(format_args!("RabbitMQ on node {} is fully booted", node?)),
    }
}

fn await_online_nodes(call: &Call) -> Result<()> {
    let count: usize = number("the count", call.word(0))?;
    call.banner(format_args!("Will wait for at least {count} nodes to join the cluster"))?;
    let running = || Ok(call.api.get("nodes")?.rows().iter().filter(|node| node["running"] == true).count());
    wait_until(call, || running().map(|running| running >= count))
}

fn await_spare_replicas(call: &Call) -> Result<()> {
    call.banner("Will wait until no queue needs this node for its majority")?;
    wait_until(call, || call.node().map(|_| broker::check(&call.api, "node-is-quorum-critical").is_ok()))
}

fn stop(call: &Call) -> Result<()> {
    call.banner("Stopping and halting the node")?;
    if let Err(error) = call.apply(broker::stop()) {
        ensure!(call.flags.has("idempotent") && !is_locked(call), error);
    }
    wait_until(call, || Ok(call.flags.has("no-wait") || !is_locked(call)))
}
