//! Vhosts, their metadata and their protection against deletion.

use std::borrow::Cow;

use axum::http::{Method, StatusCode};
use axum::response::Response;
use crossdock_core::admin::{Admin, Definition, Permission, Removal, VhostReport, VhostSpec};

use super::cluster::name_or_own;
use super::history::Charts;
use super::{NO_CONTENT, created_if, stats};
use crate::body::JsonObject;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::impact;
use crate::listing::{Fields, Row};

/// Parses a vhost and its firehose switch. A field that the body leaves out keeps its value. Depending on its release,
/// RabbitMQ has the fields at the top or under `metadata`.
pub(crate) fn parse(admin: &Admin, name: &str, body: &JsonObject) -> Result<(Definition, Option<Definition>)> {
    let mut spec = admin.vhost(name).unwrap_or(VhostSpec { name: name.to_owned(), ..VhostSpec::default() });
    for fields in [body, &body.object("metadata")?] {
        spec.description = fields.text("description")?.map_or(spec.description, str::to_owned);
        spec.tags = fields.words("tags")?.unwrap_or(spec.tags);
        spec.protected = fields.flag("protected_from_deletion")?.unwrap_or(spec.protected);
        if let Some(kind) = fields.text("default_queue_type")?.or(fields.text("defaultqueuetype")?) {
            spec.default_queue_type = (!matches!(kind, "" | "undefined")).then(|| kind.to_owned());
        }
    }
    let tracing = body.flag("tracing")?.map(|on| Definition::Tracing { vhost: name.to_owned(), on });
    Ok((Definition::Vhost(spec), tracing))
}

impl Row for VhostSpec {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.name)
    }

    fn write(&self, fields: &mut Fields<'_>) {
        let metadata = |fields: &mut Fields<'_>| {
            fields.put("description", &self.description);
            fields.put("tags", &self.tags);
            fields.put("default_queue_type", self.default_queue_type.as_deref().unwrap_or("classic"));
            fields.put("protected_from_deletion", self.protected);
        };
        fields.put("name", &self.name);
        metadata(fields);
        fields.put_object("metadata", metadata);
    }
}

impl Row for VhostReport {
    fn name(&self) -> Cow<'_, str> {
        self.spec.name()
    }

    fn write(&self, fields: &mut Fields<'_>) {
        write_report(fields, self, &Charts::default());
    }
}

fn write_report(fields: &mut Fields<'_>, report: &VhostReport, charts: &Charts) {
    report.spec.write(fields);
    fields.put("tracing", report.is_traced);
    fields.put_object("cluster_state", |fields| {
        for &node in &report.nodes {
            fields.put(&name_or_own(node, fields.node), "running");
        }
    });
    stats::put_total_depths(fields, &report.load, charts);
    stats::put_bytes(fields, &report.traffic);
    stats::put_total_message_stats(fields, &report.load, &report.traffic, charts);
}

fn subject(caller: &Caller) -> Removal {
    Removal::Vhost(caller.segment("vhost").to_owned())
}

pub(crate) async fn list(caller: Caller) -> Result<Response> {
    let job = caller.begin_job().await?;
    let clients = job.admin.client_totals().await;
    let list = move |caller: &Caller| {
        caller.list_response(&caller.admin.vhost_reports(&clients, |name| caller.can_monitor_vhost(name)))
    };
    job.blocking(list).await
}

pub(crate) async fn show(caller: Caller) -> Result<Response> {
    caller.require_administrator()?;
    let job = caller.begin_job().await?;
    let clients = job.admin.client_totals().await;
    let charts = Charts::of_vhosts(&job, |name| name == job.segment("vhost")).await?;
    let show = move |caller: &Caller| {
        caller.tagged(&subject(caller), || {
            let wanted = caller.vhost()?;
            let report = caller.admin.vhost_reports(&clients, |name| name == wanted).pop();
            let report = report.ok_or_else(|| ApiError::not_found(format!("no vhost '{wanted}'")))?;
            caller.object(|fields| write_report(fields, &report, &charts))
        })
    };
    job.blocking(show).await
}

/// Whoever creates a vhost gets all permissions in it, as in RabbitMQ.
pub(crate) async fn put(caller: Caller, body: JsonObject) -> Result<StatusCode> {
    caller.require_administrator()?;
    let vhost = caller.segment("vhost").to_owned();
    let (spec, tracing) = parse(&caller.admin, &vhost, &body)?;
    let is_new = caller.admin_for(subject(&caller)).define(spec).await?;
    if let Some(tracing) = tracing {
        caller.admin.define(tracing).await?;
    }
    if is_new && caller.identity.has_account() && !caller.is_owner {
        let user = caller.user().to_owned();
        let [configure, write, read] = [".*"; 3].map(String::from);
        caller.admin.define(Definition::Permission(Permission { user, vhost, configure, write, read })).await?;
    }
    Ok(created_if(is_new))
}

pub(crate) async fn delete(caller: Caller) -> Result<StatusCode> {
    caller.require_administrator()?;
    let name = caller.vhost()?;
    if caller.admin.vhost(name)?.protected {
        return Err(ApiError::precondition_failed(format!("vhost '{name}' is protected from deletion")));
    }
    caller.require_as_shown(impact::access::delete_vhost(&caller)).await?;
    caller.admin_for(subject(&caller)).remove(subject(&caller)).await?;
    Ok(NO_CONTENT)
}

pub(crate) async fn protect(caller: Caller, method: Method) -> Result<StatusCode> {
    caller.require_administrator()?;
    let spec = VhostSpec { protected: method == Method::POST, ..caller.admin.vhost(caller.vhost()?)? };
    caller.admin.define(Definition::Vhost(spec)).await?;
    Ok(NO_CONTENT)
}
