//! Turns a checkpoint of a replica into a single node's shard.

use std::collections::BTreeMap;
use std::io;

use super::disk::folder::Folder;
use super::index::{Index, META, ROWS};
use super::log::frame::SegmentHeader;
use super::log::segments::log_name;
use super::replica::REPLICATION_CURSOR;
use crate::shard::{ATTENDANCE, CATALOG, CheckpointMeta, Position, SEGMENT_HEADER_LEN};
use crate::types::{codec, host};

/// Rewrites the index in `folder`, and makes one if there is none. `catalog` replaces the shard's catalog rows.
pub(crate) fn make_standalone(folder: &Folder, catalog: &BTreeMap<Vec<u8>, Vec<u8>>) -> io::Result<()> {
    let index = Index::open(folder)?;
    let mut checkpoint: CheckpointMeta = index.meta("mark")?;
    // A single node replays its log from the checkpoint on, and a replica's segments cannot be replayed.
    let header = SegmentHeader {
        number: checkpoint.position.segment() + 1,
        salt: host::unique_number() as u32,
        previous_end: checkpoint.position,
    };
    folder.create(&log_name(header.number), |file| file.write_at(0, &header.encode()))?;
    checkpoint.position = Position::new(header.number, SEGMENT_HEADER_LEN);
    index.write(|transaction| {
        let mut meta = transaction.open_table(META)?;
        meta.insert("mark", &*codec::encode(&checkpoint))?;
        meta.remove(REPLICATION_CURSOR)?;
        let mut rows = transaction.open_table(ROWS)?;
        for owner in [CATALOG, ATTENDANCE] {
            rows.retain_in((owner, &[][..])..(owner + 1, &[][..]), |_, _| false)?;
        }
        for (key, value) in catalog {
            rows.insert((CATALOG, &**key), &**value)?;
        }
        Ok(())
    })
}
