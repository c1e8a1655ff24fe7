//! Limits on vhosts and on users.

use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::admin::{Definition, Limit, Limited};
use serde_json::{Value as Json, json};

use super::NO_CONTENT;
use crate::body::{JsonObject, missing};
use crate::caller::Caller;
use crate::error::{ApiError, Result};

pub(crate) type Names = [(&'static str, Limited); 2];

pub(crate) const OF_VHOSTS: Names =
    [("max-connections", Limited::VhostConnections), ("max-queues", Limited::VhostQueues)];
pub(crate) const OF_USERS: Names =
    [("max-connections", Limited::UserConnections), ("max-channels", Limited::UserChannels)];

/// The definition of one limit. A negative value removes the limit.
fn definition(names: Names, name: &str, of: &str, value: i64) -> Result<Definition> {
    let unknown =
        || ApiError::bad_request(format!("there is no limit '{name}': there are {} and {}", names[0].0, names[1].0));
    let what = names.iter().find(|known| known.0 == name).ok_or_else(unknown)?.1;
    Ok(Definition::Limit(Limit { what, of: of.to_owned(), max: value.try_into().ok() }))
}

pub(crate) fn parse(names: Names, of: &str, limits: &JsonObject) -> Result<Vec<Definition>> {
    limits.0.keys().map(|name| definition(names, name, of, limits.number(name)?.unwrap_or(-1))).collect()
}

pub(crate) fn describe(limits: &[Limit]) -> Json {
    let name = |what| OF_VHOSTS.iter().chain(&OF_USERS).find(|known| known.1 == what).map(|known| known.0);
    limits.iter().filter_map(|limit| Some((name(limit.what)?, limit.max))).collect()
}

fn row(field: &str, limits: &[Limit]) -> Option<Json> {
    Some(json!({ field: limits.first()?.of, "value": describe(limits) }))
}

pub(crate) async fn of_vhosts(caller: Caller) -> Result<Response> {
    caller
        .list(|caller| {
            caller.collect_from_vhosts(|name| Ok(Vec::from_iter(row("vhost", &caller.admin.vhost_limits(name)?))))
        })
        .await
}

pub(crate) async fn of_users(caller: Caller) -> Result<Response> {
    let find = |caller: &Caller| {
        let users = match caller.optional_segment("user") {
            Some(name) => vec![caller.admin.user(name)?],
            None => caller.admin.users(),
        };
        let users = users.iter().filter(|user| caller.can_see_connections_of(&user.name));
        Ok(users.filter_map(|user| row("user", &caller.admin.user_limits(&user.name).ok()?)).collect())
    };
    caller.list(find).await
}

pub(crate) async fn set(caller: Caller, body: JsonObject) -> Result<StatusCode> {
    caller.require_administrator()?;
    change(&caller, body.number("value")?.ok_or_else(|| missing("value"))?).await
}

/// Sets the limits in the body: all of them, or none.
pub(crate) async fn set_all(caller: Caller, body: JsonObject) -> Result<StatusCode> {
    caller.require_administrator()?;
    let (names, of) = owner(&caller)?;
    match caller.admin.import(parse(names, of, &body)?).await?.problems.pop() {
        Some((_, error)) => Err(error.into()),
        None => Ok(NO_CONTENT),
    }
}

pub(crate) async fn clear(caller: Caller) -> Result<StatusCode> {
    caller.require_administrator()?;
    change(&caller, -1).await
}

fn owner(caller: &Caller) -> Result<(Names, &str)> {
    let Some(user) = caller.optional_segment("user") else { return Ok((OF_VHOSTS, caller.segment("vhost"))) };
    caller.admin.user(user).map_err(ApiError::bad_request)?;
    Ok((OF_USERS, user))
}

async fn change(caller: &Caller, value: i64) -> Result<StatusCode> {
    let (names, of) = owner(caller)?;
    caller.admin.define(definition(names, caller.segment("limit"), of, value)?).await?;
    Ok(NO_CONTENT)
}
