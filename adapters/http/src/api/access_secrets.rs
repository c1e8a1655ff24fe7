//! The secrets with which RocketMQ's clients sign their calls.

use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::admin::{AccessSecret, Definition, Removal};
use serde_json::json;

use super::NO_CONTENT;
use crate::body::JsonObject;
use crate::caller::Caller;
use crate::error::Result;
use crate::inspect::query::reject_unknown_fields;

pub(crate) async fn show(caller: Caller) -> Result<Response> {
    caller.require_administrator()?;
    let AccessSecret { user, secret } = caller.admin.access_secret(caller.segment("user"))?;
    caller.show(&json!({ "user": user, "secret": secret }))
}

pub(crate) async fn put(caller: Caller, body: JsonObject) -> Result<Response> {
    caller.require_administrator()?;
    reject_unknown_fields(&body, &["secret"])?;
    let user = caller.segment("user").to_owned();
    let new = match body.text("secret")? {
        Some(secret) => AccessSecret { user, secret: secret.to_owned() },
        None => AccessSecret::random(user),
    };
    caller.admin.define(Definition::AccessSecret(new.clone())).await?;
    caller.show(&json!({ "user": new.user, "secret": new.secret }))
}

pub(crate) async fn delete(caller: Caller) -> Result<StatusCode> {
    caller.require_administrator()?;
    caller.admin.remove(Removal::AccessSecret(caller.segment("user").to_owned())).await?;
    Ok(NO_CONTENT)
}
