//! How much memory the process may use.

use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit, setrlimit};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// Assumed where the system does not say how much memory it has.
const UNKNOWN_MEMORY: u64 = 2 << 30;

pub(super) fn available_memory() -> usize {
    static OF_SYSTEM: LazyLock<u64> = LazyLock::new(|| of_system().unwrap_or(UNKNOWN_MEMORY));
    let limits = [Resource::Data, Resource::As].map(|resource| getrlimit(resource).current);
    usize::try_from(limits.into_iter().flatten().fold(*OF_SYSTEM, u64::min)).unwrap_or(usize::MAX)
}

/// The machine's memory, or the limit of a control group if that is lower.
fn of_system() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let machine = Some(system.total_memory()).filter(|&bytes| bytes > 0)?;
    let own_group = sysinfo::get_current_pid().ok().and_then(|id| {
        // Looking at a process makes sysinfo raise the limit on open files, which is the program's to set.
        let open_files = getrlimit(Resource::Nofile);
        let nothing = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, nothing);
        let _ = setrlimit(Resource::Nofile, open_files);
        system.process(id)?.cgroup_limits()
    });
    Some([own_group, system.cgroup_limits()].into_iter().flatten().map(|it| it.total_memory).fold(machine, u64::min))
}
