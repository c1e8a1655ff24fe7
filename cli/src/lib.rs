//! The commands that work on a running broker. They know it through its HTTP API alone.
//!
//! `actions/` says what each job asks of the broker, and knows no flags and prints nothing. `commands/` gives each job
//! its syntax and its output, and `ctl/` those of RabbitMQ's tools.

mod actions;
mod api;
mod commands;
pub mod ctl;
mod message;
mod nodes;
mod output;
mod remote;
pub mod socket;

use anyhow::Result;
use clap::{Args, Subcommand};

pub use self::api::{Api, escape, is_not_found, refused_entries};
pub use self::commands::cluster::Recover;
use self::commands::{
    backup, bindings, clients, cluster, declare, definitions, delete, flow, groups, links, mqtt, peek, ping, policies,
    publish, queues, redrive, route, status, topics, trace, users, vhosts,
};
pub use self::output::{JsonExt, bytes, count, escape_line, exit_code, plural, print, print_note, progress, timestamp};
pub use self::remote::Remote;

#[derive(Subcommand)]
pub enum Command {
    /// Show how the broker is doing, and what needs attention
    Status(WithConnection<status::Status>),
    /// Check that the broker serves clients, or wait until it does
    Ping(WithConnection<ping::Ping>),
    /// List queues with their depths and rates
    Queues(WithConnection<queues::Queues>),
    /// List exchanges
    Exchanges(WithConnection<bindings::Exchanges>),
    /// List, add and delete bindings
    Bindings(WithConnection<bindings::Bindings>),
    /// Add a queue or an exchange
    Declare(WithConnection<declare::Declare>),
    /// Stop the deliveries of a queue, a topic or a group. Its clients stay connected
    Pause(WithConnection<flow::Target>),
    /// Start deliveries again after a pause
    Resume(WithConnection<flow::Target>),
    /// Show the tenants that have the most messages in a fair queue
    Tenants(WithConnection<flow::Tenants>),
    /// Delete the messages that wait in a queue
    Purge(WithConnection<delete::Purge>),
    /// Delete a queue, an exchange or chosen messages
    Delete(WithConnection<delete::Delete>),
    /// List, show and change topics
    Topics(WithConnection<topics::Topics>),
    /// List, show, change and move the consumer groups of topics
    Groups(WithConnection<groups::Groups>),
    /// Publish a message, or one for each line of a file
    Publish(WithConnection<publish::Publish>),
    /// Show messages as they arrive in a queue, without taking them
    Tail(WithConnection<trace::Tail>),
    /// Browse or search the messages in a queue, without changing it
    Peek(WithConnection<peek::Peek>),
    /// Send dead letters back to the queues that they died in
    Redrive(WithConnection<redrive::Redrive>),
    /// Follow each message of a queue from publish to ack, expiry or dead-letter
    Trace(WithConnection<trace::Trace>),
    /// Explain which queues a message would reach, and why not the others
    Route(WithConnection<route::Route>),
    /// List, show and close connections
    Connections(WithConnection<clients::Connections>),
    /// List AMQP channels
    Channels(WithConnection<clients::Channels>),
    /// List consumers, or show who holds a queue's unacknowledged messages
    Consumers(WithConnection<clients::Consumers>),
    /// List and delete stored MQTT sessions
    Sessions(WithConnection<mqtt::Sessions>),
    /// List, search and delete retained MQTT messages
    Retained(WithConnection<mqtt::Retained>),
    /// List and change vhosts and their limits
    Vhosts(WithConnection<vhosts::Vhosts>),
    /// List, set and delete policies
    Policies(WithConnection<policies::Policies>),
    /// List and change shovels and federation upstreams
    Links(WithConnection<links::Links>),
    /// List and change users and their permissions
    Users(WithConnection<users::Users>),
    /// Export or import queues, exchanges, bindings, users and policies
    Definitions(WithConnection<definitions::Definitions>),
    /// Copy all that a running broker holds, as of one moment
    Backup(WithConnection<backup::Backup>),
    /// Show the cluster's nodes and replicas, remove a node, or make a survivor run alone
    Cluster(WithConnection<cluster::Cluster>),
}

