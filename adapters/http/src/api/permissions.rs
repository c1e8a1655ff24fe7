use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::ErrorKind;
use crossdock_core::admin::{Definition, Permission, Removal, TopicPermission};
use serde_json::{Value as Json, json};

use super::{DONE, created_if};
use crate::body::Object;
use crate::caller::Caller;
use crate::problem::{Problem, Result};

pub(crate) fn parse(user: &str, vhost: &str, body: &Object) -> Result<Definition> {
    let [configure, write, read] =
        ["configure", "write", "read"].map(|name| body.required_text(name).map(String::from));
    let (user, vhost) = (user.to_owned(), vhost.to_owned());
    Ok(Definition::Permission(Permission { user, vhost, configure: configure?, write: write?, read: read? }))
}

pub(crate) fn parse_topic(user: &str, vhost: &str, body: &Object) -> Result<Definition> {
    let [exchange, write, read] = ["exchange", "write", "read"].map(|name| body.required_text(name).map(String::from));
    let (user, vhost) = (user.to_owned(), vhost.to_owned());
    Ok(Definition::TopicPermission(TopicPermission { user, vhost, exchange: exchange?, write: write?, read: read? }))
}

/// The user and the vhost that the path has, which must exist.
fn scope(caller: &Caller) -> Result<(Option<&str>, Option<&str>)> {
    caller.require_administrator()?;
    let (user, vhost) = (caller.optional("user"), caller.optional("vhost"));
    user.map(|user| caller.admin.user(user)).transpose()?;
    vhost.map(|vhost| caller.admin.vhost(vhost)).transpose()?;
    Ok((user, vhost))
}

pub(crate) fn find(caller: &Caller) -> Result<Vec<Json>> {
    let (user, vhost) = scope(caller)?;
    let found = caller.admin.permissions(user).into_iter().filter(|found| vhost.is_none_or(|name| found.vhost == name));
    Ok(found.map(|found| json!(found)).collect())
}

pub(crate) fn find_topics(caller: &Caller) -> Result<Vec<Json>> {
    let ((user, vhost), exchange) = (scope(caller)?, caller.optional("exchange"));
    let found = caller.admin.topic_permissions(user).into_iter().filter(|found| {
        vhost.is_none_or(|name| found.vhost == name) && exchange.is_none_or(|name| found.exchange == name)
    });
    Ok(found.map(|found| json!(found)).collect())
}

fn none_here() -> Problem {
    Problem::not_found("the user has no such permissions in this vhost")
}

pub(crate) async fn list(caller: Caller) -> Result<Response> {
    caller.list(find).await
}

pub(crate) async fn list_topics(caller: Caller) -> Result<Response> {
    caller.list(find_topics).await
}

pub(crate) async fn show(caller: Caller) -> Result<Response> {
    caller.show(find(&caller)?.first().ok_or_else(none_here)?)
}

pub(crate) async fn show_topics(caller: Caller) -> Result<Response> {
    caller.list(|caller| Some(find_topics(caller)?).filter(|found| !found.is_empty()).ok_or_else(none_here)).await
}

pub(crate) async fn put(caller: Caller, body: Object) -> Result<StatusCode> {
    caller.require_administrator()?;
    define(&caller, parse(caller.segment("user"), caller.segment("vhost"), &body)?).await
}

pub(crate) async fn put_topic(caller: Caller, body: Object) -> Result<StatusCode> {
    caller.require_administrator()?;
    define(&caller, parse_topic(caller.segment("user"), caller.segment("vhost"), &body)?).await
}

async fn define(caller: &Caller, definition: Definition) -> Result<StatusCode> {
    match caller.admin.define(definition).await {
        // RabbitMQ counts an unknown user or vhost as a fault of the request.
        Err(error) if error.kind() == ErrorKind::NotFound => Err(Problem::bad(error)),
        outcome => Ok(created_if(outcome?)),
    }
}

pub(crate) async fn delete(caller: Caller) -> Result<StatusCode> {
    caller.require_administrator()?;
    let [user, vhost] = ["user", "vhost"].map(|name| caller.segment(name).to_owned());
    caller.admin.remove(Removal::Permission { user, vhost }).await?;
    Ok(DONE)
}

pub(crate) async fn delete_topics(caller: Caller) -> Result<StatusCode> {
    caller.require_administrator()?;
    let [user, vhost] = ["user", "vhost"].map(|name| caller.segment(name).to_owned());
    let exchange = caller.optional("exchange").map(str::to_owned);
    caller.admin.remove(Removal::TopicPermission { user, vhost, exchange }).await?;
    Ok(DONE)
}
