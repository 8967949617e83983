//! All of a topic exchange's patterns in one trie, so that a key is matched against them at once.

use std::collections::{BTreeSet, HashMap};

use crate::model::words;

pub struct Topics<T> {
    children: HashMap<Box<str>, Topics<T>>,
    /// The values of the patterns that end here.
    values: BTreeSet<T>,
}

impl<T> Default for Topics<T> {
    fn default() -> Self {
        Self { children: HashMap::new(), values: BTreeSet::new() }
    }
}

/// A place in the trie, and whether it was reached by a `#`, which can take further words.
type State<'a, T> = (&'a Topics<T>, bool);

impl<T: Ord> Topics<T> {
    pub fn insert(&mut self, pattern: &str, value: T) {
        words(pattern)
            .fold(self, |node, word| node.children.entry(word.into()).or_default())
            .values
            .insert(value);
    }

    pub fn remove(&mut self, pattern: &str, value: &T) {
        self.remove_under(&mut words(pattern), value);
    }

    fn remove_under<'a>(&mut self, words: &mut impl Iterator<Item = &'a str>, value: &T) {
        let Some(word) = words.next() else {
            self.values.remove(value);
            return;
        };
        if let Some(child) = self.children.get_mut(word) {
            child.remove_under(words, value);
            if child.values.is_empty() && child.children.is_empty() {
                self.children.remove(word);
            }
        }
    }

    /// Follows every live pattern in step, each place once. So it never backtracks.
    pub fn matching(&self, key: &str) -> impl Iterator<Item = &T> {
        let mut states = settle(vec![(self, false)]);
        for word in words(key) {
            let mut next = Vec::new();
            for (node, is_hash) in states {
                next.extend(is_hash.then_some((node, true)));
                let steps = [word, "*"].into_iter().filter(|step| *step != "#");
                next.extend(steps.filter_map(|step| Some((node.children.get(step)?, false))));
            }
            states = settle(next);
        }
        states.into_iter().flat_map(|(node, _)| &node.values)
    }
}

/// Adds the places that a `#` reaches with no word, and drops repeats.
fn settle<T>(mut waiting: Vec<State<T>>) -> Vec<State<T>> {
    let mut states = Vec::new();
    let mut seen = BTreeSet::new();
    while let Some(state @ (node, _)) = waiting.pop() {
        if seen.insert(std::ptr::from_ref(node)) {
            waiting.extend(node.children.get("#").map(|child| (child, true)));
            states.push(state);
        }
    }
    states
}
