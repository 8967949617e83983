//! The keys of an exchange and of its bindings, and their checks.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::check::Checker;
use super::identities::PolicySettings;
use super::mistake::Place;
use super::{NodeSettings, Topology};
use crate::model::{
    Address, Binding, ExchangeKind, Invalid, Match, Name, NodeName, Target, Unmatched, nearest,
};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExchangeSettings {
    #[serde(rename = "type")]
    pub kind: ExchangeKind,
    #[serde(default)]
    bindings: Vec<BindingSettings>,
    pub alternate: Option<Target>,
    #[serde(default)]
    pub unmatched: Unmatched,
    pub(super) policy: Option<PolicySettings>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct BindingSettings {
    to: Target,
    key: Option<String>,
    #[serde(rename = "match", alias = "x-match")]
    rule: Option<Match>,
    #[serde(default)]
    headers: BTreeMap<String, HeaderValue>,
    #[serde(default)]
    present: Vec<String>,
}

/// Properties are text, so `7` stands for `"7"`.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "a header's value is text, a whole number, true or false")]
enum HeaderValue {
    Text(String),
    Number(i64),
    Truth(bool),
}

impl ExchangeSettings {
    /// A topology that has loaded has no errors among them.
    pub fn bindings(&self, home: &NodeName) -> impl Iterator<Item = Result<Binding, Invalid>> {
        self.bindings.iter().cloned().map(
            move |BindingSettings { to, key, rule, headers, present }| {
                let headers = headers.into_iter().map(|(name, value)| match value {
                    HeaderValue::Text(text) => (name, text),
                    HeaderValue::Number(number) => (name, number.to_string()),
                    HeaderValue::Truth(truth) => (name, truth.to_string()),
                });
                let binding =
                    Binding::new(to.seen_from(home), key, rule, headers.collect(), present)?;
                binding.check_kind(self.kind).map(|()| binding)
            },
        )
    }

    /// Lists every address to which it can send a message.
    pub fn targets(&self, home: &NodeName) -> impl Iterator<Item = Address> {
        self.bindings
            .iter()
            .map(|binding| &binding.to)
            .chain(&self.alternate)
            .map(|to| to.seen_from(home))
    }
}

impl Topology {
    pub fn exchange(&self, address: &Address) -> Option<&ExchangeSettings> {
        self.nodes.get(&address.node)?.exchanges.get(&address.name)
    }

    /// Whether the policies at both ends let messages pass from an exchange to a target.
    pub fn check_binding(&self, exchange: &Address, to: &Address) -> Result<(), Invalid> {
        let cause = match (self.policy(exchange), self.policy(to)) {
            (None, None) => return Ok(()),
            (None, Some(_)) => format!("{to} has a policy, so {exchange} needs one that covers it"),
            (Some(_), None) => format!("{exchange} has a policy, so {to} needs one that it covers"),
            (Some(outer), Some(inner)) => {
                if let Some(sender) = outer.senders.difference(&inner.senders).next() {
                    format!("{sender} may send to {exchange}, and not to {to}")
                } else if let Some(receiver) =
                    inner.receivers.iter().find(|it| !outer.receivers.contains(it))
                {
                    format!(
                        "{receiver} receives from {to}, and is not among the receivers of {exchange}"
                    )
                } else if !outer.seal.meets(inner.seal) {
                    format!("{to} asks for {}, and {exchange} gives {}", inner.seal, outer.seal)
                } else if to.node != exchange.node && !inner.forwarders.contains(&exchange.node) {
                    format!(
                        "the policy of {to} must name `{}` among its `forwarders`",
                        exchange.node
                    )
                } else {
                    return Ok(());
                }
            }
        };
        Err(Invalid::new(cause))
    }

    /// What is allowed, and most likely not what was meant.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.empty_groups();
        for (node, settings) in &self.nodes {
            for (name, exchange) in settings
                .exchanges
                .iter()
                .filter(|(_, exchange)| exchange.kind == ExchangeKind::Headers)
            {
                for binding in exchange
                    .bindings(node)
                    .flatten()
                    .filter(|binding| binding.effective_headers().next().is_none())
                {
                    let takes = if binding.takes_properties(&BTreeMap::new()) {
                        "everything"
                    } else {
                        "nothing"
                    };
                    warnings.push(format!(
                        "the binding from {name}@{node} to {} tests no header under `{}`, so it matches {takes}",
                        binding.to, binding.rule
                    ));
                }
            }
        }
        warnings
    }
}

impl Checker<'_> {
    pub(super) fn exchanges(&mut self, place: &Place, node: &NodeName, settings: &NodeSettings) {
        for (name, exchange) in &settings.exchanges {
            let place = place.at(name);
            let address = Address::new(name, node);
            self.user_name(&place, name);
            if settings.queues.contains_key(name) {
                self.report(
                    place.clone(),
                    format!("`{name}` is a queue already; queues and exchanges share their names"),
                );
            }
            if let Some(policy) = &exchange.policy {
                self.policy(&place.at("policy"), &policy.seen_from(node));
            }
            for (index, binding) in exchange.bindings(node).enumerate() {
                match binding {
                    Ok(binding) => {
                        self.target(place.at("bindings").at(index), &address, &binding.to)
                    }
                    Err(invalid) => self.report(place.at("bindings").at(index), invalid),
                }
            }
            if let Some(alternate) = &exchange.alternate {
                self.target(place.at("alternate"), &address, &alternate.seen_from(node));
            }
        }
    }

    fn target(&mut self, place: Place, exchange: &Address, to: &Address) {
        if self.known_place(place.clone(), to)
            && let Err(invalid) = self.topology.check_binding(exchange, to)
        {
            self.report(place, invalid);
        }
    }

    /// Whether the file has something there that takes messages.
    pub(super) fn known_place(
        &mut self,
        place: Place,
        address @ Address { name, node }: &Address,
    ) -> bool {
        let cause = match self.topology.node(node) {
            Err(unknown) => unknown.to_string(),
            Ok(_) if self.topology.channel(address).is_some() => return true,
            Ok(settings)
                if settings.queues.contains_key(name) || settings.exchanges.contains_key(name) =>
            {
                return true;
            }
            Ok(settings) => {
                let hint = nearest(
                    name.as_str(),
                    settings.queues.keys().chain(settings.exchanges.keys()).map(Name::as_str),
                );
                format!("node `{node}` has no queue, exchange or channel `{name}`{hint}")
            }
        };
        self.report(place, cause);
        false
    }
}
