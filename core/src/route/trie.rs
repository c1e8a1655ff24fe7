//! Topic patterns: words joined by dots, where `*` stands for one word and `#` for any number.
//!
//! Matching moves a set of live nodes along the key. Backtracking would take exponential time on `#.#.#`.

use std::hash::BuildHasher;
use std::mem;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;
use smallvec::SmallVec;

use super::{Target, Targets};

/// No node has the root as a child, so its number also stands for "none".
const ROOT: u32 = 0;

pub(crate) struct Trie {
    nodes: Slab<Node>,
    /// The nodes of literal words, by parent and word.
    literals: HashTable<u32>,
    hasher: RandomState,
}

#[derive(Default)]
struct Node {
    parent: u32,
    /// The child for `*`.
    one_word: u32,
    /// The child for `#`.
    any_words: u32,
    literal_children: u32,
    /// Whether the node is a `#`, which stays live whatever words follow.
    repeats: bool,
    /// Most words fit inline, which saves a cache miss for each level of a key.
    word: SmallVec<[u8; 16]>,
    targets: Targets,
}

/// The sets of live nodes. They are reused between messages to avoid allocation.
#[derive(Default)]
pub(crate) struct MatchBuffers {
    live: Vec<u32>,
    next: Vec<u32>,
}

/// An empty key has no words, but `a.` has two.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.').filter(move |_| !key.is_empty())
}

impl Default for Trie {
    fn default() -> Self {
        let mut nodes = Slab::new();
        nodes.insert(Node::default());
        Self { nodes, literals: HashTable::new(), hasher: RandomState::default() }
    }
}

impl Trie {
    pub(crate) fn insert(&mut self, pattern: &[u8], target: Target) {
        let end =
            words(pattern).fold(ROOT, |at, word| self.child(at, word).unwrap_or_else(|| self.add_child(at, word)));
        self.nodes[end as usize].targets.insert(target);
    }

    pub(crate) fn remove(&mut self, pattern: &[u8], target: Target) {
        let Some(mut at) = words(pattern).try_fold(ROOT, |at, word| self.child(at, word)) else { return };
        self.nodes[at as usize].targets.remove(target);
        while at != ROOT && self.node(at).is_unused() {
            let Node { parent, word, .. } = self.nodes.remove(at as usize);
            let parent_node = &mut self.nodes[parent as usize];
            match &*word {
                b"*" => parent_node.one_word = ROOT,
                b"#" => parent_node.any_words = ROOT,
                word => {
                    parent_node.literal_children -= 1;
                    let found = self.literals.find_entry(self.hasher.hash_one((parent, word)), |&node| node == at);
                    found.map(|entry| entry.remove()).ok();
                }
            }
            at = parent;
        }
    }

    pub(crate) fn route(&self, key: &[u8], buffers: &mut MatchBuffers, out: &mut Vec<Target>) {
        let MatchBuffers { live, next } = buffers;
        live.clear();
        self.enter(ROOT, live);
        for word in words(key) {
            next.clear();
            for &at in live.iter() {
                let node = self.node(at);
                if node.repeats {
                    next.push(at);
                }
                if node.one_word != ROOT {
                    self.enter(node.one_word, next);
                }
                if node.literal_children > 0
                    && let Some(child) = self.literal(at, word)
                {
                    self.enter(child, next);
                }
            }
            // Only a `#` can be reached twice, and few live nodes are cheaper to visit twice than to sort.
            if next.len() > 8 {
                next.sort_unstable();
                next.dedup();
            }
            mem::swap(live, next);
            if live.is_empty() {
                return;
            }
        }
        for &at in live.iter() {
            self.node(at).targets.add_to(out);
        }
    }

    /// A `#` may stand for no words, so it is live as soon as its parent is.
    #[inline]
    fn enter(&self, mut at: u32, live: &mut Vec<u32>) {
        loop {
            live.push(at);
            at = self.node(at).any_words;
            if at == ROOT {
                return;
            }
        }
    }

