//! Finds the mistakes that a well-formed topology file can still hold.

use super::fleet::FleetSettings;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use bytesize::ByteSize;

use super::mistake::Place;
use super::routes::MAX_HOPS;
use super::{ArchiveSettings, HostPort, NodeSettings, QueueSettings, Routes, Topology};
use crate::model::{Address, Name, NodeName, Policy, nearest};

const FORMAT_VERSION: u32 = 1;
/// The origin lines up all of a message's parts in one commit.
const MAX_MESSAGE_SIZE: ByteSize = ByteSize::gib(16);
const MAX_KEEPALIVE: std::time::Duration = std::time::Duration::from_mins(10);
/// Each gets its own copy of the key in every message.
const MAX_RECEIVERS: usize = 100;

pub fn mistakes(topology: &Topology) -> Vec<(Place, String)> {
    let mut checker = Checker { topology, found: Vec::new() };
    checker.whole_file();
    checker.links();
    // A mistyped link would also show as a node that cannot be reached.
    if checker.found.is_empty() {
        checker.reach();
    }
    checker.ports();
    checker.stores();
    checker.certificate_names();
    for (name, node) in &topology.nodes {
        checker.node(name, node);
    }
    checker.found
}

pub(super) struct Checker<'a> {
    pub topology: &'a Topology,
    found: Vec<(Place, String)>,
}

fn top(key: &str) -> Place {
    Place::default().at(key)
}

