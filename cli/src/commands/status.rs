//! `crossdock status`: the broker's totals, its alarms, and the queues that are stuck.

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::Value as Json;

use super::queues;
use crate::actions::broker;
use crate::output::{JsonExt, Table, bytes, count, duration_text, plain, plural, rate, shell_quote};
use crate::{Api, Format, nodes};

const MAX_STUCK_QUEUES: usize = 5;

#[derive(Args)]
#[command(after_help = "The exit status is 1 while the disk is low, a node is down or a message cannot be read.")]
pub struct Status {}

impl Status {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let status = broker::status(api)?;
        format.show(&status, |status| {
            summary(status) + &node_table(status["nodes"].rows()) + &stuck(api, status["stuck_queues"].rows())
        })?;
        let alarms: Vec<_> = status["alarms"].rows().iter().map(plain).collect();
        ensure!(alarms.is_empty(), "{}", alarms.join("\n"));
        Ok(())
    }
}

fn summary(status: &Json) -> String {
    let objects = &status["object_totals"];
    let depths = &status["queue_totals"];
    let some = |noun: &str| plural(objects.number(&format!("{noun}s")), noun);
    let mut table = Table::bare();
    let mut line = |name: &str, value: String| table.row([name, &value]);
    line("Broker", format!("{}, version {}", status.text("name"), status.text("version")));
    if let [node] = status["nodes"].rows() {
        line("Up for", duration_text(node.number("uptime")));
        line(
            "Memory",
            format!("{}, with a budget of {}", bytes(node.number("mem_used")), bytes(node.number("mem_limit"))),
        );
        line("Disk", format!("{} free", bytes(node.number("disk_free"))));
    }
    if !status["listeners"].rows().is_empty() {
        let port = |listener: &Json| format!("{} {}", listener.text("protocol"), listener["port"]);
        line("Ports", status["listeners"].rows().iter().map(port).collect::<Vec<_>>().join(", "));
    }
    line("Clients", ["connection", "channel", "consumer"].map(some).join(", "));
    let in_streams = depths.number("messages_in_streams");
    let ready = count(depths.number("messages_ready").saturating_sub(in_streams));
    let unacked = count(depths.number("messages_unacknowledged"));
    let dead_letters = match depths.number("messages_dlx") {
        0 => String::new(),
        pending => format!(", and {} pending", plural(pending, "dead letter")),
    };
    line("Messages", format!("{ready} ready and {unacked} unacked in {}{dead_letters}", some("queue")));
    if in_streams > 0 {
        line("Streams", format!("{} kept", plural(in_streams, "message")));
    }
    let [published, delivered, lost] = ["publish", "deliver_get", "unroutable"].map(|name| rate(status.rate(name)));
    line("Rates", format!("{published} published, {delivered} delivered, {lost} unroutable"));
    table.draw()
}

/// The summary covers a single node.
fn node_table(all: &[Json]) -> String {
    if all.len() <= 1 {
        return String::new();
    }
    let mut table = Table::new(&[&["NODE", "STATE"][..], &nodes::TITLES].concat());
    for node in all {
        let state = if node["running"] == true { "running" } else { "down" };
        table.row([node.text("name"), state].map(str::to_owned).into_iter().chain(nodes::cells(node)));
    }
    format!("\n\n{}", table.draw())
}

fn stuck(api: &Api, all: &[Json]) -> String {
    let Some(first) = all.first() else { return String::new() };
    let shown = &all[..all.len().min(MAX_STUCK_QUEUES)];
    let more = if shown.len() < all.len() { "; `crossdock queues --stuck` lists all" } else { "" };
    format!(
        "\n\nMessages wait in {}{more}:\n{}\n\nTo look inside: crossdock peek {}{}",
        plural(all.len() as u64, "queue"),
        queues::table(shown),
        shell_quote(first.text("name")),
        api.flags(first.text("vhost")),
    )
}
