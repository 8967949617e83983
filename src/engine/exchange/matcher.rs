//! One exchange's bindings, indexed for its kind.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::topics::Topics;
use crate::model::{Binding, ExchangeKind, Properties};

pub struct Matcher {
    pub kind: ExchangeKind,
    all: BTreeSet<Arc<Binding>>,
    by_key: HashMap<String, BTreeSet<Arc<Binding>>>,
    by_pattern: Topics<Arc<Binding>>,
}

impl Matcher {
    pub fn new(kind: ExchangeKind) -> Self {
        Self { kind, all: BTreeSet::new(), by_key: HashMap::new(), by_pattern: Topics::default() }
    }

    pub fn bindings(&self) -> impl ExactSizeIterator<Item = &Binding> {
        self.all.iter().map(Arc::as_ref)
    }

    pub fn has(&self, binding: &Binding) -> bool {
        self.all.contains(binding)
    }

    pub fn insert(&mut self, binding: Binding) {
        let binding = Arc::new(binding);
        match self.kind {
            ExchangeKind::Direct => {
                self.by_key.entry(binding.key.clone()).or_default().insert(binding.clone());
            }
            ExchangeKind::Topic => self.by_pattern.insert(&binding.key, binding.clone()),
            ExchangeKind::Fanout | ExchangeKind::Headers => {}
        }
        self.all.insert(binding);
    }

    pub fn remove(&mut self, binding: &Binding) {
        let Some(binding) = self.all.take(binding) else { return };
        self.by_pattern.remove(&binding.key, &binding);
        if self
            .by_key
            .get_mut(&binding.key)
            .is_some_and(|same_key| same_key.remove(&binding) && same_key.is_empty())
        {
            self.by_key.remove(&binding.key);
        }
    }

    pub fn matching(&self, key: &str, properties: &Properties) -> Vec<&Binding> {
        match self.kind {
            ExchangeKind::Direct => {
                self.by_key.get(key).into_iter().flatten().map(Arc::as_ref).collect()
            }
            ExchangeKind::Topic => self.by_pattern.matching(key).map(Arc::as_ref).collect(),
            ExchangeKind::Fanout => self.bindings().collect(),
            ExchangeKind::Headers => {
                self.bindings().filter(|binding| binding.takes_properties(properties)).collect()
            }
        }
    }
}
