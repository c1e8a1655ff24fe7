//! `crossdock connections`, `channels` and `consumers`.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::Value as Json;

use super::consent::{Asks, Consent};
use crate::actions::clients::{self, address, client_name};
use crate::output::{Column, JsonExt, Table, VHOST, bytes, count, pairs, plural, rate, relative, visible};
use crate::{Api, Format, Scope, message, name};

const USER: Column = ("USER", |it| it.text("user").into());
const STATE: Column = ("STATE", |it| it.text("state").into());

#[derive(Args)]
pub struct Connections {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Subcommand)]
enum Action {
    /// List the connections of every protocol and node (the default)
    List {
        /// Only those with this in their address, client's name, user or protocol
        filter: Option<String>,
    },
    /// Show one connection
    Show {
        /// Its address or its client's name, as the list shows them
        #[arg(value_parser = name)]
        connection: String,
    },
    /// Close a connection. It asks first if that deletes exclusive or auto-delete queues that hold messages
    Close {
        /// Its address or its client's name, as the list shows them
        #[arg(value_parser = name, required_unless_present = "of_user")]
        connection: Option<String>,
        /// Close all connections of this user, in every vhost
        #[arg(long, value_name = "NAME", conflicts_with = "connection", value_parser = name)]
        of_user: Option<String>,
        /// What the client is told
        #[arg(long, default_value = "Closed from the command line")]
        reason: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Connections {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let vhost = self.scope.for_list();
        match self.action.unwrap_or(Action::List { filter: None }) {
            Action::List { filter } => {
                let columns: [Column; 9] = [
                    ("FROM", |it| address(it.text("name")).into()),
                    ("CLIENT", |it| client_name(it).into()),
                    USER,
                    VHOST,
                    ("PROTOCOL", |it| it.text("protocol").into()),
                    ("NODE", |it| it.text("node").into()),
                    STATE,
                    (">CHANNELS", |it| count(it.number("channels"))),
                    ("CONNECTED", |it| relative(it.number("connected_at"))),
                ];
                format.list(&clients::open(api, "connections", vhost, filter.as_deref())?, "such connections", &columns)
            }
            Action::Show { connection } => format.show(&clients::find(api, vhost, &connection)?, describe),
            Action::Close { connection, of_user, reason, consent } => {
                let change = match of_user {
                    Some(user) => clients::close_all_of(&user, &reason),
                    None => clients::close(&clients::find(api, vhost, &connection.unwrap_or_default())?, &reason),
                };
                let said = |it: &Json| format!("Closed {}.", plural(it.number("connections"), "connection"));
                consent.carry_out((api, format), ("Close", Asks::APersonOrForALoss), change, said)
            }
        }
    }
}

fn describe(connection: &Json) -> String {
    let mut table = Table::bare();
    for (title, field) in [("Name", "name"), ("User", "user"), ("Vhost", "vhost"), ("Node", "node"), ("State", "state")]
    {
        table.row([title, connection.text(field)]);
    }
    let tls = if connection["ssl"] == true { " over TLS" } else { "" };
    table.row(["Protocol", &format!("{}{tls}", connection.text("protocol"))]);
    table.row(["Connected", &relative(connection.number("connected_at"))]);
    table.row(["Channels", &count(connection.number("channels"))]);
    table.row(["Received", &bytes(connection.number("recv_oct"))]);
    table.row(["Sent", &bytes(connection.number("send_oct"))]);
    let mut properties = connection["client_properties"].clone();
    properties.as_object_mut().map(|all| all.remove("capabilities"));
    table.row(["It says", &pairs(&properties)]);
    table.draw()
}

#[derive(Args)]
pub struct Channels {
    /// Only those with this in their address, client's name or user
    filter: Option<String>,
    #[command(flatten)]
    scope: Scope,
}

impl Channels {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let columns: [Column; 10] = [
            ("FROM", |it| address(it.text("name")).into()),
            (">NUMBER", |it| it.number("number").to_string()),
            USER,
            VHOST,
            STATE,
            (">CONSUMERS", |it| count(it.number("consumer_count"))),
            (">PREFETCH", |it| count(it.number("prefetch_count"))),
            (">UNACKED", |it| count(it.number("messages_unacknowledged"))),
            (">IN", |it| rate(it.rate("publish"))),
            (">OUT", |it| rate(it.rate("deliver_get"))),
        ];
        format.list(
            &clients::open(api, "channels", self.scope.for_list(), self.filter.as_deref())?,
            "such channels",
            &columns,
        )
    }
}

#[derive(Args)]
pub struct Consumers {
    /// Only those of this queue
    #[arg(value_parser = name)]
    queue: Option<String>,
    /// Show who holds the queue's unacknowledged messages, also clients that have fetched them
    #[arg(long, requires = "queue")]
    holders: bool,
    #[command(flatten)]
    scope: Scope,
}

impl Consumers {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let consumers = match &self.queue {
            Some(queue) if self.holders => {
                let columns: [Column; 5] = [
                    ("CLIENT", message::holder),
                    ("USER", |it| it["connection"].text("user").into()),
                    ("CONSUMER", |it| it.text("consumer_tag").into()),
                    (">UNACKED", |it| count(it.number("messages"))),
                    ("OLDEST", |it| relative(it.number("since"))),
                ];
                return format.list(
                    &clients::holders(api, self.scope.one(), queue)?,
                    "unacknowledged messages",
                    &columns,
                );
            }
            Some(queue) => clients::consumers_of(api, self.scope.one(), queue)?,
            None => clients::consumers(api, self.scope.for_list())?,
        };
        let columns: [Column; 8] = [
            ("IN VHOST", |it| visible(it["queue"].text("vhost"))),
            ("QUEUE", |it| visible(it["queue"].text("name"))),
            ("CLIENT", |it| message::client(&it["channel_details"])),
            ("USER", |it| it["channel_details"].text("user").into()),
            ("TAG", |it| it.text("consumer_tag").into()),
            ("STATE", |it| if it["active"] == true { "active" } else { "waiting" }.into()),
            (">PREFETCH", |it| count(it.number("prefetch_count"))),
            (">UNACKED", |it| count(it.number("messages_unacknowledged"))),
        ];
        format.list(&consumers, "consumers", &columns)
    }
}
