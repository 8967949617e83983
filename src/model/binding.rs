//! Exchanges and bindings, as AMQP 0-9-1 has them, and the trail that they leave on a message.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::key::{MAX_KEY_BYTES, MAX_LABEL_BYTES};
use super::{Address, Invalid, Name, NodeName, Properties, keywords};

keywords! {
    /// How an exchange chooses among its bindings.
    #[non_exhaustive]
    pub enum ExchangeKind {
        /// A message follows the bindings whose key equals its own.
        Direct = "direct",
        /// A message follows every binding.
        Fanout = "fanout",
        /// Those whose key, as a pattern with `*` and `#`, takes the message's.
        Topic = "topic",
        /// Those whose headers are among the message's properties.
        Headers = "headers",
    }
}

keywords! {
    /// What becomes of a message that no queue gets.
    #[derive(Default)]
    pub enum Unmatched {
        #[default]
        DeadLetter = "dead-letter",
        Drop = "drop",
    }
}

keywords! {
    /// How many of a binding's headers a message must have.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Match {
        /// All, but for those whose names start with `x-`.
        #[default]
        All = "all",
        /// One, not counting those whose names start with `x-`.
        Any = "any",
        /// All must match, whatever their names.
        AllWithX = "all-with-x",
        /// One must match, whatever its name.
        AnyWithX = "any-with-x",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Encode, Decode)]
pub struct Binding {
    #[n(0)]
    pub to: Address,
    #[n(1)]
    pub key: String,
    #[n(2)]
    pub rule: Match,
    /// `None` asks only that the property is there.
    #[n(3)]
    pub headers: BTreeMap<String, Option<String>>,
}

impl Binding {
    /// RabbitMQ's users write the rule among the headers, as `x-match`, so it is taken there too.
    pub fn new(
        to: Address,
        key: Option<String>,
        rule: Option<Match>,
        mut headers: Properties,
        present: Vec<String>,
    ) -> Result<Self, Invalid> {
        let in_headers = headers.remove("x-match").map(|rule| rule.parse()).transpose();
        let in_headers = in_headers.map_err(|invalid: Invalid| invalid.within("x-match"))?;
        let rules = BTreeSet::from_iter(rule.into_iter().chain(in_headers));
        let valued = headers.into_iter().map(|(name, value)| (name, Some(value)));
        let headers: BTreeMap<_, _> =
            present.into_iter().map(|name| (name, None)).chain(valued).collect();
        let bytes: usize = headers
            .iter()
            .map(|(name, value)| name.len() + value.as_ref().map_or(0, String::len))
            .sum();
        let cause = if rules.len() > 1 {
            "`match` and `x-match` disagree".into()
        } else if key.as_ref().is_some_and(|key| key.len() > MAX_KEY_BYTES) {
            format!("the key is over the limit of {MAX_KEY_BYTES} bytes")
        } else if bytes > MAX_LABEL_BYTES {
            format!("the headers are over the limit of {MAX_LABEL_BYTES} bytes")
        } else {
            return Ok(Self {
                to,
                key: key.unwrap_or_default(),
                rule: rules.first().copied().unwrap_or_default(),
                headers,
            });
        };
        Err(Invalid::new(cause))
    }

    pub fn check_kind(&self, kind: ExchangeKind) -> Result<(), Invalid> {
        if kind != ExchangeKind::Headers
            && !(self.headers.is_empty() && self.rule == Match::default())
        {
            return Err(Invalid::new(format!("a {kind} exchange does not look at headers")));
        }
        Ok(())
    }

    /// Gives roughly the binding's size as it is sent.
    pub fn bytes(&self) -> usize {
        let header = |(name, value): (&String, &Option<String>)| {
            30 + name.len() + value.as_ref().map_or(0, String::len)
        };
        100 + self.key.len() + self.headers.iter().map(header).sum::<usize>()
    }

    pub fn effective_headers(&self) -> impl Iterator<Item = (&String, &Option<String>)> {
        let counts_x = matches!(self.rule, Match::AllWithX | Match::AnyWithX);
        self.headers.iter().filter(move |(name, _)| counts_x || !name.starts_with("x-"))
    }

    pub fn takes_properties(&self, properties: &Properties) -> bool {
        let is_met = |(name, wanted): (&String, &Option<String>)| {
            properties
                .get(name)
                .is_some_and(|value| wanted.as_ref().is_none_or(|wanted| wanted == value))
        };
        match self.rule {
            Match::All | Match::AllWithX => self.effective_headers().all(is_met),
            Match::Any | Match::AnyWithX => self.effective_headers().any(is_met),
        }
    }

    /// Why it takes a message, in an exchange of this kind.
    pub fn test(&self, kind: ExchangeKind) -> impl fmt::Display {
        fmt::from_fn(move |f| match kind {
            ExchangeKind::Fanout => f.write_str("every message"),
            ExchangeKind::Direct => write!(f, "key = {:?}", self.key),
            ExchangeKind::Topic => write!(f, "key like {:?}", self.key),
            ExchangeKind::Headers => {
                let tests = self.effective_headers().map(|(name, value)| match value {
                    Some(value) => format!("{name:?} = {value:?}"),
                    None => format!("{name:?} is present"),
                });
                write!(f, "{} of [{}]", self.rule, Vec::from_iter(tests).join(", "))
            }
        })
    }
}

/// What a copy of a message remembers of the exchanges that it came through.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Trail {
    /// The exchange that its sender addressed.
    #[n(0)]
    pub addressed: Address,
    /// The node whose binding last sent it to another.
    #[n(1)]
    pub forwarder: Option<NodeName>,
    /// Further targets on the node of `to`, so that one copy crosses the links for all of them.
    #[n(2)]
    pub also: Vec<Name>,
    /// A queue has it already, so it is no loss if this copy matches nothing.
    #[n(3)]
    pub is_placed: bool,
    /// Another copy may reach the same node, so each node must remember where it has put it.
    #[n(4)]
    pub may_meet: bool,
    /// Where the exchange put this copy, if an operator has sent it elsewhere on this node.
    #[n(5)]
    pub diverted_from: Option<Address>,
}

impl Trail {
    pub fn starting_at(exchange: &Address) -> Self {
        Self {
            addressed: exchange.clone(),
            forwarder: None,
            also: Vec::new(),
            is_placed: false,
            may_meet: false,
            diverted_from: None,
        }
    }
}
