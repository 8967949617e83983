use std::collections::BTreeSet;

use proptest::prelude::*;

use super::Matcher;
use crate::model::{Binding, ExchangeKind, Match, Pattern, Properties};

fn binding(
    kind: ExchangeKind,
    key: &str,
    rule: Option<Match>,
    headers: (Properties, Vec<String>),
) -> Binding {
    let binding =
        Binding::new("q@n".parse().unwrap(), Some(key.into()), rule, headers.0, headers.1).unwrap();
    binding.check_kind(kind).map(|()| binding).unwrap()
}

fn topic_takes(pattern: &str, key: &str) -> bool {
    let mut matcher = Matcher::new(ExchangeKind::Topic);
    matcher.insert(binding(ExchangeKind::Topic, pattern, None, Default::default()));
    !matcher.matching(key, &Properties::new()).is_empty()
}

/// The rules, written as plainly as they are stated.
mod reference {
    use super::*;

    pub fn topic(pattern: &str, key: &str) -> bool {
        fn takes(pattern: &[&str], key: &[&str]) -> bool {
            match (pattern, key) {
                ([], key) => key.is_empty(),
                (["#", rest @ ..], key) => {
                    (0..=key.len()).any(|skipped| takes(rest, &key[skipped..]))
                }
                ([first, rest @ ..], [word, key @ ..]) => {
                    (*first == "*" || first == word) && takes(rest, key)
                }
                (_, []) => false,
            }
        }
        fn split(text: &str) -> Vec<&str> {
            if text.is_empty() { Vec::new() } else { text.split('.').collect() }
        }
        takes(&split(pattern), &split(key))
    }

    pub fn headers(
        rule: &str,
        wanted: &[(String, Option<String>)],
        properties: &Properties,
    ) -> bool {
        let (mut tested, mut met) = (0, 0);
        for (name, value) in wanted {
            if rule.ends_with("-with-x") || !name.starts_with("x-") {
                tested += 1;
                if properties.contains_key(name)
                    && (value.is_none() || value.as_ref() == properties.get(name))
                {
                    met += 1;
                }
            }
        }
        if rule.starts_with("all") { met == tested } else { met > 0 }
    }
}

fn dotted() -> impl Strategy<Value = String> {
    prop::collection::vec(
        prop::sample::select(&["a", "b", "é株", "", "*", "#", "#", "a*"][..]),
        0..6,
    )
    .prop_map(|words| words.join("."))
}

proptest! {
    #![proptest_config(crate::seeded(1500))]

    #[test]
    fn keys_match_as_the_reference_says_while_bindings_come_and_go(
        changes in prop::collection::vec((dotted(), any::<bool>()), 0..25),
        key in dotted(),
    ) {
        for kind in [ExchangeKind::Direct, ExchangeKind::Topic, ExchangeKind::Fanout] {
            let (mut matcher, mut bound) = (Matcher::new(kind), BTreeSet::new());
            for (pattern, _) in &changes {
                matcher.insert(binding(kind, pattern, None, Default::default()));
                bound.insert(pattern.as_str());
            }
            for (pattern, _) in changes.iter().filter(|(_, is_removed)| *is_removed) {
                matcher.remove(&binding(kind, pattern, None, Default::default()));
                bound.remove(pattern.as_str());
            }
            bound.retain(|pattern| match kind {
                ExchangeKind::Direct => *pattern == key,
                ExchangeKind::Topic => reference::topic(pattern, &key),
                _ => true,
            });
            let mut found: Vec<_> = matcher.matching(&key, &Properties::new()).iter().map(|binding| binding.key.as_str()).collect();
            found.sort_unstable();
            prop_assert_eq!(found, Vec::from_iter(bound));
        }
    }

    #[test]
    fn patterns_in_rights_match_as_topics_do(pattern in dotted(), key in dotted()) {
        if let Ok(parsed) = pattern.parse::<Pattern>() {
            prop_assert_eq!(parsed.matches(&key), reference::topic(&pattern, &key));
        }
    }

    #[test]
    fn headers_match_as_the_reference_says(
        rule in "(all|any)(-with-x)?",
        wanted in prop::collection::btree_map("(x-)?[ab]", prop::option::of("[12]?"), 0..4),
        properties in prop::collection::btree_map("(x-)?[ab]", "[12]?", 0..4),
    ) {
        let present = wanted.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name.clone()).collect();
        let mut headers: Properties = wanted.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?))).collect();
        headers.insert("x-match".into(), rule.clone());
        let mut matcher = Matcher::new(ExchangeKind::Headers);
        matcher.insert(binding(ExchangeKind::Headers, "ignored", None, (headers, present)));
        let expected = reference::headers(&rule, &Vec::from_iter(wanted), &properties);
        prop_assert_eq!(!matcher.matching("key", &properties).is_empty(), expected);
    }
}

#[test]
fn topics_follow_rabbitmq_at_the_edges() {
    for (pattern, key) in [
        ("*.stock.#", "usd.stock"),
        ("*.stock.#", "eur.stock.db"),
        ("a.*.c.#", "a.b.c"),
        ("#", ""),
        ("", ""),
        ("*.a", ".a"),
        ("a.*.b", "a..b"),
    ] {
        assert!(topic_takes(pattern, key), "{pattern} {key}");
    }
    for (pattern, key) in [("*.stock.#", "stock.nasdaq"), ("*", ""), ("a", "a."), ("a*", "ab")] {
        assert!(!topic_takes(pattern, key), "{pattern} {key}");
    }
}

/// Backtracking would not finish this in the life of the machine.
#[test]
fn a_pattern_of_many_hashes_ends() {
    assert!(!topic_takes(&("#.a.".repeat(60) + "b"), &["a"; 127].join(".")));
}
