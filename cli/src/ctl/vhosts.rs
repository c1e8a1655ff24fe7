//! Vhosts, and the limits of vhosts and users.

use anyhow::Result;
use serde_json::{Value as Json, json};

use super::Command;
use super::call::Call;
use super::failure::{Exit, fail, refusal};
use super::render::{with_fields, with_json_text};
use crate::actions::access;
use crate::output::JsonExt;

pub(super) const COMMANDS: &[Command] = &[
    Command("add_vhost <vhost> [--description=TEXT] [--tags=LIST] [--default-queue-type=TYPE]", add),
    Command("update_vhost_metadata <vhost> [--description=TEXT] [--tags=LIST] [--default-queue-type=TYPE]", update),
    Command("delete_vhost <vhost>", delete),
    Command("list_vhosts [column...]", list),
    Command("enable_vhost_protection_from_deletion <vhost>", |call| protect(call, true)),
    Command("disable_vhost_protection_from_deletion <vhost>", |call| protect(call, false)),
    Command("trace_on", |call| trace(call, true)),
    Command("trace_off", |call| trace(call, false)),
    Command("set_vhost_limits <json>", |call| set_vhost_limits(call, &call.json(0)?)),
    Command("clear_vhost_limits", |call| set_vhost_limits(call, &json!({}))),
    Command("list_vhost_limits [--global]", list_vhost_limits),
    Command("set_user_limits <user> <json>", |call| set_user_limits(call, &call.json(1)?)),
    Command("clear_user_limits <user> <limit|all>", clear_user_limits),
    Command("list_user_limits [--user=NAME] [--global]", list_user_limits),
];

fn metadata(call: &Call) -> Json {
    let flags = ["description", "tags", "default-queue-type"].into_iter();
    flags.map(|flag| (flag.replace('-', "_"), call.flags.value(flag))).collect()
}

fn add(call: &Call) -> Result<()> {
    let name = call.name(0)?;
    call.banner(format_args!("Adding vhost \"{name}\""))?;
    let is_new = !access::has_vhost(&call.api, name)?;
    call.apply(access::put_vhost(name, &metadata(call), is_new)).map_err(refusal(Exit::Usage))
}

fn change(call: &Call, doing: &str, name: &str, settings: &Json) -> Result<()> {
    call.banner(format_args!("{doing} vhost \"{name}\""))?;
    call.require_vhost(name, Exit::Data)?;
    call.apply(access::put_vhost(name, settings, false))
}

fn update(call: &Call) -> Result<()> {
    change(call, "Updating metadata of", call.name(0)?, &metadata(call))
}

fn protect(call: &Call, is_on: bool) -> Result<()> {
    let doing = if is_on { "Protecting from deletion" } else { "Allowing the deletion of" };
    change(call, doing, call.name(0)?, &json!({ "protected_from_deletion": is_on }))
}

fn trace(call: &Call, is_on: bool) -> Result<()> {
    let doing = if is_on { "Starting tracing for" } else { "Stopping tracing for" };
    change(call, doing, call.vhost(), &json!({ "tracing": is_on }))
}

fn delete(call: &Call) -> Result<()> {
    let name = call.name(0)?;
    call.banner(format_args!("Deleting vhost \"{name}\""))?;
    call.require_vhost(name, Exit::Data)?;
    call.apply(access::delete_vhost(name))
}

fn list(call: &Call) -> Result<()> {
    let others = "tracing default_queue_type description tags cluster_state protected_from_deletion metadata";
    let columns = call.columns("name", others)?;
    call.banner("Listing vhosts")?;
    call.list(&columns, access::vhosts(&call.api)?.rows())
}

/// The limits that are not given are taken away.
fn set_vhost_limits(call: &Call, given: &Json) -> Result<()> {
    call.banner(format_args!("Setting vhost limits to \"{given}\" for vhost \"{}\"", call.vhost()))?;
    let mut limits = given.as_object().cloned().ok_or_else(|| fail(Exit::Data, "the limits must be a JSON object"))?;
    for name in ["max-connections", "max-queues"] {
        limits.entry(name).or_insert(json!(-1));
    }
    call.apply(access::set_limits("vhost", call.existing_vhost()?, &limits.into()))
}

fn set_user_limits(call: &Call, limits: &Json) -> Result<()> {
    let user = call.name(0)?;
    call.banner(format_args!("Setting user limits to \"{limits}\" for user \"{user}\""))?;
    call.require_user(user, Exit::NoUser)?;
    call.apply(access::set_limits("user", user, limits))
}

fn clear_user_limits(call: &Call) -> Result<()> {
    match call.word(1) {
        "all" => set_user_limits(call, &json!({ "max-connections": -1, "max-channels": -1 })),
        name => set_user_limits(call, &json!({ name: -1 })),
    }
}

/// `of` is the column that names whose limits a row has.
fn list_all_limits(call: &Call, of: &str, rows: Vec<Json>) -> Result<()> {
    call.banner(format_args!("Listing limits across all {of}s"))?;
    let rows = rows.into_iter().filter(|row| row["limits"] != json!({})).collect();
    call.list(&[of, "limits"], &with_json_text(rows, "limits"))
}

fn limits_of(rows: &[Json], name: &str) -> Json {
    rows.iter().find(|row| row["name"] == name).map_or(json!({}), |row| row["limits"].clone())
}

fn list_vhost_limits(call: &Call) -> Result<()> {
    let rows = with_fields(access::vhosts(&call.api)?, &[("vhost", "/name")]);
    if call.flags.has("global") {
        return list_all_limits(call, "vhost", rows);
    }
    call.banner(format_args!("Listing limits for vhost \"{}\"", call.vhost()))?;
    let limits = limits_of(&rows, call.existing_vhost()?);
    call.result(&limits, if limits == json!({}) { String::new() } else { limits.to_string() })
}

fn list_user_limits(call: &Call) -> Result<()> {
    let rows = with_fields(access::users(&call.api)?, &[("user", "/name")]);
    if call.flags.has("global") {
        return list_all_limits(call, "user", rows);
    }
    let user = call.flags.value("user").unwrap_or("guest");
    call.banner(format_args!("Listing limits for user \"{user}\""))?;
    call.require_user(user, Exit::Unavailable)?;
    let limits = limits_of(&rows, user);
    call.result(&limits, &limits)
}
