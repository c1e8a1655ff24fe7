//! `crossdock groups`: the consumer groups of topics.

use anyhow::Result;
use clap::{Args, Subcommand, value_parser};
use serde_json::{Value as Json, json};

use super::consent::{Asks, Consent};
use super::values;
use crate::actions::topics::{self, Group};
use crate::output::{Column, JsonExt, VHOST, count, tabulate, visible};
use crate::{Api, Format, Scope, message, name};

#[derive(Args)]
#[command(after_help = "To send a group's dead letters back: crossdock redrive %DLQ%GROUP --all")]
pub struct Groups {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Subcommand)]
enum Action {
    /// List groups with their lag (the default)
    List {
        /// Only those with this in their name or in their topic's
        filter: Option<String>,
    },
    /// Show a group, with its lag and its member in each partition
    Show(Named),
    /// Add a group
    Add {
        #[command(flatten)]
        group: Named,
        /// Where it starts: first, next, an offset, a UTC time, or a time ago such as 2h [default: first]
        #[arg(long, value_name = "WHERE", value_parser = position)]
        from: Option<Json>,
        #[command(flatten)]
        retries: Retries,
    },
    /// Change a group's retries
    #[command(mut_group("Retries", |group| group.required(true)))]
    Change {
        #[command(flatten)]
        group: Named,
        #[command(flatten)]
        retries: Retries,
    },
    /// Move a group. Going back delivers messages again, and going forward skips them
    Reset {
        #[command(flatten)]
        group: Named,
        /// first, next, an offset, a UTC time, or a time ago such as 2h
        #[arg(value_name = "WHERE", value_parser = position)]
        to: Json,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a group. Its topic keeps the messages
    Delete {
        #[command(flatten)]
        group: Named,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
struct Named {
    #[arg(value_parser = name)]
    topic: String,
    #[arg(value_parser = name)]
    group: String,
}

impl Named {
    fn within<'a>(&'a self, vhost: &'a str) -> Group<'a> {
        Group { vhost, topic: &self.topic, name: &self.group }
    }
}

#[derive(Args)]
struct Retries {
    /// After this many, a message is dead-lettered
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    attempts: Option<u32>,
    /// The wait before each retry, such as 10s,1m,5m
    #[arg(long, value_name = "TIMES", value_delimiter = ',', value_parser = values::millis)]
    delays: Option<Vec<u64>>,
    /// Take the broker's default for what is not given
    #[arg(long)]
    default_retries: bool,
}

impl Retries {
    fn add_to(&self, mut settings: Json) -> Json {
        settings["max_attempts"] = json!(self.attempts);
        settings["retry_delays_ms"] = json!(self.delays);
        settings["default_retries"] = json!(self.default_retries);
        settings
    }
}

fn position(text: &str) -> Result<Json, &'static str> {
    Ok(match (&*text.to_lowercase(), text.parse::<u64>()) {
        (end @ ("first" | "next"), _) => json!({ "to": end }),
        (_, Ok(offset)) => json!({ "offset": offset }),
        _ => json!({ "time": values::time(text).map_err(|_| "expected first, next, an offset or a time")? }),
    })
}

pub(super) const COLUMNS: [Column; 10] = [
    VHOST,
    ("TOPIC", |it| visible(it.text("topic"))),
    ("GROUP", |it| visible(it.text("name"))),
    (">OFFSET", |it| it.number("offset").to_string()),
    (">LAG", |it| count(it.number("lag"))),
    (">PENDING", |it| count(it.number("pending"))),
    (">CONSUMERS", |it| count(it.number("consumers"))),
    (">ATTEMPTS", |it| it["max_attempts"].as_u64().map(count).unwrap_or_default()),
    ("STATE", |it| it.text("state").into()),
    ("FILTER", |it| it.text("filter").into()),
];

impl Groups {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let vhost = self.scope.one();
        match self.action.unwrap_or(Action::List { filter: None }) {
            Action::List { filter } => {
                format.list(&topics::groups(api, self.scope.for_list(), filter.as_deref())?, "such groups", &COLUMNS)
            }
            Action::Show(group) => format.show(&group.within(vhost).get(api)?, describe),
            Action::Add { group, from, retries } => {
                let result = group.within(vhost).put(&retries.add_to(from.unwrap_or(json!({}))), true).apply(api)?;
                format.done(&result, format_args!("Added {} to {} in {vhost}.", group.group, group.topic))
            }
            Action::Change { group, retries } => {
                group.within(vhost).get(api)?;
                let result = group.within(vhost).put(&retries.add_to(json!({})), false).apply(api)?;
                format.done(&result, format_args!("Changed {} of {} in {vhost}.", group.group, group.topic))
            }
            Action::Reset { group, to, consent } => {
                let said = |it: &Json| format!("{} reads on from offset {}.", group.group, it.number("offset"));
                consent.carry_out((api, format), ("Move", Asks::Always), group.within(vhost).reset(&to), said)
            }
            Action::Delete { group, consent } => {
                let said = |_: &_| format!("Deleted {} of {} in {vhost}.", group.group, group.topic);
                consent.carry_out((api, format), ("Delete", Asks::Always), group.within(vhost).delete(), said)
            }
        }
    }
}

fn describe(group: &Json) -> String {
    let summary = tabulate(std::slice::from_ref(group), &COLUMNS);
    let columns: [Column; 5] = [
        (">PARTITION", |it| it.number("partition").to_string()),
        (">OFFSET", |it| it.number("committed").to_string()),
        (">NEXT", |it| it.number("next_offset").to_string()),
        (">LAG", |it| count(it.number("lag"))),
        ("OWNER", |it| message::client(&it["owner"])),
    ];
    match group["partitions"].rows() {
        [] => summary,
        partitions => format!("{summary}\n\n{}", tabulate(partitions, &columns)),
    }
}
