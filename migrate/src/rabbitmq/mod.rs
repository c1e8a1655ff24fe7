//! Moving from RabbitMQ: the definitions, then every backlog and stream, and then a check of what is left.
//!
//! The two brokers are all the state that there is, so a run that is killed needs nothing but another run.

mod amqp;
mod definitions;
mod queue;
mod source;
mod stream;
mod stream_reader;
mod workers;

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossdock_cli::{Api, JsonExt, escape_line, plural, print, print_note, progress};
use serde_json::Value as Json;

use self::definitions::Definitions;
use self::source::{QueueName, Source};
use self::workers::{Task, Workers};
use crate::Migrate;
use crate::address::Address;
use crate::report::{LeftBehind, Progress};

/// Messages arrive in queues that are done already, if only as other queues' dead letters.
const MAX_SWEEPS: usize = 3;

/// RabbitMQ renews its figures every 5 s, unless it is set otherwise.
const FIGURES_AGE: Duration = Duration::from_secs(6);

/// A queue or stream of the source, and what has become of it.
struct Queue {
    id: QueueName,
    kind: String,
    is_auto_delete: bool,
    /// Its limit in crossdock.
    max_length: Option<u64>,
    /// How many of its messages are known to fit, if crossdock limits its bytes.
    fitting: Option<u64>,
    /// Why its messages stay, if that is known beforehand. Then they are only counted.
    obstacle: Option<&'static str>,
    /// As last seen at the source.
    waiting: u64,
    /// Those that went back to the source after a failure.
    unstored: u64,
    moved: u64,
    offsets: u64,
    /// Why no connection could be had. That is tried again.
    unreached: Option<String>,
    problems: Vec<String>,
    is_done: bool,
}

impl Queue {
    fn is_stream(&self) -> bool {
        self.kind == "stream"
    }

    fn noun(&self) -> &'static str {
        match () {
            () if self.is_stream() => "stream",
            () if self.id.name.starts_with("mqtt-subscription-") => "MQTT session",
            () => "queue",
        }
    }

    fn report(&self, left: &mut LeftBehind, is_dry_run: bool) {
        let what = format!("{} {}", self.noun(), self.id);
        let messages = self.waiting + self.unstored;
        let stay =
            self.obstacle.or((!is_dry_run && !self.is_stream()).then_some("they keep coming: stop its publishers"));
        let stay = stay.filter(|_| messages > 0 && self.problems.is_empty() && self.unreached.is_none());
        for reason in self.problems.iter().chain(&self.unreached).map(String::as_str).chain(stay) {
            match messages {
                1.. if !self.is_stream() => {
                    left.add(format_args!("{} of {what}: {reason}", plural(messages, "message")))
                }
                _ => left.add(format_args!("{what}: {reason}")),
            }
        }
    }
}

pub(crate) fn run(from: Address, flags: &Migrate) -> Result<()> {
    let started = Instant::now();
    let (target, mut left) = (&flags.remote.connect()?, LeftBehind::default());
    let bar = progress("copying the definitions", None);
    let source = &Source::open(from, flags)?;
    source.require_other_than(target)?;
    // The queues are listed first, so that the definitions have them all.
    let listed = source.queues()?;
    let definitions = Definitions::check(source.api.get("definitions")?, target, &mut left)?;
    if !flags.dry_run {
        definitions.import(target)?;
    }
    drop(bar);
    let mut queues = plan(source, &listed, &definitions, target, flags.dry_run)?;
    let mark = &format!("{}{}", stream::MARK, definitions.cluster_id().unwrap_or(source.cluster_name()));
    let total = queues.iter().map(|queue| queue.waiting).sum();
    let workers = Workers { source, target, mark, progress: Progress::new(Some(total)) };

    if flags.dry_run {
        workers.sweep(&mut queues, Task::Count, true);
        drop(workers);
        definitions.print_differences(target)?;
    } else {
        let mut sweeps = (0..MAX_SWEEPS).map(|sweep| workers.sweep(&mut queues, Task::Move, sweep == 0) || sweep == 0);
        if sweeps.all(|has_moved| has_moved) {
            workers.sweep(&mut queues, Task::Count, false);
        }
        drop(workers);
        check_held(source, &queues, started, &mut left)?;
    }
    queues.iter().for_each(|queue| queue.report(&mut left, flags.dry_run));
    check_delayed(source, &mut left)?;
    print_summary(&queues, &definitions, flags.dry_run)?;
    if source.has_listener("mqtt") && !source.is_crossdock {
        print_note("RabbitMQ cannot list its retained MQTT messages. If it has any, publish them again.");
    }
    if !flags.dry_run {
        definitions.import_own_user(target, left.is_empty())?;
    }
    left.finish(flags.dry_run)
}

