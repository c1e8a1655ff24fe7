//! The commands that work on a running broker. They know it through its HTTP API alone.

mod address;
mod api;
mod backup;
mod cluster;
mod definitions;
mod message;
mod nodes;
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
pub use self::output::{bytes, escape_line, exit_code, plural, progress, timestamp};
pub use self::remote::Remote;

#[derive(Subcommand)]
pub enum Command {
    /// Show how the broker is doing, and what needs attention
    Status(WithConnection<status::Status>),
    /// List queues with their depths and rates
    Queues(WithConnection<queues::Queues>),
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
    /// List and change users and their permissions
    Users(WithConnection<users::Users>),
    /// Export or import queues, exchanges, bindings, users and policies
    Definitions(WithConnection<definitions::Definitions>),
    /// Copy all that a running broker holds, as of one moment
    Backup(WithConnection<backup::Backup>),
    /// Show the cluster's nodes and replicas, remove a node, or make a survivor run alone
    Cluster(WithConnection<cluster::Cluster>),
}

pub use self::cluster::Recover;

impl Command {
    /// `recover` carries out the one command that needs a broker's code and no running broker. It is told whether to
    /// print JSON.
    pub fn run(self, recover: impl FnOnce(Recover, bool) -> Result<()>) -> Result<()> {
        match self {
            Self::Status(invocation) => invocation.run(status::Status::run),
            Self::Queues(invocation) => invocation.run(queues::Queues::run),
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

/// Refuses an empty name, such as an unset shell variable leaves. In a route it would address the whole list.
fn name(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("a name cannot be empty") } else { Ok(text.to_owned()) }
}
