//! What the system says about this process. Without `/proc` it says little.

use std::fs;

use rustix::process::{Resource, getrlimit};

/// Linux reports processor time in these, whatever its own clock does.
const TICKS_PER_SECOND: f64 = 100.0;

pub(crate) fn resident_bytes() -> Option<u64> {
    kilobytes_in("/proc/self/status", "VmRSS:")
}

pub(crate) fn machine_bytes() -> Option<u64> {
    kilobytes_in("/proc/meminfo", "MemTotal:")
}

pub(crate) fn open_files() -> Option<u64> {
    fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as u64)
}

pub(crate) fn max_files() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

pub(super) fn cpu_seconds() -> Option<f64> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    user_and_system.map(|ticks| Some(ticks.parse::<f64>().ok()? / TICKS_PER_SECOND)).sum()
}

fn kilobytes_in(path: &str, label: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    let figure = text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?;
    figure.parse::<u64>().ok().map(|kilobytes| kilobytes << 10)
}
