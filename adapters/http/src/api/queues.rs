//! Listing, declaring, purging and deleting queues.

use std::borrow::Cow;

use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::admin::QueueReport;
use crossdock_core::{DeleteIf, QueueSpec};
use futures_util::future::join;

use super::{NO_CONTENT, connections, created_if, stats};
use crate::body::JsonObject;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::AsJson;
use crate::listing::{Fields, Row};

pub(crate) fn parse(name: &str, body: &JsonObject, durable_by_default: bool) -> Result<QueueSpec> {
    let mut spec = QueueSpec::new(name);
    spec.durable = body.flag("durable")?.unwrap_or(durable_by_default);
    spec.auto_delete = body.flag("auto_delete")?.unwrap_or(false);
    spec.arguments = body.settings("arguments")?;
    if let Some(kind) = body.text("type")?.filter(|kind| !matches!(*kind, "" | "classic")) {
        spec.arguments.entry("x-queue-type".into()).or_insert(kind.into());
    }
    Ok(spec)
}

pub(crate) fn write_spec(fields: &mut Fields<'_>, queue: &QueueReport) {
    fields.put("name", &queue.spec.name);
    fields.put("durable", queue.spec.durable);
    fields.put("auto_delete", queue.spec.auto_delete);
    fields.put("type", queue.kind);
}

impl Row for QueueReport {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.spec.name)
    }

    fn write(&self, fields: &mut Fields<'_>) {
        write_spec(fields, self);
        fields.put("vhost", &*self.vhost);
        fields.put("arguments", AsJson(&self.spec.arguments));
        fields.put("exclusive", self.spec.exclusive);
        super::cluster::write_replicas(fields, self.replicas.as_ref());
        let state = match &self.replicas {
            _ if self.fault.is_some() => "stopped",
            Some(replicas) if replicas.leader.is_some() => "running",
            Some(replicas) if replicas.online.is_empty() && !replicas.members.is_empty() => "down",
            Some(replicas) if 2 * replicas.online.len() < replicas.members.len() => "minority",
            _ => "running",
        };
        fields.put("state", state);
        fields.put_some("fault", self.fault.as_ref());
        fields.put("messages_damaged", self.damaged);
        fields.put("policy", self.policy.as_ref().map(|policy| &policy.name));
        fields.put("operator_policy", self.operator_policy.as_ref().map(|policy| &policy.name));
        fields.put("effective_policy_definition", AsJson(&self.effective_policy()));
        match self.delivery_limit {
            None if self.kind == "quorum" => fields.put("delivery_limit", "unlimited"),
            limit => fields.put_some("delivery_limit", limit),
        }
        fields.put("consumers", self.consumers);
        fields.put("oldest_message_at", self.oldest);
        stats::put_depths(fields, &self.load);
        fields.put("message_bytes", self.ready_bytes + self.unacked_bytes);
        fields.put("message_bytes_ready", self.ready_bytes);
        fields.put("message_bytes_unacknowledged", self.unacked_bytes);
        stats::put_message_stats(fields, &self.load);
    }
}

pub(crate) fn find_all(caller: &Caller) -> Result<Vec<QueueReport>> {
    let mut queues = caller.collect_from_vhosts(|vhost| caller.admin.queues(vhost))?;
    queues.sort_by_cached_key(|queue| (queue.vhost.clone(), queue.spec.name.clone()));
    Ok(queues)
}

pub(crate) async fn list(caller: Caller) -> Result<Response> {
    caller.list(find_all).await
}

pub(crate) async fn show(caller: Caller) -> Result<Response> {
    let find = |caller: &Caller| {
        let vhost = caller.vhost()?;
        let name = caller.segment("name");
        Ok((caller.admin.queue(vhost, name)?, caller.admin.consumers(vhost, Some(name))?))
    };
    let job = caller.begin_job().await?;
    let (queue, consumers) = job.blocking(find).await?;
    let owners = job.admin.connections_of(queue.owner.into_iter().collect());
    let (consumers, owners) = join(connections::with_channels(&job, consumers), owners).await;
    let owner = owners.into_values().next();
    let show = move |caller: &Caller| {
        caller.object(|fields| {
            queue.write(fields);
            fields.put_rows("consumer_details", &consumers);
            if let Some(owner) = &owner {
                fields.put_object("owner_pid_details", |fields| connections::write_reference(fields, owner));
            }
        })
    };
    job.blocking(show).await
}

pub(crate) async fn declare(caller: Caller, body: JsonObject) -> Result<StatusCode> {
    let mut client = caller.client()?;
    let spec = parse(&client.queue_name(caller.segment("name")), &body, false)?;
    Ok(created_if(client.declare_queue(spec).await?.created))
}

pub(crate) async fn delete(caller: Caller) -> Result<StatusCode> {
    let mut client = caller.client()?;
    let name = &client.queue_name(caller.segment("name"));
    let only_if = DeleteIf { unused: caller.query_flag("if-unused")?, empty: caller.query_flag("if-empty")? };
    caller.admin.queue(client.vhost(), name)?;
    client.delete_queue(name, only_if).await?;
    Ok(NO_CONTENT)
}

pub(crate) async fn purge(caller: Caller) -> Result<StatusCode> {
    caller.client()?.purge(caller.segment("name")).await?;
    Ok(NO_CONTENT)
}

pub(crate) async fn apply_action(caller: Caller, body: JsonObject) -> Result<StatusCode> {
    match body.required_text("action")? {
        "purge" => purge(caller).await,
        _ => Err(ApiError::bad_request("'action' must be purge")),
    }
}
