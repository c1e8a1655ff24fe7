//! Starting the broker under test, and reading its memory, CPU time and open files from `/proc`.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::amqp::Connection;

/// A broker on a data folder of its own.
pub(crate) struct Server {
    binary: String,
    folder: TempDir,
    process: Child,
    addresses: Addresses,
}

/// The listeners' addresses, by protocol.
type Addresses = HashMap<String, String>;

/// Pins the calling thread, and the threads and processes that it starts, to these cores.
pub(crate) fn use_cores(list: &str) {
    let pinned = Command::new("taskset").args(["-cp", list, &std::process::id().to_string()]).output();
    assert!(pinned.is_ok_and(|pinned| pinned.status.success()), "this needs taskset and two cores");
}

impl Server {
    pub(crate) fn start(binary: &str) -> Self {
        Self::start_by(binary, Command::new(binary))
    }

    /// The broker gets core 0, and the calling thread and those that it starts get core 1.
    pub(crate) fn start_on_one_core(binary: &str) -> Self {
        use_cores("1");
        let mut command = Command::new("taskset");
        command.args(["-c", "0", binary]);
        Self::start_by(binary, command)
    }

    fn start_by(binary: &str, command: Command) -> Self {
        // Beside the binary, since the usual place for temporary files may be in memory.
        let folder = TempDir::new_in(std::path::Path::new(binary).parent().unwrap()).unwrap();
        let (process, addresses) = spawn(binary, command, &folder);
        Self { binary: binary.to_owned(), folder, process, addresses }
    }

    pub(crate) fn connect(&self) -> Connection {
        Connection::open(&self.addresses["amqp"])
    }

    pub(crate) fn address(&self, protocol: &str) -> &str {
        &self.addresses[protocol]
    }

    /// Returns the time from the start of the new process until it has delivered a message from `queue`.
    pub(crate) fn kill_and_restart(&mut self, queue: &str) -> Duration {
        self.kill();
        let started = Instant::now();
        (self.process, self.addresses) = spawn(&self.binary, Command::new(&self.binary), &self.folder);
        let mut connection = self.connect();
        connection.consume(queue, 1);
        connection.delivery();
        started.elapsed()
    }

    /// The peak of all resident memory, in MB. The store maps no files, so nearly all of it is anonymous.
    pub(crate) fn peak_memory(&self) -> u64 {
        self.memory("VmHWM") / 1_000_000
    }

    /// A line of the process's status, in bytes.
    pub(crate) fn memory(&self, name: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(name)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024
    }

    pub(crate) fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.process.id())).unwrap().count()
    }

    /// Every file in the broker's data folder.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        fn within(path: PathBuf) -> Vec<PathBuf> {
            let Ok(entries) = std::fs::read_dir(&path) else { return vec![path] };
            entries.flatten().flat_map(|entry| within(entry.path())).collect()
        }
        within(self.folder.path().to_owned())
    }

    /// The CPU time of all the broker's threads.
    pub(crate) fn cpu_time(&self) -> Duration {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap().flatten();
        let stats = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
        Duration::from_nanos(stats.map(|stat| stat.split(' ').next().unwrap().parse::<u64>().unwrap()).sum())
    }

    fn kill(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(binary: &str, mut command: Command, folder: &TempDir) -> (Child, Addresses) {
    let usage = String::from_utf8(Command::new(binary).args(["serve", "--help"]).output().unwrap().stdout).unwrap();
    let listeners =
        ["--amqp", "--mqtt", "--stomp", "--grpc", "--http", "--stream"].into_iter().filter(|flag| usage.contains(flag));
    command.args(["serve", "--data-dir"]).arg(folder.path()).args(listeners.flat_map(|flag| [flag, "127.0.0.1:0"]));
    let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
    let mut addresses = Addresses::new();
    while !addresses.contains_key("amqp") {
        let line = log.next().expect("the broker did not start");
        let listener = line.split_once("listening protocol=").and_then(|(_, rest)| rest.split_once(" address="));
        addresses.extend(listener.map(|(protocol, address)| (protocol.to_owned(), address.trim().to_owned())));
    }
    std::thread::spawn(|| {
        for line in log.filter(|line| !line.contains("INFO")) {
            eprintln!("{line}");
        }
    });
    (process, addresses)
}
