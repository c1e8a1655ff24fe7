//! Messages on their way to crossdock, which takes many in one request.

use std::mem;

use anyhow::Result;
use crossdock_cli::Api;
use crossdock_core::ImportedMessage;
use serde_json::Value as Json;

const MAX_MESSAGES: usize = 2000;
const MAX_BYTES: usize = 2 << 20;

#[derive(Default)]
pub(crate) struct Batch {
    bytes: Vec<u8>,
    len: usize,
}

impl Batch {
    pub(crate) fn push(&mut self, message: &ImportedMessage<'_>) {
        message.write(&mut self.bytes);
        self.len += 1;
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len >= MAX_MESSAGES || self.bytes.len() >= MAX_BYTES
    }

    /// Leaves it empty. The answer comes once the messages are on the disk.
    pub(crate) fn send(&mut self, api: &Api, route: &str) -> Result<Json> {
        let Self { bytes, len } = mem::take(self);
        if len == 0 { Ok(Json::Null) } else { api.post_bytes(route, &bytes) }
    }
}
