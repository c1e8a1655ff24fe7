//! `crossdock purge` and `crossdock delete`: deleting messages, queues and exchanges.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use super::consent::{Asks, Consent};
use super::selection::Chosen;
use crate::actions::messages::{Action, Source};
use crate::actions::topology;
use crate::output::{JsonExt, count, escape_line, plural, print_note, progress};
use crate::{Api, Format, Scope, Vhost, name};

#[derive(Args)]
pub struct Purge {
    #[arg(value_parser = name)]
    queue: String,
    #[command(flatten)]
    vhost: Vhost,
    #[command(flatten)]
    consent: Consent,
}

impl Purge {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let (vhost, queue) = (&self.vhost.name, &self.queue);
        let said = |it: &serde_json::Value| {
            format!("Purged {} from {queue} in {vhost}.", plural(it.number("messages"), "message"))
        };
        let outcome =
            self.consent.carry_out((api, format), ("Purge", Asks::Always), topology::purge(vhost, queue), said);
        outcome.map_err(|error| api.suggest(error, "queues", vhost, queue))
    }
}

#[derive(Args)]
#[command(after_help = "Topics, groups, users and the like have `delete` under their own command.")]
pub struct Delete {
    #[command(subcommand)]
    what: What,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Subcommand)]
enum What {
    /// Delete a queue with its messages
    Queue {
        #[arg(value_parser = name)]
        name: String,
        /// Only if it has no messages
        #[arg(long)]
        if_empty: bool,
        /// Only if it has no consumers
        #[arg(long)]
        if_unused: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete an exchange with its bindings
    Exchange {
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete chosen messages. None is dead-lettered
    Messages {
        #[command(flatten)]
        chosen: Box<Chosen>,
        /// QUEUE is a delayed exchange or a topic: delete messages that it holds back
        #[arg(long, help_heading = None)]
        delayed: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Delete {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let vhost = self.scope.one();
        let asking = ("Delete", Asks::Always);
        match self.what {
            What::Queue { name, if_empty, if_unused, consent } => {
                let said = |it: &serde_json::Value| {
                    format!("Deleted {name} in {vhost}, with {}.", plural(it.number("messages"), "message"))
                };
                let change = topology::delete_queue(vhost, &name, if_empty, if_unused);
                let outcome = consent.carry_out((api, format), asking, change, said);
                outcome.map_err(|error| api.suggest(error, "queues", vhost, &name))
            }
            What::Exchange { name, consent } => {
                let said = |_: &_| format!("Deleted {name} in {vhost}.");
                let outcome = consent.carry_out((api, format), asking, topology::delete_exchange(vhost, &name), said);
                outcome.map_err(|error| api.suggest(error, "exchanges", vhost, &name))
            }
            What::Messages { chosen, delayed, consent } => {
                delete_messages(api, format, vhost, &chosen, delayed, &consent)
            }
        }
    }
}

fn delete_messages(
    api: &Api,
    format: Format,
    vhost: &str,
    chosen: &Chosen,
    delayed: bool,
    consent: &Consent,
) -> Result<()> {
    let mut fields = chosen.fields(api, vhost)?;
    let source = Source::find(api, vhost, &chosen.queue, delayed);
    let depth = source.pin(api, &mut fields).map_err(|error| api.suggest(error, "queues", vhost, &chosen.queue))?;
    let bar = progress("counting", Some(depth));
    let matched =
        source.count(api, &fields, |scanned, _| bar.set_position(scanned))?.min(chosen.limit.unwrap_or(u64::MAX));
    drop(bar);
    let plan = escape_line(&format!(
        "Delete {} of the {} in '{}' in vhost '{vhost}', except those that consumers hold.",
        count(matched),
        plural(depth, "message"),
        chosen.queue
    ));
    if consent.dry_run {
        return format.done(&json!({ "would_delete": matched }), plan);
    }
    if matched > 0 {
        print_note(plan);
        consent.ask()?;
    }
    chosen.apply((api, format), &source, &Action::Delete, fields, depth)
}
