//! Where a URL leads, and with which options.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{
    Address, Extent, Invalid, Name, NodeName, Options, Payload, Refusal, nearest, parse_duration,
};
use crate::net::server::MAX_WAIT;
use crate::soap::inspect::Summary;
use crate::soap::select::Selector;
use crate::topology::{Accept, EndpointMode, EndpointSettings, Topology};

/// A call waits just under the 60 s after which PHP and WCF clients give up.
const DEFAULT_WAIT: Duration = Duration::from_secs(55);
pub const SINGLE_WSDL: &str = "singleWsdl";
const NAMES: [&str; 10] = [
    "key",
    "priority",
    "ttl",
    "delay",
    "wait",
    "algorithm",
    "condition",
    "outcome_to",
    "accept",
    "proof",
];

pub struct Entrance {
    pub mode: EndpointMode,
    pub to: Address,
    pub options: Options,
    pub wait: Duration,
    /// The caller has chosen its `wait`, so it knows how to fetch a late reply.
    pub has_own_wait: bool,
    pub endpoint: Option<Name>,
    /// Its callers are all taken for one application, and have no credentials of their own.
    pub lends_an_identity: bool,
    /// The endpoint, if WS-ReliableMessaging ends at it.
    pub reliable: Option<Name>,
    accept: Accept,
    key_from: Option<Selector>,
    properties_from: BTreeMap<String, Selector>,
    /// The options that no query may change.
    fixed: Vec<String>,
}

impl Entrance {
    pub fn of_path(mode: EndpointMode, accept: Accept, segments: &[&str]) -> Result<Self, Refusal> {
        let unknown = |invalid: Invalid| Refusal::UnknownAddress(invalid.to_string());
        let [node, name] = segments else {
            return Err(Refusal::UnknownAddress(format!("the path must be /{mode}/NODE/NAME")));
        };
        let to =
            Address { node: node.parse().map_err(unknown)?, name: name.parse().map_err(unknown)? };
        Ok(Self {
            mode,
            to,
            options: Options::default(),
            wait: DEFAULT_WAIT,
            has_own_wait: false,
            endpoint: None,
            lends_an_identity: false,
            reliable: None,
            accept,
            key_from: None,
            properties_from: BTreeMap::new(),
            fixed: Vec::new(),
        })
    }

    pub fn of_endpoint(name: &Name, endpoint: &EndpointSettings, me: &NodeName) -> Self {
        let EndpointSettings {
            mode,
            key,
            priority,
            ttl,
            delay,
            wait,
            properties,
            condition,
            outcome_to,
            ..
        } = endpoint.clone();
        let options = Options {
            key,
            priority,
            ttl,
            delay,
            properties,
            condition,
            outcome_to,
            algorithm: None,
            proof: endpoint.proof,
        };
        Self {
            mode,
            to: endpoint.to.seen_from(me),
            options,
            wait: wait.unwrap_or(DEFAULT_WAIT).min(MAX_WAIT),
            has_own_wait: false,
            endpoint: Some(name.clone()),
            lends_an_identity: endpoint.identity.is_some(),
            reliable: endpoint.reliable_messaging.then(|| name.clone()),
            accept: endpoint.accept,
            key_from: endpoint.key_from.clone(),
            properties_from: endpoint.properties_from.clone(),
            fixed: fixed_options(endpoint),
        }
    }

    /// Takes from the message what the endpoint says to take.
    pub fn with_message(mut self, payload: &Payload, summary: Option<&Summary>) -> Self {
        let select = |source: &Selector| match summary {
            Some(summary) => source.select(payload, summary),
            None => source.find(payload, Extent::Whole).filter(|_| source.is_of_json()),
        };
        let options = &mut self.options;
        options.key = self.key_from.as_ref().and_then(select).or(options.key.take());
        let sources = self.properties_from.iter();
        let found = sources.filter_map(|(name, source)| Some((name.clone(), select(source)?)));
        options.properties.extend(found);
        self
    }

