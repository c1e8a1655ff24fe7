//! Reading entries and bodies back for a shard.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::Bytes;

use super::index::{RUNS, Run};
use super::{Store, damaged};
use crate::shard::{LoadItem, LoadKind, LoadRequest, TenantJob, TenantLoad};
use crate::types::message::{Dialects, Message, record};
use crate::types::topic::filtered_value;

/// Records this close are fetched with one read.
const MAX_READ_GAP: u32 = 2048;

/// A record to read: its place in its file, its length, and the item that it is for.
struct RecordToRead {
    offset: u32,
    len: u32,
    item: usize,
}

/// The error's text if it means permanent damage. Running out of descriptors or memory does not.
fn damage(error: &io::Error) -> Option<Arc<str>> {
    use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
    matches!(error.kind(), InvalidData | NotFound | UnexpectedEof).then(|| error.to_string().into())
}

impl LoadRequest {
    /// Counts a buffer that has been read, here and against the memory budget.
    fn share(&mut self, buffer: Vec<u8>) -> Bytes {
        self.bytes_read += buffer.len();
        match &mut self.charge {
            Some(charge) => charge.split_off(buffer.capacity()).attach(buffer),
            None => buffer.into(),
        }
    }

    /// The sizes of the records that are still to be read, as far as their entries are known.
    pub(crate) fn missing_records(&self) -> impl Iterator<Item = usize> {
        let missing = self.items.iter().filter(|item| self.need != LoadKind::Entries && item.message.is_none());
        let stored = missing.filter_map(|item| item.entry).filter(|entry| entry.position < self.read_below);
        stored.map(|entry| entry.record_len as usize)
    }
}

impl Store {
    /// Fills in the first items of a load, with up to `budget` bytes of bodies but at least one.
    pub(crate) fn fill(&self, load: &mut LoadRequest, budget: usize, dialects: &Dialects) {
        if !load.key_lookups.is_empty() {
            load.problem =
                self.index.search_keys(load.queue.id, &mut load.key_lookups).err().map(|error| error.to_string());
            return;
        }
        if let Some(TenantLoad { job, is_damaged, .. }) = load.for_tenants.as_deref_mut()
            && load.items.is_empty()
        {
            let error = match job {
                TenantJob::Search(lookups) => self.index.search_tenants(load.queue.id, lookups).err(),
                TenantJob::Survey(survey) => self.index.survey(load.queue.id, survey).err(),
                TenantJob::Label | TenantJob::Identify => None,
            };
            *is_damaged = error.as_ref().and_then(damage).is_some();
            load.problem = error.map(|error| error.to_string());
            return;
        }
        let mut outcome = self.fill_entries(load);
        if load.need != LoadKind::Entries {
            outcome = outcome.and_then(|()| self.fill_bodies(load, budget));
        }
        // A later item that failed is asked for again when its turn comes.
        if let (Err(error), Some(first)) = (outcome, load.items.first_mut())
            && (first.entry.is_none() || (load.need != LoadKind::Entries && first.message.is_none()))
        {
            first.damage = damage(&error);
            load.problem = Some(error.to_string());
        }
        let Some(filter) = &load.filter else { return };
        for (seq, message) in load.items.iter().map_while(|item| Some((item.seq, item.message.as_ref()?))) {
            if !filter.matches(&|name| filtered_value(message, (load.queue.id, seq), name, dialects)) {
                load.rejected.push(seq);
            }
            load.filtered_below += 1;
        }
    }

    pub(crate) fn fill_entries(&self, load: &mut LoadRequest) -> io::Result<()> {
        if load.items.iter().all(|item| item.entry.is_some()) {
            return Ok(());
        }
        self.index.read(|transaction| {
            let table = transaction.open_table(RUNS)?;
            let mut last: Option<(u8, Run)> = None;
            // A fair queue's items jump about. In order, each run is decoded once. The first item still comes first.
            let mut missing: Vec<_> = load.items.iter_mut().enumerate().filter(|(_, it)| it.entry.is_none()).collect();
            missing.sort_unstable_by_key(|(index, item)| (*index > 0, item.lane_id, item.seq));
            for (index, item) in missing {
                let LoadItem { lane_id, seq, .. } = *item;
                if !last.as_ref().is_some_and(|(found, run)| *found == lane_id && (run.first..run.end()).contains(&seq))
                {
                    match Run::find(&table, load.queue.id, lane_id, seq) {
                        Ok(run) => last = run.map(|run| (lane_id, run)),
                        Err(_) if index > 0 => break,
                        Err(error) => return Err(error),
                    }
                }
                item.entry = last.as_ref().and_then(|(_, run)| run.get(seq)).copied();
                if item.entry.is_none() && index == 0 {
                    return Err(damaged(format!("entry {seq} of queue {} is missing", load.queue.id)).into());
                }
            }
            Ok(())
        })
    }

