//! The commands that work on a running broker. They know it through its HTTP API alone.

mod api;
mod backup;
mod cluster;
mod definitions;
mod draft;
mod message;
mod output;
mod peek;
mod publish;
mod queues;
mod redrive;
mod remote;
mod route;
mod selection;
mod status;
mod trace;
mod users;

use anyhow::Result;
use clap::{Args, Subcommand};

pub use self::api::Api;
pub use self::output::{bytes, moment, plural, progress, report, safe};
pub use self::remote::Remote;

#[derive(Subcommand)]
pub enum Command {
    /// Show how the broker is doing, and what needs attention
    Status(On<status::Status>),
    /// List queues with their depths and rates
    Queues(On<queues::Queues>),
    /// Publish a message, or one for each line of a file
    Publish(On<publish::Publish>),
    /// Show messages as they arrive in a queue, without taking them
    Tail(On<trace::Tail>),
    /// Browse or search the messages in a queue, without changing it
    Peek(On<peek::Peek>),
    /// Send dead letters back to the queues that they died in
    Redrive(On<redrive::Redrive>),
    /// Follow each message of a queue from publish to ack, expiry or dead-letter
    Trace(On<trace::Trace>),
    /// Explain which queues a message would reach, and why not the others
    Route(On<route::Route>),
    /// List and change users and their permissions
    Users(On<users::Users>),
    /// Export or import queues, exchanges, bindings, users and policies
    Definitions(On<definitions::Definitions>),
    /// Copy all that a running broker holds, as of one moment
    Backup(On<backup::Backup>),
    /// Show the cluster's nodes and replicas, or remove a node
    Cluster(On<cluster::Cluster>),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Status(on) => on.run(status::Status::run),
            Self::Queues(on) => on.run(queues::Queues::run),
            Self::Publish(on) => on.run(publish::Publish::run),
            Self::Tail(on) => on.run(trace::Tail::run),
            Self::Peek(on) => on.run(peek::Peek::run),
            Self::Redrive(on) => on.run(redrive::Redrive::run),
            Self::Trace(on) => on.run(trace::Trace::run),
            Self::Route(on) => on.run(route::Route::run),
            Self::Users(on) => on.run(users::Users::run),
            Self::Definitions(on) => on.run(definitions::Definitions::run),
            Self::Backup(on) => on.run(backup::Backup::run),
            Self::Cluster(on) => on.run(cluster::Cluster::run),
        }
    }
}

// A command with the flags that they all share.
#[derive(Args)]
pub struct On<C: Args> {
    #[command(flatten)]
    command: C,

    /// Print JSON, for scripts
    #[arg(long, global = true, help_heading = None)]
    json: bool,

    #[command(flatten)]
    remote: Remote,
}

impl<C: Args> On<C> {
    fn run(self, run: fn(C, &Api, Format) -> Result<()>) -> Result<()> {
        run(self.command, &self.remote.connect()?, if self.json { Format::Json } else { Format::Text })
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

/// An empty name, as an unset shell variable leaves, would address the whole list.
fn name(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("a name cannot be empty") } else { Ok(text.to_owned()) }
}
