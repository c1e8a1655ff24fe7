//! `crossdock trace` shows every event of a queue's messages, and `crossdock tail` only their arrival.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::Result;
use clap::{Args, value_parser};
use serde_json::{Value as Json, json};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

use crate::api::{escape, is_not_found, route};
use crate::output::{JsonExt, escape_line, now, plural, print, print_note, timestamp};
use crate::{Api, Format, Vhost, message, name};

/// The broker ends a trace that is not read for this long, which cleans up after a killed command.
const TRACE_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const PAGE_SIZE: usize = 1000;

#[derive(Args)]
struct Watch {
    /// A queue, stream or topic
    #[arg(required_unless_present = "pattern", value_parser = name)]
    queue: Option<String>,

    /// Every queue whose name matches this regular expression
    #[arg(long, short, value_name = "REGEX", conflicts_with = "queue", value_parser = name)]
    pattern: Option<String>,

    /// Stop after this many lines [default: at Ctrl-C]
    #[arg(long, short = 'n', value_name = "N", value_parser = value_parser!(u64).range(1..))]
    limit: Option<u64>,

    /// Stop after this long, such as 30s
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,

    #[command(flatten)]
    vhost: Vhost,
}

#[derive(Args)]
pub struct Tail {
    #[command(flatten)]
    watch: Watch,
}

#[derive(Args)]
pub struct Trace {
    #[command(flatten)]
    watch: Watch,
}

impl Tail {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        const BODY_BYTES: usize = 16 << 10;
        let line = |event: &Json| {
            let queue = if self.watch.pattern.is_some() { event.text("queue") } else { "" };
            words([queue, event.text("routing_key"), &message::preview(event, BODY_BYTES)])
        };
        self.watch.follow(api, format, BODY_BYTES, |event| event["event"] == "published", line)
    }
}

impl Trace {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        const BODY_BYTES: usize = 128;
        let mut width = 0;
        let line = |event: &Json| {
            let message = format!("{} {}", event.text("queue"), event["position"].as_str().unwrap_or("-"));
            width = message.chars().count().max(width);
            let message = format!("{message:width$}");
            let kind = format!("{:13}", event.text("event"));
            let labelled =
                |label, field| event[field].as_str().map(|text| format!("{label}={text}")).unwrap_or_default();
            let id = labelled("id", "message_id");
            let key = labelled("key", "routing_key");
            let body = message::preview(event, BODY_BYTES);
            words([&message, &kind, event.text("detail"), &labelled("group", "group"), &id, &key, &body])
        };
        self.watch.follow(api, format, BODY_BYTES, |_| true, line)
    }
}

fn words<const N: usize>(all: [&str; N]) -> String {
    escape_line(all.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join("  ").trim_end())
}

impl Watch {
    fn follow(
        &self,
        api: &Api,
        format: Format,
        body_bytes: usize,
        is_shown: impl Fn(&Json) -> bool,
        mut line: impl FnMut(&Json) -> String,
    ) -> Result<()> {
        let vhost = &self.vhost.name;
        let interrupted = catch_signals()?;
        if let Some(queue) = &self.queue {
            let found = api.get(&route!("queues/{}/{}?columns=name", vhost, queue));
            found.map_err(|error| api.suggest(error, "queues", vhost, queue))?;
        }
        let mut settings = json!({ "seconds": TRACE_IDLE_TIMEOUT.as_secs(), "truncate": body_bytes });
        settings[if self.queue.is_some() { "queue" } else { "pattern" }] =
            json!(self.queue.as_ref().or(self.pattern.as_ref()));
        let route = route!("traces/{}/cli-{}-{}", vhost, process::id(), now());
        let mut trace = ActiveTrace::start(api, route, settings)?;
        print_note("Watching. Press Ctrl-C to stop.");
        let started = Instant::now();
        let mut left = self.limit.unwrap_or(u64::MAX);
        loop {
            // Checked before the last poll, so that every event that came in time is shown.
            let is_over =
                interrupted.load(Ordering::Relaxed) || self.duration.is_some_and(|most| started.elapsed() > most);
            let page = trace.poll()?;
            if page.number("missed") > 0 {
                print_note(format_args!("({} came too fast to be shown)", plural(page.number("missed"), "event")));
            }
            for event in page["events"].rows().iter().filter(|event| is_shown(event)) {
                match format {
                    Format::Json => print(event)?,
                    Format::Text => print(format_args!("{}  {}", timestamp(event.number("time")), line(event)))?,
                }
                left -= 1;
                if left == 0 {
                    return Ok(());
                }
            }
            if is_over {
                return Ok(());
            }
            if page["events"].rows().len() < PAGE_SIZE {
                thread::sleep(POLL_INTERVAL);
            }
        }
    }
}

/// The first signal sets the flag, and a second ends the process, in case the broker does not answer.
fn catch_signals() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        flag::register_conditional_shutdown(signal, 1, interrupted.clone())?;
        flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}

/// A trace in the broker, which is switched off when this is dropped.
struct ActiveTrace<'a> {
    api: &'a Api,
    route: String,
    settings: Json,
    last_read: Instant,
    cursor: String,
}

impl<'a> ActiveTrace<'a> {
    fn start(api: &'a Api, route: String, settings: Json) -> Result<Self> {
        api.put(&route, &settings)?;
        Ok(Self { api, route, settings, last_read: Instant::now(), cursor: String::new() })
    }

    fn poll(&mut self) -> Result<Json> {
        let asked = Instant::now();
        let page = match self.api.get(&format!("{}/events?limit={PAGE_SIZE}{}", self.route, self.cursor)) {
            // The trace has expired while a pager or Ctrl-Z held this process up. Any other 404 means that somebody
            // stopped it.
            Err(error) if is_not_found(&error) && self.last_read.elapsed() >= TRACE_IDLE_TIMEOUT => {
                print_note("(the output was held up, so events are missing here)");
                self.api.put(&self.route, &self.settings)?;
                Json::Null
            }
            page => page?,
        };
        self.cursor = page["next"].as_str().map(|next| format!("&after={}", escape(&next))).unwrap_or_default();
        self.last_read = asked;
        Ok(page)
    }
}

impl Drop for ActiveTrace<'_> {
    fn drop(&mut self) {
        let _ = self.api.delete(&self.route);
    }
}
