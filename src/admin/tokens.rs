//! The operator API's tokens. They are made at the first start, and kept in the data folder.

use std::path::Path;

use hyper::{HeaderMap, header};

use crate::model::{Refusal, keywords};
use crate::net;
use crate::platform::files::read_secret;
use crate::security::folder::{Readers, write};

/// Tells the command line where the API is.
pub const URL_FILE: &str = "admin.url";
pub const NODE_FILE: &str = "node";

keywords! {
    pub enum Clearance {
        Observer = "observer",
        Operator = "operator",
    }
}

impl Clearance {
    pub fn file(self) -> String {
        format!("{self}.token")
    }
}

pub struct Tokens(Vec<(Clearance, String)>);

impl Tokens {
    pub fn open(data: &Path) -> anyhow::Result<Self> {
        let load = |clearance: Clearance| {
            let path = data.join(clearance.file());
            if !path.exists() {
                write(&path, &uuid::Uuid::new_v4().simple().to_string(), Readers::Owner)?;
            }
            let token = read_secret(&path)?;
            anyhow::ensure!(
                token.len() >= 16,
                "{} is too short for a token; remove it to get a new one",
                path.display()
            );
            Ok((clearance, token))
        };
        [Clearance::Observer, Clearance::Operator]
            .into_iter()
            .map(load)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// No browser adds this header by itself, so no other site can act for an operator.
    pub fn check(&self, headers: &HeaderMap) -> Result<Clearance, Refusal> {
        let given = net::header(headers, header::AUTHORIZATION).unwrap_or_default();
        let given = given.strip_prefix("Bearer ").unwrap_or("").as_bytes();
        let found = self.0.iter().find(|(_, token)| {
            aws_lc_rs::constant_time::verify_slices_are_equal(token.as_bytes(), given).is_ok()
        });
        let missing = || {
            Refusal::Unauthenticated(
                "the operator API needs a bearer token from the node's data folder".into(),
            )
        };
        found.map(|(clearance, _)| *clearance).ok_or_else(missing)
    }
}