    fn fill_bodies(&self, load: &mut LoadRequest, budget: usize) -> io::Result<()> {
        let mut places = Vec::new();
        let mut bytes = 0;
        for (index, item) in load.items.iter().enumerate().filter(|(_, item)| item.message.is_none()) {
            let Some(entry) = item.entry.filter(|entry| entry.position < load.read_below) else { continue };
            bytes += entry.record_len as usize;
            if bytes > budget && !places.is_empty() {
                break;
            }
            places.push((entry.position, entry.record_len, index));
        }
        places.sort_unstable();

        let mut outcome = Ok(());
        for in_segment in places.chunk_by(|a, b| a.0.segment() == b.0.segment()) {
            let wanted =
                in_segment.iter().map(|&(position, len, item)| RecordToRead { offset: position.offset(), len, item });
            let read = self.read_segment(in_segment[0].0.segment(), wanted.collect(), load);
            if in_segment.iter().any(|place| place.2 == 0) {
                outcome = read;
            }
        }
        outcome
    }

    /// Reads records from one segment. Fails only if the load's first item, or the whole segment, cannot be read.
    fn read_segment(&self, number: u32, mut wanted: Vec<RecordToRead>, load: &mut LoadRequest) -> io::Result<()> {
        let segment = self.segments.open(&self.folder, number).inspect_err(|error| {
            let damage = damage(error);
            for record in &wanted {
                load.items[record.item].damage.clone_from(&damage);
            }
        })?;
        wanted.retain_mut(|record| segment.locate(record.offset).map(|moved| record.offset = moved).is_some());
        wanted.sort_unstable_by_key(|record| record.offset);
        let mut reads: VecDeque<_> = wanted.chunk_by(|a, b| b.offset <= a.offset + a.len + MAX_READ_GAP).collect();
        let extent = |read: &[RecordToRead]| {
            let start = read[0].offset;
            let last = &read[read.len() - 1];
            (start, last.offset + last.len - start)
        };
        for (start, len) in reads.iter().skip(1).map(|read| extent(read)) {
            segment.file.prefetch(start.into(), len.into());
        }

        let mut problem = damaged("a record is missing");
        while let Some(read) = reads.pop_front() {
            let (start, len) = extent(read);
            let bytes = match segment.file.read_vec(start.into(), len as usize) {
                Ok(bytes) => bytes,
                // The records before a bad sector, or before the end of a file that is cut short, are still good.
                Err(error) if read.len() > 1 && damage(&error).is_some() => {
                    reads.extend(read.chunks(1));
                    continue;
                }
                Err(error) => {
                    load.items[read[0].item].damage = damage(
                        &self.folder.name_in_error(&segment.name, io::Error::new(error.kind(), error.to_string())),
                    );
                    if read.iter().any(|record| record.item == 0) {
                        problem = error;
                    }
                    continue;
                }
            };
            // A slice keeps the whole read in memory, gaps and all.
            let is_dense = 2 * read.iter().map(|record| record.len).sum::<u32>() > len;
            let bytes = if is_dense { load.share(bytes) } else { Bytes::from(bytes) };
            for &RecordToRead { offset, len, item } in read {
                let mut found = bytes.slice((offset - start) as usize..(offset - start + len) as usize);
                if !is_dense {
                    found = load.share(found.to_vec());
                }
                if record::is_intact(&found) {
                    load.items[item].message = Some(Message::from_record(found));
                    continue;
                }
                let error = || damaged(format!("the record at offset {offset} fails its checksum"));
                load.items[item].damage = damage(&self.folder.name_in_error(&segment.name, error()));
                if item == 0 {
                    problem = error();
                }
            }
        }
        match load.items.first() {
            Some(LoadItem { message: None, .. }) => Err(self.folder.name_in_error(&segment.name, problem)),
            _ => Ok(()),
        }
    }
}
