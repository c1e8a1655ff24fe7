//! Users, their passwords and their permissions.

use std::io::{IsTerminal, stdin};

use anyhow::{Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::digest::{self, SHA256, SHA512};
use ring::rand::{self, SystemRandom};
use serde_json::json;
use ureq::http::StatusCode;

use super::Command;
use super::call::Call;
use super::failure::{Exit, fail, refusal};
use super::render::with_fields;
use crate::actions::access::{self, Permission};
use crate::api::has_status;
use crate::output::JsonExt;

pub(super) const COMMANDS: &[Command] = &[
    Command("add_user <user> [password] [--pre-hashed-password]", add),
    Command("delete_user <user>", delete),
    Command("change_password <user> [password]", change_password),
    Command("clear_password <user>", clear_password),
    Command("authenticate_user <user> [password]", authenticate),
    Command("hash_password [password] [--hashing-algorithm=NAME]", hash_password),
    Command("set_user_tags <user> [tag...]", set_tags),
    Command("list_users", list),
    Command("set_permissions <user> <configure> <write> <read>", set_permissions),
    Command("set_permissions_globally <user> <configure> <write> <read>", set_permissions_globally),
    Command("clear_permissions <user>", clear_permissions),
    Command("list_permissions", |call| list_of_vhost(call, "permissions", &["user", "configure", "write", "read"])),
    Command("list_user_permissions <user>", |call| {
        list_of_user(call, "permissions", &["vhost", "configure", "write", "read"])
    }),
    Command("set_topic_permissions <user> <exchange> <write> <read>", set_topic_permissions),
    Command("clear_topic_permissions <user> [exchange]", clear_topic_permissions),
    Command("list_topic_permissions", |call| {
        list_of_vhost(call, "topic-permissions", &["user", "exchange", "write", "read"])
    }),
    Command("list_user_topic_permissions <user>", |call| {
        list_of_user(call, "topic-permissions", &["vhost", "exchange", "write", "read"])
    }),
];

/// The word with this index. Without it, the first line of the standard input.
fn password(call: &Call, index: usize) -> Result<String> {
    if let Some(given) = call.words().get(index) {
        return Ok(given.clone());
    }
    if stdin().is_terminal() {
        return Ok(rpassword::prompt_password("Password: ")?);
    }
    let line = stdin().lines().next().transpose()?.unwrap_or_default();
    let line = line.trim_start_matches('\u{feff}');
    if line.is_empty() {
        Err(fail(Exit::Data, "there is no password in an argument or the input"))
    } else {
        Ok(line.into())
    }
}

fn add(call: &Call) -> Result<()> {
    let (name, password) = (call.name(0)?, password(call, 1)?);
    call.banner(format_args!("Adding user \"{name}\""))?;
    let change = match call.flags.has("pre-hashed-password") {
        true => access::add_user_with_hash(name, &password),
        false => access::add_user(name, &password, &[]),
    };
    call.apply(change).map_err(|error| match has_status(&error, StatusCode::PRECONDITION_FAILED) {
        true => fail(Exit::Software, format!("User \"{name}\" already exists")),
        false => refusal(Exit::Data)(error),
    })?;
    call.note("Done. The user can enter no vhost until set_permissions allows it.")
}

fn delete(call: &Call) -> Result<()> {
    call.banner(format_args!("Deleting user \"{}\"", call.name(0)?))?;
    call.apply_if_found(access::delete_user(call.word(0)))
}

fn change_password(call: &Call) -> Result<()> {
    let (name, password) = (call.name(0)?, password(call, 1)?);
    call.banner(format_args!("Changing password for user \"{name}\""))?;
    call.require_user(name, Exit::NoUser)?;
    call.apply(access::change_user(&call.api, name, None, || Ok(Some(password)))?)
}

fn clear_password(call: &Call) -> Result<()> {
    let name = call.name(0)?;
    call.banner(format_args!("Clearing password for user \"{name}\""))?;
    call.apply(access::change_user(&call.api, name, None, || Ok(Some(String::new())))?)
}

fn authenticate(call: &Call) -> Result<()> {
    let (name, password) = (call.name(0)?, password(call, 1)?);
    call.banner(format_args!("Authenticating user \"{name}\""))?;
    match access::has_password(&call.api, name, &password)? {
        true => call.result(&json!({ "result": "ok" }), "Success"),
        false => Err(fail(Exit::Data, format!("failed to authenticate user \"{name}\""))),
    }
}

/// RabbitMQ's form, for a definitions file: four bytes of salt, and the hash of those and the password.
fn hash_password(call: &Call) -> Result<()> {
    let algorithm = match &*call.flags.value("hashing-algorithm").unwrap_or("sha256").to_lowercase() {
        "sha256" => &SHA256,
        "sha512" => &SHA512,
        _ => return Err(fail(Exit::Usage, "--hashing-algorithm must be sha256 or sha512")),
    };
    let salt: [u8; 4] = rand::generate(&SystemRandom::new()).map_err(|_| anyhow!("there is no randomness"))?.expose();
    let hash = digest::digest(algorithm, &[&salt, password(call, 0)?.as_bytes()].concat());
    let text = BASE64.encode([&salt, hash.as_ref()].concat());
    // Scripts take the second line unless they pass -q.
    call.note("Will hash the password")?;
    call.result(&json!({ "result": "ok", "value": text }), &text)
}

fn set_tags(call: &Call) -> Result<()> {
    let (name, tags) = (call.name(0)?, &call.words()[1..]);
    call.banner(format_args!("Setting tags for user \"{name}\" to [{}]", tags.join(", ")))?;
    call.require_user(name, Exit::NoUser)?;
    call.apply(access::change_user(&call.api, name, Some(tags.to_vec()), || Ok(None))?)
}

fn list(call: &Call) -> Result<()> {
    call.banner("Listing users")?;
    call.list(&["user", "tags"], &with_fields(access::users(&call.api)?, &[("user", "/name")]))
}

/// The permission that the command is about, whose user and vhost must exist.
fn permission<'a>(call: &'a Call, verb: &str, vhost: &'a str, exchange: Option<&'a str>) -> Result<Permission<'a>> {
    let user = call.name(0)?;
    call.banner(format_args!("{verb} for user \"{user}\" in vhost \"{vhost}\""))?;
    call.require_user(user, Exit::NoUser)?;
    call.require_vhost(vhost, Exit::Unavailable)?;
    Ok(Permission { user, vhost, exchange })
}

