//! Flow control: pausing queues and groups, what a queue waits for, and a fair queue's tenants.

use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::admin::QueueReport;
use crossdock_core::{HeldBy, Rate, TenantReport};
use serde_json::{Map, json};

use super::NO_CONTENT;
use crate::caller::Caller;
use crate::error::Result;
use crate::listing::Fields;

pub(crate) async fn set_queue_paused<const IS_PAUSED: bool>(caller: Caller) -> Result<StatusCode> {
    let (client, name) = (caller.client()?, caller.segment("name"));
    client.set_queue_paused(name, IS_PAUSED).await?;
    // In a cluster, this node would otherwise show the old state for a few seconds.
    caller.admin.refresh_reports(client.vhost(), Some(name)).await?;
    Ok(NO_CONTENT)
}

pub(crate) async fn set_group_paused<const IS_PAUSED: bool>(caller: Caller) -> Result<StatusCode> {
    caller.client()?.set_group_paused(caller.segment("topic"), caller.segment("name"), IS_PAUSED).await?;
    Ok(NO_CONTENT)
}

pub(crate) async fn list_tenants(caller: Caller) -> Result<Response> {
    let job = caller.begin_job().await?;
    let tenants = job.client()?.largest_tenants(job.segment("name")).await?;
    let describe = |tenant: &TenantReport| {
        json!({
            "name": tenant.name,
            "messages": tenant.messages,
            "messages_unacknowledged": tenant.unacked,
            "held_by": tenant.held_by.map(HeldBy::name),
        })
    };
    job.list_response(&Vec::from_iter(tenants.iter().map(describe)))
}

/// Why the queue's next message has not gone yet. `None` if there is none.
fn waiting_for(queue: &QueueReport) -> Option<&'static str> {
    let load = &queue.load.now;
    match queue.flow.held_by {
        Some(held_by) => Some(held_by.name()),
        None if queue.kind == "stream" || load.ready == 0 => None,
        None if load.ready == load.retrying => Some("retry_delay"),
        None => Some("consumers"),
    }
}

pub(super) fn write_report(fields: &mut Fields<'_>, queue: &QueueReport) {
    fields.put("waiting_for", waiting_for(queue));
    let held_back = queue.load.now.counters.held_back;
    if held_back != [0; HeldBy::ALL.len()] {
        let times = HeldBy::ALL.iter().zip(held_back).map(|(by, millis)| (by.name().to_owned(), millis.into()));
        fields.put("held_back_ms", times.collect::<Map<_, _>>());
    }
    let Some(config) = &queue.flow_config else { return };
    fields.put_some("rate_limit", config.overall.rate.map(Rate::per_second));
    fields.put_some("max_unacked", config.overall.max_unacked);
    fields.put_some("rate_limit_per_key", config.per_key.rate.map(Rate::per_second));
    fields.put_some("max_unacked_per_key", config.per_key.max_unacked);
    if let Some(fair_key) = &config.fair_key {
        fields.put("fair_key", &**fair_key);
        fields.put("tenants", queue.flow.tenants);
        fields.put("messages_unindexed", queue.flow.unindexed);
    }
}
