//! What is particular to streams: each consumer or group has a reader of its own, and the main reader stands for
//! retention.

use std::sync::Arc;

use super::progress::Progress;
use super::reader::{Reader, Role};
use super::{Command, Context, Entry, MAIN, Queue, QueueKey, ReaderId, Seq, Shard, Weight};
use crate::error::{Error, Result};
use crate::filter::Filter;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Start {
    First,
    Last,
    Next,
    Offset(Seq),
}

pub(crate) struct StreamTerms {
    /// Ignored by a group that already has a position.
    pub start: Start,
    pub group: Option<String>,
    pub filter: Option<Arc<Filter>>,
}

impl Shard {
    /// The offsets that a stream retains.
    pub(crate) fn retained(&self, key: QueueKey) -> std::ops::Range<Seq> {
        self.queues.get(key).map_or(0..0, |queue| queue.track(MAIN, 0).progress.floor..queue.lane(0).end())
    }

    /// An entry of a stream, unless it is only in the index.
    pub(crate) fn recent_entry(&self, key: QueueKey, seq: Seq) -> Option<Entry> {
        self.queues.get(key)?.lane(0).get(seq).copied()
    }
}

impl Queue {
    pub(super) fn open_reader(&mut self, terms: StreamTerms, cx: &mut Context) -> Result<ReaderId> {
        let (first, end) = (self.track(MAIN, 0).progress.floor, self.lane(0).end());
        let start = match terms.start {
            Start::First => first,
            Start::Last => end.saturating_sub(1).max(first),
            Start::Next => end,
            Start::Offset(offset) => offset.clamp(first, end),
        };
        let vacant = self.readers.iter().position(|reader| reader.role == Role::Vacant && !reader.loading);
        let mut id = vacant.unwrap_or(self.readers.len()) as ReaderId;
        match terms.group {
            None => self.place_reader(id, Reader::new(Role::Private, [Progress::starting_at(start)])),
            Some(name) => {
                match self.readers.iter().position(|reader| matches!(&reader.role, Role::Group(n) if *n == name)) {
                    Some(existing) => id = existing as ReaderId,
                    None => self.commit(Command::OpenGroup { reader: id, name, start }, cx),
                }
            }
        }

        let reader = self.reader_mut(id);
        if reader.filter != terms.filter {
            if !reader.members.is_empty() {
                let current = reader.filter.as_ref().map_or("none".into(), |filter| format!("'{}'", filter.text()));
                let problem = format!("the members of a group share one filter, and this group has {current}");
                return Err(Error::invalid("x-filter", problem));
            }
            reader.filter = terms.filter;
            reader.tracks[0].screened = 0;
        }
        Ok(id)
    }

    pub(super) fn skip_what_retention_dropped(&mut self, reader: ReaderId, cx: &mut Context) {
        let kept_from = self.track(MAIN, 0).progress.floor;
        let Some(track) = self.reader_mut(reader).tracks.first_mut() else { return };
        let first = track.progress.floor;
        if first < kept_from {
            track.returned.remove_range(0..kept_from);
            let (count, weight) = (kept_from - first, Weight::default());
            self.commit_for(reader, Command::Settle { reader, level: 0, first, count, weight }, cx);
        }
    }

    /// Records a filter's verdicts on the entries below `end`.
    pub(super) fn screen(&mut self, reader: ReaderId, rejected: &[Seq], end: Seq, cx: &mut Context) {
        for &seq in rejected {
            let track = self.track_mut(reader, 0);
            if track.is_ready(seq) {
                track.returned.remove(seq);
                let weight = Weight::default();
                self.commit_for(reader, Command::Settle { reader, level: 0, first: seq, count: 1, weight }, cx);
            }
        }
        self.track_mut(reader, 0).screened = end;
    }
}
