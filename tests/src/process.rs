//! A child process that cannot outlive its test.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::waiting::poll;

/// How a program ended.
#[derive(Debug)]
pub struct Ended {
    pub status: ExitStatus,
    /// Standard output and standard error together.
    pub output: String,
}

pub(crate) struct Process {
    child: Child,
    /// A file, because a pipe that nobody reads would stall the child.
    output: NamedTempFile,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let output = NamedTempFile::new().expect("a file for the output");
        let sink = || output.as_file().try_clone().expect("a second handle to the output");
        let child = command.stdin(Stdio::null()).stdout(sink()).stderr(sink()).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")), output }
    }

    pub(crate) fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path()).expect("readable output")).into_owned()
    }

    pub(crate) fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the child's status")
    }

    /// Does nothing once the child has ended, when its id may belong to another process.
    pub(crate) fn signal(&mut self, signal: Signal) {
        if self.status().is_none() {
            kill_process(Pid::from_child(&self.child), signal).expect("a child that takes signals");
        }
    }

    #[track_caller]
    pub(crate) fn wait(mut self) -> Ended {
        let Some(status) = poll(|| self.status()) else { panic!("the program did not exit:\n{}", self.output()) };
        Ended { status, output: self.output() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