    #[inline]
    fn node(&self, at: u32) -> &Node {
        &self.nodes[at as usize]
    }

    #[inline]
    fn literal(&self, parent: u32, word: &[u8]) -> Option<u32> {
        let is_it = |&at: &u32| self.node(at).parent == parent && *self.node(at).word == *word;
        self.literals.find(self.hasher.hash_one((parent, word)), is_it).copied()
    }

    fn child(&self, parent: u32, word: &[u8]) -> Option<u32> {
        match word {
            b"*" => Some(self.node(parent).one_word).filter(|&at| at != ROOT),
            b"#" => Some(self.node(parent).any_words).filter(|&at| at != ROOT),
            _ => self.literal(parent, word),
        }
    }

    fn add_child(&mut self, parent: u32, word: &[u8]) -> u32 {
        let at = self.nodes.insert(Node { parent, repeats: word == b"#", word: word.into(), ..Node::default() }) as u32;
        let parent_node = &mut self.nodes[parent as usize];
        match word {
            b"*" => parent_node.one_word = at,
            b"#" => parent_node.any_words = at,
            _ => {
                parent_node.literal_children += 1;
                let hash =
                    |&at: &u32| self.hasher.hash_one((self.nodes[at as usize].parent, &*self.nodes[at as usize].word));
                self.literals.insert_unique(hash(&at), at, hash);
            }
        }
        at
    }
}

impl Node {
    fn is_unused(&self) -> bool {
        self.targets.is_empty() && self.literal_children == 0 && self.one_word == ROOT && self.any_words == ROOT
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn matches(pattern: &[&[u8]], key: &[&[u8]]) -> bool {
        match (pattern, key) {
            ([], _) => key.is_empty(),
            ([b"#", rest @ ..], _) => (0..=key.len()).any(|skip| matches(rest, &key[skip..])),
            ([first, rest @ ..], [word, more @ ..]) => (first == b"*" || first == word) && matches(rest, more),
            _ => false,
        }
    }

    fn routed(trie: &Trie, key: &str) -> BTreeSet<Target> {
        let mut out = Vec::new();
        trie.route(key.as_bytes(), &mut MatchBuffers::default(), &mut out);
        out.into_iter().collect()
    }

    #[test]
    fn agrees_with_backtracking_while_patterns_come_and_go() {
        for seed in 0..30 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut phrase = |choices: &[&'static str]| {
                (0..rng.usize(0..5)).map(|_| choices[rng.usize(..choices.len())]).collect::<Vec<_>>().join(".")
            };
            let mut trie = Trie::default();
            let mut patterns = Vec::new();
            for number in 0..150 {
                patterns.push((phrase(&["a", "b", "", "*", "#"]), Target::Queue(number)));
                trie.insert(patterns[patterns.len() - 1].0.as_bytes(), Target::Queue(number));
                if number % 3 == 0 {
                    let (pattern, target) = patterns.remove(patterns.len() / 2);
                    trie.remove(pattern.as_bytes(), target);
                }
                let key = phrase(&["a", "b", "", "*"]);
                let split = |text| words(String::as_bytes(text)).collect::<Vec<_>>();
                let expected = patterns.iter().filter(|(pattern, _)| matches(&split(pattern), &split(&key)));
                assert_eq!(routed(&trie, &key), expected.map(|found| found.1).collect(), "seed {seed}, key {key}");
            }
            for (pattern, target) in &patterns {
                trie.remove(pattern.as_bytes(), *target);
            }
            assert_eq!((trie.nodes.len(), trie.literals.len()), (1, 0));
        }
    }

    #[test]
    fn many_hashes_do_not_explode() {
        let mut trie = Trie::default();
        trie.insert(format!("{}z", "#.a.".repeat(60)).as_bytes(), Target::Queue(1));
        assert!(routed(&trie, &"a.".repeat(120)).is_empty());
        assert_eq!(routed(&trie, &format!("{}z", "a.".repeat(120))).len(), 1);
    }
}
