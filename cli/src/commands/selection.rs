//! The flags that choose messages, and acting on the chosen ones with a progress bar.

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use serde_json::{Value as Json, json};

use super::values::{given, not_empty, time};
use crate::actions::messages::{Action, Fields, Source};
use crate::output::{count, escape_line, plural, progress, shell_quote};
use crate::{Api, Format, name};

#[derive(Args)]
#[command(next_help_heading = "Choosing messages (all that are given must hold)")]
pub(super) struct Selection {
    /// Its message id is this
    #[arg(long, value_parser = not_empty)]
    id: Option<String>,
    /// It has this header, or has it with this value
    #[arg(long, short = 'H', value_name = "NAME[=VALUE]", value_parser = name)]
    header: Option<String>,
    /// Its headers make this SQL condition true, such as "region = 'eu' AND total > 100"
    #[arg(long, value_name = "CONDITION", value_parser = not_empty)]
    sql: Option<String>,
    /// Its body contains exactly this
    #[arg(long, value_parser = not_empty)]
    text: Option<String>,
    /// Its body contains this, in any letter case and however its JSON is spaced
    #[arg(long, value_name = "TEXT", value_parser = not_empty)]
    search: Option<String>,
    /// It arrived within this long, such as 2h, or since this time, such as 2026-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<u64>,
    /// It stands behind this position
    #[arg(long, value_name = "POSITION", value_parser = not_empty)]
    after: Option<String>,
}

impl Selection {
    pub(super) fn fields(&self, positions: &[String]) -> Fields {
        let fields = given([
            ("positions", json!(Some(positions).filter(|positions| !positions.is_empty()))),
            ("message_id", json!(self.id)),
            ("header", json!(self.header)),
            ("sql", json!(self.sql)),
            ("text", json!(self.text)),
            ("search", json!(self.search)),
            ("since", json!(self.since)),
            ("after", json!(self.after)),
        ]);
        if let Json::Object(fields) = fields { fields } else { Fields::new() }
    }
}

/// Like [`Source::browse`], with a spinner.
pub(super) fn browse(
    api: &Api,
    source: &Source,
    fields: Fields,
    limit: u64,
    mut take: impl FnMut(&[Json]) -> Result<()>,
) -> Result<Option<String>> {
    let bar = progress("searching", None);
    let mut found = 0;
    source.browse(api, fields, limit, |messages, scanned| {
        found += messages.len() as u64;
        bar.set_message(format!("searched {}, found {}", count(scanned), count(found)));
        bar.suspend(|| take(messages))
    })
}

// The messages that a command acts on.
#[derive(Args)]
pub(super) struct Chosen {
    /// The queue that holds them
    #[arg(value_parser = name)]
    pub queue: String,
    /// The messages at these positions, as `peek` shows them
    #[arg(value_parser = name)]
    positions: Vec<String>,
    /// Every message
    #[arg(long, conflicts_with_all = ["positions", "Selection"])]
    all: bool,
    /// Stop after this many
    #[arg(long, short = 'n', value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub limit: Option<u64>,
    #[command(flatten)]
    selection: Selection,
}

impl Chosen {
    pub(super) fn fields(&self, api: &Api, vhost: &str) -> Result<Fields> {
        let fields = self.selection.fields(&self.positions);
        ensure!(
            self.all || !fields.is_empty(),
            "no messages are chosen\nGive positions from `crossdock peek {}{}`, a search such as --id, or --all.",
            shell_quote(&self.queue),
            api.flags(vhost),
        );
        Ok(fields)
    }

    /// Fails if a chosen message stays. `depth` is how many the queue holds.
    pub(super) fn apply(
        &self,
        (api, format): (&Api, Format),
        source: &Source,
        action: &Action<'_>,
        fields: Fields,
        depth: u64,
    ) -> Result<()> {
        let verb = if matches!(action, Action::Delete) { "deleted" } else { "sent" };
        let bar = progress(verb, Some(self.limit.filter(|_| self.all).unwrap_or(depth).min(depth)));
        let tally = source.apply(api, action, fields, self.limit, |tally| {
            bar.set_position(tally.scanned);
            bar.set_message(format!("{verb} {}", count(tally.done)));
        })?;
        drop(bar);
        let done = plural(tally.done, "message");
        format.show(&json!({ "done": tally.done, "skipped": tally.skipped }), |_| match action {
            Action::Move(queue) => format!("Moved {done} to {}.", escape_line(queue)),
            Action::Redrive => format!("Sent {done} back."),
            Action::Delete => format!("Deleted {done}."),
        })?;
        let skipped = tally.skipped.iter();
        let reasons: String = skipped.map(|(why, number)| format!("\n  {} {}", count(*number), explain(why))).collect();
        ensure!(
            reasons.is_empty(),
            "{} could not be {verb}:{reasons}",
            plural(tally.skipped.values().sum(), "message")
        );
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
