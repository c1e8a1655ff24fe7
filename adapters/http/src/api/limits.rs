//! Limits on vhosts and on users.

use axum::http::StatusCode;
use axum::response::Response;
use crossdock_core::admin::{Definition, Limit, Limited};
use serde_json::{Value as Json, json};

use super::DONE;
use crate::body::{Object, missing};
use crate::caller::Caller;
use crate::problem::{Problem, Result};

pub(crate) type Names = [(&'static str, Limited); 2];

pub(crate) const OF_VHOSTS: Names =
    [("max-connections", Limited::VhostConnections), ("max-queues", Limited::VhostQueues)];
pub(crate) const OF_USERS: Names =
    [("max-connections", Limited::UserConnections), ("max-channels", Limited::UserChannels)];

/// A negative value lifts the limit.
fn definition(names: Names, name: &str, of: &str, value: i64) -> Result<Definition> {
    let unknown = || Problem::bad(format!("there is no limit '{name}': there are {} and {}", names[0].0, names[1].0));
    let what = names.iter().find(|known| known.0 == name).ok_or_else(unknown)?.1;
    Ok(Definition::Limit(Limit { what, of: of.to_owned(), max: value.try_into().ok() }))
}

pub(crate) fn parse(names: Names, of: &str, limits: &Object) -> Result<Vec<Definition>> {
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
        .list(|caller| caller.gather(|name| Ok(Vec::from_iter(row("vhost", &caller.admin.vhost_limits(name)?)))))
        .await
}

pub(crate) async fn of_users(caller: Caller) -> Result<Response> {
    let find = |caller: &Caller| {
        let users = match caller.optional("user") {
            Some(name) => vec![caller.admin.user(name)?],
            None => caller.admin.users(),
        };
        let users = users.iter().filter(|user| caller.sees_connections_of(&user.name));
        Ok(users.filter_map(|user| row("user", &caller.admin.user_limits(&user.name).ok()?)).collect())
    };
    caller.list(find).await
}

pub(crate) async fn set(caller: Caller, body: Object) -> Result<StatusCode> {
    caller.require_administrator()?;
    change(&caller, body.number("value")?.ok_or_else(|| missing("value"))?).await
}

pub(crate) async fn lift(caller: Caller) -> Result<StatusCode> {
    caller.require_administrator()?;
    change(&caller, -1).await
}

async fn change(caller: &Caller, value: i64) -> Result<StatusCode> {
    let (names, of) = caller.optional("user").map_or((OF_VHOSTS, caller.segment("vhost")), |user| (OF_USERS, user));
    caller.optional("user").map(|user| caller.admin.user(user).map_err(Problem::bad)).transpose()?;
    caller.admin.define(definition(names, caller.segment("limit"), of, value)?).await?;
    Ok(DONE)
}
