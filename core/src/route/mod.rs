//! Matches a message against the bindings of one exchange.

mod header_index;
mod headers;
mod reasons;
mod trie;

use crate::types::hash::HashMap;
use indexmap::IndexMap;
use twox_hash::XxHash3_64;

use self::header_index::HeaderIndex;
use self::headers::HeaderMatch;
pub(crate) use self::trie::MatchBuffers;
use self::trie::Trie;
use crate::types::message::{Table, Value};

/// The destination of a binding, by its number in the topology.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Target {
    Queue(u32),
    Exchange(u32),
}

/// The targets of one binding key. A target is counted once for each binding, since bindings can differ only in their
/// arguments.
#[derive(Default)]
pub(crate) enum Targets {
    #[default]
    None,
    One(Target),
    Many(Box<IndexMap<Target, u32, foldhash::fast::RandomState>>),
}

impl Targets {
    fn insert(&mut self, target: Target) {
        match self {
            Self::None => *self = Self::One(target),
            Self::One(first) => {
                *self = Self::Many(Box::new([(*first, 1)].into_iter().collect()));
                self.insert(target);
            }
            Self::Many(counts) => *counts.entry(target).or_default() += 1,
        }
    }

    fn remove(&mut self, target: Target) {
        let Self::Many(counts) = self else { return *self = Self::None };
        match counts.get_mut(&target) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(counts.swap_remove(&target)),
        }
        if counts.is_empty() {
            *self = Self::None;
        }
    }

    fn is_empty(&self) -> bool {
        matches!(self, Self::None)
    }

    #[inline]
    fn add_to(&self, out: &mut Vec<Target>) {
        match self {
            Self::None => {}
            Self::One(target) => out.push(*target),
            Self::Many(counts) => out.extend(counts.keys()),
        }
    }
}

/// What a consistent-hash exchange hashes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HashOn {
    RoutingKey,
    Header(String),
    MessageId,
    CorrelationId,
    Timestamp,
}

/// One binding, as a matcher sees it.
#[derive(Clone, Copy)]
pub(crate) struct BindingView<'a> {
    pub target: Target,
    pub target_name: &'a str,
    pub key: &'a str,
    pub arguments: &'a Table,
}

/// What a matcher may ask about a message beyond its routing key.
pub(crate) trait MessageFields {
    fn header(&self, name: &str) -> Option<Value>;
    /// All headers, decoded at once. Where a name repeats, the first counts.
    fn headers(&self) -> Vec<(String, Value)>;
    fn hashed(&self, on: &HashOn) -> Vec<u8>;
}

/// The bindings of one exchange, indexed for its type. They are updated in place, because copying would be quadratic
/// with many subscribers.
pub(crate) enum Matcher {
    Direct(HashMap<Box<[u8]>, Targets>),
    Fanout(Targets),
    /// Picks one target at random for each message.
    Random(Targets),
    Topic(Trie),
    Headers(Box<HeaderIndex>),
    /// Consistent hashing. Each target comes with the hash of its name and its weight.
    Hash(HashOn, Vec<(Target, u64, u32)>),
}

impl Matcher {
    /// Validates a binding for this exchange type. The error has the name of the bad setting and the problem.
    pub(crate) fn check(&self, key: &str, arguments: &Table) -> Result<(), (&'static str, String)> {
        match self {
            Self::Headers(_) => HeaderMatch::parse(arguments).map(drop).map_err(|problem| ("x-match", problem)),
            Self::Hash(..) if weight(key).is_none() => {
                Err(("routing key", format!("a consistent-hash binding needs a weight above zero, not '{key}'")))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn insert(&mut self, binding: BindingView<'_>) {
        match self {
            Self::Direct(keys) => keys.entry(binding.key.as_bytes().into()).or_default().insert(binding.target),
            Self::Fanout(targets) | Self::Random(targets) => targets.insert(binding.target),
            Self::Topic(trie) => trie.insert(binding.key.as_bytes(), binding.target),
            Self::Headers(matches) => {
                if let Ok(condition) = HeaderMatch::parse(binding.arguments) {
                    matches.insert(condition, binding.target);
                }
            }
            Self::Hash(_, hash_targets) => hash_targets.push(hash_target(binding)),
        }
    }

    /// Removes a binding, which must have been inserted.
    pub(crate) fn remove(&mut self, binding: BindingView<'_>) {
        match self {
            Self::Direct(keys) => remove_from(keys, binding.key.as_bytes(), binding.target),
            Self::Fanout(targets) | Self::Random(targets) => targets.remove(binding.target),
            Self::Topic(trie) => trie.remove(binding.key.as_bytes(), binding.target),
            Self::Headers(matches) => {
                if let Ok(condition) = HeaderMatch::parse(binding.arguments) {
                    matches.remove(&condition, binding.target);
                }
            }
            Self::Hash(_, hash_targets) => {
                let unbound = hash_target(binding);
                if let Some(index) = hash_targets.iter().position(|found| *found == unbound) {
                    hash_targets.swap_remove(index);
                }
            }
        }
    }

    /// Whether two messages with the same routing key can be routed differently.
    pub(crate) fn reads_properties(&self) -> bool {
        matches!(self, Self::Headers(_) | Self::Random(_))
            || matches!(self, Self::Hash(on, _) if *on != HashOn::RoutingKey)
    }

    /// Appends the matching targets to `out`. Some may appear more than once.
    #[inline]
    pub(crate) fn route(
        &self,
        key: &[u8],
        fields: &impl MessageFields,
        buffers: &mut MatchBuffers,
        out: &mut Vec<Target>,
    ) {
        match self {
            Self::Direct(keys) => {
                if let Some(targets) = keys.get(key) {
                    targets.add_to(out);
                }
            }
            Self::Random(Targets::Many(counts)) => {
                out.extend(counts.get_index(fastrand::usize(..counts.len())).map(|(target, _)| target))
            }
            Self::Fanout(targets) | Self::Random(targets) => targets.add_to(out),
            Self::Topic(trie) => trie.route(key, buffers, out),
            Self::Headers(matches) => matches.route(|| fields.headers(), out),
            Self::Hash(on, hash_targets) => out.extend(pick_by_hash(&fields.hashed(on), hash_targets)),
        }
    }
}

fn remove_from(map: &mut HashMap<Box<[u8]>, Targets>, key: &[u8], target: Target) {
    if let Some(targets) = map.get_mut(key) {
        targets.remove(target);
        if targets.is_empty() {
            map.remove(key);
        }
    }
}

fn weight(key: &str) -> Option<u32> {
    key.parse().ok().filter(|&weight| weight > 0)
}

fn hash_target(binding: BindingView<'_>) -> (Target, u64, u32) {
    (binding.target, XxHash3_64::oneshot(binding.target_name.as_bytes()), weight(binding.key).unwrap_or(1))
}

/// Weighted rendezvous hashing. The result depends only on the targets' names and weights, so it lasts across
/// restarts, and a new or lost target moves only its own keys.
fn pick_by_hash(value: &[u8], hash_targets: &[(Target, u64, u32)]) -> Option<Target> {
    let hash = XxHash3_64::oneshot(value).to_le_bytes();
    let scores = hash_targets.iter().map(|&(target, seed, weight)| {
        let uniform = ((XxHash3_64::oneshot_with_seed(seed, &hash) >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
        (f64::from(weight) / -uniform.ln(), target)
    });
    scores.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, target)| target)
}
