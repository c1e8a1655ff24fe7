//! `crossdock status`: the broker's totals, its alarms, and the queues that are stuck.

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::{Value as Json, json};

use crate::output::{JsonExt, Table, bytes, count, duration_text, plural, rate, shell_quote};
use crate::{Api, Format, nodes, queues};

const MAX_STUCK_QUEUES: usize = 5;

#[derive(Args)]
#[command(after_help = "The exit status is 1 while the disk is low, a node is down or a message cannot be read.")]
pub struct Status {}

impl Status {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let overview = api.get("overview")?;
        let may_monitor =
            api.get("whoami")?["tags"].rows().iter().any(|tag| tag == "administrator" || tag == "monitoring");
        let nodes = if may_monitor { api.get("nodes")? } else { json!([]) };
        let queues = api.get(&format!("queues?sort=messages&sort_reverse=true&columns={}", queues::COLUMNS))?;
        let mut alarms: Vec<_> = nodes.rows().iter().filter_map(alarm).collect();
        if !may_monitor && api.get("health/checks/alarms").is_err() {
            alarms.push("publishers are blocked, because a disk is nearly full or memory is short".into());
        }
        if api.get("health/checks/is-in-service").is_err() {
            alarms.push("this node serves no clients: it is stopping, or reaches no majority of its cluster".into());
        }
        let stopped = queues.rows().iter().filter(|queue| queue["fault"].is_string());
        alarms.extend(stopped.map(|queue| format!("{} has stopped: {}", queue.text("name"), queue.text("fault"))));
        for queue in queues.rows().iter().filter(|queue| queue.number("messages_damaged") > 0) {
            let damaged = plural(queue.number("messages_damaged"), "damaged message");
            alarms.push(format!("{} has set aside {damaged}", queue.text("name")));
        }
        let waiting: Vec<_> = queues.rows().iter().filter(|queue| queues::is_stuck(queue)).collect();
        let status = json!({
            "name": overview["cluster_name"],
            "node": overview["node"],
            "version": overview["product_version"],
            "object_totals": overview["object_totals"],
            "queue_totals": overview["queue_totals"],
            "message_stats": overview["message_stats"],
            "listeners": overview["listeners"],
            "nodes": nodes,
            "alarms": alarms,
            "stuck_queues": waiting,
        });
        format.show(&status, |status| {
            summary(status) + &node_table(status["nodes"].rows()) + &stuck(api, status["stuck_queues"].rows())
        })?;
        ensure!(alarms.is_empty(), "{}", alarms.join("\n"));
        Ok(())
    }
}

fn alarm(node: &Json) -> Option<String> {
    let name = node.text("name");
    let free = bytes(node.number("disk_free"));
    if node["running"] == false {
        return Some(format!("the node {name} is down"));
    }
    if !nodes::has_answered(node) {
        return Some(format!("the node {name} does not answer"));
    }
    if node["mem_alarm"] == true {
        return Some(format!("publishers are blocked: {name} is short of memory"));
    }
    (node["disk_free_alarm"] == true).then(|| format!("publishers are blocked: {name} has only {free} of disk free"))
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
    let [ready, unacked] = ["messages_ready", "messages_unacknowledged"].map(|name| count(depths.number(name)));
    let dead_letters = match depths.number("messages_dlx") {
        0 => String::new(),
        pending => format!(", and {} pending", plural(pending, "dead letter")),
    };
    line("Messages", format!("{ready} ready and {unacked} unacked in {}{dead_letters}", some("queue")));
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
