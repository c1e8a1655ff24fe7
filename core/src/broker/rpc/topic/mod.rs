//! RPCs on a topic.

pub(crate) mod describe;
pub(crate) mod find;
pub(crate) mod groups;
pub(crate) mod pending;
pub(crate) mod receive;
pub(crate) mod repeats;
