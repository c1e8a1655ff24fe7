//! `crossdock cluster`: showing nodes and Raft groups, and removing a node.

use std::io::{IsTerminal, stdin};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde_json::{Value as Json, json};

use crate::api::route;
use crate::output::{JsonExt, Table, count, escape_line, plain, plural, print_note};
use crate::{Api, Format, nodes};

#[derive(Args)]
pub struct Cluster {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Show the nodes, and who leads each Raft group (the default)
    Status,

    /// Take a stopped node out for good. Its replicas are made anew on the others
    Remove {
        /// Its id or name
        node: String,

        /// Do not ask, even if the node holds the only replica of a queue. That queue's messages are lost
        #[arg(long, short)]
        yes: bool,
    },

    /// Turn a stopped node's data folder into a single node's, when most of its cluster is lost for good
    Recover(Recover),
}

#[derive(Args, Clone)]
pub struct Recover {
    /// The node's TOML file of settings, if that names the data folder
    #[arg(long, value_name = "FILE")]
    pub config: Option<std::path::PathBuf>,

    /// The node's data folder [default: crossdock-data]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<String>,

    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
}

impl Cluster {
    pub(crate) fn as_recover(&self) -> Option<&Recover> {
        if let Some(Action::Recover(flags)) = &self.action { Some(flags) } else { None }
    }

    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let mut cluster = api.get("cluster")?;
        let Some(Action::Remove { node, yes }) = self.action else {
            add_resources(&mut cluster, &api.get("nodes")?);
            return format.show(&cluster, describe);
        };
        let found = cluster["nodes"].rows().iter().find(|found| plain(&found["id"]) == node || found["name"] == *node);
        let found = found.with_context(|| format!("there is no node {node}\n`crossdock cluster` lists them."))?;
        let route = route!("cluster/nodes/{}", plain(&found["id"]));
        let details = api.get(&route)?;
        let lost = details["only_replica_of"].rows();
        if !lost.is_empty() {
            confirm_loss(&details, lost, yes)?;
        }
        api.delete(&format!("{route}?lose-messages={}", !lost.is_empty()))?;
        let removal = json!({ "removed": found["id"], "emptied_queues": lost });
        format.show(&removal, |_| format!("Removed {}.", escape_line(found.text("name"))))
    }
}

/// Names the queues whose only replica the node holds, and fails unless the user gives them up.
fn confirm_loss(node: &Json, queues: &[Json], is_confirmed: bool) -> Result<()> {
    let name = escape_line(node.text("name"));
    let mut table = Table::new(&["VHOST", "NAME", ">MESSAGES WHEN LAST HEARD OF"]);
    for queue in queues {
        let messages = queue["messages"].as_u64().map_or("unknown".into(), count);
        table.row([queue.text("vhost"), queue.text("name"), &messages]);
    }
    let some = plural(queues.len() as u64, "queue");
    print_note(format!("{name} holds the only replica of {some}, which would start again empty:\n{}\n", table.draw()));
    if is_confirmed {
        return Ok(());
    }
    ensure!(node["running"] != true, "{name} is running: stop it first");
    ensure!(stdin().is_terminal(), "{name} is not removed\nTo remove it and lose these messages, add --yes.");
    print_note("Remove it, and lose these messages? [y/N]");
    let answer = stdin().lines().next().transpose().context("cannot read the answer")?.unwrap_or_default();
    ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "{name} is not removed");
    Ok(())
}

/// Gives each node of the cluster its row of `/api/nodes`.
fn add_resources(cluster: &mut Json, rows: &Json) {
    for node in cluster["nodes"].as_array_mut().into_iter().flatten() {
        node["resources"] = rows.rows().iter().find(|row| row["name"] == node["name"]).cloned().unwrap_or_default();
    }
}

fn describe(cluster: &Json) -> String {
    if cluster["node"].is_null() {
        return "This node runs alone. A cluster's nodes are started with --node-id, --cluster and --peers.".into();
    }
    let groups = cluster["groups"].rows();
    let titles = [">ID", "NAME", "ADDRESS", "STATE", ">LEADS", ">REPLICAS"];
    let mut nodes = Table::new(&[&titles[..], &nodes::TITLES, &[">CLOCK", ">LEVEL"]].concat());
    for node in cluster["nodes"].rows() {
        let id = &node["id"];
        let leads = groups.iter().filter(|group| group["leader"] == *id).count().to_string();
        let replicas = groups.iter().filter(|group| group["members"].rows().contains(id)).count().to_string();
        let state = if node["running"] == true { "running" } else { "down" }.into();
        let clock = node["clock_offset_ms"].as_f64().map_or("-".into(), |ms| format!("{:+.1} s", ms / 1000.0));
        let cells = [plain(id), node.text("name").into(), node.text("address").into(), state, leads, replicas];
        let last = [clock, plain(&node["feature_level"])];
        nodes.row(cells.into_iter().chain(nodes::cells(&node["resources"])).chain(last));
    }
    let mut table = Table::new(&["GROUP", "STATE", "LEADER", "MEMBERS", "DOWN", "CATCHING UP", ">TERM", ">COMMITTED"]);
    for group in groups {
        let list = |ids: Vec<&Json>| {
            if ids.is_empty() { "-".into() } else { ids.into_iter().map(plain).collect::<Vec<_>>().join(",") }
        };
        let all = |field: &str| list(group[field].rows().iter().collect());
        let catching_up: Vec<_> = group["behind"].rows().iter().chain(group["learners"].rows()).collect();
        let is_down = |id: &&Json| !group["online"].rows().contains(id) && !catching_up.contains(id);
        let down: Vec<_> = group["members"].rows().iter().filter(is_down).collect();
        let state = match (&group["leader"], down.len() + catching_up.len()) {
            (Json::Null, _) => "leaderless",
            (_, 0) => "healthy",
            _ => "degraded",
        };
        table.row([
            group["shard"].as_u64().map_or("metadata".into(), |shard| format!("shard-{shard}")),
            state.into(),
            list(Some(&group["leader"]).filter(|leader| !leader.is_null()).into_iter().collect()),
            all("members"),
            list(down),
            list(catching_up),
            count(group.number("term")),
            count(group.number("committed")),
        ]);
    }
    format!("{}\n\n{}", nodes.draw(), table.draw())
}
