//! The flags that find a running node's operator API.

use std::path::PathBuf;

use anyhow::{Context, ensure};

use crate::admin::{Clearance, NODE_FILE, URL_FILE};
use crate::client::admin::Admin;
use crate::model::NodeName;
use crate::platform::files::read_text;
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
