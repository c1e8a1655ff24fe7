//! The handlers, by resource. Each module also reads and writes its resource in definitions.

pub(crate) mod access_secrets;
pub(crate) mod bindings;
pub(crate) mod cluster;
pub(crate) mod connections;
pub(crate) mod exchanges;
pub(crate) mod feature_flags;
mod figures;
pub(crate) mod groups;
pub(crate) mod health;
pub(crate) mod limits;
pub(crate) mod links;
pub(crate) mod messages;
pub(crate) mod nodes;
pub(crate) mod overview;
pub(crate) mod parameters;
pub(crate) mod permissions;
pub(crate) mod policies;
pub(crate) mod properties;
pub(crate) mod queues;
pub(crate) mod topics;
pub(crate) mod users;
pub(crate) mod vhosts;

use axum::http::StatusCode;

const DONE: StatusCode = StatusCode::NO_CONTENT;

fn created_if(is_new: bool) -> StatusCode {
    if is_new { StatusCode::CREATED } else { DONE }
}
