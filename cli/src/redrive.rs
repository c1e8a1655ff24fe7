//! `crossdock redrive`: sending dead letters back, or moving messages to another queue.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow, ensure};
use clap::{Args, value_parser};
use serde_json::{Map, Value as Json, json};

use crate::api::route;
use crate::output::{JsonExt, Table, count, escape_line, plural, progress, shell_quote};
use crate::selection::{Selection, browse};
use crate::{Api, Format, Vhost, name};

#[derive(Args)]
#[command(after_help = "A message leaves QUEUE only once its new queue has it safely, so this can be interrupted.\n\n\
                        Examples:\n  crossdock redrive failed 0-17\n  \
                        crossdock redrive failed -H x-last-death-reason=expired --dry-run\n  \
                        crossdock redrive jobs 0-3 --to parked")]
pub struct Redrive {
    /// The queue that holds them
    #[arg(value_parser = name)]
    queue: String,

    /// The messages at these positions, as `peek` shows them
    #[arg(value_parser = name)]
    positions: Vec<String>,

    /// Every message
    #[arg(long, conflicts_with_all = ["positions", "Selection"])]
    all: bool,

    /// Move them to this queue instead, whether or not they are dead letters
    #[arg(long, value_name = "QUEUE", value_parser = name)]
    to: Option<String>,

    /// Stop after this many
    #[arg(long, short = 'n', value_name = "N", value_parser = value_parser!(u64).range(1..))]
    limit: Option<u64>,

    /// Only count them, by where they would go
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    vhost: Vhost,

    #[command(flatten)]
    selection: Selection,
}

impl Redrive {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let fields = self.selection.fields(&self.positions);
        ensure!(
            self.all || !fields.is_empty(),
            "no messages are chosen\nGive positions from `crossdock peek {}{}`, a search such as --id, or --all.",
            shell_quote(&self.queue),
            api.flags(&self.vhost.name),
        );
        let mut depth = 0;
        for queue in self.to.iter().chain([&self.queue]) {
            let found = api.get(&route!("queues/{}/{}?columns=messages", self.vhost.name, queue));
            depth = found.map_err(|error| api.suggest(error, "queues", &self.vhost.name, queue))?.number("messages");
        }
        let route = route!("queues/{}/{}/messages", self.vhost.name, self.queue);
        if self.dry_run {
            self.count_only(api, &route, fields, format)
        } else {
            self.send(api, &route, fields, depth, format)
        }
    }

    fn count_only(&self, api: &Api, route: &str, mut fields: Map<String, Json>, format: Format) -> Result<()> {
        let mut targets = BTreeMap::<String, u64>::new();
        let mut staying = 0;
        fields.insert("truncate".into(), 0.into());
        browse(api, route, fields, self.limit.unwrap_or(u64::MAX), |page| {
            for message in page {
                let is_free = message["state"] == "ready" || message["state"] == "retrying";
                match self.to.as_deref().or(message["death"]["queue"].as_str()).filter(|_| is_free) {
                    Some(queue) => *targets.entry(queue.to_owned()).or_default() += 1,
                    None => staying += 1,
                }
            }
            Ok(())
        })?;
        format.show(&json!({ "would_send": targets, "would_stay": staying }), |_| {
            let mut table = Table::new(&[">MESSAGES", "WOULD GO TO"]);
            for (queue, number) in &targets {
                table.row([&count(*number), queue]);
            }
            if staying > 0 {
                table.row([&*count(staying), "(nowhere: not dead letters, or in use)"]);
            }
            if targets.is_empty() && staying == 0 { "No message matches.".into() } else { table.draw() }
        })
    }

    fn send(&self, api: &Api, route: &str, fields: Map<String, Json>, depth: u64, format: Format) -> Result<()> {
        let route = format!("{route}/{}", if self.to.is_some() { "move" } else { "redrive" });
        let is_by_position = fields.keys().eq(["positions"]);
        let is_all = fields.keys().all(|name| name == "after");
        let mut body = Json::from(fields);
        if is_all {
            body["all"] = true.into();
        }
        if let Some(queue) = &self.to {
            body["to_queue"] = queue.as_str().into();
        }
        let bar = progress("sending", Some(self.limit.filter(|_| is_all).unwrap_or(depth).min(depth)));
        let mut done = 0;
        let mut skipped = BTreeMap::<String, u64>::new();
        loop {
            if let Some(limit) = self.limit {
                body["limit"] = (limit - done).into();
            }
            let step = api.post(&route, &body).map_err(|error| match done {
                0 => error,
                _ => anyhow!("stopped after at least {}: {error:#}", plural(done, "message")),
            })?;
            done += step.number("done");
            for (why, number) in step["skipped"].as_object().into_iter().flatten().filter(|(_, number)| **number != 0) {
                *skipped.entry(why.clone()).or_default() += number.as_u64().unwrap_or_default();
            }
            bar.inc(step.number("scanned"));
            bar.set_message(format!("sent {}", count(done)));
            if step["next"].is_null() || self.limit.is_some_and(|limit| done >= limit) {
                break;
            }
            body["after"] = step["next"].clone();
        }
        drop(bar);
        // The broker does not count positions that were already gone when it looked.
        let named = BTreeSet::from_iter(&self.positions).len() as u64;
        let unseen = named.saturating_sub(done + skipped.values().sum::<u64>());
        if is_by_position && self.limit != Some(done) && unseen > 0 {
            *skipped.entry("gone".into()).or_default() += unseen;
        }
        format.show(&json!({ "done": done, "skipped": skipped }), |_| match &self.to {
            Some(queue) => format!("Moved {} to {}.", plural(done, "message"), escape_line(queue)),
            None => format!("Sent {} back.", plural(done, "message")),
        })?;
        let reasons: String =
            skipped.iter().map(|(why, number)| format!("\n  {} {}", count(*number), explain(why))).collect();
        ensure!(skipped.is_empty(), "{} could not be sent:{reasons}", plural(skipped.values().sum(), "message"));
        Ok(())
    }
}

fn explain(why: &str) -> &str {
    match why {
        "unacked" => "held by a consumer. Wait, or close its connection.",
        "gone" => "no longer in the queue.",
        "no_origin" => "never dead-lettered. Name a queue with --to.",
        "unroutable" => "from a queue that no longer exists. Declare it, or name another with --to.",
        "refused" => "refused by a full queue. Try again when it has room.",
        "forbidden" => "for a queue that you may not write to.",
        "damaged" => "damaged on the disk. See `crossdock check --help`.",
        other => other,
    }
}
