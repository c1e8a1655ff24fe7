//! Policies, runtime parameters and feature flags.

use anyhow::Result;
use serde_json::json;

use super::Command;
use super::call::{Call, number};
use super::failure::{Exit, refusal};
use super::render::with_json_text;
use crate::actions::parameters::{self, Parameter};
use crate::actions::{broker, topology};
use crate::output::JsonExt;

pub(super) const COMMANDS: &[Command] = &[
    Command("set_policy <name> <pattern> <json> [--priority=N] [--apply-to=KIND]", |call| set(call, false)),
    Command("clear_policy <name>", |call| clear(call, false)),
    Command("list_policies", |call| list(call, false)),
    Command("set_operator_policy <name> <pattern> <json> [--priority=N] [--apply-to=KIND]", |call| set(call, true)),
    Command("clear_operator_policy <name>", |call| clear(call, true)),
    Command("list_operator_policies", |call| list(call, true)),
    Command("set_parameter <component> <name> <json>", |call| {
        call.apply(parameter(call, "Setting")?.set(&call.json(2)?))
    }),
    Command("clear_parameter <component> <name>", |call| call.apply(parameter(call, "Clearing")?.delete())),
    Command("list_parameters", list_parameters),
    Command("set_global_parameter <name> <json>", |call| call.apply(global(call, "Setting")?.set(&call.json(1)?))),
    Command("clear_global_parameter <name>", |call| call.apply(global(call, "Clearing")?.delete())),
    Command("list_global_parameters", list_global_parameters),
    Command("set_cluster_name <name>", set_cluster_name),
    Command("list_feature_flags [column...]", list_feature_flags),
    Command("enable_feature_flag <name|all> [--opt-in] [--experimental]", enable_feature_flag),
];

fn set(call: &Call, operator: bool) -> Result<()> {
    let (name, pattern) = (call.name(0)?, call.word(1));
    let priority: i64 = number("--priority", call.flags.value("priority").unwrap_or("0"))?;
    let apply_to = call.flags.value("apply-to").unwrap_or(if operator { "queues" } else { "all" });
    call.banner(format_args!(
        "Setting policy \"{name}\" for pattern \"{pattern}\" to \"{}\" with priority \"{priority}\" for vhost \"{}\"",
        call.word(2),
        call.vhost()
    ))?;
    let policy = json!({ "pattern": pattern, "definition": call.json(2)?, "priority": priority, "apply-to": apply_to });
    call.apply(topology::set_policy(call.existing_vhost()?, name, operator, &policy, true))
}

fn clear(call: &Call, operator: bool) -> Result<()> {
    call.banner(format_args!("Clearing policy \"{}\" on vhost \"{}\"", call.name(0)?, call.vhost()))?;
    call.apply(topology::delete_policy(call.vhost(), call.word(0), operator))
}

fn list(call: &Call, operator: bool) -> Result<()> {
    call.banner(format_args!("Listing policies for vhost \"{}\"", call.vhost()))?;
    let mut rows = with_json_text(topology::policies(&call.api, Some(call.existing_vhost()?))?, "definition");
    rows.retain(|row| row["operator"] == operator);
    call.list(&["vhost", "name", "pattern", "apply-to", "definition", "priority"], &rows)
}

/// Its banner leaves the value out, which may hold a link's password.
fn parameter(call: &Call, doing: &str) -> Result<Parameter> {
    let (component, name) = (call.name(0)?, call.name(1)?);
    let vhost = call.vhost();
    call.banner(format_args!(
        "{doing} runtime parameter \"{name}\" for component \"{component}\" in vhost \"{vhost}\""
    ))?;
    Ok(Parameter::of_vhost(call.existing_vhost()?, component, name))
}

fn list_parameters(call: &Call) -> Result<()> {
    call.banner(format_args!("Listing runtime parameters for vhost \"{}\"", call.vhost()))?;
    let mut rows = with_json_text(parameters::of_vhost(&call.api, call.existing_vhost()?)?, "value");
    rows.retain(|row| row["component"] != "operator_policy");
    call.list(&["component", "name", "value"], &rows)
}

fn global(call: &Call, doing: &str) -> Result<Parameter> {
    call.banner(format_args!("{doing} global runtime parameter \"{}\"", call.name(0)?))?;
    Ok(Parameter::global(call.word(0)))
}

fn list_global_parameters(call: &Call) -> Result<()> {
    call.banner("Listing global runtime parameters")?;
    call.list(&["name", "value"], &with_json_text(parameters::global(&call.api)?, "value"))
}

fn set_cluster_name(call: &Call) -> Result<()> {
    call.banner(format_args!("Setting cluster name to {}", call.name(0)?))?;
    call.apply(Parameter::global("cluster_name").set(&call.word(0).into()))
}

fn list_feature_flags(call: &Call) -> Result<()> {
    let columns = call.columns("name state", "stability provided_by desc doc_url")?;
    call.banner("Listing feature flags")?;
    call.list(&columns, broker::feature_flags(&call.api)?.rows())
}

fn enable_feature_flag(call: &Call) -> Result<()> {
    call.banner(format_args!("Enabling feature flag \"{}\"", call.name(0)?))?;
    match call.word(0) {
        // No flag can be off.
        "all" => broker::feature_flags(&call.api).map(drop),
        name => call.apply(broker::enable_feature_flag(name)).map_err(refusal(Exit::Usage)),
    }
}
