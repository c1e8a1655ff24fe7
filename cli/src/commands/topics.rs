//! `crossdock topics`: listing, showing and changing topics.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value as Json, json};

use super::consent::{Asks, Consent};
use super::{groups, values};
use crate::actions::topics;
use crate::output::{Column, JsonExt, NAME, VHOST, bytes, count, duration_text, plural, relative, tabulate};
use crate::{Api, Format, Scope, name, new_name};

#[derive(Args)]
pub struct Topics {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Subcommand)]
enum Action {
    /// List topics (the default)
    List {
        /// Only those with this in their name
        filter: Option<String>,
    },
    /// Show a topic with its groups and partitions
    Show {
        #[arg(value_parser = name)]
        name: String,
    },
    /// Add a topic. What is not given is the broker's default
    Add {
        #[arg(value_parser = new_name)]
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change a topic. It asks first if that costs messages
    #[command(mut_group("Settings", |group| group.required(true)))]
    Change {
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a topic with its messages and groups
    Delete {
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
struct Settings {
    /// How long it keeps a message, such as 3d, or unlimited
    #[arg(long, value_name = "TIME", value_parser = |text: &str| or_unlimited(text, values::millis))]
    keep: Option<Json>,
    /// How much it keeps, such as 10GiB, or unlimited
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| or_unlimited(text, size))]
    max_size: Option<Json>,
    /// Whether a confirm waits for the disk
    #[arg(long, value_name = "WHEN", value_parser = ["sync", "background"])]
    flush: Option<String>,
    /// How many partitions take new messages
    #[arg(long, value_name = "N")]
    partitions: Option<u16>,
}

fn or_unlimited(text: &str, parse: fn(&str) -> Result<u64, &'static str>) -> Result<Json, String> {
    match text.eq_ignore_ascii_case("unlimited") {
        true => Ok("unlimited".into()),
        false => parse(text).map(Json::from).map_err(|expected| format!("{expected}, or unlimited")),
    }
}

fn size(text: &str) -> Result<u64, &'static str> {
    text.parse::<bytesize::ByteSize>().map(|size| size.0).map_err(|_| "expected a size such as 10GiB")
}

impl Settings {
    fn to_json(&self) -> Json {
        json!({ "retention_ms": self.keep, "max_bytes": self.max_size, "flush": self.flush, "partitions": self.partitions })
    }
}

const COLUMNS: [Column; 9] = [
    VHOST,
    NAME,
    ("KEEPS", keeps),
    (">MESSAGES", |it| count(it.number("messages"))),
    (">SIZE", |it| bytes(it.number("bytes"))),
    (">DELAYED", |it| count(it.number("delayed"))),
    (">PARTITIONS", |it| if it["partitioned"] == true { count(it.number("partitions")) } else { String::new() }),
    (">GROUPS", |it| count(it["groups"].rows().len() as u64)),
    (">WORST LAG", |it| count(it["groups"].rows().iter().map(|group| group.number("lag")).max().unwrap_or(0))),
];

fn keeps(topic: &Json) -> String {
    let limits = [topic["retention_ms"].as_u64().map(duration_text), topic["max_bytes"].as_u64().map(bytes)];
    let limits: Vec<_> = limits.into_iter().flatten().collect();
    if limits.is_empty() { "everything".into() } else { limits.join(" or ") }
}

impl Topics {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let vhost = self.scope.one();
        match self.action.unwrap_or(Action::List { filter: None }) {
            Action::List { filter } => {
                format.list(&topics::topics(api, self.scope.for_list(), filter.as_deref())?, "such topics", &COLUMNS)
            }
            Action::Show { name } => format.show(&topics::topic(api, vhost, &name)?, describe),
            Action::Add { name, settings } => {
                let result = topics::put_topic(vhost, &name, &settings.to_json(), true).apply(api)?;
                format.done(&result, format_args!("Added {name} in {vhost}."))
            }
            Action::Change { name, settings, consent } => {
                topics::topic(api, vhost, &name)?;
                let change = topics::put_topic(vhost, &name, &settings.to_json(), false);
                if consent.make((api, format), ("Change", Asks::ForALoss), change)?.is_none() {
                    return Ok(());
                }
                // A policy may keep less than was asked for.
                let topic = topics::topic(api, vhost, &name)?;
                format.done(&topic, format_args!("Changed {name} in {vhost}. It keeps {}.", keeps(&topic)))
            }
            Action::Delete { name, consent } => {
                let said = |it: &Json| {
                    format!("Deleted {name} in {vhost}, with {}.", plural(it.number("messages"), "message"))
                };
                let outcome = consent.carry_out(
                    (api, format),
                    ("Delete", Asks::Always),
                    topics::delete_topic(vhost, &name),
                    said,
                );
                outcome.map_err(|error| api.suggest(error, "topics", vhost, &name))
            }
        }
    }
}

fn describe(topic: &Json) -> String {
    let partitions: [Column; 4] = [
        (">PARTITION", |it| it.number("partition").to_string()),
        (">FIRST", |it| it.number("first_offset").to_string()),
        (">NEXT", |it| it.number("next_offset").to_string()),
        ("LAST MESSAGE", |it| it["last_arrived_at"].as_u64().map(relative).unwrap_or_default()),
    ];
    let tables = [
        (std::slice::from_ref(topic), &COLUMNS[..]),
        (topic["groups"].rows(), &groups::COLUMNS[2..]),
        (topic["partition_list"].rows(), &partitions[..]),
    ];
    let tables = tables.into_iter().filter(|(rows, _)| !rows.is_empty());
    tables.map(|(rows, columns)| tabulate(rows, columns)).collect::<Vec<_>>().join("\n\n")
}
