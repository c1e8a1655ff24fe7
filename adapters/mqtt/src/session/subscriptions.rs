//! Which of a session's subscriptions a message matches. Its queue gets the message once, however many do.

use smallvec::SmallVec;

use crate::codec::Qos;
use crate::codec::subscribe::Options;
use crate::topic::Filter;

/// Up to this many subscriptions are tried one by one, without a search.
const FEW: usize = 4;

type Entry = (Filter, Options);

/// Sorted by filter, so that those with a common start are neighbours and the list can be searched like a trie.
#[derive(Default)]
pub(crate) struct Subscriptions {
    entries: Vec<Entry>,
    by_qos: [u32; 3],
}

/// What the matching subscriptions ask for together.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Grant {
    pub qos: Qos,
    pub retain_as_published: bool,
    pub ids: SmallVec<[u32; 4]>,
}

impl Grant {
    #[inline]
    pub(crate) fn new(qos: Qos) -> Self {
        Self { qos, retain_as_published: false, ids: SmallVec::new() }
    }

    #[inline]
    pub(crate) fn of(options: &Options) -> Self {
        let mut grant = Self::new(options.qos);
        grant.add(options);
        grant
    }

    #[inline]
    fn add(&mut self, options: &Options) {
        self.qos = self.qos.max(options.qos);
        self.retain_as_published |= options.retain_as_published;
        if options.id != 0 {
            self.ids.push(options.id);
        }
    }
}

impl Subscriptions {
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn highest_qos(&self) -> Option<Qos> {
        [Qos::Two, Qos::One, Qos::Zero].into_iter().find(|&qos| self.by_qos[qos as usize] > 0)
    }

    fn search(&self, filter: &Filter) -> Result<usize, usize> {
        self.entries.binary_search_by(|entry| entry.0.cmp(filter))
    }

    pub(crate) fn get(&self, filter: &Filter) -> Option<&Options> {
        self.search(filter).ok().map(|index| &self.entries[index].1)
    }

    pub(super) fn insert(&mut self, filter: Filter, options: Options) {
        self.remove(&filter);
        let (Ok(index) | Err(index)) = self.search(&filter);
        if self.entries.is_empty() {
            self.entries.reserve_exact(1);
        }
        self.entries.insert(index, (filter, options));
        self.by_qos[options.qos as usize] += 1;
    }

    pub(super) fn remove(&mut self, filter: &Filter) {
        if let Ok(index) = self.search(filter) {
            self.by_qos[self.entries.remove(index).1.qos as usize] -= 1;
        }
    }

    pub(super) fn any_starts_with(&self, start: &[u8]) -> bool {
        !starting_with(&self.entries, 0, start).is_empty()
    }

    /// Whether one of their bindings explains how `key` got into the queue.
    pub(crate) fn any_binding_matches(&self, key: &[u8]) -> bool {
        self.entries.iter().any(|(filter, _)| filter.binding_matches(key))
    }

    /// Adds what the matching subscriptions ask for to `grant`, and returns whether there is any. It is filled in place,
    /// since moving it costs a tenth of a delivery. `is_own` says that the client itself published the message.
    #[inline(always)]
    pub(crate) fn grant(&self, key: &[u8], is_own: bool, grant: &mut Grant) -> bool {
        let mut is_wanted = false;
        let mut consider = |(filter, options): &Entry| {
            if filter.matches(key) && !(is_own && options.no_local) {
                is_wanted = true;
                grant.add(options);
            }
        };
        if self.entries.len() <= FEW {
            for entry in &self.entries {
                consider(entry);
            }
        } else {
            narrow(&self.entries, 0, Some(key), &mut consider);
        }
        is_wanted
    }
}

/// Calls `consider` once for each entry that may match. All of `entries` share `at` bytes, which are whole levels that
/// match the key up to `rest`.
fn narrow(entries: &[Entry], at: usize, rest: Option<&[u8]>, consider: &mut dyn FnMut(&Entry)) {
    if entries.len() <= FEW {
        for entry in entries {
            consider(entry);
        }
        return;
    }
    for entry in starting_with(entries, at, b"#") {
        consider(entry);
    }
    let Some(rest) = rest else { return };
    let (level, rest) = match rest.iter().position(|&byte| byte == b'.') {
        Some(dot) => (&rest[..dot], Some(&rest[dot + 1..])),
        None => (rest, None),
    };
    for word in [level, b"+"] {
        let found = starting_with(entries, at, word);
        let end = at + word.len();
        if let Some(entry) = found.first().filter(|entry| entry.0.as_bytes().len() == end) {
            consider(entry);
        }
        narrow(starting_with(found, end, b"."), end + 1, rest, consider);
    }
}

fn starting_with<'a>(entries: &'a [Entry], at: usize, text: &[u8]) -> &'a [Entry] {
    let from = &entries[entries.partition_point(|entry| entry.0.as_bytes()[at..] < *text)..];
    &from[..from.partition_point(|entry| entry.0.as_bytes()[at..].starts_with(text))]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topic::swap;

    #[test]
    fn the_search_agrees_with_trying_every_filter() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut phrase = |words: &[&'static str]| {
                (0..rng.usize(1..5)).map(|_| words[rng.usize(..words.len())]).collect::<Vec<_>>().join("/")
            };
            let mut subscriptions = Subscriptions::default();
            for id in 1..300 {
                let Ok((filter, _)) = Filter::parse(&phrase(&["a", "a-", "ab", "a.", "", "$", "+", "#"])) else {
                    continue;
                };
                match id % 4 {
                    0 => subscriptions.remove(&filter),
                    _ => subscriptions
                        .insert(filter, Options { qos: Qos::One, no_local: false, retain_as_published: false, id }),
                }
                let key = swap(&phrase(&["a", "a-", "ab", "a.", "", "$"])).into_bytes();
                let matching = subscriptions.entries.iter().filter(|entry| entry.0.matches(&key));
                let mut expected: Vec<_> = matching.map(|entry| entry.1.id).collect();
                let mut grant = Grant::new(Qos::Zero);
                subscriptions.grant(&key, false, &mut grant);
                let mut found = grant.ids.to_vec();
                expected.sort_unstable();
                found.sort_unstable();
                assert_eq!(found, expected, "seed {seed}");
            }
            assert_eq!(subscriptions.by_qos, [0, subscriptions.len() as u32, 0]);
        }
    }
}