impl Command {
    /// `recover` carries out the one command that needs a broker's code and no running broker. It is told whether to
    /// print JSON.
    pub fn run(self, recover: impl FnOnce(Recover, bool) -> Result<()>) -> Result<()> {
        match self {
            Self::Status(invocation) => invocation.run(status::Status::run),
            Self::Ping(invocation) => {
                let (api, format) = (invocation.remote.connect_with(|_| Ok(String::new()))?, invocation.format());
                invocation.command.run(&api, format)
            }
            Self::Queues(invocation) => invocation.run(queues::Queues::run),
            Self::Exchanges(invocation) => invocation.run(bindings::Exchanges::run),
            Self::Bindings(invocation) => invocation.run(bindings::Bindings::run),
            Self::Declare(invocation) => invocation.run(declare::Declare::run),
            Self::Pause(invocation) => invocation.run(flow::Target::pause),
            Self::Resume(invocation) => invocation.run(flow::Target::resume),
            Self::Tenants(invocation) => invocation.run(flow::Tenants::run),
            Self::Purge(invocation) => invocation.run(delete::Purge::run),
            Self::Delete(invocation) => invocation.run(delete::Delete::run),
            Self::Topics(invocation) => invocation.run(topics::Topics::run),
            Self::Groups(invocation) => invocation.run(groups::Groups::run),
            Self::Connections(invocation) => invocation.run(clients::Connections::run),
            Self::Channels(invocation) => invocation.run(clients::Channels::run),
            Self::Consumers(invocation) => invocation.run(clients::Consumers::run),
            Self::Sessions(invocation) => invocation.run(mqtt::Sessions::run),
            Self::Retained(invocation) => invocation.run(mqtt::Retained::run),
            Self::Vhosts(invocation) => invocation.run(vhosts::Vhosts::run),
            Self::Policies(invocation) => invocation.run(policies::Policies::run),
            Self::Links(invocation) => invocation.run(links::Links::run),
            Self::Publish(invocation) => invocation.run(publish::Publish::run),
            Self::Tail(invocation) => invocation.run(trace::Tail::run),
            Self::Peek(invocation) => invocation.run(peek::Peek::run),
            Self::Redrive(invocation) => invocation.run(redrive::Redrive::run),
            Self::Trace(invocation) => invocation.run(trace::Trace::run),
            Self::Route(invocation) => invocation.run(route::Route::run),
            Self::Users(invocation) => invocation.run(users::Users::run),
            Self::Definitions(invocation) => invocation.run(definitions::Definitions::run),
            Self::Backup(invocation) => invocation.run(backup::Backup::run),
            Self::Cluster(invocation) => match invocation.command.as_recover() {
                Some(flags) => recover(flags.clone(), invocation.json),
                None => invocation.run(cluster::Cluster::run),
            },
        }
    }
}

// A command with the flags that all commands share. This is no doc comment, because clap would show it as help.
#[derive(Args)]
pub struct WithConnection<C: Args> {
    #[command(flatten)]
    command: C,

    /// Print JSON, for scripts
    #[arg(long, global = true, help_heading = None)]
    json: bool,

    #[command(flatten)]
    remote: Remote,
}

impl<C: Args> WithConnection<C> {
    fn run(self, run: fn(C, &Api, Format) -> Result<()>) -> Result<()> {
        let format = self.format();
        run(self.command, &self.remote.connect()?, format)
    }

    fn format(&self) -> Format {
        if self.json { Format::Json } else { Format::Text }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Text,
    Json,
}

#[derive(Args)]
struct Vhost {
    /// The vhost to work in
    #[arg(long = "vhost", id = "vhost", value_name = "NAME", env = "CROSSDOCK_VHOST", default_value = "/", value_parser = name)]
    name: String,
}

// The vhost of a command that lists things, and also has subcommands that act in one vhost.
#[derive(Args)]
struct Scope {
    /// The vhost to work in [default: all for a list, and otherwise /]
    #[arg(long, global = true, value_name = "NAME", env = "CROSSDOCK_VHOST", value_parser = name, help_heading = None)]
    vhost: Option<String>,
}

impl Scope {
    fn for_list(&self) -> Option<&str> {
        self.vhost.as_deref()
    }

    fn one(&self) -> &str {
        self.vhost.as_deref().unwrap_or("/")
    }
}

/// Refuses a name for a new thing that nobody could see in a list.
fn new_name(text: &str) -> Result<String, &'static str> {
    if text.trim() == text { name(text) } else { Err("a new name cannot start or end with a space") }
}

/// Refuses an empty name, such as an unset shell variable leaves. In a route it would address the whole list.
fn name(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("a name cannot be empty") } else { Ok(text.to_owned()) }
}
