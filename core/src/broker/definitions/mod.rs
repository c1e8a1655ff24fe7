//! Definitions: the vhosts, users, permissions, policies and other things that operators create, import and remove.

mod apply;
mod check;
pub(crate) mod links;
mod remove;
pub(crate) mod request;
mod restore;
pub(crate) mod types;
mod version;

pub(crate) use self::links::{LinkParameter, LinkParameters};
pub(crate) use self::request::{AdminRequest, AdminResponse, Imported};
pub(crate) use self::restore::initial_records;
pub(crate) use self::types::{
    Definition, GroupSpec, Limit, Limited, Parameter, Permission, Policy, Removal, TopicPermission, User, VhostSpec,
};
pub(crate) use self::version::Expected;
