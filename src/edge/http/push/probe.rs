//! A probe asks whether a service is there, with a request that can run nothing.

use std::time::Duration;

use bytes::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE};
use hyper::{HeaderMap, Method};

use super::answer::read_start;
use super::request::Request;
use super::verdict::Echo;
use crate::model::{Answer, HeaderKind};
use crate::net::client::{Client, Failure};
use crate::net::{self, SOAP_ACTION};
use crate::soap::Version;
use crate::soap::media::Media;
use crate::topology::{HttpUrl, QueueSettings};

/// A caller may be waiting for the outcome, and a service has nothing to work on.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub struct Probe {
    method: Method,
    url: HttpUrl,
    headers: HeaderMap,
}

/// What came back.
pub struct Probed {
    pub echo: Echo,
    pub answer: Option<Answer>,
}

impl Probe {
    /// It keeps the headers by which a gateway lets a request in or routes it, and drops those that
    /// name an operation or one request.
    pub fn beside(request: &Request, is_soap: bool) -> Self {
        let mut headers = HeaderMap::new();
        for (name, value) in &request.headers {
            let text = name.as_str();
            let names_the_request = [CONTENT_TYPE, SOAP_ACTION].contains(name)
                || text.starts_with("waystation-")
                || text.contains("idempotency")
                || HeaderKind::of(text, "") == HeaderKind::Try;
            if !names_the_request {
                headers.append(name, value.clone());
            }
        }
        if is_soap {
            let media = Media::parse(request.payload.content_type.as_deref());
            let is_v12 = media.essence == Version::V12.media_type();
            let version = if is_v12 { Version::V12 } else { Version::V11 };
            net::add_header(&mut headers, CONTENT_TYPE, &version.content_type());
            net::add_header(&mut headers, CONTENT_LENGTH, "0");
        }
        let method = if is_soap { Method::POST } else { Method::OPTIONS };
        Self { method, url: request.url.clone(), headers }
    }

    pub fn to(self, url: HttpUrl) -> Self {
        Self { url, ..self }
    }

    /// A step of a connection's login cannot be used twice.
    pub fn without_login(mut self) -> Self {
        self.headers.remove(AUTHORIZATION);
        self
    }

    /// The error says why it got no connection.
    pub async fn send(self, client: &mut Client, queue: &QueueSettings) -> Result<Probed, String> {
        let Self { method, url, headers } = self;
        client.reach(&url.0).await.map_err(|failure| failure.to_string())?;
        let exchange = async {
            let mut arriving = client.begin(method, &url.0, headers, Bytes::new().into()).await?;
            let (heard, answer, _) = read_start(&mut arriving, queue, &client.settings).await;
            client.finish(arriving).await;
            Ok(Probed { echo: heard.echo(), answer: Some(answer) })
        };
        let unanswered = |answer: &str, is_outage| Probed {
            echo: Echo { answer: answer.into(), is_outage },
            answer: None,
        };
        match tokio::time::timeout(LONGEST_WAIT, exchange).await {
            Ok(Ok(probed)) => Ok(probed),
            Ok(Err(failure @ (Failure::NotSent(_) | Failure::NoLogin(_)))) => {
                Err(failure.to_string())
            }
            Ok(Err(Failure::Stalled(..))) | Err(_) => Ok(unanswered("silence", true)),
            Ok(Err(_)) => Ok(unanswered("a closed connection", false)),
        }
    }
}
