//! `crossdock users`: listing and changing users and their permissions.

use std::io::{IsTerminal, stdin};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand, ValueEnum};
use serde_json::{Value as Json, json};

use super::consent::{Asks, Consent};
use super::values;
use crate::actions::access::{self, Permission};
use crate::output::{Column, JsonExt, Table, VHOST, escape_line, joined, shell_quote, tabulate};
use crate::{Api, Format, Vhost, name, new_name};

#[derive(Args)]
pub struct Users {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// List users with their tags and permissions (the default)
    List,

    /// Add a user. The password is asked for, or read from standard input
    Add {
        #[arg(value_parser = new_name)]
        name: String,

        /// What they may do in the console and the HTTP API, with commas between
        #[arg(long, value_delimiter = ',')]
        tags: Vec<Tag>,

        /// They log in by certificate alone
        #[arg(long)]
        no_password: bool,
    },

    /// Change a user's password or tags
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Change {
        #[arg(value_parser = name)]
        name: String,

        /// Replace their tags. With no value, remove them all
        #[arg(long, value_delimiter = ',', num_args = 0..=1, group = "change")]
        tags: Option<Vec<Tag>>,

        /// Ask for a new password, or read it from standard input
        #[arg(long, group = "change")]
        password: bool,

        /// Take their password away
        #[arg(long, group = "change", conflicts_with = "password")]
        no_password: bool,
    },

