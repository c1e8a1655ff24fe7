//! Listing, declaring and deleting exchanges.

use std::borrow::Cow;

use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::ExchangeSpec;
use crossdock_core::admin::ExchangeReport;

use super::{NO_CONTENT, created_if};
use crate::body::JsonObject;
use crate::caller::Caller;
use crate::error::Result;
use crate::impact;
use crate::json::AsJson;
use crate::listing::{Fields, Row};

pub(crate) fn parse(name: &str, body: &JsonObject, durable_by_default: bool) -> Result<ExchangeSpec> {
    let mut spec = ExchangeSpec::new(name, body.text("type")?.unwrap_or("direct"));
    spec.durable = body.flag("durable")?.unwrap_or(durable_by_default);
    spec.auto_delete = body.flag("auto_delete")?.unwrap_or(false);
    spec.internal = body.flag("internal")?.unwrap_or(false);
    spec.arguments = body.table("arguments")?;
    Ok(spec)
}

pub(crate) fn is_built_in(name: &str) -> bool {
    name.is_empty() || name.starts_with("amq.")
}

pub(crate) fn write_spec(fields: &mut Fields<'_>, spec: &ExchangeSpec) {
    fields.put("name", &spec.name);
    fields.put("type", &spec.kind);
    fields.put("durable", spec.durable);
    fields.put("auto_delete", spec.auto_delete);
    fields.put("internal", spec.internal);
    fields.put("arguments", AsJson(&spec.arguments));
}

impl Row for ExchangeReport {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.spec.name)
    }

    fn write(&self, fields: &mut Fields<'_>) {
        write_spec(fields, &self.spec);
        fields.put("vhost", &*self.vhost);
        fields.put_some("policy", self.policy.as_ref().map(|policy| &policy.name));
        fields.put_some("alternate_exchange", self.alternate.as_ref());
        fields.put_some("messages_delayed", self.delayed);
    }
}

pub(crate) fn find_all(caller: &Caller) -> Result<Vec<ExchangeReport>> {
    let mut exchanges = caller.collect_from_vhosts(|vhost| caller.admin.exchanges(vhost))?;
    exchanges.sort_unstable_by(|a, b| (&a.vhost, &a.spec.name).cmp(&(&b.vhost, &b.spec.name)));
    Ok(exchanges)
}

pub(crate) async fn list(caller: Caller) -> Result<Response> {
    caller.list(find_all).await
}

pub(crate) async fn show(caller: Caller) -> Result<Response> {
    caller.show(&caller.admin.exchange(caller.vhost()?, caller.exchange("name"))?)
}

pub(crate) async fn declare(caller: Caller, body: JsonObject) -> Result<StatusCode> {
    let mut client = caller.client()?;
    let spec = parse(&client.exchange_name(caller.exchange("name")), &body, false)?;
    super::queues::check_declaration(
        &caller,
        "exchange",
        &spec.name,
        caller.admin.exchange(client.vhost(), &spec.name).is_ok(),
    )?;
    Ok(created_if(client.declare_exchange(spec).await?))
}

pub(crate) async fn delete(caller: Caller) -> Result<StatusCode> {
    let mut client = caller.client()?;
    let name = &client.exchange_name(caller.exchange("name"));
    client.find_exchange(name).await?;
    caller.require_as_shown(impact::queues::delete_exchange(&caller)).await?;
    client.delete_exchange(name, caller.query_flag("if-unused")?).await?;
    Ok(NO_CONTENT)
}
