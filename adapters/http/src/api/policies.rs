//! Policies, and with `OPERATOR` set, operator policies.

use std::borrow::Cow;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use crossdock_core::admin::{Admin, Definition, Policy, Removal};
use serde_json::json;

use super::{NO_CONTENT, created_if};
use crate::body::JsonObject;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::impact;
use crate::json::AsJson;
use crate::listing::{Fields, Row};

pub(crate) fn parse(vhost: &str, name: &str, operator: bool, body: &JsonObject) -> Result<Definition> {
    let apply_to = body.text("apply-to")?.filter(|apply_to| !apply_to.is_empty());
    Ok(Definition::Policy(Policy {
        vhost: vhost.to_owned(),
        name: name.to_owned(),
        operator,
        pattern: body.required_text("pattern")?.to_owned(),
        apply_to: apply_to.unwrap_or(if operator { "queues" } else { "all" }).to_owned(),
        priority: body.number("priority")?.unwrap_or(0),
        definition: body.settings("definition")?,
    }))
}

pub(crate) fn write_rule(fields: &mut Fields<'_>, policy: &Policy) {
    fields.put("pattern", &policy.pattern);
    fields.put("apply-to", &policy.apply_to);
    fields.put("definition", AsJson(&policy.definition));
    fields.put("priority", policy.priority);
}

impl Row for Arc<Policy> {
    fn name(&self) -> Cow<'_, str> {
        Cow::Borrowed(&self.name)
    }

    fn write(&self, fields: &mut Fields<'_>) {
        fields.put("vhost", &self.vhost);
        fields.put("name", &self.name);
        write_rule(fields, self);
    }
}

pub(crate) fn find_all(caller: &Caller, operator: bool) -> Result<Vec<Arc<Policy>>> {
    let mut policies = caller.collect_from_vhosts(|vhost| caller.admin.policies(vhost))?;
    policies.retain(|policy| policy.operator == operator);
    policies.sort_by(|a, b| (&a.vhost, &a.name).cmp(&(&b.vhost, &b.name)));
    Ok(policies)
}

fn permitted_vhost(caller: &Caller, operator: bool) -> Result<&str> {
    if operator {
        caller.require_administrator()?;
    }
    caller.vhost_for_policies()
}

pub(crate) async fn list<const OPERATOR: bool>(caller: Caller) -> Result<Response> {
    caller.list(|caller| find_all(caller, OPERATOR)).await
}

pub(crate) fn subject(caller: &Caller, operator: bool) -> Result<Removal> {
    let vhost = permitted_vhost(caller, operator)?.to_owned();
    Ok(Removal::Policy { vhost, name: caller.segment("name").to_owned(), operator })
}

pub(crate) async fn show<const OPERATOR: bool>(caller: Caller) -> Result<Response> {
    caller.tagged(&subject(&caller, OPERATOR)?, || {
        let name = caller.segment("name");
        let policy = find_all(&caller, OPERATOR)?.into_iter().find(|policy| policy.name == name);
        caller.show(&policy.ok_or_else(|| ApiError::not_found(format!("no policy '{name}'")))?)
    })
}

pub(crate) async fn put<const OPERATOR: bool>(caller: Caller, body: JsonObject) -> Result<Response> {
    let (vhost, name) = (permitted_vhost(&caller, OPERATOR)?.to_owned(), caller.segment("name").to_owned());
    let policy = parse(&vhost, &name, OPERATOR, &body)?;
    super::links::authorize_policy(&caller, &policy)?;
    caller.require_as_shown(impact::policies::put::<OPERATOR>(&caller, &body)).await?;
    let status = created_if(caller.admin_for(subject(&caller, OPERATOR)?).define(policy).await?);
    if !caller.wants_result() {
        return Ok(status.into_response());
    }
    let count = move |admin: &Admin| {
        let is_own = |policy: &Option<Arc<Policy>>| policy.as_ref().is_some_and(|policy| policy.name == name);
        let queues = admin.queues(&vhost)?;
        let queues = queues.iter().filter(|it| is_own(if OPERATOR { &it.operator_policy } else { &it.policy }));
        let exchanges = admin.exchanges(&vhost)?.iter().filter(|it| !OPERATOR && is_own(&it.policy)).count();
        Ok(json!({ "queues": queues.count(), "exchanges": exchanges }))
    };
    let applies_to = caller.read_blocking(count).await?;
    Ok(caller.done(status, || applies_to))
}

pub(crate) async fn delete<const OPERATOR: bool>(caller: Caller) -> Result<StatusCode> {
    let subject = subject(&caller, OPERATOR)?;
    caller.require_as_shown(impact::policies::delete::<OPERATOR>(&caller)).await?;
    caller.admin_for(subject.clone()).remove(subject).await?;
    Ok(NO_CONTENT)
}
