//! Upgrades a catalog snapshot of format 1, whose scratch shards had other ids.

use std::io;

use serde_bytes::ByteBuf;

use super::membership::{NodeId, scratch_shard};
use crate::broker::topology::Record;
use crate::types::codec;

/// In format 1, each node had four scratch shards, whose ids followed those of 28 replicated shards.
pub(super) const SCRATCH_PER_NODE: u16 = 4;
const FIRST_SCRATCH_ID: u16 = 28;

pub(super) fn renumber_scratch_shards<'a>(records: impl Iterator<Item = &'a mut ByteBuf>) -> io::Result<()> {
    for encoded in records {
        let mut record = codec::decode(encoded)?;
        if let Record::Queue { placement, .. } | Record::Exchange { delay_queue: Some(placement), .. } = &mut record
            && let Some(index) = placement.shard.0.checked_sub(FIRST_SCRATCH_ID)
        {
            placement.shard = scratch_shard((index / SCRATCH_PER_NODE + 1) as NodeId, index % SCRATCH_PER_NODE);
            *encoded = codec::encode(&record).into();
        }
    }
    Ok(())
}
