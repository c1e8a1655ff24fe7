//! Opens a Raft log's files. A torn write at the end is cut off, and damage to anything that was fsynced is refused.

use std::io;

use crossdock_core::cluster::Folder;

use super::contents::{Contents, FileInfo};
use super::format::{FILE_HEADER_LEN, FileHeader, Framed, damaged, file_name};
use crate::types;

const ADVICE: &str = "empty this node's data folder and start it again, so that the other nodes refill it. If they are \
                      lost, run `crossdock cluster recover` instead";

fn file_numbers(folder: &Folder) -> io::Result<Vec<u64>> {
    let mut numbers: Vec<u64> =
        folder.list()?.iter().filter_map(|(name, _)| name.strip_suffix(".wal")?.parse().ok()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// Drops the first damaged record and all that follows it. A file is replaced and not changed, since it may be a hard
/// link to the original. Blocks.
pub(crate) fn cut_at_damage(folder: &Folder) -> io::Result<()> {
    let mut contents = Contents::default();
    let mut is_cut = false;
    for number in file_numbers(folder)? {
        let name = file_name(number);
        let is_damaged = is_cut
            || match replay(folder, number, false, &mut contents) {
                Err(error) if error.kind() != io::ErrorKind::InvalidData => return Err(error),
                outcome => outcome.is_err(),
            };
        if !is_damaged {
            continue;
        }
        let file = folder.open(&name)?.ok_or(io::ErrorKind::NotFound)?;
        let bytes = file.read_vec(0, file.len()? as usize)?;
        let previous = contents.files.last_key_value().map(|(_, previous)| previous.len);
        let header = FileHeader::decode(&bytes).ok().filter(|it| previous.is_none_or(|len| len == it.previous_len));
        let mut end = FILE_HEADER_LEN;
        while let Some(record) = header.as_ref().and_then(|it| Framed::find(&bytes[end..], end as u64, it.salt)) {
            end += record.len();
        }
        folder.remove(&name)?;
        if !std::mem::replace(&mut is_cut, true) && end > FILE_HEADER_LEN {
            folder.create(&name, |file| file.write_at(0, &bytes[..end]))?;
        }
    }
    Ok(())
}

/// Afterwards all that the contents name is fsynced. Blocks.
pub(super) fn recover(folder: &Folder) -> io::Result<Contents> {
    folder.remove_unfinished()?;
    let numbers = file_numbers(folder)?;
    // A crash can undo the removal of one purged file and not that of the next.
    let (leftovers, numbers) =
        numbers.split_at(numbers.windows(2).rposition(|pair| pair[0] + 1 < pair[1]).map_or(0, |at| at + 1));
    let mut contents = Contents::default();
    let refusal = |name: &str, error: io::Error| match error.kind() {
        io::ErrorKind::InvalidData => folder.name_in_error(name, damaged(format!("{error}: {ADVICE}"))),
        _ => folder.name_in_error(name, error),
    };
    for &number in numbers {
        let is_last = numbers.last() == Some(&number);
        replay(folder, number, is_last, &mut contents).map_err(|error| refusal(&file_name(number), error))?;
    }
    let expected = contents.purged.map_or(0, |purged| purged.index + 1);
    if contents.entries.front().is_some_and(|first| first.log_id.index > expected) {
        return Err(refusal("", damaged(format!("the file with entry {expected} is missing"))));
    }
    let unused = contents.take_unused_files();
    leftovers.iter().chain(&unused).try_for_each(|&number| folder.remove(&file_name(number)))?;
    folder.fsync_directory().map(|()| contents)
}

fn replay(folder: &Folder, number: u64, is_last: bool, contents: &mut Contents) -> io::Result<()> {
    let file = folder.open(&file_name(number))?.ok_or(io::ErrorKind::NotFound)?;
    let bytes = file.read_vec(0, file.len()? as usize)?;
    let FileHeader { salt, previous_len } = FileHeader::decode(&bytes)?;
    if contents.files.last_key_value().is_some_and(|(_, previous)| previous.len != previous_len) {
        return Err(damaged("the file before it is damaged, or has lost its end"));
    }
    let record_at = |at: usize| Framed::find(&bytes[at..], at as u64, salt);
    let (mut end, mut synced) = (FILE_HEADER_LEN, FILE_HEADER_LEN);
    while let Some(record) = record_at(end) {
        contents.apply(&types::decode(record.body)?, (number, end as u64), record.len() as u64)?;
        synced = synced.max(record.synced as usize);
        end += record.len();
    }
    // The first record is fsynced before the file has its name.
    if end == FILE_HEADER_LEN || (end..bytes.len()).filter_map(record_at).any(|later| later.synced > end as u64) {
        return Err(damaged(format!("the record at offset {end} is damaged, although it had been fsynced")));
    }
    contents.files.insert(number, FileInfo { salt, len: end as u64 });
    if is_last {
        // After a failed fsync the page cache can show bytes that the disk lacks, and will never write them by itself.
        file.write_at(synced as u64, &bytes[synced.min(end)..end])?;
        file.set_len(end as u64)?;
        file.sync()?;
    }
    Ok(())
}
