//! The headers that consumers have set on a reader's unsettled entries.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::types::ids::Seq;
use crate::types::message::Amendment;

/// Boxed, since few readers have any.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Amendments(Option<Box<Amended>>);

#[derive(Clone, Debug, Default, PartialEq)]
struct Amended {
    entries: BTreeMap<Seq, Arc<Vec<Amendment>>>,
    bytes: usize,
}

fn size(amendments: &[Amendment]) -> usize {
    amendments.iter().map(Amendment::size).sum()
}

impl Amendments {
    #[inline]
    pub(crate) fn get(&self, seq: Seq) -> Option<Arc<Vec<Amendment>>> {
        self.0.as_ref()?.entries.get(&seq).cloned()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Seq, &Arc<Vec<Amendment>>)> {
        self.0.iter().flat_map(|amended| &amended.entries).map(|(&seq, amendments)| (seq, amendments))
    }

    pub(crate) fn memory(&self) -> usize {
        self.0.as_ref().map_or(0, |amended| amended.bytes)
    }

    pub(crate) fn merge(&mut self, seq: Seq, newer: Vec<Amendment>) {
        let amended = self.0.get_or_insert_default();
        let all = Arc::make_mut(amended.entries.entry(seq).or_default());
        amended.bytes -= size(all);
        Amendment::merge(all, newer);
        amended.bytes += size(all);
    }

    #[inline]
    pub(crate) fn clear_range(&mut self, range: Range<Seq>) {
        if self.0.is_some() {
            self.clear_where(range, |_| true);
        }
    }

    #[cold]
    pub(crate) fn clear_where(&mut self, range: Range<Seq>, is_gone: impl Fn(Seq) -> bool) {
        let Some(amended) = self.0.as_mut().filter(|_| !range.is_empty()) else { return };
        amended.bytes -= amended.entries.extract_if(range, |&seq, _| is_gone(seq)).map(|it| size(&it.1)).sum::<usize>();
        self.0.take_if(|amended| amended.entries.is_empty());
    }
}
