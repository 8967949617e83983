//! The keys of a queue, most of which are about the service that it pushes to.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::headers::PassedHeaders;
use super::hours::{Hours, Opening, Zone, opening};
use super::identities::PolicySettings;
use super::logins::{ClientCertificate, HeaderSetting, OAuth2, Password, Secret};
use super::values::{HttpUrl, ServiceUrls, duration, some_duration};
use crate::model::{AUTHORIZATION, Name, RmVersion, Timestamp, keywords};
use crate::soap::select::Selector;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct QueueSettings {
    pub max_length: Option<NonZeroU64>,
    pub policy: Option<PolicySettings>,
    /// The application that may name it as a protected request's reply queue.
    pub owner: Option<Name>,
    pub deliver: Option<ServiceUrls>,
    pub deliver_as: Option<Name>,
    pub order: Order,
    pub concurrency: Option<NonZeroU16>,
    pub on_stuck: OnStuck,
    pub reliable_messaging: Option<RmVersion>,
    pub attempts: NonZeroU32,
    /// It takes the place of `attempts` for a service that answers with a Server fault.
    #[serde(deserialize_with = "some_duration")]
    pub retry_for: Option<Duration>,
    /// The values that a 2xx answer must have, or else it is a refusal.
    pub success: BTreeMap<Selector, String>,
    pub hours: Vec<Hours>,
    pub time_zone: Zone,
    pub proxy: Option<HttpUrl>,
    pub proxy_basic: Option<Password>,
    #[serde(deserialize_with = "duration")]
    pub connect_timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub timeout: Duration,
    pub on_ambiguous_timeout: Ambiguous,
    /// Pushes a second.
    pub rate_limit: Option<f64>,
    pub pass_headers: PassedHeaders,
    pub one_way: Vec<String>,
    pub wsdl: Option<PathBuf>,
    pub rewrite: Vec<Rewrite>,
    pub basic: Option<Password>,
    pub digest: Option<Password>,
    pub ntlm: Option<Password>,
    pub oauth2: Option<OAuth2>,
    pub headers: BTreeMap<String, HeaderSetting>,
    pub client_certificate: Option<ClientCertificate>,
    pub ca: Option<Secret>,
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self {
            max_length: None,
            policy: None,
            owner: None,
            deliver: None,
            deliver_as: None,
            order: Order::default(),
            concurrency: None,
            on_stuck: OnStuck::Wait,
            reliable_messaging: None,
            attempts: const { NonZeroU32::new(10).unwrap() },
            retry_for: None,
            success: BTreeMap::new(),
            hours: Vec::new(),
            time_zone: Zone::default(),
            proxy: None,
            proxy_basic: None,
            connect_timeout: Duration::from_secs(10),
            timeout: Duration::from_secs(60),
            on_ambiguous_timeout: Ambiguous::DeadLetter,
            rate_limit: None,
            pass_headers: PassedHeaders::USUAL.clone(),
            one_way: Vec::new(),
            wsdl: None,
            rewrite: Vec::new(),
            basic: None,
            digest: None,
            ntlm: None,
            oauth2: None,
            headers: BTreeMap::new(),
            client_certificate: None,
            ca: None,
        }
    }
}

/// How many pushes a queue makes at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Workers {
    Fixed(usize),
    /// There is one, but calls that were open at the same moment run side by side.
    ByOverlap,
}

impl Workers {
    pub fn most(self) -> usize {
        match self {
            Self::Fixed(count) => count,
            Self::ByOverlap => 16,
        }
    }
}

impl QueueSettings {
    pub fn workers(&self) -> Workers {
        match self.concurrency {
            Some(count) => Workers::Fixed(count.get().into()),
            None if self.reliable_messaging.is_some() || self.order == Order::Key => {
                Workers::Fixed(1)
            }
            None => Workers::ByOverlap,
        }
    }

    /// The keys that each give a push its `Authorization` header. The check allows one.
    pub fn logins(&self) -> Vec<&'static str> {
        let is_in_headers = self.headers.keys().any(|it| it.eq_ignore_ascii_case(AUTHORIZATION));
        let keys = [
            ("basic", self.basic.is_some()),
            ("digest", self.digest.is_some()),
            ("ntlm", self.ntlm.is_some()),
            ("oauth2", self.oauth2.is_some()),
            ("headers", is_in_headers),
        ];
        keys.into_iter().filter_map(|(key, is_set)| is_set.then_some(key)).collect()
    }

    pub fn opening(&self, now: Timestamp) -> Opening {
        opening(&self.hours, &self.time_zone, now)
    }

    /// When its hours next begin, if it is outside them.
    pub fn shut_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.opening(now).closed_for().map(|wait| now + wait)
    }
}

keywords! {
    /// Which of a queue's messages wait for each other.
    #[derive(Default)]
    pub enum Order {
        /// No message waits for another: they are only handed out in order.
        #[default]
        Arrival = "arrival",
        /// Messages with the same routing key wait for each other.
        Key = "key",
    }
}

keywords! {
    /// What a queue does about an answer that may concern the service or just one message.
    pub enum OnStuck {
        Wait = "wait",
        Overtake = "overtake",
    }
}

keywords! {
    /// What becomes of a call that the service took and never answered.
    pub enum Ambiguous {
        DeadLetter = "dead-letter",
        Retry = "retry",
    }
}

keywords! {
    /// A WS-Addressing header that may be changed on the way to the service.
    pub enum Rewrite {
        To = "to",
        /// This covers `FaultTo` as well.
        ReplyTo = "reply-to",
    }
}
