//! A broker process and its data folder.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::LazyLock;
use std::thread;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::{Ended, Process};
use crate::programs::command;
use crate::waiting::eventually;

/// The listener flags that this build has. Each goes on port 0, or parallel tests would meet on its default port.
static LISTENERS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let help = Process::spawn(command("crossdock").args(["serve", "--help"])).wait().output;
    let listed = |flag: &&str| help.split_whitespace().any(|word| word == *flag);
    ["--amqp", "--mqtt", "--stomp", "--http", "--grpc", "--rocketmq", "--stream"].into_iter().filter(listed).collect()
});

/// What a test adds to the broker's command line and environment.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    flags: Vec<String>,
    variables: Vec<(String, String)>,
}

impl Settings {
    /// Adds `name value` after `serve`. A listener's flag replaces the one that the harness would pass.
    pub fn flag(mut self, name: &str, value: impl ToString) -> Self {
        self.flags.extend([name.to_owned(), value.to_string()]);
        self
    }

    /// Sets a variable such as `CROSSDOCK_SECTION__KEY`.
    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.push((name.to_owned(), value.to_string()));
        self
    }
}

/// Dropping it kills the process, and fails the test if the broker panicked or ended unasked.
pub struct Broker {
    /// A change takes effect at the next start.
    pub settings: Settings,
    process: Option<Process>,
    earlier_logs: String,
    data_dir: TempDir,
}

impl Broker {
    pub fn start() -> Self {
        Self::start_with(Settings::default())
    }

    pub fn start_with(settings: Settings) -> Self {
        let mut broker = Self::stopped(settings);
        broker.resume();
        broker
    }

    /// A broker with an empty data folder that has not run yet.
    pub fn stopped(settings: Settings) -> Self {
        Self { settings, process: None, earlier_logs: String::new(), data_dir: TempDir::new().expect("a data folder") }
    }

    /// Starts on the same data folder and waits until it listens. The ports are new each time.
    pub fn resume(&mut self) {
        self.launch();
        self.await_listeners();
    }

    /// Starts without waiting.
    pub fn launch(&mut self) {
        assert!(self.process.is_none(), "the broker is already running");
        self.process = Some(self.spawn());
    }

    pub(crate) fn await_listeners(&mut self) {
        let process = self.process.as_mut().expect("a running broker");
        eventually("the broker to listen", || {
            assert_eq!(process.status(), None, "the broker ended while starting");
            listener_address(&process.output(), "amqp") // bound last
        });
    }

    /// Starts one more process on the same data folder, for a test that expects it to give up.
    #[track_caller]
    pub fn failed_start(&self) -> Ended {
        let ended = self.spawn().wait();
        assert!(!ended.status.success() && !ended.output.contains("panicked at"), "not a clean refusal: {ended:?}");
        ended
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&mut self) {
        self.stop(Signal::KILL);
    }

    /// Sends SIGSTOP. Its ports stay open, but nothing answers on them.
    pub fn freeze(&mut self) {
        self.process.as_mut().expect("a running broker").signal(Signal::STOP);
    }

    /// Sends SIGHUP.
    pub fn hang_up(&mut self) {
        self.process.as_mut().expect("a running broker").signal(Signal::HUP);
    }

    /// Sends SIGTERM and waits for the end.
    pub fn terminate(&mut self) -> Ended {
        self.stop(Signal::TERM)
    }

    /// SIGKILL, then a start on the same data.
    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.resume();
    }

    /// SIGTERM, which must end in success, then a start on the same data.
    pub fn restart(&mut self) {
        let status = self.terminate().status;
        assert!(status.success(), "the broker stopped with {status}");
        self.resume();
    }

    /// Where the running broker listens for `protocol`, such as `"amqp"` or `"http"`.
    #[track_caller]
    pub fn address(&self, protocol: &str) -> SocketAddr {
        let log = self.process.as_ref().expect("a running broker").output();
        listener_address(&log, protocol).unwrap_or_else(|| panic!("the broker has no {protocol} listener"))
    }

    pub fn amqp_url(&self) -> String {
        format!("amqp://{}", self.address("amqp"))
    }

    /// Waits for one line of the log that has all of these.
    #[track_caller]
    pub fn await_log(&self, words: &[&str]) {
        let has_line = || self.log().lines().any(|line| words.iter().all(|word| line.contains(word)));
        crate::eventually(&format!("a line in the log with {words:?}"), || has_line().then_some(()));
    }

    pub fn data_dir(&self) -> &Path {
        self.data_dir.path()
    }

    /// Everything logged so far, over all restarts.
    pub fn log(&self) -> String {
        self.earlier_logs.clone() + &self.process.as_ref().map(Process::output).unwrap_or_default()
    }

    fn spawn(&self) -> Process {
        let Settings { flags, variables } = &self.settings;
        let mut serve = command("crossdock");
        serve.arg("serve").arg("--data-dir").arg(self.data_dir());
        for listener in LISTENERS.iter().filter(|listener| !flags.iter().any(|flag| flag == *listener)) {
            serve.args([listener, "127.0.0.1:0"]);
        }
        Process::spawn(serve.args(flags).envs(variables.iter().cloned()))
    }

    fn stop(&mut self, signal: Signal) -> Ended {
        let running = self.process.as_mut().expect("a running broker");
        assert_eq!(running.status(), None, "the broker had already ended");
        running.signal(signal);
        let ended = self.process.take().expect("a running broker").wait();
        self.earlier_logs += &ended.output;
        ended
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let status = self.process.as_mut().and_then(Process::status);
        let log = self.log();
        if thread::panicking() {
            eprintln!("The broker's log:\n{log}");
        } else {
            assert!(!log.contains("panicked at"), "the broker panicked:\n{log}");
            assert_eq!(status, None, "the broker ended unasked:\n{log}");
        }
    }
}

fn listener_address(log: &str, protocol: &str) -> Option<SocketAddr> {
    let (_, rest) = log.split_once(&format!("listening protocol={protocol} address="))?;
    // Without white space after it, the port may be only half written.
    rest.split_once(char::is_whitespace)?.0.parse().ok()
}
