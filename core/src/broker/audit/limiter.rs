//! Rate limits for the audit trail.

use std::collections::BTreeMap;

/// The kind of an audit line. Each kind has its own budget, so that a flood of one kind cannot hide another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Change,
    /// One of the many changes in a large import.
    BulkChange,
    /// A client's change to the settings of a topic or group.
    Declaration,
    Deletion,
    RefusedLogin,
    Error,
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Change => "change",
            Self::BulkChange => "import",
            Self::Declaration => "declaration",
            Self::Deletion => "deletion",
            Self::RefusedLogin => "login",
            Self::Error => "error",
        }
    }

    /// How many lines one window may have: from one source, and from all sources.
    fn budget(self) -> (u64, u64) {
        match self {
            Self::Change | Self::BulkChange => (500, 2000),
            Self::Declaration | Self::Deletion => (200, 1000),
            Self::RefusedLogin => (20, 50),
            Self::Error => (50, 200),
        }
    }
}

/// Whose budget a line counts against.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Source {
    pub user: Option<String>,
    pub address: Option<std::net::IpAddr>,
}

#[derive(Default)]
struct Counts {
    written: u64,
    suppressed: u64,
}

#[derive(Default)]
struct Window {
    total: u64,
    /// The sources that have written a line, which bounds the map's size. The default source counts for all others.
    sources: BTreeMap<Source, Counts>,
}

#[derive(Default)]
pub(super) struct Limiter(BTreeMap<Kind, Window>);

impl Limiter {
    pub(super) fn admit(&mut self, kind: Kind, source: Source) -> bool {
        let window = self.0.entry(kind).or_default();
        let (per_source, total) = kind.budget();
        let written = window.sources.get(&source).map(|counts| counts.written);
        // Even when other sources have used up the total, a new source gets its first line, up to twice the total.
        let is_admitted = match written {
            Some(written) => written < per_source && window.total < total,
            None => window.total < 2 * total,
        };
        let source = if is_admitted || written.is_some() { source } else { Source::default() };
        let counts = window.sources.entry(source).or_default();
        if is_admitted {
            counts.written += 1;
            window.total += 1;
        } else {
            counts.suppressed += 1;
        }
        is_admitted
    }

    /// Starts a new window, and returns how many lines were suppressed in the last.
    pub(super) fn end_window(&mut self) -> Vec<(Kind, Source, u64)> {
        let mut suppressed = Vec::new();
        for (kind, window) in std::mem::take(&mut self.0) {
            let over = window.sources.into_iter().filter(|(_, counts)| counts.suppressed > 0);
            suppressed.extend(over.map(|(source, counts)| (kind, source, counts.suppressed)));
        }
        suppressed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(name: impl ToString) -> Source {
        Source { user: Some(name.to_string()), address: None }
    }

    #[test]
    fn loud_source_hides_neither_another_source_nor_another_kind() {
        let mut limiter = Limiter::default();
        assert_eq!((0..1000).filter(|_| limiter.admit(Kind::Error, user("loud"))).count(), 50);
        assert!(limiter.admit(Kind::Error, user("quiet")) && limiter.admit(Kind::Change, user("loud")));
        assert_eq!(limiter.end_window(), [(Kind::Error, user("loud"), 950)]);
        assert!(limiter.admit(Kind::Error, user("loud")));
    }

    #[test]
    fn endless_new_sources_are_counted_together() {
        let mut limiter = Limiter::default();
        assert_eq!((0..1000).filter(|number| limiter.admit(Kind::RefusedLogin, user(number))).count(), 100);
        assert_eq!(limiter.0[&Kind::RefusedLogin].sources.len(), 101);
        assert_eq!(limiter.end_window(), [(Kind::RefusedLogin, Source::default(), 900)]);
    }
}
