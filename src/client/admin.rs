//! Talks to a running node's operator API. It is no part of the library.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use hyper::Method;
use serde::de::DeserializeOwned;
use url::Url;

use crate::envelope::fault::Problem;
use crate::model::Payload;
use crate::net::client::{Client, Flow, Settings};
use crate::net::{self, Body, tls};
use crate::platform::files::{read_secret, read_text};
use crate::topology::HttpUrl;

pub struct Admin {
    base: Url,
    token: String,
    pub http: Client,
}

impl Admin {
    pub fn new(HttpUrl(base): HttpUrl, token: &Path, ca: Option<&Path>) -> anyhow::Result<Self> {
        let token = read_secret(token)?;
        let mut settings = Settings::new(Duration::from_mins(30), 1 << 30);
        net::add_header(&mut settings.headers, "authorization", &format!("Bearer {token}"));
        if base.scheme() == "https" {
            settings.tls = Some(tls::connector(ca.map(read_text).transpose()?.as_deref(), None)?);
        }
        Ok(Self { base, token, http: Client::new(settings) })
    }

    /// A fragment never leaves the browser.
    pub fn console_url(&self) -> String {
        format!("{}#token={}", self.base, self.token)
    }

    pub fn url(&self, path: &[&str]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("api").extend(path);
        }
        url
    }

    pub async fn get<T: DeserializeOwned>(&mut self, path: &[&str]) -> anyhow::Result<T> {
        self.send(Method::GET, self.url(path), Bytes::new().into()).await
    }

    pub async fn stream(&mut self, path: &[&str]) -> anyhow::Result<Flow> {
        let mut flow = self
            .http
            .post_for_flow(&self.url(path))
            .await
            .with_context(|| self.base.to_string())?;
        if !flow.status.is_success() {
            Self::check(
                flow.status,
                &Payload {
                    body: flow.next_line().await?.unwrap_or_default(),
                    ..Payload::default()
                },
            )?;
        }
        Ok(flow)
    }

    pub async fn send<T: DeserializeOwned>(
        &mut self,
        method: Method,
        url: Url,
        body: Body,
    ) -> anyhow::Result<T> {
        let reply = self
            .http
            .request(method, &url, Default::default(), body)
            .await
            .with_context(|| self.base.to_string())?;
        Self::check(reply.status, &reply.payload)?;
        serde_json::from_slice(&reply.payload.body).context("the answer is not a node's")
    }

    fn check(status: hyper::StatusCode, payload: &Payload) -> anyhow::Result<()> {
        match Problem::read(payload) {
            _ if status.is_success() => Ok(()),
            Some(problem) => Err(problem.into()),
            None => bail!("it answered {status}; is that a node's `admin` address?"),
        }
    }
}
