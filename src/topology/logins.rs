//! The keys by which a node logs in to a service or a proxy, and where their secrets are kept.

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::Deserialize;

use super::values::HttpUrl;
use crate::platform::files;

/// OAuth 2.0 with client credentials (RFC 6749 section 4.4).
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OAuth2 {
    pub token_url: HttpUrl,
    pub client_id: String,
    pub client_secret: Secret,
    pub scope: Option<String>,
    /// Some providers name the service by one of these two, and not by a scope.
    pub audience: Option<String>,
    pub resource: Option<String>,
}

/// The value of a header that the node adds to each request.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "a text, { file = \"...\" } or { env = \"...\" }")]
pub enum HeaderSetting {
    Text(String),
    Secret(Secret),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Password {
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
