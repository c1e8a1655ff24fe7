//! What is particular to streams: each consumer or group has a reader of its own, and the main reader stands for
//! retention.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::reader::{Reader, Role};
use super::{Cause, Command, Context, Entry, MAIN, Queue, QueueKey, ReaderId, Seq, Shard, Weight};
use crate::error::{Error, Result};
use crate::filter::Filter;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Start {
    First,
    Last,
    Next,
    Offset(Seq),
}

#[derive(Clone, Serialize, Deserialize)]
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
    pub(super) fn offset_of(&self, start: Start) -> Seq {
        let (first, end) = (self.track(MAIN, 0).progress.floor, self.lane(0).end());
        match start {
            Start::First => first,
            Start::Last => end.saturating_sub(1).max(first),
            Start::Next => end,
            Start::Offset(offset) => offset.clamp(first, end),
        }
    }

    pub(super) fn group_named(&self, name: &str) -> Option<ReaderId> {
        self.readers
            .iter()
            .zip(0..)
            .find(|(reader, _)| matches!(&reader.role, Role::Group(n) if n == name))
            .map(|found| found.1)
    }

    pub(super) fn open_reader(&mut self, terms: StreamTerms, cx: &mut Context) -> Result<ReaderId> {
        let start = self.offset_of(terms.start);
        let vacant = self.readers.iter().position(|reader| reader.role == Role::Vacant && !reader.loading);
        let mut id = vacant.unwrap_or(self.readers.len()) as ReaderId;
        match terms.group {
            None => self.place_reader(id, Reader::new(Role::Private, [self.progress_from(start)])),
            Some(name) => match self.group_named(&name) {
                Some(existing) => id = existing,
                None => self.commit(Command::OpenGroup { reader: id, name, start }, cx),
            },
        }
        self.set_filter(id, terms.filter).map(|()| id)
    }

    pub(super) fn set_filter(&mut self, reader: ReaderId, filter: Option<Arc<Filter>>) -> Result<()> {
        let reader = self.reader_mut(reader);
        if reader.filter != filter {
            if !reader.members.is_empty() {
                let current = reader.filter.as_ref().map_or("none".into(), |filter| format!("'{}'", filter.text()));
                let problem = format!("the members of a group share one filter, and this group has {current}");
                return Err(Error::invalid("x-filter", problem));
            }
            reader.filter = filter;
            let track = &mut reader.tracks[0];
            track.screened = 0;
            track.rejected = Default::default();
            // The next entry may have claimed its message group, and the new filter may reject it.
            reader.keys.drop_claims(|seq| seq >= track.cursor && track.is_ready(seq));
        }
        Ok(())
    }

    pub(super) fn skip_what_retention_dropped(&mut self, reader: ReaderId, cx: &mut Context) {
        let kept_from = self.track(MAIN, 0).progress.floor;
        let Some(track) = self.reader_mut(reader).tracks.first_mut() else { return };
        let first = track.progress.floor;
        if first < kept_from {
            let has_begun = first < track.cursor;
            track.returned.remove_range(0..kept_from);
            track.waiting.remove_range(0..kept_from);
            track.leased.remove_range(0..kept_from);
            let unread =
                track.progress.unsettled_in(first..kept_from).saturating_sub(track.rejected.count_in(first..kept_from));
            track.rejected.remove_range(0..kept_from);
            self.forget_damaged(reader, 0, kept_from);
            if unread > 0 && self.reader(reader).role != Role::Private {
                self.reader_mut(reader).unread += unread;
                self.counters.unread += unread;
                self.report(reader, Cause::Unread, unread, cx);
            }
            let (count, weight) = (kept_from - first, Weight::default());
            self.commit_for(reader, Command::Settle { reader, level: 0, first, count, weight }, cx);
            if has_begun {
                let owners = self.reader(reader).keys.owners_below(kept_from);
                owners.into_iter().for_each(|owner| self.pass_key_on(reader, owner, cx));
            }
        }
    }

    /// Records a filter's verdicts on the entries below `end`.
    pub(super) fn screen(&mut self, reader: ReaderId, rejected: &[Seq], end: Seq) {
        let is_managed = self.reader(reader).managed.is_some();
        for &seq in rejected {
            let is_resent = self.topic.as_ref().is_some_and(|topic| topic.resent.contains(seq));
            let track = self.track_mut(reader, 0);
            // One that has been delivered has passed the filter of its time.
            let was_delivered = is_managed && seq < track.cursor && !track.waiting.contains(seq);
            if track.is_ready(seq) && !is_resent && !was_delivered {
                track.rejected.insert(seq);
            }
        }
        self.track_mut(reader, 0).screened = end;
    }

    /// Settles the reader's next entry and those right after it, if its filter has rejected them.
    pub(super) fn skip_rejected(&mut self, reader: ReaderId, first: Seq, cx: &mut Context) -> bool {
        let track = self.track_mut(reader, 0);
        let end = track.rejected.next_absent(first);
        if end > first {
            track.rejected.remove_range(first..end);
            track.returned.remove_range(first..end);
            self.commit_for(
                reader,
                Command::Settle { reader, level: 0, first, count: end - first, weight: Weight::default() },
                cx,
            );
        }
        end > first
    }
}
