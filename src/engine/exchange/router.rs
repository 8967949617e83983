//! Follows a message through one node's exchanges.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::Matcher;
use crate::model::{Address, Binding, ExchangeKind, Name, NodeName, Properties, Unmatched};
use crate::topology::Topology;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Definition {
    #[n(0)]
    pub kind: ExchangeKind,
    /// Gets what matches no binding.
    #[n(1)]
    pub alternate: Option<Address>,
    #[cbor(n(2), default)]
    pub unmatched: Unmatched,
}

pub(super) struct Exchange {
    pub alternate: Option<Address>,
    pub unmatched: Unmatched,
    pub matcher: Matcher,
    /// The bindings whose declarers have lost their rights. `None` stands for the alternate.
    pub suspended: BTreeSet<Option<Binding>>,
}

pub struct Router {
    me: NodeName,
    pub(super) exchanges: BTreeMap<Name, Exchange>,
}

/// One decision on a message's way.
pub enum Step<'a> {
    Matched(&'a Name, ExchangeKind, &'a Binding),
    Unmatched(&'a Name, Option<&'a Address>),
}

/// Where a message's copies go.
#[derive(Default)]
pub struct Routed {
    /// Names on this node that are not exchanges.
    pub here: Vec<Name>,
    pub afar: BTreeMap<NodeName, BTreeSet<Name>>,
    /// For when there are none. One exchange on its way is enough to have it dropped.
    pub unmatched: Unmatched,
}

impl Router {
    /// The exchanges that the topology gives this node.
    pub fn new(me: &NodeName, topology: &Topology) -> Self {
        let mut router = Self { me: me.clone(), exchanges: BTreeMap::new() };
        for (name, settings) in topology.nodes.get(me).into_iter().flat_map(|node| &node.exchanges)
        {
            let alternate = settings.alternate.as_ref().map(|target| target.seen_from(me));
            let matcher = router.define(
                name,
                Definition { kind: settings.kind, alternate, unmatched: settings.unmatched },
            );
            settings.bindings(me).flatten().for_each(|binding| matcher.insert(binding));
        }
        router
    }

    pub(super) fn define(
        &mut self,
        name: &Name,
        Definition { kind, alternate, unmatched }: Definition,
    ) -> &mut Matcher {
        &mut self
            .exchanges
            .entry(name.clone())
            .or_insert(Exchange {
                alternate,
                unmatched,
                matcher: Matcher::new(kind),
                suspended: BTreeSet::new(),
            })
            .matcher
    }

    pub fn has(&self, name: &Name) -> bool {
        self.exchanges.contains_key(name)
    }

    /// `visited` has the names on this node that the message has reached before. Each is reached
    /// once, which gives a queue one copy and ends every cycle.
    pub fn route<'a>(
        &'a self,
        entrances: impl IntoIterator<Item = &'a Name>,
        key: &str,
        properties: &Properties,
        visited: &mut BTreeSet<Name>,
        mut observe: impl FnMut(Step<'a>),
    ) -> Routed {
        let mut routed = Routed::default();
        let mut waiting = VecDeque::from_iter(entrances);
        while let Some(name) = waiting.pop_front() {
            if !visited.insert(name.clone()) {
                continue;
            }
            let Some(Exchange { alternate, matcher, suspended, unmatched }) =
                self.exchanges.get(name)
            else {
                routed.here.push(name.clone());
                continue;
            };
            routed.unmatched = routed.unmatched.max(*unmatched);
            let mut matched = matcher.matching(key, properties);
            if !suspended.is_empty() {
                matched.retain(|binding| !suspended.contains(&Some((*binding).clone())));
            }
            matched.iter().for_each(|binding| observe(Step::Matched(name, matcher.kind, binding)));
            if matched.is_empty() {
                observe(Step::Unmatched(name, alternate.as_ref()));
            }
            let fallback =
                alternate.as_ref().filter(|_| matched.is_empty() && !suspended.contains(&None));
            for to in matched.iter().map(|binding| &binding.to).chain(fallback) {
                if to.node == self.me {
                    waiting.push_back(&to.name);
                } else {
                    routed.afar.entry(to.node.clone()).or_default().insert(to.name.clone());
                }
            }
        }
        routed
    }
}
