//! `crossdock exchanges` and `crossdock bindings`.

use anyhow::Result;
use clap::{Args, Subcommand};

use super::values::{self, Pair};
use crate::actions::topology::{self, Binding};
use crate::output::{Column, JsonExt, VHOST, count, pairs, visible};
use crate::{Api, Format, Scope, name};

#[derive(Args)]
pub struct Exchanges {
    /// Only those with this in their name
    filter: Option<String>,
    #[command(flatten)]
    scope: Scope,
}

impl Exchanges {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let columns: [Column; 6] = [
            VHOST,
            ("NAME", |it| {
                Some(visible(it.text("name"))).filter(|name| !name.is_empty()).unwrap_or("amq.default".into())
            }),
            ("TYPE", |it| it.text("type").into()),
            ("POLICY", |it| it.text("policy").into()),
            (">DELAYED", |it| it["messages_delayed"].as_u64().map(count).unwrap_or_default()),
            ("ARGUMENTS", |it| pairs(&it["arguments"])),
        ];
        format.list(
            &topology::exchanges(api, self.scope.for_list(), self.filter.as_deref())?,
            "such exchanges",
            &columns,
        )
    }
}

#[derive(Args)]
pub struct Bindings {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Subcommand)]
enum Action {
    /// List bindings (the default)
    List {
        /// Only those from or to this queue or exchange
        name: Option<String>,
    },
    /// Bind a queue or an exchange to an exchange
    Add(Ends),
    /// Delete a binding
    Delete(Ends),
}

#[derive(Args)]
struct Ends {
    #[arg(value_parser = name)]
    exchange: String,
    /// A queue, or with --to-exchange an exchange
    #[arg(value_parser = name)]
    destination: String,
    /// The routing key
    #[arg(default_value = "", hide_default_value = true)]
    key: String,
    /// DESTINATION is an exchange
    #[arg(long)]
    to_exchange: bool,
    /// An argument. A value that is JSON, such as 7 or true, keeps that type
    #[arg(long = "argument", short = 'a', value_name = "NAME=VALUE", value_parser = values::header)]
    arguments: Vec<Pair>,
}

impl Bindings {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let action = self.action.unwrap_or(Action::List { name: None });
        let ends = match &action {
            Action::List { name } => {
                let columns: [Column; 5] = [
                    VHOST,
                    ("FROM", |it| visible(it.text("source"))),
                    ("TO", |it| format!("{} {}", it.text("destination_type"), visible(it.text("destination")))),
                    ("KEY", |it| visible(it.text("routing_key"))),
                    ("ARGUMENTS", |it| pairs(&it["arguments"])),
                ];
                let all = topology::bindings(api, self.scope.for_list(), name.as_deref())?;
                return format.list(&all, "such bindings", &columns);
            }
            Action::Add(ends) | Action::Delete(ends) => ends,
        };
        let Ends { exchange: source, destination, key, to_exchange, arguments } = ends;
        let (vhost, arguments) = (self.scope.one(), values::table(arguments));
        let binding = Binding { vhost, source, destination, to_exchange: *to_exchange, key, arguments };
        match action {
            Action::Add(_) => {
                format.done(&binding.add().apply(api)?, format_args!("Bound {destination} to {source} in {vhost}."))
            }
            _ => format.done(
                &binding.delete(api)?.apply(api)?,
                format_args!("Unbound {destination} from {source} in {vhost}."),
            ),
        }
    }
}
