//! A typed client of one node: `/send`, `/call`, `/messages` and the queue service.
//!
//! It reaches a node only over HTTP, as any application or operator would.

pub(crate) mod admin;
mod channels;
mod conditions;
mod exchanges;
mod queues;
mod raw;

use std::time::Duration;

use bytes::Bytes;
use url::Url;

use crate::envelope::fault::Problem;
use crate::model::{Address, Answer, Invalid, MessageId, Options, Payload};
use crate::net::client::{self, Failure, Reply, Server, Settings};
use crate::net::server::MAX_WAIT;
use crate::net::{self, MESSAGE_ID, tls};
use crate::topology::HttpUrl;

pub(crate) use channels::ChannelSocket;
pub(crate) use raw::Posted;

/// How much longer than a request's own wait a silent node is given.
const GRACE: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: u64 = 32 << 30;

/// Why a request to a node failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The node answered with a fault of its own.
    #[error(transparent)]
    Fault(#[from] Problem),
    /// The node has seen nothing of the request.
    #[error("{0}")]
    NotSent(String),
    /// The node may have acted on the request.
    #[error("{0}")]
    Unanswered(String),
    /// A URL or a certificate cannot be used, or the answer is not a node's.
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

/// One connection to a node, made again when it is needed. Use one client for each task.
pub struct Client {
    node: Url,
    http: client::Client,
    ca: Option<String>,
    identity: Option<tls::Identity>,
}

impl Client {
    /// A client of the node whose `listen` address is at `url`. It connects on first use.
    pub fn new(url: &str) -> Result<Self, Error> {
        let HttpUrl(node) = url.parse()?;
        Ok(Self {
            node,
            ca: None,
            identity: None,
            http: client::Client::new(Settings {
                server: Server::Node,
                ..Settings::new(GRACE, MAX_ANSWER_BYTES)
            }),
        })
    }

    /// Identifies the application with HTTP Basic.
    pub fn with_basic(mut self, application: &str, password: &str) -> Self {
        self.http.settings.use_basic(application, password);
        self
    }

    /// Trusts this CA, in PEM, and not those of the system.
    pub fn with_ca(mut self, pem: &str) -> Result<Self, Error> {
        self.ca = Some(pem.to_owned());
        self.set_up_tls().map(|()| self)
    }

    /// Identifies the application with a client certificate and its key, both in PEM.
    pub fn with_certificate(mut self, certificate: &str, key: &str) -> Self {
        self.identity =
            Some(tls::Identity { certificate: certificate.to_owned(), key: key.to_owned() });
        self.http.settings.tls = None;
        self
    }

    /// The same, with a connection of its own.
    pub(crate) fn another(&self) -> Self {
        let node = self.node.clone();
        let ca = self.ca.clone();
        let identity = self.identity.clone();
        Self { node, ca, identity, http: client::Client::new(self.http.settings.clone()) }
    }

    fn set_up_tls(&mut self) -> Result<(), Error> {
        let connector = tls::connector(self.ca.as_deref(), self.identity.as_ref());
        self.http.settings.tls =
            Some(connector.map_err(|error| Invalid::new(format!("{error:#}")))?);
        Ok(())
    }

    /// Returns once the message is on the node's disk. A payload of another media type than SOAP's
    /// is carried unread.
    pub async fn send(
        &mut self,
        to: &Address,
        payload: Payload,
        options: &Options,
    ) -> Result<MessageId, Error> {
        Ok(self.send_unless_duplicate(to, payload, options).await?.0)
    }

    /// It also says whether the node had it already.
    pub(crate) async fn send_unless_duplicate(
        &mut self,
        to: &Address,
        payload: Payload,
        options: &Options,
    ) -> Result<(MessageId, bool), Error> {
        let reply = self
            .post(&self.entrance("send", to, options, &payload), payload, Duration::ZERO)
            .await?;
        Ok((message_id(&reply)?, reply.headers.contains_key(net::DUPLICATE)))
    }

    /// Waits for the far service's answer. The service's own fault is an answer like any other.
    pub async fn call(
        &mut self,
        to: &Address,
        payload: Payload,
        options: &Options,
        wait: Duration,
    ) -> Result<Answer, Error> {
        let url = waiting(self.entrance("call", to, options, &payload), wait);
        let reply = self.post(&url, payload, wait).await?;
        message_id(&reply).map(|_| answer(reply))
    }

    /// The reply to a call that timed out, or `None` if it does not come within `wait`.
    pub async fn late_reply(
        &mut self,
        id: MessageId,
        wait: Duration,
    ) -> Result<Option<Answer>, Error> {
        let url = waiting(self.url(&["messages", &id.to_string(), "reply"]), wait);
        let reply = self.request(hyper::Method::GET, &url, Payload::default(), wait).await?;
        match reply.headers.contains_key(MESSAGE_ID) {
            true => Ok(Some(answer(reply))),
            false if reply.status == 404 => Ok(None),
            false => Err(unexpected(&reply)),
        }
    }

    /// The signed proof for a message that was sent with [`Options::proof`], or `None` until it has come.
    pub async fn proof(&mut self, id: MessageId) -> Result<Option<Bytes>, Error> {
        let url = self.url(&["messages", &id.to_string(), "proof"]);
        let reply =
            self.request(hyper::Method::GET, &url, Payload::default(), Duration::ZERO).await?;
        match reply.status.as_u16() {
            200 => Ok(Some(reply.payload.body)),
            404 => Ok(None),
            _ => Err(unexpected(&reply)),
        }
    }

    fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.node.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }

    fn entrance(&self, mode: &str, to: &Address, options: &Options, payload: &Payload) -> Url {
        let mut url = self.url(&[mode, to.node.as_str(), to.name.as_str()]);
        url.query_pairs_mut().extend_pairs(option_pairs(options));
        if payload.is_other_media() {
            url.query_pairs_mut().append_pair("accept", "any");
        }
        url
    }

    async fn post(&mut self, url: &Url, payload: Payload, wait: Duration) -> Result<Reply, Error> {
        let reply = self.request(hyper::Method::POST, url, payload, wait).await?;
        let problem = (!reply.status.is_success()).then(|| Problem::read(&reply.payload)).flatten();
        problem.map_or(Ok(reply), |problem| Err(problem.into()))
    }

    async fn request(
        &mut self,
        method: hyper::Method,
        url: &Url,
        payload: Payload,
        wait: Duration,
    ) -> Result<Reply, Error> {
        payload.check_labels()?;
        self.exchange(method, url, net::headers_of(&payload), payload.body, wait).await
    }

    async fn exchange(
        &mut self,
        method: hyper::Method,
        url: &Url,
        headers: hyper::HeaderMap,
        body: Bytes,
        wait: Duration,
    ) -> Result<Reply, Error> {
        self.http.settings.timeout = wait.min(MAX_WAIT) + GRACE;
        if url.scheme() == "https" && self.http.settings.tls.is_none() {
            self.set_up_tls()?;
        }
        let reply = self.http.request(method, url, headers, body.into()).await;
        reply.map_err(|failure| match failure {
            Failure::NotSent(_) => Error::NotSent(format!("{}: {failure}", self.node)),
            _ => Error::Unanswered(format!("{}: {failure}", self.node)),
        })
    }
}

