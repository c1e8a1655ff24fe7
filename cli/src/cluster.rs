//! `crossdock cluster`: showing nodes and Raft groups, and removing a node.

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use serde_json::{Value as Json, json};

use crate::api::route;
use crate::output::{JsonExt, Table, count, escape_line, plain};
use crate::{Api, Format};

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
    },
}

impl Cluster {
    pub(crate) fn run(self, api: &Api, format: Format) -> Result<()> {
        let cluster = api.get("cluster")?;
        let Some(Action::Remove { node }) = self.action else { return format.show(&cluster, describe) };
        let found = cluster["nodes"].rows().iter().find(|found| plain(&found["id"]) == node || found["name"] == *node);
        let found = found.with_context(|| format!("there is no node {node}\n`crossdock cluster` lists them."))?;
        api.delete(&route!("cluster/nodes/{}", plain(&found["id"])))?;
        format.show(&json!({ "removed": found["id"] }), |_| format!("Removed {}.", escape_line(found.text("name"))))
    }
}

fn describe(cluster: &Json) -> String {
    if cluster["node"].is_null() {
        return "This node runs alone. A cluster's nodes are started with --node-id, --cluster and --peers.".into();
    }
    let groups = cluster["groups"].rows();
    let mut nodes = Table::new(&[">ID", "NAME", "ADDRESS", "STATE", ">LEADS", ">REPLICAS"]);
    for node in cluster["nodes"].rows() {
        let id = &node["id"];
        let leads = groups.iter().filter(|group| group["leader"] == *id).count().to_string();
        let replicas = groups.iter().filter(|group| group["members"].rows().contains(id)).count().to_string();
        let state = if node["running"] == true { "running" } else { "down" };
        nodes.row([&plain(id), node.text("name"), node.text("address"), state, &leads, &replicas]);
    }
    let mut table = Table::new(&["GROUP", "STATE", "LEADER", "MEMBERS", "DOWN", "CATCHING UP", ">TERM", ">COMMITTED"]);
    for group in groups {
        let list = |ids: Vec<&Json>| {
            if ids.is_empty() { "-".into() } else { ids.into_iter().map(plain).collect::<Vec<_>>().join(",") }
        };
        let all = |field: &str| list(group[field].rows().iter().collect());
        let down: Vec<_> = group["members"].rows().iter().filter(|id| !group["online"].rows().contains(id)).collect();
        let state = match (&group["leader"], down.len()) {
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
            all("learners"),
            count(group.number("term")),
            count(group.number("committed")),
        ]);
    }
    format!("{}\n\n{}", nodes.draw(), table.draw())
}
