//! `crossdock links`: shovels, federation upstreams and bridges.

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use serde_json::{Value as Json, json};

use super::consent::{Asks, Consent};
use super::values::{self, Pair};
use crate::actions::links::{self, Kind};
use crate::output::{Column, JsonExt, NAME, VHOST, count, pairs, plural};
use crate::{Api, Format, Scope, name, new_name};

#[derive(Args)]
pub struct Links {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Subcommand)]
enum Action {
    /// List shovels, federation links and MQTT bridges with their state (the default)
    List,
    /// List federation upstreams, without their passwords
    Upstreams,
    /// Add a shovel or an upstream
    #[command(after_help = "Examples:\n  \
        crossdock links add shovel drain src-uri=amqp://old-host src-queue=jobs dest-uri=amqp:// dest-queue=jobs\n  \
        crossdock links add upstream eu uri=amqp://eu-host")]
    Add {
        what: What,
        #[arg(value_parser = new_name)]
        name: String,
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = values::setting)]
        settings: Vec<Pair>,
    },
    /// Change some settings of a shovel or an upstream. KEY=null removes one
    Change {
        what: What,
        #[arg(value_parser = name)]
        name: String,
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = values::setting)]
        settings: Vec<Pair>,
    },
    /// Make a shovel, a bridge, or the links from an upstream connect again
    Restart {
        what: Running,
        #[arg(value_parser = name)]
        name: String,
    },
    /// Delete a shovel or an upstream
    Delete {
        what: What,
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum What {
    Shovel,
    Upstream,
}

/// Bridges come from the broker's settings, so they can only be restarted.
#[derive(Clone, Copy, ValueEnum)]
enum Running {
    Shovel,
    Upstream,
    Bridge,
}

impl From<What> for Kind {
    fn from(what: What) -> Self {
        match what {
            What::Shovel => Self::Shovel,
            What::Upstream => Self::Upstream,
        }
    }
}

impl Links {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let vhost = self.scope.one();
        match self.action.unwrap_or(Action::List) {
            Action::List => format.list(&links::links(api, self.scope.for_list())?, "links", &COLUMNS),
            Action::Upstreams => {
                let columns: [Column; 3] = [VHOST, NAME, ("SETTINGS", |it| pairs(&it["value"]))];
                format.list(&links::upstreams(api, self.scope.for_list())?, "upstreams", &columns)
            }
            Action::Add { what, name, settings } => {
                let result = links::add(what.into(), vhost, &name, &values::table(&settings))?.apply(api)?;
                format.done(
                    &result,
                    format_args!("Added {name} in {vhost}. To see it run: crossdock links{}", api.flags(vhost)),
                )
            }
            Action::Change { what, name, settings } => {
                let result = links::change(api, what.into(), vhost, &name, &values::table(&settings))?.apply(api)?;
                format.done(&result, format_args!("Changed {name} in {vhost}."))
            }
            Action::Restart { what, name } => {
                let restarted = match what {
                    Running::Shovel => links::restart(api, Kind::Shovel, vhost, &name)?,
                    Running::Upstream => links::restart(api, Kind::Upstream, vhost, &name)?,
                    Running::Bridge => links::restart_bridge(api, vhost, &name)?,
                };
                format.done(&json!({ "links": restarted }), format_args!("Restarted {}.", plural(restarted, "link")))
            }
            Action::Delete { what, name, consent } => {
                let said = |_: &_| format!("Deleted {name} in {vhost}.");
                consent.carry_out(
                    (api, format),
                    ("Delete", Asks::Always),
                    links::delete(what.into(), vhost, &name),
                    said,
                )
            }
        }
    }
}

/// Shovels and federation links have RabbitMQ's two sets of field names.
const COLUMNS: [Column; 10] = [
    VHOST,
    ("KIND", |it| it.text("kind").into()),
    ("NAME", |it| first(it, &["name", "upstream"])),
    ("STATE", |it| if it["retrying"] == true { "retrying".into() } else { first(it, &["state", "status"]) }),
    ("FROM", |it| first(it, &["src_queue", "src_exchange", "upstream_queue", "upstream_exchange", "queue"])),
    ("TO", |it| {
        first(it, if it["kind"] == "bridge" { &["uri"] } else { &["dest_queue", "dest_exchange", "queue", "exchange"] })
    }),
    ("NODE", |it| it.text("node").into()),
    (">FORWARDED", |it| count(it.number("forwarded"))),
    (">PENDING", |it| count(it.number("pending"))),
    ("WHY", |it| first(it, &["reason", "error"])),
];

fn first(link: &Json, fields: &[&str]) -> String {
    fields.iter().find_map(|field| link[field].as_str()).unwrap_or_default().to_owned()
}
