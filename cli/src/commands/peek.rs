//! `crossdock peek`: browsing and searching a queue without changing it.

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use serde_json::Value as Json;

use super::selection::{Selection, browse};
use crate::actions::messages::Source;
use crate::output::{JsonExt, Table, joined, print, print_note, relative, shell_quote};
use crate::{Api, Format, Vhost, message, name};

const PREVIEW_CHARACTERS: usize = 60;
const PREVIEW_BYTES: usize = 256;

/// How much of each body a JSON list has. Asking for one position gives the whole body.
const JSON_BODY_BYTES: usize = 64 << 10;

#[derive(Args)]
#[command(after_help = "Examples:\n  crossdock peek failed\n  crossdock peek failed 0-17\n  \
                        crossdock peek orders --sql \"region = 'eu'\" --since 2h")]
pub struct Peek {
    /// A queue, stream or topic
    #[arg(value_parser = name)]
    queue: String,

    /// Show this one message in full
    #[arg(conflicts_with_all = ["Selection", "limit", "last"], value_parser = name)]
    position: Option<String>,

    /// Write only its body, byte for byte
    #[arg(long, requires = "position", conflicts_with = "json")]
    raw: bool,

    /// QUEUE is a delayed exchange or a topic: show the messages that it holds back
    #[arg(long)]
    delayed: bool,

    /// Show at most this many
    #[arg(long, short = 'n', value_name = "N", default_value = "20", value_parser = value_parser!(u64).range(1..))]
    limit: u64,

    /// Look only at the newest N places, of each priority
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    last: Option<u64>,

    #[command(flatten)]
    vhost: Vhost,

    #[command(flatten)]
    selection: Selection,
}

impl Peek {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let list = if self.delayed { "exchanges" } else { "queues" };
        let source = Source::find(api, &self.vhost.name, &self.queue, self.delayed);
        let outcome = match &self.position {
            Some(position) => source.one(api, position).and_then(|found| self.show(api, found, format)),
            None => self.list(api, &source, format),
        };
        outcome.map_err(|error| api.suggest(error, list, &self.vhost.name, &self.queue))
    }

    fn show(&self, api: &Api, found: Json, format: Format) -> Result<()> {
        if self.raw {
            ensure!(found["state"] != "damaged", "the message is damaged\n`crossdock check` says what was lost.");
            return Ok(stdout().write_all(&message::body(&found)?).and_then(|()| stdout().flush())?);
        }
        let text = message::in_full(&found)?;
        format.show(&found, |_| text)?;
        let has_died_elsewhere = found["death"].is_object() && found["death"]["queue"] != *self.queue;
        if format == Format::Text && !self.delayed && (has_died_elsewhere || found["dead_letter"].is_object()) {
            print_note(format_args!("\nTo send it back: {}", self.command(api, "redrive", &found)));
        }
        Ok(())
    }

    fn list(&self, api: &Api, source: &Source, format: Format) -> Result<()> {
        let mut fields = self.selection.fields(&[]);
        let mut found = Vec::new();
        let is_search = !fields.is_empty();
        fields.insert("truncate".into(), if format == Format::Json { JSON_BODY_BYTES } else { PREVIEW_BYTES }.into());
        fields.extend(self.last.map(|last| ("last".into(), last.into())));
        let next = browse(api, source, fields, self.limit, |page| match format {
            Format::Json => {
                for message in page {
                    print(message)?;
                }
                Ok(())
            }
            Format::Text => {
                found.extend_from_slice(page);
                Ok(())
            }
        })?;
        match found.first() {
            Some(first) => {
                print(table(&found))?;
                print_note(format_args!("\nTo see one in full: {}", self.command(api, "peek", first)));
            }
            None if format == Format::Json => {}
            None => print_note(if is_search { "No message matches." } else { "It holds no messages." }),
        }
        if let Some(next) = next {
            print_note(format_args!("To go on from here, add --after {}", shell_quote(&next)));
        }
        Ok(())
    }

    fn command(&self, api: &Api, verb: &str, message: &Json) -> String {
        let queue = shell_quote(&self.queue);
        let position = shell_quote(message.text("position"));
        let delayed = if self.delayed { " --delayed" } else { "" };
        format!("crossdock {verb} {queue} {position}{delayed}{}", api.flags(&self.vhost.name))
    }
}

/// Formats messages as a table, leaving out the columns that are empty for all of them.
fn table(messages: &[Json]) -> String {
    const TITLES: [&str; 10] =
        ["POSITION", "ARRIVED", "DUE", "STATE", "HELD BY", "ID", "KEY", "DIED IN", "REASON", "BODY"];
    let cells = |found: &Json| {
        let when = |field| found[field].as_u64().map(relative).unwrap_or_default();
        [
            found.text("position").to_owned(),
            when("arrived_at"),
            when("due_at"),
            found.text("state").to_owned(),
            message::holder(&found["holder"]),
            found["properties"].text("message_id").to_owned(),
            if found["keys"].is_array() { joined(&found["keys"]) } else { found.text("routing_key").to_owned() },
            found["death"].text("queue").to_owned(),
            found["death"].text("reason").to_owned(),
            message::preview(found, PREVIEW_CHARACTERS),
        ]
    };
    let rows: Vec<_> = messages.iter().map(cells).collect();
    let used: Vec<_> = (0..TITLES.len()).filter(|&column| rows.iter().any(|row| !row[column].is_empty())).collect();
    let mut table = Table::new(&used.iter().map(|&column| TITLES[column]).collect::<Vec<_>>());
    for row in &rows {
        table.row(used.iter().map(|&column| if row[column].is_empty() { "-" } else { &row[column] }));
    }
    table.draw()
}
