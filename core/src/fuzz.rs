//! Ways into the core's private parsers, for the targets in `fuzz/`. Only a build for fuzzing has them.

use crate::shard::{Command, QueueState};
use crate::store::fuzz_frame;
use crate::types::codec;
use crate::types::ids::QueueId;
use crate::types::message::{Dialect, Message, Native, record};

/// All that is read from a shard's files. Checksums are put right first, or nothing would get past them.
pub fn log(bytes: &[u8]) {
    let mut sealed = bytes.to_vec();
    codec::seal(&mut sealed);
    drop(QueueState::decode(&sealed));
    if let Some(mut commands) = fuzz_frame(bytes).as_deref() {
        while let Ok((command, rest)) = codec::decode_next::<(QueueId, Command)>(commands) {
            assert!(codec::decode::<(QueueId, Command)>(&codec::encode(&command)).is_ok_and(|again| again == command));
            commands = rest;
        }
    }
    let mut record = bytes.to_vec();
    if let Some(len) = record.get_mut(4..8) {
        len.copy_from_slice(&(bytes.len() as u32).to_le_bytes());
    }
    if record::is_well_formed(&record) {
        record::seal_all(&mut record);
        assert!(record::is_intact(&record));
        read(&Message::from_record(record.into()));
    }
}

/// What one node's core says to another's.
pub fn relay(bytes: &[u8]) {
    for message in crate::broker::cluster::fuzz_frame(bytes).iter() {
        read(message);
    }
}

fn read(message: &Message) {
    let parts = message.parts();
    drop(parts.annotations().map(|annotations| annotations.headers()));
    let properties = Native.decode(parts.properties);
    for (name, _) in &properties.headers {
        assert!(Native.header(parts.properties, name).is_some());
    }
    drop((Native.header(parts.properties, "k"), Native.message_id(parts.properties), message.truncated(1)));
}
