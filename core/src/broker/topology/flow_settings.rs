//! Reads the arguments for fairness and for limits on deliveries, and refuses the combinations that cannot work.

use std::sync::Arc;

use super::arguments::Arguments;
use super::queue_settings::header_name;
use crate::types::error::{Error, Result};
use crate::types::flow::{DeliveryLimits, FlowConfig, Rate};
use crate::types::message::{Table, Value};

const FAIR_KEY: &str = "x-fair-key";
const ORDER_KEY: &str = "x-order-key";
/// The arguments for a rate and for unacknowledged messages.
const OVERALL: [&str; 2] = ["x-rate-limit", "x-max-unacked"];
const PER_KEY: [&str; 2] = ["x-rate-limit-per-key", "x-max-unacked-per-key"];

/// Whether this is the name of one of these settings in a policy.
pub(super) fn is_flow_key(name: &str) -> bool {
    [FAIR_KEY].iter().chain(&OVERALL).chain(&PER_KEY).any(|argument| argument.strip_prefix("x-") == Some(name))
}

fn fair_key(arguments: Arguments<'_>, name: &str) -> Result<Option<Arc<str>>> {
    arguments.get(name, "a header's name", header_name)
}

fn rate(arguments: Arguments<'_>, name: &str) -> Result<Option<Rate>> {
    arguments.get(name, Rate::EXPECTED, Rate::from_value)
}

fn max_unacked(arguments: Arguments<'_>, name: &str) -> Result<Option<u64>> {
    arguments.number(name, 1..=u64::MAX)
}

/// Clients write one rate in several ways: as an integer, a decimal, or a float of either width.
pub(super) fn is_same_rate(argument: &str, values: [Option<&Value>; 2]) -> bool {
    let [a, b] = values.map(|value| value.and_then(Rate::from_value));
    [OVERALL[0], PER_KEY[0]].contains(&argument) && a.is_some() && a == b
}

/// Checks the value of one of these settings. `name` is its name in `table`, with or without `x-`.
pub(super) fn check_value(name: &str, table: Arguments<'_>) -> Result<()> {
    match name.strip_prefix("x-").unwrap_or(name) {
        "fair-key" => fair_key(table, name).map(drop),
        "rate-limit" | "rate-limit-per-key" => rate(table, name).map(drop),
        _ => max_unacked(table, name).map(drop),
    }
}

/// Leaves out what [`check_value`] and [`check_combination`] refuse: a stored queue may have an argument from when it
/// meant nothing, and an imported policy may meet any queue.
pub(super) fn resolve(arguments: Arguments<'_>) -> Option<Arc<FlowConfig>> {
    let limits = |names: [&str; 2]| DeliveryLimits {
        rate: rate(arguments, names[0]).ok().flatten(),
        max_unacked: max_unacked(arguments, names[1]).ok().flatten(),
    };
    let fair_key = fair_key(arguments, FAIR_KEY).ok().flatten().filter(|_| !arguments.0.contains_key(ORDER_KEY));
    let per_key = if fair_key.is_some() { limits(PER_KEY) } else { DeliveryLimits::default() };
    let config = FlowConfig { fair_key, overall: limits(OVERALL), per_key };
    (config != FlowConfig::default()).then(|| Arc::new(config))
}

/// Refuses a fair key beside an order key. `prefix` is what the names in `table` start with.
pub(super) fn check_keys(table: &Table, prefix: &str) -> Result<()> {
    let [fair, order] = ["fair-key", "order-key"].map(|name| format!("{prefix}{name}"));
    if table.contains_key(&fair) && table.contains_key(&order) {
        let problem = format!(
            "it cannot be combined with {order}, because turns would reorder the messages of one order key: for one \
             message of each tenant at a time, set {prefix}max-unacked-per-key to 1"
        );
        return Err(Error::invalid(&fair, problem));
    }
    Ok(())
}

/// Checks a queue's `own` arguments against all that it has, with its policies `merged` in.
pub(super) fn check_combination(own: &Table, merged: &Table) -> Result<()> {
    check_keys(merged, "x-")?;
    match PER_KEY.iter().find(|&&name| own.contains_key(name) && !merged.contains_key(FAIR_KEY)) {
        Some(name) => Err(Error::invalid(name, "it needs x-fair-key, whose values it limits")),
        None => Ok(()),
    }
}
