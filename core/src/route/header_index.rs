//! The bindings of a headers exchange, indexed so that a message is tried only against those that it may match.

use std::sync::Arc;

use crate::types::hash::{HashMap, HashSet};

use super::headers::HeaderMatch;
use super::{Target, Targets};
use crate::types::message::Value;

/// A header's name and value. A null value stands for any.
type Term = (String, Value);

#[derive(Default)]
pub(crate) struct HeaderIndex {
    conditions: slab::Slab<Condition>,
    numbers: HashMap<Arc<HeaderMatch>, usize>,
    /// The conditions to try for each term. One that needs any header is under all its terms. One that needs all is
    /// under a single term: the one with the fewest conditions when it was added.
    by_term: HashMap<Term, HashSet<usize>>,
    /// The targets of the bindings that need all of no headers.
    always: Targets,
}

struct Condition {
    test: Arc<HeaderMatch>,
    terms: Vec<Term>,
    targets: Targets,
}

/// Text equals a byte string with the same bytes.
fn term(name: &str, value: &Value) -> Term {
    (name.to_owned(), value.as_str().map_or_else(|| value.clone(), |text| Value::Bytes(text.into())))
}

impl HeaderIndex {
    pub(super) fn insert(&mut self, test: HeaderMatch, target: Target) {
        if test.needs_all && test.wanted.is_empty() {
            return self.always.insert(target);
        }
        let number = self.numbers.get(&test).copied().unwrap_or_else(|| self.add_condition(Arc::new(test)));
        self.conditions[number].targets.insert(target);
    }

    fn add_condition(&mut self, test: Arc<HeaderMatch>) -> usize {
        let terms = test.wanted.iter().map(|(name, value)| term(name, value));
        let crowding = |term: &Term| (self.by_term.get(term).map_or(0, HashSet::len), term.1 == Value::Null);
        let terms: Vec<_> =
            if test.needs_all { terms.min_by_key(crowding).into_iter().collect() } else { terms.collect() };
        let number = self.conditions.vacant_key();
        for term in &terms {
            self.by_term.entry(term.clone()).or_default().insert(number);
        }
        self.numbers.insert(test.clone(), number);
        self.conditions.insert(Condition { test, terms, targets: Targets::None })
    }

    pub(super) fn remove(&mut self, test: &HeaderMatch, target: Target) {
        if test.needs_all && test.wanted.is_empty() {
            return self.always.remove(target);
        }
        let Some(&number) = self.numbers.get(test) else { return };
        self.conditions[number].targets.remove(target);
        if !self.conditions[number].targets.is_empty() {
            return;
        }
        self.numbers.remove(test);
        for term in self.conditions.remove(number).terms {
            if self.by_term.get_mut(&term).is_some_and(|numbers| numbers.remove(&number) && numbers.is_empty()) {
                self.by_term.remove(&term);
            }
        }
    }

    /// Where a name repeats in `headers`, the first counts.
    pub(super) fn route(&self, headers: impl FnOnce() -> Vec<(String, Value)>, out: &mut Vec<Target>) {
        self.always.add_to(out);
        if self.by_term.is_empty() {
            return;
        }
        let mut headers = headers();
        let candidates = self.candidates(&mut headers);
        let header = |name: &str| {
            headers.binary_search_by(|(found, _)| found.as_str().cmp(name)).ok().map(|index| &headers[index].1)
        };
        for Condition { test, targets, .. } in candidates.into_iter().map(|number| &self.conditions[number]) {
            if !test.needs_all || test.matches(header) {
                targets.add_to(out);
            }
        }
    }

    /// Turns the headers into terms in place, sorted by name.
    fn candidates(&self, headers: &mut Vec<(String, Value)>) -> Vec<usize> {
        headers.sort_by(|a, b| a.0.cmp(&b.0));
        headers.dedup_by(|later, first| later.0 == first.0);
        let mut candidates = Vec::new();
        for header in headers {
            let value = std::mem::replace(&mut header.1, Value::Null);
            candidates.extend(self.by_term.get(header).into_iter().flatten());
            header.1 = if let Value::Text(text) = value { Value::Bytes(text.into_bytes()) } else { value };
            candidates.extend(self.by_term.get(header).into_iter().flatten());
        }
        candidates.sort_unstable();
        candidates.dedup();
        candidates
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::message::Table;

    fn some_headers(rng: &mut fastrand::Rng) -> Vec<(String, Value)> {
        let values = [Value::Null, 1.into(), "1".into(), Value::Bytes(b"1".into()), "b".into(), Value::Float(f64::NAN)];
        let header = |_| (["a", "b", "c", "x-d"][rng.usize(..4)].to_owned(), values[rng.usize(..6)].clone());
        let mut headers: Vec<_> = (0..4).map(header).collect();
        headers.truncate(rng.usize(..=4));
        headers
    }

    #[test]
    fn index_agrees_with_trying_every_binding() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut index = HeaderIndex::default();
            let mut bound = Vec::<(Table, Target)>::new();
            let parse = |arguments: &Table| HeaderMatch::parse(arguments).unwrap();
            for _ in 0..200 {
                if bound.is_empty() || rng.usize(..5) < 3 {
                    let mut arguments: Table = some_headers(&mut rng).into_iter().collect();
                    let mode = ["all", "any", "all-with-x", "any-with-x"][rng.usize(..4)];
                    arguments.insert("x-match".into(), mode.into());
                    let target = Target::Queue(rng.u32(..60));
                    index.insert(parse(&arguments), target);
                    bound.push((arguments, target));
                } else {
                    let (arguments, target) = bound.swap_remove(rng.usize(..bound.len()));
                    index.remove(&parse(&arguments), target);
                }
                let headers = some_headers(&mut rng);
                let header = |name: &str| headers.iter().find(|(found, _)| found == name).map(|(_, value)| value);
                let matching = bound.iter().filter(|(arguments, _)| parse(arguments).matches(header));
                let mut found = Vec::new();
                index.route(|| headers.clone(), &mut found);
                assert_eq!(HashSet::from_iter(found), matching.map(|(_, target)| *target).collect(), "seed {seed}");
            }
            for (arguments, target) in bound {
                index.remove(&parse(&arguments), target);
            }
            assert!(index.conditions.is_empty() && index.numbers.is_empty() && index.by_term.is_empty());
        }
    }

    #[test]
    fn header_that_all_bindings_share_does_not_make_them_all_candidates() {
        let of = |customer: u32| {
            vec![("app".to_owned(), "shop".into()), ("customer".to_owned(), Value::Int(customer.into()))]
        };
        let mut index = HeaderIndex::default();
        for customer in 0..10_000 {
            index.insert(HeaderMatch::parse(&of(customer).into_iter().collect()).unwrap(), Target::Queue(customer));
        }
        assert_eq!(index.candidates(&mut of(7)).len(), 2);
    }
}
