//! Upgrades an index of format 1, in one transaction. The log, packs and records of format 1 need no upgrade.

use redb::{ReadableTable, WriteTransaction};

use super::{META, Outcome, QUEUES};
use crate::shard::QueueState;
use crate::store::FORMAT;
use crate::types::codec;

pub(super) fn from_format_1(transaction: &WriteTransaction) -> Outcome<()> {
    let mut queues = transaction.open_table(QUEUES)?;
    let mut migrated = Vec::new();
    for row in queues.iter()? {
        let (id, state) = row?;
        migrated.push((id.value(), QueueState::from_format_1(state.value())?.encode()));
    }
    for (id, state) in migrated {
        queues.insert(id, &*state)?;
    }
    transaction.open_table(super::partitions::PARTITIONS)?;
    transaction.open_table(META)?.insert("format", &*codec::encode(&FORMAT))?;
    Ok(())
}
