//! The `crossdock` commands that end by themselves, or at Ctrl-C.

use std::fs;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::programs::command;
use crate::{Broker, eventually};

pub struct CommandLine {
    command: Command,
    input: Vec<u8>,
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl CommandLine {
    pub fn new(arguments: &[&str]) -> Self {
        let mut command = command("crossdock");
        command.args(arguments);
        Self { command, input: Vec::new() }
    }

    /// Aimed at `broker`, as `guest`.
    pub fn at(broker: &Broker, arguments: &[&str]) -> Self {
        Self::new(arguments).env("CROSSDOCK_URL", format!("http://{}", broker.address("http")))
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.command.env(name, value.to_string());
        self
    }

    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    pub fn start(mut self) -> Running {
        let folder = TempDir::new().expect("a folder for the output");
        let [input, stdout, stderr] = ["in", "out", "err"].map(|name| folder.path().join(name));
        fs::write(&input, self.input).expect("a file for the input");
        let sink = |path| Stdio::from(fs::File::create(path).expect("a file for the output"));
        self.command.stdin(fs::File::open(input).expect("the input")).stdout(sink(stdout)).stderr(sink(stderr));
        Running { child: self.command.spawn().expect("a program that runs"), folder }
    }

    /// Its standard output.
    #[track_caller]
    pub fn succeed(self) -> String {
        self.start().succeed()
    }

    /// Its standard error, after a failure that is not a panic.
    #[track_caller]
    pub fn fail(self) -> String {
        let outcome = self.start().wait();
        assert!(matches!(outcome.code, Some(1 | 2)), "not a clean failure: {outcome:?}");
        outcome.stderr
    }
}

/// Dropping it kills the process.
pub struct Running {
    child: Child,
    folder: TempDir,
}

impl Running {
    pub fn so_far(&self) -> Outcome {
        let read = |name| fs::read(self.folder.path().join(name)).expect("readable output");
        Outcome { code: None, stdout: read("out"), stderr: String::from_utf8_lossy(&read("err")).into_owned() }
    }

    pub fn interrupt(self) -> Self {
        kill_process(Pid::from_child(&self.child), Signal::INT).expect("a child that takes signals");
        self
    }

    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        let status = eventually("the command to end", || self.child.try_wait().expect("the child's status"));
        Outcome { code: status.code(), ..self.so_far() }
    }

    /// Its standard output.
    #[track_caller]
    pub fn succeed(self) -> String {
        let outcome = self.wait();
        assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
        String::from_utf8(outcome.stdout).expect("text")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
