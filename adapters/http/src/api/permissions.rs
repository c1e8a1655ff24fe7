//! Permissions and topic permissions.

use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::admin::{Definition, Permission, Removal, TopicPermission};
use crossdock_core::{Destination, ErrorKind, Rights};
use serde_json::{Value as Json, json};

use super::{NO_CONTENT, created_if};
use crate::body::JsonObject;
use crate::caller::Caller;
use crate::error::{ApiError, Result};

pub(crate) fn parse(user: &str, vhost: &str, body: &JsonObject) -> Result<Definition> {
    let [configure, write, read] =
        ["configure", "write", "read"].map(|name| body.required_text(name).map(String::from));
    let user = user.to_owned();
    let vhost = vhost.to_owned();
    Ok(Definition::Permission(Permission { user, vhost, configure: configure?, write: write?, read: read? }))
}

pub(crate) fn parse_topic(user: &str, vhost: &str, body: &JsonObject) -> Result<Definition> {
    let [exchange, write, read] = ["exchange", "write", "read"].map(|name| body.required_text(name).map(String::from));
    let user = user.to_owned();
    let vhost = vhost.to_owned();
    Ok(Definition::TopicPermission(TopicPermission { user, vhost, exchange: exchange?, write: write?, read: read? }))
}

/// The user and the vhost in the path. Each must exist if it is given.
fn scope(caller: &Caller) -> Result<(Option<&str>, Option<&str>)> {
    caller.require_administrator()?;
    let user = caller.optional_segment("user");
    let vhost = caller.optional_segment("vhost");
    if let Some(user) = user {
        caller.admin.user(user)?;
    }
    if let Some(vhost) = vhost {
        caller.admin.vhost(vhost)?;
    }
    Ok((user, vhost))
}

pub(crate) fn find(caller: &Caller) -> Result<Vec<Json>> {
    let (user, vhost) = scope(caller)?;
    let found = caller.admin.permissions(user).into_iter().filter(|found| vhost.is_none_or(|name| found.vhost == name));
    Ok(found.map(|found| json!(found)).collect())
}

pub(crate) fn find_topics(caller: &Caller) -> Result<Vec<Json>> {
    let (user, vhost) = scope(caller)?;
    let exchange = caller.optional_segment("exchange");
    let found = caller.admin.topic_permissions(user).into_iter().filter(|found| {
        vhost.is_none_or(|name| found.vhost == name) && exchange.is_none_or(|name| found.exchange == name)
    });
    Ok(found.map(|found| json!(found)).collect())
}

fn no_permissions() -> ApiError {
    ApiError::not_found("the user has no such permissions in this vhost")
}

pub(crate) async fn list(caller: Caller) -> Result<Response> {
    caller.list(find).await
}

pub(crate) async fn list_topics(caller: Caller) -> Result<Response> {
    caller.list(find_topics).await
}

pub(crate) async fn show(caller: Caller) -> Result<Response> {
    caller.tagged(&subject(&caller)?, || caller.show(find(&caller)?.first().ok_or_else(no_permissions)?))
}

pub(crate) async fn show_topics(caller: Caller) -> Result<Response> {
    let subject = topic_subject(&caller, caller.optional_segment("exchange"))?;
    let found =
        |caller: &Caller| Some(find_topics(caller)?).filter(|found| !found.is_empty()).ok_or_else(no_permissions);
    caller.run_blocking(move |caller| caller.tagged(&subject, || caller.list_response(&found(caller)?))).await
}

pub(crate) fn subject(caller: &Caller) -> Result<Removal> {
    caller.require_administrator()?;
    let [user, vhost] = ["user", "vhost"].map(|name| caller.segment(name).to_owned());
    Ok(Removal::Permission { user, vhost })
}

pub(crate) fn topic_subject(caller: &Caller, exchange: Option<&str>) -> Result<Removal> {
    caller.require_administrator()?;
    let [user, vhost] = ["user", "vhost"].map(|name| caller.segment(name).to_owned());
    Ok(Removal::TopicPermission { user, vhost, exchange: exchange.map(str::to_owned) })
}

/// The caller's own permissions. For a user without an account, only the vhosts are known.
pub(crate) async fn own(caller: Caller) -> Result<Response> {
    if !caller.identity.has_account() {
        let mut rows = Vec::new();
        for vhost in caller.admin.vhosts() {
            caller.identity.ask_for_vhost(&vhost.name).await;
            let may_enter = caller.broker.may_enter(&caller.identity, &vhost.name);
            rows.extend(may_enter.then(|| json!({ "user": caller.user(), "vhost": vhost.name })));
        }
        return caller.list(move |_| Ok(rows)).await;
    }
    caller.list(|caller| Ok(caller.admin.permissions(Some(caller.user())).iter().map(|it| json!(it)).collect())).await
}

/// What the caller may do with the queue or the exchange in the query.
pub(crate) async fn rights(caller: Caller) -> Result<Response> {
    let to = match (caller.query("queue"), caller.query("exchange")) {
        (Some(name), None) => Destination::Queue(name.to_owned()),
        (None, Some(name)) => Destination::Exchange(name.to_owned()),
        _ => return Err(ApiError::bad_request("give either 'queue' or 'exchange'")),
    };
    let may_enter = caller.broker.may_enter(&caller.identity, caller.vhost()?);
    caller.show(&json!(if may_enter { caller.client()?.rights(&to) } else { Rights::default() }))
}

pub(crate) async fn put(caller: Caller, body: JsonObject) -> Result<StatusCode> {
    caller.require_administrator()?;
    define(&caller, parse(caller.segment("user"), caller.segment("vhost"), &body)?).await
}

pub(crate) async fn put_topic(caller: Caller, body: JsonObject) -> Result<StatusCode> {
    caller.require_administrator()?;
    define(&caller, parse_topic(caller.segment("user"), caller.segment("vhost"), &body)?).await
}

async fn define(caller: &Caller, definition: Definition) -> Result<StatusCode> {
    let admin = definition.subject().map_or_else(|| caller.admin.clone(), |subject| caller.admin_for(subject));
    match admin.define(definition).await {
        // RabbitMQ counts an unknown user or vhost as a fault of the request.
        Err(error) if error.kind() == ErrorKind::NotFound => Err(ApiError::bad_request(error)),
        outcome => Ok(created_if(outcome?)),
    }
}

pub(crate) async fn delete(caller: Caller) -> Result<StatusCode> {
    let subject = subject(&caller)?;
    caller.admin_for(subject.clone()).remove(subject).await?;
    Ok(NO_CONTENT)
}

pub(crate) async fn delete_topics(caller: Caller) -> Result<StatusCode> {
    let subject = topic_subject(&caller, caller.optional_segment("exchange"))?;
    caller.admin_for(subject.clone()).remove(subject).await?;
    Ok(NO_CONTENT)
}
