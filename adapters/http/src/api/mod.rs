//! The handlers, one module for each resource. A module also parses and writes its resource in definitions files.

pub(crate) mod access_secrets;
pub(crate) mod alerts;
pub(crate) mod bindings;
pub(crate) mod cluster;
pub(crate) mod connections;
pub(crate) mod exchanges;
pub(crate) mod feature_flags;
pub(crate) mod flow;
pub(crate) mod groups;
pub(crate) mod health;
mod history;
pub(crate) mod import;
pub(crate) mod limits;
pub(crate) mod links;
pub(crate) mod messages;
pub(crate) mod mqtt;
pub(crate) mod nodes;
pub(crate) mod overview;
pub(crate) mod parameters;
pub(crate) mod permissions;
pub(crate) mod policies;
pub(crate) mod properties;
pub(crate) mod queues;
mod stats;
pub(crate) mod streams;
pub(crate) mod topic_imports;
pub(crate) mod topics;
pub(crate) mod users;
pub(crate) mod vhosts;

use axum::http::StatusCode;

const NO_CONTENT: StatusCode = StatusCode::NO_CONTENT;

fn created_if(is_new: bool) -> StatusCode {
    if is_new { StatusCode::CREATED } else { NO_CONTENT }
}