/// The source's queues, by vhost.
fn plan(
    source: &Source,
    listed: &Json,
    definitions: &Definitions,
    target: &Api,
    is_dry_run: bool,
) -> Result<Vec<Queue>> {
    let columns = "vhost,name,type,arguments,effective_policy_definition,message_bytes_ready";
    let present = target.get(&format!("queues?columns={columns}"))?;
    let present: BTreeMap<_, _> = present.rows().iter().map(|row| (QueueName::of(row), row)).collect();
    let queue = |row: &Json| {
        let id = QueueName::of(row);
        let ours = present.get(&id);
        let limit = |key: &str| {
            let limits = [&ours?["arguments"][format!("x-{key}")], &ours?["effective_policy_definition"][key]];
            limits.into_iter().filter_map(Json::as_u64).min()
        };
        let fitting = |limit: u64| {
            let room = limit.saturating_sub(ours?.number("message_bytes_ready"));
            let theirs = source.api.get(&format!("queues/{}", id.path())).ok()?;
            (theirs["message_bytes_ready"].as_u64()? <= room).then(|| theirs.number("messages_ready"))
        };
        let is_exclusive = row["exclusive"] == true;
        let obstacle = match ours {
            _ if is_exclusive => Some("it is exclusive to a connection"),
            _ if definitions.refused_queues.contains(&id) => Some("crossdock does not take its definition"),
            None if !is_dry_run => Some("crossdock has no such queue"),
            Some(ours) if (ours["type"] == "stream") != (row["type"] == "stream") => Some("it has another type here"),
            _ => None,
        };
        Queue {
            kind: row.text("type").to_owned(),
            is_auto_delete: row["auto_delete"] == true,
            max_length: limit("max-length"),
            fitting: limit("max-length-bytes").map(|limit| fitting(limit).unwrap_or(0)),
            obstacle,
            waiting: row.number("messages_ready"),
            unstored: 0,
            moved: 0,
            offsets: 0,
            unreached: None,
            problems: Vec::new(),
            // No other connection may so much as count its messages.
            is_done: is_exclusive,
            id,
        }
    };
    let mut queues: Vec<_> = listed.rows().iter().map(queue).collect();
    queues.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(queues)
}

/// Finds what AMQP does not count: messages that consumers hold, and those of exclusive and of new queues.
fn check_held(source: &Source, queues: &[Queue], started: Instant, left: &mut LeftBehind) -> Result<()> {
    let _bar = progress("checking what is left", None);
    let age = if source.is_crossdock { Duration::ZERO } else { FIGURES_AGE };
    sleep(age.saturating_sub(started.elapsed()));
    let known: BTreeMap<_, _> = queues.iter().map(|queue| (&queue.id, queue)).collect();
    let held = |row: &Json| {
        let (id, all) = (QueueName::of(row), row.number("messages"));
        let (messages, reason) = match known.get(&id) {
            Some(queue) if queue.is_stream() || !queue.problems.is_empty() => return None,
            Some(queue) if row["exclusive"] == true && queue.waiting > 0 => return None,
            _ if row["exclusive"] == true => (all, "it is exclusive to a connection"),
            Some(_) => (all.saturating_sub(row.number("messages_ready")), "consumers hold them: stop those"),
            None => (all, "it is newer than this run"),
        };
        (messages > 0).then(|| format!("{} of queue {id}: {reason}", plural(messages, "message")))
    };
    // The figures may still show what this run has held.
    let until = Instant::now() + 2 * FIGURES_AGE.min(age + Duration::from_millis(500));
    loop {
        let found: Vec<_> = source.queues()?.rows().iter().filter_map(held).collect();
        if found.is_empty() || Instant::now() >= until {
            found.iter().for_each(|line| left.add(line));
            return Ok(());
        }
        sleep(Duration::from_millis(500));
    }
}

fn check_delayed(source: &Source, left: &mut LeftBehind) -> Result<()> {
    for exchange in source.api.get("exchanges?columns=vhost,name,messages_delayed")?.rows() {
        if let waiting @ 1.. = exchange.number("messages_delayed") {
            let (messages, id) = (plural(waiting, "delayed message"), QueueName::of(exchange));
            left.add(format_args!("{messages} of exchange {id}: run it again once they are due"));
        }
    }
    Ok(())
}

fn print_summary(queues: &[Queue], definitions: &Definitions, is_dry_run: bool) -> Result<()> {
    let messages = |queue: &Queue| match is_dry_run {
        true if queue.obstacle.is_some() || queue.unreached.is_some() => 0,
        true => queue.waiting,
        false => queue.moved,
    };
    let [moved, copied] = if is_dry_run { ["Would move", "Would copy"] } else { ["Moved", "Copied"] };
    for queue in queues.iter().filter(|queue| messages(queue) > 0) {
        let verb = if queue.is_stream() { copied } else { moved };
        let most = if queue.is_stream() && is_dry_run { "up to " } else { "" };
        let line = format!("{verb} {most}{} of {} {}", plural(messages(queue), "message"), queue.noun(), queue.id);
        print(escape_line(&line))?;
    }
    let (streams, queues): (Vec<_>, Vec<_>) = queues.iter().partition(|queue| queue.is_stream());
    let total = |all: &[&Queue]| plural(all.iter().map(|queue| messages(queue)).sum(), "message");
    print(format_args!(
        "{moved} {} of {}. {copied} {}, {} of {}, and {}.",
        total(&queues),
        plural(queues.len() as u64, "queue"),
        plural(definitions.len(), "definition"),
        total(&streams),
        plural(streams.len() as u64, "stream"),
        plural(streams.iter().map(|stream| stream.offsets).sum(), "stored offset"),
    ))
}
