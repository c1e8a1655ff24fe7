//! The syntax and the output of each command.

mod address;
pub(crate) mod backup;
pub(crate) mod bindings;
pub(crate) mod clients;
pub(crate) mod cluster;
mod consent;
pub(crate) mod declare;
pub(crate) mod definitions;
pub(crate) mod delete;
pub(crate) mod flow;
pub(crate) mod groups;
pub(crate) mod links;
pub(crate) mod mqtt;
pub(crate) mod peek;
pub(crate) mod ping;
pub(crate) mod policies;
pub(crate) mod publish;
pub(crate) mod queues;
pub(crate) mod redrive;
pub(crate) mod route;
mod selection;
pub(crate) mod status;
pub(crate) mod topics;
pub(crate) mod trace;
pub(crate) mod users;
mod values;
pub(crate) mod vhosts;
