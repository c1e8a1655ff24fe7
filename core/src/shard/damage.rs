//! Setting aside the messages that cannot be read, so that the rest go on.
//!
//! Nothing is logged or deleted. They count as out until they are purged or deleted, and the next start tries them
//! again, so putting a good copy of the file back brings them back.

use super::incidents::Cause;
use super::{Context, Item, Level, MAIN, Queue, ReaderId, Seq, Slot};

impl Queue {
    pub(super) fn set_damaged_aside(&mut self, reader: ReaderId, items: &[Item], cx: &mut Context) {
        for &Item { level, seq, entry, ref damage, .. } in items {
            let Some(problem) = damage else { continue };
            // What was settled meanwhile may rightly be gone from the disk.
            if self.track(MAIN, level).progress.is_settled(seq) || self.reader(reader).tracks.is_empty() {
                continue;
            }
            let unknown = Slot { level, seq, body_len: 0, key: 0, transient: false };
            if self.set_aside(reader, entry.map_or(unknown, |entry| entry.slot(level, seq)), cx) {
                self.report(reader, Cause::Damaged, 1, cx).problem.get_or_insert_with(|| problem.to_string());
            }
        }
    }

    /// Returns false if it has been taken by someone else.
    fn set_aside(&mut self, reader: ReaderId, mut slot: Slot, cx: &mut Context) -> bool {
        if self.track(reader, slot.level).is_ready(slot.seq) {
            self.track_mut(reader, slot.level).take(slot);
        } else {
            let line = &mut self.exit_of(reader).line;
            let place = line.iter().position(|(leaving, _)| (leaving.level, leaving.seq) == (slot.level, slot.seq));
            let Some((leaving, _)) = place.and_then(|place| line.remove(place)) else { return false };
            slot = leaving;
        }
        if self.is_stream() && (reader, slot.level) == (MAIN, 0) {
            // Retention cannot tell the age of an entry that the index has lost, and must not stop at it.
            self.counters.dropped += 1;
            self.finish(MAIN, slot, cx);
            return true;
        }
        let track = self.track_mut(reader, slot.level);
        track.damaged.insert(slot.seq);
        track.damaged_bytes += u64::from(slot.body_len);
        if slot.key != 0 {
            self.pass_key_on(reader, slot, cx);
        }
        true
    }

    /// Makes a message that was set aside ready again, so that it can be removed like any other.
    pub(super) fn restore_damaged(&mut self, slot: Slot) {
        let track = self.track_mut(MAIN, slot.level);
        if track.damaged.remove(slot.seq) {
            track.damaged_bytes = track.damaged_bytes.saturating_sub(slot.body_len.into());
            track.take_back(slot);
            track.make_ready(slot.seq);
        }
    }

    /// For those below `end`, which the caller has settled.
    pub(super) fn forget_damaged(&mut self, reader: ReaderId, level: Level, end: Seq) {
        let track = self.track_mut(reader, level);
        let count = track.damaged.count_in(0..end);
        if count > 0 {
            track.damaged.remove_range(0..end);
            track.out -= count;
            track.out_bytes = track.out_bytes.saturating_sub(std::mem::take(&mut track.damaged_bytes));
        }
    }
}
