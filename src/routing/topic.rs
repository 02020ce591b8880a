//! Topic routing through a trie of words.

use super::targets::Targets;
use super::word_map::WordMap;
use super::{Failed, Query, Router, Rule};
use crate::journal::Id;
use crate::message::Table;

/// The words of a key that are still to be matched. The empty key has none, but an empty word counts.
#[derive(Clone, Copy)]
struct Words<'a>(Option<&'a [u8]>);

impl<'a> Words<'a> {
    fn new(key: &'a [u8]) -> Self {
        Self((!key.is_empty()).then_some(key))
    }

    fn split_first(self) -> Option<(&'a [u8], Self)> {
        let text = self.0?;
        Some(match text.iter().position(|&byte| byte == b'.') {
            Some(dot) => (&text[..dot], Self(Some(&text[dot + 1..]))),
            None => (text, Self(None)),
        })
    }

    /// Falls with each word taken.
    fn left(self) -> usize {
        self.0.map_or(0, |text| text.len() + 1)
    }
}

/// A node of the trie. A key has at most 256 words, which bounds every recursion here.
pub struct Topic<T> {
    targets: Targets<T>,
    words: WordMap<Self>,
    star: Option<Box<Self>>,
    hash: Option<Box<Self>>,
}

impl<T> Default for Topic<T> {
    fn default() -> Self {
        Self { targets: Targets::default(), words: WordMap::default(), star: None, hash: None }
    }
}

/// For each `#` below another, the longest rest of the key that it has been given.
/// Without this, a binding such as `#.a.#.a.#.a.#` would take exponential time.
type Tried<T> = foldhash::HashMap<*const Topic<T>, usize>;

impl<T> Topic<T> {
    fn is_leaf(&self) -> bool {
        self.words.is_empty() && self.star.is_none() && self.hash.is_none()
    }

    /// Returns whether the node is now useless.
    fn remove(&mut self, id: Id, words: Words<'_>) -> bool {
        match words.split_first() {
            None => self.targets.remove(id),
            Some((b"*", rest)) => _ = self.star.take_if(|child| child.remove(id, rest)),
            Some((b"#", rest)) => _ = self.hash.take_if(|child| child.remove(id, rest)),
            Some((word, rest)) => self.words.remove_if(word, |child| child.remove(id, rest)),
        }
        self.targets.is_empty() && self.is_leaf()
    }

    fn walk(&self, words: Words<'_>, below_hash: bool, tried: &mut Option<Tried<T>>, visit: &mut dyn FnMut((&Id, &T))) {
        match words.split_first() {
            None => self.targets.visit(visit),
            Some((word, rest)) => {
                for child in [self.words.get(word), self.star.as_deref()].into_iter().flatten() {
                    child.walk(rest, below_hash, tried, visit);
                }
            }
        }
        let Some(hash) = self.hash.as_deref() else { return };
        if hash.is_leaf() {
            return hash.targets.visit(visit);
        }
        let mut done = None;
        if below_hash {
            let tried = tried.get_or_insert_default();
            done = tried.get(&std::ptr::from_ref(hash)).copied();
            tried.insert(hash, words.left().max(done.unwrap_or(0)));
        }
        let rests = std::iter::successors(Some(words), |words| Some(words.split_first()?.1));
        for rest in rests.take_while(|rest| Some(rest.left()) > done) {
            hash.walk(rest, true, tried, visit);
        }
    }
}

impl<T: Send + Sync> Router<T> for Topic<T> {
    fn rule(&self) -> Rule {
        Rule::Topic
    }

    fn bind(&mut self, id: Id, key: &str, _: &Table, target: T) {
        let (mut node, mut words) = (self, Words::new(key.as_bytes()));
        while let Some((word, rest)) = words.split_first() {
            node = match word {
                b"*" => node.star.get_or_insert_default(),
                b"#" => node.hash.get_or_insert_default(),
                _ => node.words.get_or_insert_default(word),
            };
            words = rest;
        }
        node.targets.insert(id, target);
    }

    fn unbind(&mut self, id: Id, key: &str) {
        self.remove(id, Words::new(key.as_bytes()));
    }

    fn route(&self, query: &Query<'_>, visit: &mut dyn FnMut((&Id, &T))) -> Result<(), Failed> {
        self.walk(Words::new(query.key), false, &mut None, visit);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn matches(pattern: &[&str], key: &[&str]) -> bool {
        match (pattern, key) {
            ([], _) => key.is_empty(),
            (["#", rest @ ..], _) => (0..=key.len()).any(|skipped| matches(rest, &key[skipped..])),
            ([wanted, rest @ ..], [word, more @ ..]) => (*wanted == "*" || wanted == word) && matches(rest, more),
            _ => false,
        }
    }

    fn words(key: &str) -> Vec<&str> {
        key.split('.').filter(|_| !key.is_empty()).collect()
    }

    fn key() -> impl Strategy<Value = String> {
        prop::collection::vec(prop::sample::select(&["a", "b", "", "*", "#", "#", "a*"][..]), 0..7)
            .prop_map(|w| w.join("."))
    }

    fn routed(topic: &Topic<Id>, key: &str) -> BTreeSet<Id> {
        let mut found = BTreeSet::new();
        topic.route(&Query { key: key.as_bytes(), ..Query::default() }, &mut |(&id, _)| _ = found.insert(id)).unwrap();
        found
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn it_agrees_with_a_naive_matcher(
            bindings in prop::collection::vec((key(), any::<bool>()), 0..30),
            keys in prop::collection::vec(key(), 20),
        ) {
            let mut topic = Topic::default();
            let numbered = || (0..).zip(&bindings);
            numbered().for_each(|(id, (pattern, _))| topic.bind(id, pattern, &Table::default(), id));
            numbered().filter(|(_, (_, kept))| !kept).for_each(|(id, (pattern, _))| topic.unbind(id, pattern));
            for key in &keys {
                let expected = numbered().filter(|(_, (pattern, kept))| *kept && matches(&words(pattern), &words(key)));
                prop_assert_eq!(routed(&topic, key), expected.map(|(id, _)| id).collect(), "key {:?}", key);
            }
            numbered().for_each(|(id, (pattern, _))| topic.unbind(id, pattern));
            prop_assert!(topic.is_leaf());
        }
    }

    #[test]
    fn a_node_keeps_its_children_as_they_grow_in_number() {
        let mut topic = Topic::default();
        for last in 0..20 {
            topic.bind(last, &format!("a.{last}"), &Table::default(), last);
            (0..=last).for_each(|id| assert_eq!(routed(&topic, &format!("a.{id}")), BTreeSet::from([id])));
        }
        for id in 0..20 {
            assert_eq!(routed(&topic, "a.19"), BTreeSet::from([19]));
            topic.unbind(id, &format!("a.{id}"));
            assert_eq!(routed(&topic, &format!("a.{id}")), BTreeSet::new());
        }
        assert!(topic.is_leaf());
    }

    #[test]
    fn many_hashes_do_not_take_exponential_time() {
        let mut topic = Topic::default();
        topic.bind(1, &format!("{}b", "#.a.".repeat(60)), &Table::default(), 1);
        assert_eq!(routed(&topic, &format!("{}c", "a.".repeat(127))), BTreeSet::new());
        assert_eq!(routed(&topic, &format!("{}b", "a.".repeat(127))), BTreeSet::from([1]));
    }
}
