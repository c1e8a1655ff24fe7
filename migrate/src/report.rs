//! What a run has to say: its progress, and at the end all that it has left behind.

use std::fmt::Display;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use crossdock_cli::{count, escape_line, plural, print, print_note, progress};
use indicatif::ProgressBar;

/// Without a terminal, progress is a line at this interval.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// What cannot be moved, each with its name and the reason.
#[derive(Default)]
pub(crate) struct LeftBehind(Vec<String>);

impl LeftBehind {
    pub(crate) fn add(&mut self, what: impl Display) {
        self.0.push(escape_line(&what.to_string().replace('\n', " ")));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Names it all, and fails if there is anything.
    pub(crate) fn finish(self, is_dry_run: bool) -> Result<()> {
        let (label, verb) = if is_dry_run { ("Cannot move", "cannot be") } else { ("Not moved", "could not be") };
        self.0.iter().try_for_each(|line| print(format_args!("{label}: {line}")))?;
        ensure!(
            self.is_empty(),
            "{} {verb} moved. Nothing of that is taken from the source",
            plural(self.0.len() as u64, "item")
        );
        Ok(())
    }
}

/// Counts messages, from any thread.
pub(crate) struct Progress {
    bar: ProgressBar,
    logged: Mutex<Instant>,
}

impl Progress {
    /// The total is an estimate.
    pub(crate) fn new(total: Option<u64>) -> Self {
        Self { bar: progress("moving messages", total), logged: Mutex::new(Instant::now()) }
    }

    pub(crate) fn add(&self, messages: usize) {
        self.bar.inc(messages as u64);
        let done = self.bar.position();
        let of = self.bar.length().filter(|&total| total >= done).map(|total| format!(" of about {}", count(total)));
        let text = format!("{}{} messages", count(done), of.unwrap_or_default());
        if !self.bar.is_hidden() {
            self.bar.set_message(text);
        } else if let Ok(mut logged) = self.logged.try_lock()
            && logged.elapsed() >= LOG_INTERVAL
        {
            *logged = Instant::now();
            print_note(text);
        }
    }
}
