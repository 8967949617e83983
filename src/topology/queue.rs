//! The keys of a queue, most of which are about the service that it pushes to.

use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use serde::Deserialize;

use super::headers::PassedHeaders;
use super::identities::PolicySettings;
use super::values::{HttpUrl, duration};
use crate::model::{Name, RmVersion, keywords};
use crate::platform::files;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct QueueSettings {
    pub max_length: Option<NonZeroU64>,
    pub policy: Option<PolicySettings>,
    /// The application that may name it as a protected request's reply queue.
    pub owner: Option<Name>,
    pub deliver: Option<HttpUrl>,
    pub deliver_as: Option<Name>,
    pub order: Order,
    pub concurrency: NonZeroU16,
    pub on_stuck: OnStuck,
    pub reliable_messaging: Option<RmVersion>,
    pub attempts: NonZeroU32,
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
    pub basic: Option<Basic>,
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
            concurrency: NonZeroU16::MIN,
            on_stuck: OnStuck::Wait,
            reliable_messaging: None,
            attempts: const { NonZeroU32::new(10).unwrap() },
            connect_timeout: Duration::from_secs(10),
            timeout: Duration::from_secs(60),
            on_ambiguous_timeout: Ambiguous::DeadLetter,
            rate_limit: None,
            pass_headers: PassedHeaders::USUAL.clone(),
            one_way: Vec::new(),
            wsdl: None,
            rewrite: Vec::new(),
            basic: None,
            client_certificate: None,
            ca: None,
        }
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

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Basic {
    pub user: String,
    pub password: Secret,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientCertificate {
    pub certificate: Secret,
    pub key: Secret,
}

/// Where a value is kept that the topology file must not hold.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase", expecting = "{ file = \"...\" } or { env = \"...\" }")]
pub enum Secret {
    File(PathBuf),
    Env(String),
}

impl Secret {
    /// White space around a file's text is dropped, since editors and pasting leave it there.
    pub fn read(&self, folder: &Path) -> anyhow::Result<String> {
        match self {
            Self::Env(name) => std::env::var(name).with_context(|| format!("cannot read ${name}")),
            Self::File(path) => Ok(files::read_text(&folder.join(path))?.trim().to_owned()),
        }
    }
}
