//! What a node and its cluster say about themselves.

use anyhow::Result;
use serde_json::{Value as Json, json};

use super::call::Call;
use super::{Command, plugins};
use crate::actions::broker;
use crate::output::{JsonExt, bytes, plain};

/// The release whose tools these follow. Scripts choose their commands by it.
pub(super) const RABBITMQ_VERSION: &str = "4.2.0";

pub(super) const COMMANDS: &[Command] = &[
    Command("status", status),
    Command("cluster_status", cluster_status),
    Command("listeners", listeners),
    Command("alarms", alarms),
    Command("version", |call| version(call, RABBITMQ_VERSION)),
    Command("server_version", |call| {
        call.banner("Asking the node for its RabbitMQ version")?;
        version(call, call.api.get("version")?.as_str().unwrap_or_default())
    }),
    Command("forget_cluster_node <node>", forget),
];

fn version(call: &Call, version: &str) -> Result<()> {
    call.result(&json!({ "result": "ok", "value": version }), version)
}

/// The overview, and the rows of all nodes.
struct Nodes {
    overview: Json,
    all: Json,
}

impl Nodes {
    fn of(call: &Call) -> Result<Self> {
        Ok(Self { overview: call.api.get("overview")?, all: call.api.get("nodes")? })
    }

    fn name(&self) -> &str {
        self.overview.text("node")
    }

    fn own(&self) -> &Json {
        self.all.rows().iter().find(|node| node["name"] == self.name()).unwrap_or(&Json::Null)
    }

    fn names(&self, is_wanted: impl Fn(&Json) -> bool) -> Vec<&str> {
        self.all.rows().iter().filter(|node| is_wanted(node)).map(|node| node.text("name")).collect()
    }

    fn listeners(&self) -> Vec<Json> {
        let describe = |it: &Json| {
            let purpose = match it.text("protocol") {
                "amqp" => "AMQP 0-9-1 and AMQP 1.0".into(),
                "amqp/ssl" => "AMQP 0-9-1 and AMQP 1.0 over TLS".into(),
                "http" => "HTTP API".into(),
                "https" => "HTTP API over TLS (HTTPS)".into(),
                "stream" => "stream".into(),
                other => other.to_uppercase(),
            };
            json!({
                "node": it["node"], "interface": it["ip_address"], "port": it["port"], "protocol": it["protocol"],
                "purpose": purpose,
            })
        };
        self.overview["listeners"].rows().iter().map(describe).collect()
    }
}

fn alarms_of(nodes: &[Json]) -> Vec<Json> {
    let raised = |node: &Json| {
        [("mem_alarm", "memory"), ("disk_free_alarm", "disk")].map(|(field, resource)| {
            (node[field] == true)
                .then(|| json!({ "type": "resource_limit", "resource": resource, "node": node["name"] }))
        })
    };
    nodes.iter().flat_map(raised).flatten().collect()
}

fn alarm_line(alarm: &Json) -> String {
    let kind = if alarm["resource"] == "disk" { "Free disk space" } else { "Memory" };
    format!("{kind} alarm on node {}", alarm.text("node"))
}

fn listener_line(it: &Json) -> String {
    let [interface, port, protocol, purpose] =
        ["interface", "port", "protocol", "purpose"].map(|name| plain(&it[name]));
    format!("Interface: {interface}, port: {port}, protocol: {protocol}, purpose: {purpose}")
}

fn lines<T>(items: &[T], line: impl Fn(&T) -> String) -> String {
    if items.is_empty() { "(none)".into() } else { Vec::from_iter(items.iter().map(line)).join("\n") }
}

fn sections(all: &[(&str, String)]) -> String {
    Vec::from_iter(all.iter().map(|(title, text)| format!("{title}\n\n{text}"))).join("\n\n")
}

