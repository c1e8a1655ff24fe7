//! `crossdock cluster`: showing nodes and Raft groups, and removing a node.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value as Json, json};

use super::consent::{Asks, Consent};
use crate::actions::broker;
use crate::output::{JsonExt, Table, count, plain};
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

    /// Take a stopped node out for good. It asks first if the node holds the only replica of a queue
    Remove {
        /// Its id or name
        node: String,

        #[command(flatten)]
        consent: Consent,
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
        let Some(Action::Remove { node, consent }) = self.action else {
            return format.show(&broker::cluster(api)?, describe);
        };
        let (node, change) = broker::remove_node(api, &node)?;
        let lost = &node["only_replica_of"];
        let asks = if lost.rows().is_empty() { Asks::ForALoss } else { Asks::Always };
        if consent.make((api, format), ("Remove", asks), change)?.is_none() {
            return Ok(());
        }
        format.done(
            &json!({ "removed": node["id"], "emptied_queues": lost }),
            format_args!("Removed {}.", node.text("name")),
        )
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
        table.row([
            group["shard"].as_u64().map_or("metadata".into(), |shard| format!("shard-{shard}")),
            group.text("state").into(),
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
