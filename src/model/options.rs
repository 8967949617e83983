//! What a sender may say about a message, and the limits on it.

use std::time::Duration;

use super::key::{MAX_LABEL_BYTES, RoutingKey, check_header_value, is_control};
use super::{
    Address, Algorithm, Draft, Header, HeaderKey, Invalid, Name, Priority, Properties, Refusal,
    Role, Target,
};

const MAX_PROPERTIES: usize = 100;

/// How a message is to travel. What is left out takes the network's default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// The routing key.
    pub key: Option<String>,
    /// The priority is from 0 to 9, and 9 goes first.
    pub priority: Option<Priority>,
    /// After this long it is dead-lettered, wherever it is.
    pub ttl: Option<Duration>,
    /// No consumer gets it before it is this old.
    pub delay: Option<Duration>,
    /// Names and values that travel beside it.
    pub properties: Properties,
    /// A stronger cipher than the queue's policy asks for. A reply gets it too.
    pub algorithm: Option<Algorithm>,
    /// The name of a delivery condition on the sender's node.
    pub condition: Option<Name>,
    /// Where the outcome is to be put.
    pub outcome_to: Option<Target>,
    /// Asks its destination to sign what became of it. It needs keys.
    pub proof: bool,
}

impl Options {
    pub(crate) fn header(
        &self,
        sender: Address,
        to: Address,
        default_ttl: Duration,
    ) -> Result<Header, Refusal> {
        let key: RoutingKey =
            self.key.as_deref().unwrap_or("").parse().map_err(Refusal::BadOption)?;
        Ok(Header {
            priority: self.priority.unwrap_or_default(),
            delay: self.delay.unwrap_or_default(),
            key: HeaderKey::of(&key),
            properties: self.properties.clone(),
            feedback: Vec::from_iter(self.proof.then_some(super::Feedback::Proof)),
            ..Header::new(sender, to, Role::OneWay, self.ttl.unwrap_or(default_ttl))
        })
    }
}

impl Address {
    pub(crate) fn check_addressable(&self) -> Result<(), Refusal> {
        if self.name.is_reserved() {
            return Err(Refusal::UnknownAddress(format!("{self} belongs to the node itself")));
        }
        Ok(())
    }
}

impl Draft {
    /// Whether an application may send it.
    pub fn check(&self) -> Result<(), Refusal> {
        let Header { to, lifetime, delay, .. } = &*self.header;
        to.check_addressable()?;
        self.check_labels().map_err(Refusal::BadOption)?;
        let cause = if lifetime.as_millis() == 0 {
            "ttl must be at least 1ms"
        } else if delay >= lifetime {
            "the delay must be shorter than the ttl"
        } else {
            return Ok(());
        };
        Err(Refusal::BadOption(Invalid::new(cause)))
    }

    /// Whether another node can read the texts that travel beside its body. This holds for a message
    /// of every kind, whoever has made it.
    pub fn check_labels(&self) -> Result<(), Invalid> {
        let Header { properties, http_headers, .. } = &*self.header;
        self.payload.check_labels()?;
        for (name, value) in http_headers {
            check_header_value("name of an HTTP header", name)?;
            check_header_value("value of an HTTP header", value)?;
        }
        let mut texts = properties.iter().flat_map(|(name, value)| [name, value]);
        let cause = if properties.len() > MAX_PROPERTIES {
            format!("over the limit of {MAX_PROPERTIES} properties")
        } else if self.header.label_bytes(&self.payload) > MAX_LABEL_BYTES {
            format!("properties and HTTP headers are over the limit of {MAX_LABEL_BYTES} bytes")
        } else if properties.contains_key("") {
            "a property has no name".into()
        } else if texts.any(|text| text.contains(is_control)) {
            "a property holds a control character".into()
        } else {
            return Ok(());
        };
        Err(Invalid::new(cause))
    }
}
