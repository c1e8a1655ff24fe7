//! `crossdock users`: listing and changing users and their permissions.

use std::io::{IsTerminal, stdin};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand, ValueEnum};
use serde_json::{Value as Json, json};

use crate::api::route;
use crate::output::{JsonExt, Table, escape_line, joined, shell_quote};
use crate::{Api, Format, Vhost, name};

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
        #[arg(value_parser = name)]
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

        #[command(flatten)]
        vhost: Vhost,
    },

    /// Lock a user out of a vhost, and close their connections to it
    Revoke {
        #[arg(value_parser = name)]
        name: String,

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
            Action::List => return format.show(&list(api)?, table),
            Action::Add { name, tags, no_password } => {
                let route = route!("users/{}", name);
                ensure!(api.find(&route)?.is_none(), "{name} exists already\nSee `crossdock users change --help`.");
                let password = if no_password { String::new() } else { new_password(&name)? };
                api.put(&route, &json!({ "password": password, "tags": names(&tags) }))?;
                let summary_line = format!(
                    "Added {name}. To let them in: crossdock users grant {} --all{}",
                    shell_quote(&name),
                    api.flags("/")
                );
                (name, summary_line)
            }
            Action::Change { name, tags, password, no_password } => {
                let route = route!("users/{}", name);
                let current = api.get(&route)?;
                let mut user = json!({ "tags": tags.as_deref().map(names) });
                if password {
                    user["password"] = new_password(&name)?.into();
                } else if !no_password {
                    for field in ["password_hash", "hashing_algorithm"] {
                        user[field] = current[field].clone();
                    }
                }
                api.put(&route, &user)?;
                (name.clone(), format!("Changed {name}."))
            }
            Action::Delete { name } => {
                api.delete(&route!("users/{}", name))?;
                (name.clone(), format!("Deleted {name}."))
            }
            Action::Grant { name, configure, write, read, all, vhost } => {
                let route = route!("permissions/{}/{}", vhost.name, name);
                let old = api.find(&route)?.unwrap_or_default();
                let mut new = json!({});
                for (right, given) in [("configure", configure), ("write", write), ("read", read)] {
                    new[right] = if all { ".*" } else { given.as_deref().unwrap_or(old.text(right)) }.into();
                }
                api.put(&route, &new)?;
                let [configure, write, read] = rights(&new);
                let summary_line =
                    format!("In {}, {name} may configure {configure}, write {write} and read {read}.", vhost.name);
                (name, summary_line)
            }
            Action::Revoke { name, vhost } => {
                api.delete(&route!("permissions/{}/{}", vhost.name, name))?;
                (name.clone(), format!("Locked {name} out of {}.", vhost.name))
            }
        };
        format.show(&json!({ "user": name }), |_| escape_line(&summary_line))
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

/// The users with their permissions, but without their password hashes.
fn list(api: &Api) -> Result<Json> {
    let mut users = api.get("users?columns=name,tags")?;
    let mut permissions = std::collections::HashMap::new();
    for permission in api.get("permissions")?.rows() {
        permissions.entry(permission.text("user").to_owned()).or_insert_with(Vec::new).push(permission.clone());
    }
    for user in users.as_array_mut().into_iter().flatten().filter(|user| user.is_object()) {
        user["permissions"] = permissions.remove(user.text("name")).unwrap_or_default().into();
    }
    Ok(users)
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
    table.draw()
}
