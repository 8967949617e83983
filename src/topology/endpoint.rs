//! The keys of an endpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::NodeSettings;
use super::check::Checker;
use super::mistake::Place;
use super::values::{HostName, some_duration};
use crate::model::{Address, Name, NodeName, Priority, Properties, Target, keywords};
use crate::soap::select::Selector;

const BUILT_IN_PATHS: [&str; 7] =
    ["send", "call", "messages", "queue", "channels", "healthz", "link"];

keywords! {
    #[derive(Default)]
    pub enum EndpointMode {
        #[default]
        Call = "call",
        Send = "send",
    }
}

keywords! {
    /// What a request's body may be.
    #[derive(Default)]
    pub enum Accept {
        #[default]
        Soap = "soap",
        /// It is carried unread.
        Any = "any",
    }
}

/// A plain path that stands for an address and options.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EndpointSettings {
    path: Option<String>,
    pub host: Option<HostName>,
    pub to: Target,
    #[serde(default)]
    pub mode: EndpointMode,
    #[serde(default)]
    pub accept: Accept,
    /// The application that every caller of this path is taken for.
    pub identity: Option<Name>,
    pub key: Option<String>,
    pub priority: Option<Priority>,
    #[serde(default, deserialize_with = "some_duration")]
    pub ttl: Option<Duration>,
    #[serde(default, deserialize_with = "some_duration")]
    pub delay: Option<Duration>,
    #[serde(default, deserialize_with = "some_duration")]
    pub wait: Option<Duration>,
    #[serde(default)]
    pub properties: Properties,
    pub condition: Option<Name>,
    pub outcome_to: Option<Target>,
    #[serde(default)]
    pub proof: bool,
    /// WS-ReliableMessaging ends here.
    #[serde(default)]
    pub reliable_messaging: bool,
    /// The file with which each stored message is answered, in place of an empty 202.
    pub acknowledge: Option<PathBuf>,
    pub key_from: Option<Selector>,
    #[serde(default)]
    pub properties_from: BTreeMap<String, Selector>,
}

impl EndpointSettings {
    pub fn path(&self, name: &Name) -> String {
        self.path.clone().unwrap_or_else(|| format!("/{name}"))
    }
}

impl Checker<'_> {
    pub(super) fn endpoints(&mut self, place: &Place, name: &NodeName, node: &NodeSettings) {
        let mut paths = BTreeSet::new();
        for (endpoint_name, endpoint) in &node.endpoints {
            let place = place.at("endpoints").at(endpoint_name);
            self.known_node(place.at("to"), &endpoint.to.seen_from(name).node);
            if let Some(identity) = &endpoint.identity {
                self.known_application(place.at("identity"), &Address::new(identity, name));
            }
            let mut sources = endpoint.key_from.iter().chain(endpoint.properties_from.values());
            if endpoint.accept == Accept::Any && !sources.all(Selector::is_of_json) {
                self.report(place.at("accept"), "with `any` the body is not read as SOAP, so `key_from` and `properties_from` would find nothing but a `json:` source");
            }
            if endpoint.acknowledge.is_some()
                && (endpoint.mode != EndpointMode::Send || endpoint.reliable_messaging)
            {
                self.report(place.at("acknowledge"), "`acknowledge` needs `mode = \"send\"`, and no `reliable_messaging`, which has its own");
            }
            if endpoint.accept == Accept::Any && endpoint.reliable_messaging {
                self.report(place.at("accept"), "with `any` the body is not read, so `reliable_messaging` would find no headers");
            }
            let path = endpoint.path(endpoint_name);
            if !path.starts_with('/') || path.contains(['?', '#', '@', '%']) {
                self.report(
                    place.at("path"),
                    "a path starts with `/` and holds no `?`, `#`, `@` or `%`",
                );
            } else if BUILT_IN_PATHS.contains(&path.split('/').nth(1).unwrap_or("")) {
                self.report(
                    place.at("path"),
                    format!("the path {path} belongs to the node itself"),
                );
            } else if !paths.insert((path.clone(), &endpoint.host)) {
                self.report(place.at("path"), format!("two endpoints have the path {path}"));
            }
        }
    }
}
