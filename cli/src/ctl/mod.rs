//! `crossdock ctl`: the syntax, output and exit codes of rabbitmqctl and its siblings, on top of `actions/`.
//!
//! Their commands have different names, so one table serves all the tools.

mod call;
mod definitions;
mod failure;
mod flags;
mod health;
mod listings;
mod node;
mod plugins;
mod policies;
mod process;
mod render;
mod users;
mod vhosts;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use self::call::Call;
use self::failure::{Exit, fail};
use self::flags::Flags;
use crate::output::print;

const TOOLS: [&str; 5] =
    ["rabbitmqctl", "rabbitmq-diagnostics", "rabbitmq-plugins", "rabbitmq-queues", "rabbitmq-upgrade"];

/// Each of the program's features, and whether this build has it.
pub type Features = &'static [(&'static str, bool)];

/// The first is its syntax: the name, each flag, `<required>` and `[optional]` words, and `...` for any number more.
struct Command(&'static str, fn(&Call) -> Result<()>);

impl Command {
    fn name(&self) -> &'static str {
        self.0.split(' ').next().unwrap_or_default()
    }

    fn accepts(&self, flag: &str) -> bool {
        self.0.split([' ', '[', ']', '=']).any(|word| word.strip_prefix("--") == Some(flag))
    }

    fn check(&self, flags: &Flags) -> Result<()> {
        let words = self.0.split(' ').skip(1).filter(|word| !word.starts_with("[--"));
        let required = words.clone().filter(|word| word.starts_with('<')).count();
        let problem = match flags.words.len() - 1 {
            given if given < required => "not enough arguments".into(),
            given if given > words.count() && !self.0.contains("...") => "too many arguments".into(),
            _ => match flags.specific().find(|flag| !self.accepts(flag)) {
                Some(flag) => format!("this command has no option --{flag}"),
                None => return Ok(()),
            },
        };
        Err(fail(Exit::Usage, format!("{problem}\nUsage: {}", self.0)))
    }
}

fn commands() -> impl Iterator<Item = &'static Command> {
    let all = [
        users::COMMANDS,
        vhosts::COMMANDS,
        policies::COMMANDS,
        definitions::COMMANDS,
        listings::COMMANDS,
        node::COMMANDS,
        health::COMMANDS,
        process::COMMANDS,
        plugins::COMMANDS,
    ];
    all.into_iter().flatten()
}

/// Runs the command line if the program was started under the name of one of RabbitMQ's tools.
pub fn run_if_named(mut words: impl Iterator<Item = OsString>, features: Features) -> Option<ExitCode> {
    let program = words.next()?;
    let name = Path::new(&program).file_name()?;
    TOOLS.iter().any(|tool| name == *tool).then(|| run(words.collect(), features))
}

pub fn run(words: Vec<OsString>, features: Features) -> ExitCode {
    match Flags::parse(words) {
        Ok(flags) => {
            let is_json = flags.value("formatter") == Some("json");
            failure::report(dispatch(flags, features), is_json)
        }
        Err(error) => failure::report(Err(error), false),
    }
}

fn dispatch(flags: Flags, features: Features) -> Result<()> {
    let find = |name: &str| commands().find(|command| command.name() == name).ok_or_else(|| unknown(name));
    let command = match &flags.words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] if flags.has("version") => return print(node::RABBITMQ_VERSION),
        [] if !flags.has("help") => return Err(fail(Exit::Usage, help())),
        [] | ["help"] => return print(help()),
        ["help", name, ..] => return print(format_args!("Usage: {}", find(name)?.0)),
        [name, ..] => find(name)?,
    };
    if flags.has("help") {
        return print(format_args!("Usage: {}", command.0));
    }
    command.check(&flags)?;
    let call = Call::new(flags, features)?;
    call.limit_time(None)?;
    call.require_own_node()?;
    command.1(&call)
}

fn unknown(name: &str) -> anyhow::Error {
    let advice = match name {
        "stop_app" | "reset" | "force_reset" | "force_boot" | "join_cluster" | "rename_cluster_node" => {
            "A node joins its cluster by `cluster.peers`, and starts afresh on an empty data folder."
        }
        "drain" | "revive" => "A node hands its queues over when it is stopped.",
        "eval" | "eval_file" | "remote_shell" | "observer" | "erlang_version" => "It does not run on Erlang.",
        _ => "`crossdock ctl help` lists those that it has.",
    };
    fail(Exit::Usage, format!("crossdock has no command '{name}'. {advice}"))
}

fn help() -> String {
    let syntaxes: Vec<_> = commands().map(|command| command.0).collect();
    format!(
        "Usage: crossdock ctl [OPTION...] COMMAND [WORD...]\n\n\
         Options:\n  \
         --data-dir DIR      The broker's data folder [default: CROSSDOCK_STORAGE__DATA_DIR, or a usual one]\n  \
         -p, --vhost NAME    The vhost to work in [default: /]\n  \
         -q, --quiet         Print only the result\n  \
         -s, --silent        The same, and no table headers. --no-table-headers leaves out only those\n  \
         --formatter NAME    table, json, csv or pretty_table\n  \
         -t, --timeout SECS  Give up after this long\n  \
         -n, --node NAME     Fail unless this names the node on this machine\n\n\
         Commands:\n  {}",
        syntaxes.join("\n  ")
    )
}