fn status(call: &Call) -> Result<()> {
    let nodes = Nodes::of(call)?;
    let (overview, node, listeners) = (&nodes.overview, nodes.own(), nodes.listeners());
    let (alarms, plugins) = (alarms_of(std::slice::from_ref(node)), plugins::running(call, overview));
    let (totals, vhosts) = (&overview["object_totals"], call.api.get("vhosts?columns=name")?.rows().len());
    let (version, uptime) = (overview.text("rabbitmq_version"), node.number("uptime") / 1000);
    let json = json!({
        "pid": node.text("os_pid").parse::<u64>().ok(), "os": "Linux", "uptime": uptime, "rabbitmq_version": version,
        "product_name": overview["product_name"], "product_version": overview["product_version"], "erlang_version": "",
        "is_under_maintenance": node["being_drained"], "data_directory": node["db_dir"], "active_plugins": plugins,
        "alarms": alarms, "listeners": listeners,
        "memory": { "strategy": "rss", "total": { "rss": node["mem_used"] } },
        "vm_memory_high_watermark_limit": node["mem_limit"],
        "disk_free": node["disk_free"], "disk_free_limit": node["disk_free_limit"],
        "file_descriptors": { "total_used": node["fd_used"], "total_limit": node["fd_total"] },
        "totals": { "connection_count": totals["connections"], "queue_count": totals["queues"], "virtual_host_count": vhosts },
    });
    let size = |field| bytes(node.number(field));
    let runtime = format!(
        "OS PID: {}\nOS: Linux\nUptime (seconds): {uptime}\nIs under maintenance?: {}\nProduct name: crossdock\n\
         Product version: {}\nRabbitMQ version: {version}\nNode name: {}",
        node.text("os_pid"),
        node["being_drained"],
        overview.text("product_version"),
        nodes.name()
    );
    let (connections, queues) = (&totals["connections"], &totals["queues"]);
    let text = sections(&[
        ("Runtime", runtime),
        ("Plugins", format!("Enabled plugins:\n\n{}", lines(&plugins, |name| format!(" * {name}")))),
        ("Data directory", format!("Node data directory: {}", node.text("db_dir"))),
        ("Alarms", lines(&alarms, alarm_line)),
        ("Memory", format!("Total memory used: {}\nMemory budget: {}", size("mem_used"), size("mem_limit"))),
        ("File Descriptors", format!("Total: {}, limit: {}", node["fd_used"], node["fd_total"])),
        (
            "Free Disk Space",
            format!(
                "Low free disk space watermark: {}\nFree disk space: {}",
                size("disk_free_limit"),
                size("disk_free")
            ),
        ),
        ("Totals", format!("Connection count: {connections}\nQueue count: {queues}\nVirtual host count: {vhosts}")),
        ("Listeners", lines(&listeners, listener_line)),
    ]);
    call.banner(format_args!("Status of node {}", nodes.name()))?;
    call.result(&json, text)
}

fn cluster_status(call: &Call) -> Result<()> {
    let nodes = Nodes::of(call)?;
    let (all, running) = (nodes.names(|_| true), nodes.names(|node| node["running"] == true));
    let (alarms, listeners, flags) =
        (alarms_of(nodes.all.rows()), nodes.listeners(), broker::feature_flags(&call.api)?);
    let (name, version) = (nodes.overview.text("cluster_name"), nodes.overview.text("rabbitmq_version"));
    let by_node = |value: Json| running.iter().map(|&node| (node, value.clone())).collect::<Json>();
    let json = json!({
        "cluster_name": name, "disk_nodes": all, "ram_nodes": [], "running_nodes": running, "alarms": alarms,
        "partitions": {}, "listeners": { nodes.name(): listeners }, "feature_flags": flags,
        "versions": by_node(json!({ "rabbitmq_name": "crossdock", "rabbitmq_version": version })),
        "maintenance_status": by_node("not under maintenance".into()),
    });
    let text = sections(&[
        ("Basics", format!("Cluster name: {name}")),
        ("Disk Nodes", all.join("\n")),
        ("Running Nodes", running.join("\n")),
        ("Versions", lines(&running, |node| format!("{node}: crossdock, as RabbitMQ {version}"))),
        ("Alarms", lines(&alarms, alarm_line)),
        // A minority stops, so the nodes never run as two clusters.
        ("Network Partitions", "(none)".into()),
        ("Listeners", lines(&listeners, |it| format!("Node: {}, i{}", nodes.name(), &listener_line(it)[1..]))),
        ("Feature flags", lines(flags.rows(), |it| format!("Flag: {}, state: {}", it.text("name"), it.text("state")))),
    ]);
    call.banner(format_args!("Cluster status of node {}", nodes.name()))?;
    call.result(&json, text)
}

fn listeners(call: &Call) -> Result<()> {
    let nodes = Nodes::of(call)?;
    call.banner(format_args!("Asking node {} to report its protocol listeners", nodes.name()))?;
    let listeners = nodes.listeners();
    call.result(
        &json!({ "result": "ok", "node": nodes.name(), "listeners": listeners }),
        lines(&listeners, listener_line),
    )
}

fn alarms(call: &Call) -> Result<()> {
    let nodes = Nodes::of(call)?;
    call.banner(format_args!("Asking node {} to report any known resource alarms", nodes.name()))?;
    let alarms = alarms_of(nodes.all.rows());
    let text = match alarms.is_empty() {
        true => format!("Node {} reported no alarms, local or clusterwide", nodes.name()),
        false => lines(&alarms, alarm_line),
    };
    call.result(&json!({ "result": "ok", "node": nodes.name(), "alarms": alarms }), text)
}

fn forget(call: &Call) -> Result<()> {
    call.banner(format_args!("Removing node {} from the cluster", call.name(0)?))?;
    let (details, removal) = broker::remove_node(&call.api, &call.word(0).replacen("rabbit@", "crossdock@", 1))?;
    anyhow::ensure!(
        details["only_replica_of"].rows().is_empty(),
        "it holds the only replica of some queues\n`crossdock cluster remove` names them, and asks."
    );
    call.apply(removal)
}
