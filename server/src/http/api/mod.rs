//! The handlers, by resource. Each module also reads and writes its resource in definitions.

pub(super) mod access_secrets;
pub(super) mod bindings;
pub(super) mod cluster;
pub(super) mod connections;
pub(super) mod exchanges;
pub(super) mod feature_flags;
mod figures;
pub(super) mod groups;
pub(super) mod health;
pub(super) mod limits;
#[cfg(feature = "link")]
pub(super) mod links;
pub(super) mod messages;
pub(super) mod nodes;
pub(super) mod overview;
pub(super) mod parameters;
pub(super) mod permissions;
pub(super) mod policies;
pub(super) mod properties;
pub(super) mod queues;
pub(super) mod topics;
pub(super) mod users;
pub(super) mod vhosts;

use axum::http::StatusCode;

const DONE: StatusCode = StatusCode::NO_CONTENT;

fn created_if(is_new: bool) -> StatusCode {
    if is_new { StatusCode::CREATED } else { DONE }
}