fn grant(call: &Call, vhost: &str) -> Result<()> {
    let rights = [("configure", 1), ("write", 2), ("read", 3)].map(|(right, index)| (right, Some(call.word(index))));
    call.apply(permission(call, "Setting permissions", vhost, None)?.grant(&call.api, &rights)?.1)
}

fn set_permissions(call: &Call) -> Result<()> {
    grant(call, call.vhost())
}

fn set_permissions_globally(call: &Call) -> Result<()> {
    access::vhosts(&call.api)?.rows().iter().try_for_each(|vhost| grant(call, vhost.text("name")))
}

fn clear_permissions(call: &Call) -> Result<()> {
    call.apply_if_found(permission(call, "Clearing permissions", call.vhost(), None)?.revoke())
}

fn set_topic_permissions(call: &Call) -> Result<()> {
    let permission = permission(call, "Setting topic permissions", call.vhost(), Some(call.name(1)?))?;
    call.apply(permission.grant(&call.api, &[("write", Some(call.word(2))), ("read", Some(call.word(3)))])?.1)
}

fn clear_topic_permissions(call: &Call) -> Result<()> {
    let exchange = call.words().get(1).map(|_| call.name(1)).transpose()?;
    let permission = permission(call, "Clearing topic permissions", call.vhost(), exchange)?;
    call.apply_if_found(if exchange.is_some() { permission.revoke() } else { permission.revoke_topics() })
}

fn list_of_vhost(call: &Call, kind: &str, columns: &[&str]) -> Result<()> {
    call.banner(format_args!("Listing {} for vhost \"{}\"", kind.replace('-', " "), call.vhost()))?;
    call.list(columns, access::permissions(&call.api, kind, "vhosts", call.existing_vhost()?)?.rows())
}

fn list_of_user(call: &Call, kind: &str, columns: &[&str]) -> Result<()> {
    let user = call.name(0)?;
    call.banner(format_args!("Listing {} for user \"{user}\"", kind.replace('-', " ")))?;
    call.require_user(user, Exit::Unavailable)?;
    call.list(columns, access::permissions(&call.api, kind, "users", user)?.rows())
}
