//! This crate's openraft type configuration, and small helpers for encoding.

use std::{fmt, io};

use bytes::Bytes;
use crossdock_core::cluster::MemberId;
pub(crate) use crossdock_core::cluster::blocking;
use openraft::type_config::alias;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

openraft::declare_raft_types!(
    pub(crate) Types: D = Payload, R = (), NodeId = MemberId, Node = openraft::EmptyNode
);

pub(crate) type Raft = openraft::Raft<Types, crate::state_machine::StateMachine>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;

/// The last entry that a state machine has applied, and the group's members at that entry.
pub(crate) type AppliedState = alias::SnapshotMetaOf<Types>;

/// The contents of a Raft entry. Only the core interprets them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Payload(pub Bytes);

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

pub(crate) fn payload_of(entry: &Entry) -> Option<&[u8]> {
    if let openraft::EntryPayload::Normal(payload) = &entry.payload { Some(&payload.0) } else { None }
}

pub(crate) fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(io::Error::other)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}
