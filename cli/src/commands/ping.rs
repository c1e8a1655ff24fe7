//! `crossdock ping`: whether the broker serves clients.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::actions::broker;
use crate::output::progress;
use crate::{Api, Format};

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
#[command(after_help = "It needs no login. The exit status is 1 unless the broker serves clients.")]
pub struct Ping {
    /// Keep trying for this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    /// How long one answer may take
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl Ping {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let started = Instant::now();
        let bar = progress("waiting for the broker", None);
        let took = loop {
            let asked = Instant::now();
            match broker::ping(api, self.timeout) {
                Ok(()) => break asked.elapsed().as_millis() as u64,
                Err(_) if self.wait.is_some_and(|wait| started.elapsed() < wait) => sleep(RETRY_INTERVAL),
                Err(error) => return Err(error),
            }
        };
        drop(bar);
        format.done(&json!({ "url": api.url(), "ms": took }), format_args!("{} serves clients ({took} ms).", api.url()))
    }
}