impl Checker<'_> {
    pub(super) fn report(&mut self, place: Place, cause: impl Display) {
        self.found.push((place, cause.to_string()));
    }

    pub(super) fn known_node(&mut self, place: Place, name: &NodeName) {
        if let Err(unknown) = self.topology.node(name) {
            self.report(place, unknown);
        }
    }

    pub(super) fn known_application(&mut self, place: Place, Address { name, node }: &Address) {
        match self.topology.node(node) {
            Ok(settings) if settings.apps.contains_key(name) => {}
            Ok(settings) => {
                let hint = nearest(name.as_str(), settings.apps.keys().map(Name::as_str));
                self.report(place, format!("there is no [nodes.{node}.apps.{name}]{hint}"));
            }
            Err(unknown) => self.report(place, unknown),
        }
    }

    fn certificate_names(&mut self) {
        let mut named = BTreeMap::new();
        for principal in self.topology.principals() {
            let name = self.topology.certificate_name(&principal);
            if let Some(other) = named.insert(name.clone(), principal.clone()) {
                let cause =
                    format!("`{other}` and `{principal}` both have the certificate name {name:?}");
                self.report(top("nodes").at(principal.node()), cause);
            }
        }
    }

    pub(super) fn policy(&mut self, place: &Place, policy: &Policy) {
        policy
            .senders
            .iter()
            .for_each(|sender| self.known_application(place.at("senders"), sender));
        policy
            .receivers
            .iter()
            .for_each(|receiver| self.known_application(place.at("receivers"), receiver));
        policy.forwarders.iter().for_each(|node| self.known_node(place.at("forwarders"), node));
        if !(1..=MAX_RECEIVERS).contains(&policy.receivers.len()) {
            self.report(
                place.at("receivers"),
                format!("a policy has 1 to {MAX_RECEIVERS} receivers"),
            );
        }
    }

    fn protected_queue(
        &mut self,
        place: &Place,
        node: &NodeName,
        queue: &QueueSettings,
        policy: &Policy,
    ) {
        self.policy(&place.at("policy"), policy);
        if let Some(far) = policy.receivers.iter().find(|receiver| receiver.node != *node) {
            self.report(
                place.at("policy").at("receivers"),
                format!("{far} cannot receive from a queue on `{node}`"),
            );
        }
        let service = queue.deliver_as.as_ref().map(|name| Address::new(name, node));
        if queue.deliver.is_some()
            && !service.is_some_and(|service| policy.receivers.contains(&service))
        {
            self.report(
                place.at("deliver"),
                "with a policy, `deliver_as` must name one of its receivers",
            );
        }
    }

    pub(super) fn user_name(&mut self, place: &Place, name: &Name) {
        if name.is_reserved() {
            self.report(place.clone(), "names that start with `waystation.` are reserved");
        }
    }

    fn whole_file(&mut self) {
        if let Some(version) = self.topology.version.filter(|version| *version != FORMAT_VERSION) {
            let cause =
                format!("this Waystation reads topology version {FORMAT_VERSION}, not {version}");
            self.report(top("version"), cause);
        }
        if self.topology.nodes.is_empty() {
            self.report(
                top("nodes"),
                "there are no nodes; add [nodes.NAME] with a `listen` address",
            );
        }
        let fleet = &self.topology.fleet;
        fleet.watchers.iter().for_each(|node| self.known_node(top("fleet").at("watchers"), node));
        if fleet.every < FleetSettings::LEAST_INTERVAL {
            self.report(top("fleet").at("every"), "`every` is at least 1s");
        }
        let limits = &self.topology.limits;
        if limits.message_size > MAX_MESSAGE_SIZE {
            let cause = format!("message_size can be at most {MAX_MESSAGE_SIZE}");
            self.report(top("limits").at("message_size"), cause);
        }
    }

    fn links(&mut self) {
        let mut joined = BTreeSet::new();
        for (index, link) in self.topology.links.iter().enumerate() {
            let place = top("links").at(index);
            self.known_node(place.at("from"), &link.from);
            self.known_node(place.at("to"), &link.to);
            let address = self.topology.nodes.get(&link.to).map(NodeSettings::peer_address);
            if link.from == link.to {
                self.report(place.at("to"), "a link cannot join a node to itself");
            } else if !joined.insert(((&link.from).min(&link.to), (&link.from).max(&link.to))) {
                let cause = format!(
                    "`{}` and `{}` are linked already; one link carries both directions",
                    link.from, link.to
                );
                self.report(place.at("from"), cause);
            } else if link.keepalive > MAX_KEEPALIVE {
                self.report(place.at("keepalive"), "keepalive can be at most 10m");
            } else if link.rate.is_some_and(|rate| rate.as_u64() < 100) {
                self.report(place.at("rate"), "rate is bytes a second, and at least 100");
            } else if link.proxy.as_ref().is_some_and(|proxy| proxy.0.scheme() != "http") {
                self.report(place.at("proxy"), "a proxy's URL starts with http://");
            } else if link.urls.is_empty()
                && !link.offline
                && address.is_some_and(HostPort::is_wildcard)
            {
                let cause = format!(
                    "`{}` listens on all addresses, so this link needs a `url` to dial",
                    link.to
                );
                self.report(place.at("to"), cause);
            }
        }
    }

    fn reach(&mut self) {
        let nodes = self.topology.nodes.keys();
        // From the best-connected node, so that the odd one out is the one that gets named.
        let Some(centre) =
            nodes.clone().rev().max_by_key(|node| self.topology.neighbours(node).count())
        else {
            return;
        };
        let routes = Routes::from(self.topology, centre, |_| true);
        for node in nodes.filter(|node| *node != centre) {
            let cause = match routes.path(node).map(|path| path.len()) {
                None => "no links lead there".to_owned(),
                Some(hops) if hops > MAX_HOPS => format!("it is over {MAX_HOPS} hops away"),
                Some(_) => continue,
            };
            self.report(
                top("nodes").at(node),
                format!("node `{node}` is unreachable from `{centre}`: {cause}"),
            );
        }
    }

    fn stores(&mut self) {
        let mut schemas = BTreeMap::<_, Vec<(_, _)>>::new();
        for (name, node) in &self.topology.nodes {
            if let Some((key, cause)) = node.store_mistake() {
                self.report(top("nodes").at(name).at(key), cause);
            }
            let namesakes = schemas.entry(node.schema(name)).or_default();
            if let Some((other, _)) =
                namesakes.iter().find(|(_, store)| node.store.is_some() && *store == &node.store)
            {
                self.report(
                    top("nodes").at(name).at("store"),
                    format!("node `{other}` has the same database and schema"),
                );
            }
            namesakes.push((name, &node.store));
        }
    }

    fn ports(&mut self) {
        let mut taken = BTreeMap::<u16, Vec<(&NodeName, &str, &HostPort, bool)>>::new();
        for (name, node) in &self.topology.nodes {
            for (key, address) in node.listeners() {
                let same_port = taken.entry(address.port).or_default();
                let is_local = self.topology.is_machine_local(name, key);
                let clashes =
                    |(other_name, _, other, is_other_local): &&(_, _, &HostPort, bool)| {
                        if address.is_wildcard()
                            || other.is_wildcard()
                            || is_local
                            || *is_other_local
                        {
                            // Two such nodes may be on two machines.
                            return *other_name == name;
                        }
                        *other == address || (address.ip().is_some() && address.ip() == other.ip())
                    };
                if let Some((other_name, other_key, ..)) = same_port.iter().find(clashes) {
                    let cause = format!(
                        "port clash: {address} is also `{other_key}` of node `{other_name}`"
                    );
                    self.report(top("nodes").at(name).at(key), cause);
                }
                same_port.push((name, key, address, is_local));
            }
        }
    }

    fn node(&mut self, name: &NodeName, node: &NodeSettings) {
        let place = top("nodes").at(name);
        for (queue_name, queue) in &node.queues {
            let place = place.at("queues").at(queue_name);
            self.user_name(&place, queue_name);
            self.queue(&place, queue);
            if let Some(owner) = &queue.owner {
                self.known_application(place.at("owner"), &Address::new(owner, name));
            }
            if let Some(policy) = &queue.policy {
                self.protected_queue(&place, name, queue, &policy.seen_from(name));
            }
        }
        self.exchanges(&place.at("exchanges"), name, node);
        self.channels(&place.at("channels"), name, node);
        self.conditions(&place.at("conditions"), name, node);
        node.forwarders
            .iter()
            .for_each(|forwarder| self.known_node(place.at("forwarders"), forwarder));
        for app in node.apps.keys() {
            self.user_name(&place.at("apps").at(app), app);
        }
        if let Some(archive) = &node.archive {
            archive
                .index
                .keys()
                .for_each(|name| self.user_name(&place.at("archive").at("index").at(name), name));
            if archive.index.len() > ArchiveSettings::MAX_INDEXES {
                self.report(
                    place.at("archive").at("index"),
                    format!("an archive has at most {} indexes", ArchiveSettings::MAX_INDEXES),
                );
            }
        }
        self.endpoints(&place, name, node);
        if node.plain_listen.as_ref().is_some_and(|address| !address.is_loopback()) {
            self.report(place.at("plain_listen"), "passwords would cross the network in the clear, so it must be loopback, such as 127.0.0.1:7400");
        }
        if node.public_url.as_ref().is_some_and(|url| url.0.query().or(url.0.fragment()).is_some())
        {
            self.report(
                place.at("public_url"),
                "it is the URL of the node's `/`, and holds no `?` or `#`",
            );
        }
    }
}
