//! `crossdock vhosts`: listing and changing vhosts and their limits.

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use serde_json::{Value as Json, json};

use super::consent::{Asks, Consent};
use super::values;
use crate::actions::access;
use crate::output::{Column, JsonExt, NAME, count, pairs};
use crate::{Api, Format, name, new_name};

#[derive(Args)]
pub struct Vhosts {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// List vhosts with their messages and limits (the default)
    List,
    /// Add a vhost, in which you get all permissions
    Add {
        #[arg(value_parser = new_name)]
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change a vhost. What is not given stays as it is
    #[command(mut_group("Settings", |group| group.required(true)))]
    Change {
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Limit a vhost's connections and queues
    #[command(group = ArgGroup::new("limit").required(true).multiple(true))]
    Limit {
        #[arg(value_parser = name)]
        name: String,
        /// A number, or unlimited
        #[arg(long, value_name = "N", group = "limit", value_parser = values::limit)]
        connections: Option<i64>,
        /// A number, or unlimited
        #[arg(long, value_name = "N", group = "limit", value_parser = values::limit)]
        queues: Option<i64>,
    },
    /// Delete a vhost with all that is in it
    Delete {
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
struct Settings {
    /// What it is for
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// The type of queues that are declared without one
    #[arg(long, value_name = "TYPE", value_parser = ["classic", "quorum", "stream"])]
    queue_type: Option<String>,
    /// Whether it is protected from deletion
    #[arg(long, value_name = "BOOL")]
    protected: Option<bool>,
}

impl Settings {
    fn to_json(&self) -> Json {
        json!({ "description": self.description, "default_queue_type": self.queue_type, "protected_from_deletion": self.protected })
    }
}

impl Vhosts {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        match self.action.unwrap_or(Action::List) {
            Action::List => {
                let columns: [Column; 7] = [
                    NAME,
                    (">READY", |it| {
                        count(it.number("messages_ready").saturating_sub(it.number("messages_in_streams")))
                    }),
                    (">UNACKED", |it| count(it.number("messages_unacknowledged"))),
                    ("QUEUE TYPE", |it| it.text("default_queue_type").into()),
                    ("PROTECTED", |it| if it["protected_from_deletion"] == true { "yes" } else { "no" }.into()),
                    ("LIMITS", |it| pairs(&it["limits"])),
                    ("DESCRIPTION", |it| it.text("description").into()),
                ];
                format.list(&access::vhosts(api)?, "vhosts that you may see", &columns)
            }
            Action::Add { name, settings } => format
                .done(&access::put_vhost(&name, &settings.to_json(), true).apply(api)?, format_args!("Added {name}.")),
            Action::Change { name, settings } => format.done(
                &access::put_vhost(&name, &settings.to_json(), false).apply(api)?,
                format_args!("Changed {name}."),
            ),
            Action::Limit { name, connections, queues } => {
                let limits = values::given([("max-connections", json!(connections)), ("max-queues", json!(queues))]);
                format.done(
                    &access::set_limits("vhost", &name, &limits).apply(api)?,
                    format_args!("Set the limits of {name}."),
                )
            }
            Action::Delete { name, consent } => {
                let said = |_: &_| format!("Deleted {name}.");
                consent.carry_out((api, format), ("Delete", Asks::Always), access::delete_vhost(&name), said)
            }
        }
    }
}
