//! Finds a running node's operator API, and talks to it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use hyper::Method;
use serde::de::DeserializeOwned;
use url::Url;

use crate::admin::{Clearance, NODE_FILE, URL_FILE};
use crate::envelope::fault::Problem;
use crate::model::{NodeName, Payload};
use crate::net::client::{Client, Flow, Settings};
use crate::net::{self, Body, tls};
use crate::platform::files::{read_secret, read_text};
use crate::topology::HttpUrl;

#[derive(clap::Args)]
pub struct AdminFlags {
    /// The node's data folder, or the one that `up` made. It holds the API's address and token
    #[arg(
        long,
        global = true,
        env = "WAYSTATION_DATA",
        value_name = "DIR",
        default_value = "waystation-data"
    )]
    data: PathBuf,
    /// Which node, in a folder that `up` made
    #[arg(long, global = true, env = "WAYSTATION_NODE", value_name = "NAME")]
    node: Option<NodeName>,
    /// The node's `admin` address, for one on another machine
    #[arg(long, global = true, env = "WAYSTATION_ADMIN", value_name = "URL")]
    admin: Option<HttpUrl>,
    /// A file that holds the token
    #[arg(long, global = true, env = "WAYSTATION_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The CA to trust for https, in PEM
    #[arg(long, global = true, env = "WAYSTATION_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
}

impl AdminFlags {
    pub fn connect(&self) -> anyhow::Result<Admin> {
        let url = match &self.admin {
            Some(url) => url.clone(),
            None => read_text(&self.folder()?.join(URL_FILE))?.trim().parse()?,
        };
        let token = self
            .token_file
            .clone()
            .map_or_else(|| anyhow::Ok(self.folder()?.join(Clearance::Operator.file())), Ok)?;
        let ca = self
            .ca
            .clone()
            .or_else(|| Some(self.folder().ok()?.join("ca.pem")).filter(|ca| ca.exists()));
        Admin::new(url, &token, ca.as_deref())
    }

    fn folder(&self) -> anyhow::Result<PathBuf> {
        let below =
            std::fs::read_dir(&self.data).into_iter().flatten().flatten().map(|entry| entry.path());
        let is_meant = |folder: &PathBuf| {
            self.node.as_ref().is_none_or(|node| {
                read_text(&folder.join(NODE_FILE)).is_ok_and(|name| name.trim() == node.as_str())
            })
        };
        let mut found = Vec::from_iter(
            below
                .chain([self.data.clone()])
                .filter(is_meant)
                .filter(|folder| folder.join(URL_FILE).exists()),
        );
        found.sort();
        let names = Vec::from_iter(found.iter().filter_map(|folder| folder.file_name()?.to_str()))
            .join(", ");
        ensure!(
            found.len() < 2,
            "{} has several nodes; choose one with --node: {names}",
            self.data.display()
        );
        found.pop().with_context(|| {
            format!("{} has no such node with an `admin` address; give its --data, or --admin and --token-file", self.data.display())
        })
    }
}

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
