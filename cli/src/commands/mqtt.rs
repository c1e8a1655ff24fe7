//! `crossdock sessions` and `crossdock retained`: what MQTT clients leave in the broker.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use serde_json::{Value as Json, json};

use super::consent::{Asks, Consent};
use super::values::{given, not_empty};
use crate::actions::mqtt;
use crate::output::{
    Column, JsonExt, VHOST, bytes, count, escape_line, joined, plural, print_note, progress, tabulate, visible,
};
use crate::{Api, Format, Scope, message, name};

const PREVIEW_BYTES: usize = 256;
const PREVIEW_CHARACTERS: usize = 60;
/// How much of each body a JSON list has.
const JSON_BODY_BYTES: usize = 64 << 10;
/// How many retained messages are shown before they are deleted.
const MAX_SHOWN: usize = 10;

#[derive(Args)]
pub struct Sessions {
    #[command(subcommand)]
    action: Option<SessionAction>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Subcommand)]
enum SessionAction {
    /// List the sessions that outlast their connections (the default)
    List {
        /// Only those with this in their client id or in a subscription
        filter: Option<String>,
    },
    /// Delete the session of a client that is away, with its subscriptions and messages
    Delete {
        #[arg(value_parser = name)]
        client_id: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Sessions {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        match self.action.unwrap_or(SessionAction::List { filter: None }) {
            SessionAction::List { filter } => {
                let columns: [Column; 5] = [
                    VHOST,
                    ("CLIENT", |it| visible(it.text("name"))),
                    ("STATE", |it| if it["connected"] == true { "connected" } else { "away" }.into()),
                    (">MESSAGES", |it| count(it.number("messages"))),
                    ("SUBSCRIPTIONS", |it| joined(&it["subscriptions"])),
                ];
                format.list(&mqtt::sessions(api, self.scope.for_list(), filter.as_deref())?, "such sessions", &columns)
            }
            SessionAction::Delete { client_id, consent } => {
                let said = |it: &Json| {
                    format!("Deleted the session {client_id}, with {}.", plural(it.number("messages"), "message"))
                };
                let change = mqtt::delete_session(api, self.scope.one(), &client_id)?;
                consent.carry_out((api, format), ("Delete the session's", Asks::Always), change, said)
            }
        }
    }
}

#[derive(Args)]
pub struct Retained {
    #[command(subcommand)]
    action: Option<RetainedAction>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Subcommand)]
enum RetainedAction {
    /// List the retained messages of one vhost (the default)
    List {
        #[command(flatten)]
        search: Search,
        /// Show at most this many
        #[arg(long, short = 'n', value_name = "N", default_value = "100", value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Delete retained messages. Subscribers are not told
    Delete {
        /// The message of exactly this topic
        #[arg(value_parser = name, required_unless_present = "Search", conflicts_with = "Search")]
        topic: Option<String>,
        #[command(flatten)]
        search: Search,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args, Default)]
struct Search {
    /// Its topic starts with this
    #[arg(long, value_name = "TEXT", value_parser = not_empty)]
    prefix: Option<String>,
    /// Its topic or its body contains this, in any letter case
    #[arg(long, value_name = "TEXT", value_parser = not_empty)]
    search: Option<String>,
}

const COLUMNS: [Column; 3] = [
    ("TOPIC", |it| visible(it.text("topic"))),
    (">SIZE", |it| bytes(it.number("payload_bytes"))),
    ("BODY", |it| message::preview(it, PREVIEW_CHARACTERS)),
];

impl Retained {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let vhost = self.scope.one();
        let find = |Search { prefix, search }, limit, truncate: usize| {
            let fields = given([("prefix", json!(prefix)), ("search", json!(search)), ("truncate", json!(truncate))]);
            let bar = progress("searching", None);
            let report = |found| bar.set_message(format!("found {}", count(found as u64)));
            mqtt::retained(api, vhost, fields.as_object().cloned().unwrap_or_default(), limit, report)
        };
        match self.action.unwrap_or(RetainedAction::List { search: Search::default(), limit: 100 }) {
            RetainedAction::List { search, limit } => {
                let truncate = if format == Format::Json { JSON_BODY_BYTES } else { PREVIEW_BYTES };
                let (found, has_more) = find(search, limit as usize, truncate)?;
                format.list(
                    &found.into(),
                    &format!("such retained messages in vhost '{}'", visible(vhost)),
                    &COLUMNS,
                )?;
                if has_more {
                    print_note("There may be more: raise -n, or narrow the list with --prefix.");
                }
                Ok(())
            }
            RetainedAction::Delete { topic, search, consent } => {
                let limit = if topic.is_some() { 1 } else { usize::MAX };
                let (mut found, _) =
                    find(Search { prefix: topic.clone().or(search.prefix), ..search }, limit, PREVIEW_BYTES)?;
                found.retain(|message| topic.as_ref().is_none_or(|topic| message["topic"] == **topic));
                ensure!(!found.is_empty(), "no retained message matches\n`crossdock retained` lists them.");
                let heading = escape_line(&format!(
                    "Delete {} in vhost '{vhost}':",
                    plural(found.len() as u64, "retained message")
                ));
                let more = if found.len() > MAX_SHOWN { "\n…" } else { "" };
                let plan = format!("{heading}\n{}{more}", tabulate(&found[..found.len().min(MAX_SHOWN)], &COLUMNS));
                if consent.dry_run {
                    return format.show(&json!({ "would_delete": found.len() }), |_| plan);
                }
                print_note(plan);
                consent.ask()?;
                let bar = progress("deleting", Some(found.len() as u64));
                let done = mqtt::delete_retained(api, vhost, &found, |done| bar.set_position(done))?;
                drop(bar);
                format.done(&json!({ "done": done }), format_args!("Deleted {}.", plural(done, "retained message")))?;
                ensure!(
                    done == found.len() as u64,
                    "{} changed meanwhile, and stayed",
                    plural(found.len() as u64 - done, "message")
                );
                Ok(())
            }
        }
    }
}