    /// Delete a user, and close their connections
    Delete {
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Limit a user's connections and channels
    #[command(group = clap::ArgGroup::new("limit").required(true).multiple(true))]
    Limit {
        #[arg(value_parser = name)]
        name: String,
        /// A number, or unlimited
        #[arg(long, value_name = "N", group = "limit", value_parser = values::limit)]
        connections: Option<i64>,
        /// A number, or unlimited
        #[arg(long, value_name = "N", group = "limit", value_parser = values::limit)]
        channels: Option<i64>,
    },

    /// Let a user into a vhost. Each right is a regular expression for names, and '' allows none
    Grant {
        #[arg(value_parser = name)]
        name: String,

        /// What they may declare and delete
        #[arg(long, value_name = "REGEX", required_unless_present_any = ["write", "read", "all"])]
        configure: Option<String>,

        /// What they may publish to
        #[arg(long, value_name = "REGEX")]
        write: Option<String>,

        /// What they may consume and browse
        #[arg(long, value_name = "REGEX")]
        read: Option<String>,

        /// Allow everything. Without it, a right that is left out stays as it is, or is none
        #[arg(long, conflicts_with_all = ["configure", "write", "read"])]
        all: bool,
        /// Set a topic permission instead: --write and --read are then for routing keys on this exchange
        #[arg(long, value_name = "NAME", conflicts_with = "configure", value_parser = name)]
        exchange: Option<String>,

        #[command(flatten)]
        vhost: Vhost,
    },

    /// Lock a user out of a vhost, and close their connections to it
    Revoke {
        #[arg(value_parser = name)]
        name: String,
        /// Remove their topic permission on this exchange instead, so that they may use any routing key
        #[arg(long, value_name = "NAME", value_parser = name)]
        exchange: Option<String>,
        #[command(flatten)]
        consent: Consent,

        #[command(flatten)]
        vhost: Vhost,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Tag {
    Management,
    Policymaker,
    Monitoring,
    Administrator,
    Impersonator,
}

fn names(tags: &[Tag]) -> Vec<String> {
    tags.iter().filter_map(Tag::to_possible_value).map(|tag| tag.get_name().to_owned()).collect()
}

impl Users {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let (name, summary_line) = match self.action.unwrap_or(Action::List) {
            Action::List => return format.show(&access::users(api)?, table),
            Action::Add { name, tags, no_password } => {
                ensure!(!access::has_user(api, &name)?, "{name} exists already\nSee `crossdock users change --help`.");
                let password = if no_password { String::new() } else { new_password(&name)? };
                access::add_user(&name, &password, &names(&tags)).apply(api)?;
                let grant = format!("crossdock users grant {} --all{}", shell_quote(&name), api.flags("/"));
                (name.clone(), format!("Added {name}. To let them in: {grant}"))
            }
            Action::Change { name, tags, password, no_password } => {
                let ask = || Ok(if password { Some(new_password(&name)?) } else { no_password.then(String::new) });
                access::change_user(api, &name, tags.as_deref().map(names), ask)?.apply(api)?;
                (name.clone(), format!("Changed {name}."))
            }
            Action::Delete { name, consent } => {
                if consent.make((api, format), ("Delete", Asks::APerson), access::delete_user(&name))?.is_none() {
                    return Ok(());
                }
                (name.clone(), format!("Deleted {name}."))
            }
            Action::Limit { name, connections, channels } => {
                let limits =
                    values::given([("max-connections", json!(connections)), ("max-channels", json!(channels))]);
                access::set_limits("user", &name, &limits).apply(api)?;
                (name.clone(), format!("Set the limits of {name}."))
            }
            Action::Grant { name, configure, write, read, all, exchange, vhost } => {
                let given = [("configure", &configure), ("write", &write), ("read", &read)];
                let given = given.map(|(right, pattern)| (right, if all { Some(".*") } else { pattern.as_deref() }));
                let permission = Permission { user: &name, vhost: &vhost.name, exchange: exchange.as_deref() };
                let (new, change) = permission.grant(api, &given[usize::from(exchange.is_some())..])?;
                change.apply(api)?;
                let [configure, write, read] = rights(&new);
                let may = match exchange {
                    Some(exchange) => format!("write {write} and read {read} on {exchange}"),
                    None => format!("configure {configure}, write {write} and read {read}"),
                };
                (name.clone(), format!("In {}, {name} may {may}.", vhost.name))
            }
            Action::Revoke { name, exchange, consent, vhost } => {
                let change = Permission { user: &name, vhost: &vhost.name, exchange: exchange.as_deref() }.revoke();
                if consent.make((api, format), ("Delete", Asks::APerson), change)?.is_none() {
                    return Ok(());
                }
                let said = match exchange {
                    Some(exchange) => format!("In {}, {name} may use any routing key on {exchange}.", vhost.name),
                    None => format!("Locked {name} out of {}.", vhost.name),
                };
                (name, said)
            }
        };
        format.done(&json!({ "user": name }), summary_line)
    }
}

/// Reads a password from the terminal or standard input. A flag would be visible to other users of the machine.
fn new_password(user: &str) -> Result<String> {
    let password = if stdin().is_terminal() {
        let password = rpassword::prompt_password(format!("New password of {}: ", escape_line(user)))?;
        ensure!(password == rpassword::prompt_password("Once more: ")?, "the two passwords differ");
        password
    } else {
        let line = stdin().lines().next().transpose().context("cannot read the password")?.unwrap_or_default();
        line.trim_start_matches('\u{feff}').to_owned()
    };
    ensure!(!password.is_empty(), "the password is empty\nType one, or pipe it to standard input.");
    Ok(password)
}

fn rights(permission: &Json) -> [&str; 3] {
    ["configure", "write", "read"]
        .map(|right| Some(permission.text(right)).filter(|text| !text.is_empty()).unwrap_or("nothing"))
}

fn table(users: &Json) -> String {
    let mut table = Table::new(&["NAME", "TAGS", "VHOST", "CONFIGURE", "WRITE", "READ"]);
    for user in users.rows() {
        let tags = Some(joined(&user["tags"]).replace(", ", ",")).filter(|tags| !tags.is_empty()).unwrap_or("-".into());
        if user["permissions"].rows().is_empty() {
            table.row([user.text("name"), &tags, "-", "-", "-", "-"]);
        }
        for permission in user["permissions"].rows() {
            table.row([user.text("name"), &tags, permission.text("vhost")].into_iter().chain(rights(permission)));
        }
    }
    let topics: Vec<_> = users.rows().iter().flat_map(|user| user["topic_permissions"].rows()).cloned().collect();
    if topics.is_empty() {
        return table.draw();
    }
    let columns: [Column; 5] = [
        ("NAME", |it| it.text("user").into()),
        VHOST,
        ("TOPIC EXCHANGE", |it| it.text("exchange").into()),
        ("WRITE", |it| rights(it)[1].into()),
        ("READ", |it| rights(it)[2].into()),
    ];
    format!("{}\n\n{}", table.draw(), tabulate(&topics, &columns))
}
