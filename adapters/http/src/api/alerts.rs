//! What needs an operator's attention now. The console and `crossdock status` both show this list.

use axum::response::Response;
use bytesize::ByteSize;
use crossdock_core::admin::{Alarm, QueueReport};
use serde_json::json;

use super::nodes::{self, NodeInfo};
use super::queues;
use crate::caller::Caller;
use crate::error::Result;
use crate::impact::words::{named, some};
use crate::json;

/// How many queues with a fault get an alert each.
const MAX_FAULTS: usize = 10;

pub(crate) async fn list(caller: Caller) -> Result<Response> {
    let mut alerts = Vec::new();
    let node = caller.admin.node();
    if node.is_cut_off {
        alerts
            .push("this node reaches no majority of its cluster: it serves no clients, and its figures are old".into());
    } else if node.is_stopping {
        alerts.push("this node serves no clients: it is stopping".to_owned());
    }
    if caller.require_monitor().is_ok() {
        alerts.extend(nodes::find(&caller).await?.iter().filter_map(of_node));
    } else if let Some((_, alarm)) = caller.admin.alarms().await.found.first() {
        let cause = if matches!(alarm, Alarm::Disk) { "a disk is nearly full" } else { "memory is short" };
        alerts.push(format!("publishers are blocked, because {cause}"));
    }
    let find = |caller: &Caller| Ok(of_queues(&caller.collect_from_vhosts(|vhost| caller.admin.queues(vhost))?));
    alerts.extend(caller.run_blocking(find).await?);
    Ok(json::response(&alerts.into_iter().map(|text| json!({ "text": text })).collect::<Vec<_>>()))
}

fn of_node(NodeInfo { name, is_running, process }: &NodeInfo) -> Option<String> {
    Some(match process {
        _ if !is_running => format!("the node {name} is down"),
        None => format!("the node {name} does not answer"),
        Some(process) if process.memory_is_short => format!("publishers are blocked: {name} is short of memory"),
        Some(process) if process.disk_is_low => {
            format!("publishers are blocked: {name} has only {} of disk free", ByteSize(process.disk_free))
        }
        Some(_) => return None,
    })
}

fn of_queues(all: &[QueueReport]) -> Vec<String> {
    let name = |queue: &QueueReport| match &*queue.vhost {
        "/" => queue.spec.name.clone(),
        vhost => format!("{} in {vhost}", queue.spec.name),
    };
    let stopped =
        all.iter().filter_map(|queue| Some(format!("{} has stopped: {}", name(queue), queue.fault.as_ref()?)));
    let damaged = all.iter().filter(|queue| queue.damaged > 0);
    let damaged =
        damaged.map(|queue| format!("{} has set aside {}", name(queue), some(queue.damaged, "damaged message")));
    let mut alerts: Vec<_> = stopped.take(MAX_FAULTS).chain(damaged.take(MAX_FAULTS)).collect();
    let unavailable = all.iter().filter(|queue| matches!(queues::state(queue), "down" | "minority"));
    alerts.extend(
        named(unavailable.map(name), "queue").map(|list| format!("too many replicas are down to serve {list}")),
    );
    alerts
}
