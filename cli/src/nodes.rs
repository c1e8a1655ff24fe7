//! What each node of a cluster uses, as columns of a table.

use serde_json::Value as Json;

use crate::output::{JsonExt, bytes, count, duration_text};

pub(crate) const TITLES: [&str; 5] = [">UP FOR", ">CONNECTIONS", ">MEMORY", ">BUDGET", ">DISK FREE"];

/// The cells under [`TITLES`] for a row of `/api/nodes`.
pub(crate) fn cells(node: &Json) -> [String; 5] {
    if !has_answered(node) {
        return TITLES.map(|_| "-".into());
    }
    let [memory, budget, disk] = ["mem_used", "mem_limit", "disk_free"].map(|field| bytes(node.number(field)));
    [duration_text(node.number("uptime")), count(node.number("connections")), memory, budget, disk]
}

pub(crate) fn has_answered(node: &Json) -> bool {
    !node["uptime"].is_null()
}