    /// A client that has changed only its host still sends its service's query, which is no option.
    pub fn with_query(mut self, query: Option<&str>, topology: &Topology) -> Result<Self, Refusal> {
        let Some(query) = query else { return Ok(self) };
        let service = topology.queue(&self.to).and_then(|queue| queue.deliver.as_ref());
        let urls = service.into_iter().flat_map(|urls| urls.all());
        let its_own = Vec::from_iter(urls.flat_map(|url| url.0.query_pairs()));
        for pair in url::form_urlencoded::parse(query.as_bytes()) {
            if its_own.contains(&pair) {
                continue;
            }
            let (name, value) = pair;
            if !NAMES.contains(&&*name) && its_own.iter().any(|(own, _)| *own == name) {
                return Err(Refusal::BadOption(Invalid::new(format!(
                    "{name:?} has another value in the `deliver` of {}, where the message would go",
                    self.to
                ))));
            }
            let before = self.fixed.iter().any(|it| *it == name).then(|| self.terms());
            self.set(&name, &value).map_err(|invalid| {
                Refusal::BadOption(invalid.within(format_args!("option {name:?}")))
            })?;
            if before.is_some_and(|before| before != self.terms()) {
                return Err(Refusal::Forbidden(format!(
                    "option {name:?}: this endpoint has an `identity`, so only the topology can set it"
                )));
            }
        }
        Ok(self)
    }

    fn terms(&self) -> (Options, Duration) {
        (self.options.clone(), self.wait)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), Invalid> {
        let options = &mut self.options;
        if [name, value].iter().any(|text| text.contains(char::REPLACEMENT_CHARACTER)) {
            return Err(Invalid::new("it is not UTF-8"));
        }
        match name {
            "key" => options.key = Some(value.to_owned()),
            "priority" => options.priority = Some(value.parse()?),
            "ttl" => options.ttl = Some(parse_duration(value)?),
            "delay" => options.delay = Some(parse_duration(value)?),
            "condition" => options.condition = Some(value.parse()?),
            "outcome_to" => options.outcome_to = Some(value.parse()?),
            "proof" => {
                options.proof = value.parse().map_err(|_| Invalid::new("it is true or false"))?
            }
            "wait" => {
                self.wait = parse_wait(value)?;
                self.has_own_wait = true;
            }
            "algorithm" => options.algorithm = Some(value.parse()?),
            "accept" if value.parse::<Accept>()? == self.accept => {}
            "accept" => return Err(Invalid::new(format!("here it is `{}`", self.accept))),
            // Some clients post to the URL that they got the WSDL from.
            option if asks_for_wsdl(option) => {}
            other => {
                let hint = || nearest(other, NAMES);
                let unknown = || {
                    Invalid::new(format!(
                        "there are only {} and h.NAME{}",
                        NAMES.join(", "),
                        hint()
                    ))
                };
                options.properties.insert(
                    other.strip_prefix("h.").ok_or_else(unknown)?.to_owned(),
                    value.to_owned(),
                );
            }
        }
        Ok(())
    }
}

/// An endpoint with an `identity` lends that application's rights to strangers, so its own terms
/// win. A condition and an outcome make the node write elsewhere in that name, so they are never
/// a stranger's to choose.
fn fixed_options(endpoint: &EndpointSettings) -> Vec<String> {
    if endpoint.identity.is_none() {
        return Vec::new();
    }
    let options = [
        ("condition", true),
        ("outcome_to", true),
        ("key", endpoint.key.is_some() || endpoint.key_from.is_some()),
        ("priority", endpoint.priority.is_some()),
        ("ttl", endpoint.ttl.is_some()),
        ("delay", endpoint.delay.is_some()),
        ("wait", endpoint.wait.is_some()),
        ("proof", endpoint.proof),
    ];
    let options = options.into_iter().filter_map(|(name, is_fixed)| is_fixed.then_some(name));
    let properties = endpoint.properties.keys().chain(endpoint.properties_from.keys());
    options.map(String::from).chain(properties.map(|name| format!("h.{name}"))).collect()
}

pub fn parse_wait(text: &str) -> Result<Duration, Invalid> {
    let too_long = || {
        Invalid::new(format!(
            "{text:?} is over the limit of {}",
            humantime::format_duration(MAX_WAIT)
        ))
    };
    Some(parse_duration(text)?).filter(|wait| *wait <= MAX_WAIT).ok_or_else(too_long)
}

/// It is needed before anything else is read. `with_query` refuses a wrong value.
pub fn accept_in(query: Option<&str>) -> Accept {
    let mut pairs = url::form_urlencoded::parse(query.unwrap_or("").as_bytes());
    pairs
        .find(|(name, _)| name == "accept")
        .and_then(|(_, value)| value.parse().ok())
        .unwrap_or_default()
}

pub fn asks_for_wsdl(option: &str) -> bool {
    ["wsdl", SINGLE_WSDL].iter().any(|name| name.eq_ignore_ascii_case(option))
}