fn option_pairs(options: &Options) -> Vec<(String, String)> {
    let Options { key, priority, ttl, delay, properties, algorithm, condition, outcome_to, proof } =
        options;
    let text = |duration| humantime::format_duration(duration).to_string();
    let named = [
        ("key", key.clone()),
        ("priority", priority.map(|priority| priority.to_string())),
        ("ttl", ttl.map(text)),
        ("delay", delay.map(text)),
        ("condition", condition.as_ref().map(ToString::to_string)),
        ("outcome_to", outcome_to.as_ref().map(ToString::to_string)),
        ("proof", proof.then(|| "true".into())),
        ("algorithm", algorithm.map(|algorithm| algorithm.to_string())),
    ];
    let named = named.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    named
        .chain(properties.iter().map(|(name, value)| (format!("h.{name}"), value.clone())))
        .collect()
}

fn waiting(mut url: Url, wait: Duration) -> Url {
    url.query_pairs_mut().append_pair("wait", &humantime::format_duration(wait).to_string());
    url
}

fn message_id(reply: &Reply) -> Result<MessageId, Error> {
    Ok(net::header(&reply.headers, MESSAGE_ID).ok_or_else(|| unexpected(reply))?.parse()?)
}

fn answer(Reply { status, headers, payload }: Reply) -> Answer {
    let names: Vec<_> = headers.keys().map(ToString::to_string).collect();
    Answer { status: status.as_u16(), headers: net::select_headers(&headers, &names), payload }
}

fn unexpected(reply: &Reply) -> Error {
    let start: Bytes = reply.payload.body.slice(..reply.payload.body.len().min(200));
    Invalid::new(format!(
        "the answer is not a node's: {} {:?}",
        reply.status,
        String::from_utf8_lossy(&start)
    ))
    .into()
}
