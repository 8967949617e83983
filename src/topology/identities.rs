//! Applications, their rules, queues' policies, and the certificates that follow from them.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;
use url::Host;

use super::{Grantee, Topology};
use crate::model::{
    Address, AddressPattern, Algorithm, Invalid, Name, NodeName, Policy, Principal, Protection,
    Seal, Target,
};

/// A rule that is absent differs from one that is empty.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AppSettings {
    certificate_name: Option<String>,
    #[serde(default)]
    pub roles: Vec<Name>,
    pub send: Option<Vec<AddressPattern>>,
    pub receive: Option<Vec<AddressPattern>>,
    pub declare: Option<Vec<AddressPattern>>,
    pub delete: Option<Vec<AddressPattern>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PolicySettings {
    senders: Vec<Senders>,
    /// Worked out once, so that a message costs the same however large the groups are.
    #[serde(skip)]
    all_senders: Arc<BTreeSet<Address>>,
    receivers: Vec<Target>,
    #[serde(default)]
    forwarders: Vec<NodeName>,
    protection: Protection,
    #[serde(default)]
    algorithm: Algorithm,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
enum Senders {
    One(Target),
    Group(Grantee),
}

impl TryFrom<String> for Senders {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        match text.contains(['*', '#', ':']) {
            true => Grantee::try_from(text).map(Self::Group),
            false => text.parse().map(Self::One),
        }
    }
}

/// Each application of the network, with its roles.
type Applications = Vec<(Address, Vec<Name>)>;

impl Senders {
    fn members(&self, home: &NodeName, applications: &Applications) -> Vec<Address> {
        match self {
            Self::One(target) => vec![target.seen_from(home)],
            Self::Group(group) => {
                let members = applications
                    .iter()
                    .filter(|(address, roles)| group.covers(address, roles, home));
                members.map(|(address, _)| address.clone()).collect()
            }
        }
    }
}

impl PolicySettings {
    pub fn seen_from(&self, home: &NodeName) -> Policy {
        let addresses =
            |targets: &[Target]| targets.iter().map(|target| target.seen_from(home)).collect();
        Policy {
            senders: self.all_senders.clone(),
            receivers: addresses(&self.receivers),
            forwarders: self.forwarders.clone(),
            seal: Seal { protection: self.protection, algorithm: self.algorithm },
        }
    }
}

impl Topology {
    fn applications(&self) -> Applications {
        let of_node = self
            .nodes
            .iter()
            .flat_map(|(node, settings)| settings.apps.iter().map(move |app| (node, app)));
        of_node.map(|(node, (name, app))| (Address::new(name, node), app.roles.clone())).collect()
    }

    pub(super) fn expand_groups(&mut self) {
        let applications = self.applications();
        for (home, node) in &mut self.nodes {
            let of_queues = node.queues.values_mut().map(|queue| &mut queue.policy);
            for policy in
                of_queues.chain(node.exchanges.values_mut().map(|it| &mut it.policy)).flatten()
            {
                policy.all_senders = Arc::new(
                    policy.senders.iter().flat_map(|it| it.members(home, &applications)).collect(),
                );
            }
        }
    }

    /// Such a group is no mistake, since its first site may be yet to come.
    pub(super) fn empty_groups(&self) -> Vec<String> {
        let applications = self.applications();
        let mut warnings = Vec::new();
        for (home, node) in &self.nodes {
            let of_queues = node.queues.iter().map(|(name, queue)| (name, &queue.policy));
            for (name, policy) in
                of_queues.chain(node.exchanges.iter().map(|(name, it)| (name, &it.policy)))
            {
                let senders = policy.iter().flat_map(|policy| (1..).zip(&policy.senders));
                let empty = senders.filter(|(_, it)| it.members(home, &applications).is_empty());
                warnings.extend(empty.map(|(place, _)| {
                    format!("entry {place} of the `senders` of {name}@{home} covers no application")
                }));
            }
        }
        warnings
    }

    /// Every node and every application.
    pub fn principals(&self) -> impl Iterator<Item = Principal> {
        self.nodes.iter().flat_map(|(node, settings)| {
            let applications =
                settings.apps.keys().map(|app| Principal::Application(Address::new(app, node)));
            [Principal::Node(node.clone())].into_iter().chain(applications)
        })
    }

    /// The common name that its certificate must have.
    pub fn certificate_name(&self, principal: &Principal) -> String {
        let configured = self.nodes.get(principal.node()).and_then(|node| match principal {
            Principal::Node(_) => node.certificate_name.clone(),
            Principal::Application(address) => {
                node.apps.get(&address.name)?.certificate_name.clone()
            }
        });
        configured.unwrap_or_else(|| principal.to_string())
    }

    /// Who has this `certificate_name`.
    pub fn certified_as(&self, name: &str) -> Option<Principal> {
        self.principals().find(|principal| self.certificate_name(principal) == name)
    }

    /// Gives the policy of a queue or an exchange.
    pub fn policy(&self, of: &Address) -> Option<Policy> {
        let settings = self
            .queue(of)
            .map(|queue| &queue.policy)
            .or_else(|| Some(&self.exchange(of)?.policy))?;
        Some(settings.as_ref()?.seen_from(&of.node))
    }

    pub fn policies(&self) -> impl Iterator<Item = Policy> {
        self.nodes.iter().flat_map(move |(node, settings)| {
            let names = settings.queues.keys().chain(settings.exchanges.keys());
            names.filter_map(move |name| self.policy(&Address::new(name, node)))
        })
    }

    pub fn is_in_a_policy(&self, principal: &Principal) -> bool {
        let Principal::Application(address) = principal else { return false };
        self.policies()
            .any(|policy| policy.senders.contains(address) || policy.receivers.contains(address))
    }

    /// Whom a node encrypts for: every other node, and the receivers of its own senders.
    pub fn readers_for(&self, node: &NodeName) -> BTreeSet<Principal> {
        let policies = self
            .policies()
            .filter(|policy| policy.senders.iter().any(|sender| sender.node == *node));
        let receivers = policies.flat_map(|policy| policy.receivers).map(Principal::Application);
        let nodes = self.nodes.keys().cloned().map(Principal::Node);
        nodes.chain(receivers).filter(|reader| reader.node() != node).collect()
    }

    /// Only a node has hosts in its certificate.
    pub fn hosts_in_certificate(&self, principal: &Principal) -> BTreeSet<String> {
        match principal {
            Principal::Node(node) => self.hosts_of(node),
            Principal::Application(_) => BTreeSet::new(),
        }
    }

    /// The names and IP addresses by which a node is reached. Never none.
    pub fn hosts_of(&self, node: &NodeName) -> BTreeSet<String> {
        let Some(settings) = self.nodes.get(node) else { return BTreeSet::new() };
        let text = |host: Host| match host {
            Host::Ipv6(address) => address.to_string(),
            other => other.to_string(),
        };
        let mut hosts = BTreeSet::from_iter(settings.hosts.iter().cloned());
        for (_, address) in settings.listeners() {
            if address.is_wildcard() || address.is_loopback() {
                hosts.extend(["localhost".into(), "127.0.0.1".into()]);
            }
            hosts.extend((!address.is_wildcard()).then(|| text(address.host.clone())));
        }
        let urls = self.links.iter().filter(|link| link.to == *node).flat_map(|link| &link.urls);
        hosts.extend(urls.filter_map(|url| Some(text(url.0.host()?.to_owned()))));
        hosts
    }
}
