//! The keys that put a node's store in PostgreSQL.

mod url;

use sha2::{Digest, Sha256};

pub use self::url::PostgresUrl;
use super::NodeSettings;
use crate::model::NodeName;

/// PostgreSQL cuts a name at 63 bytes, and a migration adds to it.
pub(super) const MAX_SCHEMA_BYTES: usize = 45;

impl NodeSettings {
    pub fn schema(&self, me: &NodeName) -> String {
        let usual = || match format!("waystation_{me}") {
            name if name.len() <= MAX_SCHEMA_BYTES => name,
            name => Sha256::digest(&name)[..4]
                .iter()
                .fold(name[..36].to_owned(), |name, byte| format!("{name}{byte:02x}")),
        };
        self.store_schema.as_ref().map_or_else(usual, NodeName::to_string)
    }

    /// Whether a running node can go from `other` to these.
    pub fn has_place_of(&self, other: &Self) -> bool {
        self.listeners().eq(other.listeners())
            && self.store == other.store
            && self.store_schema == other.store_schema
    }

    pub(super) fn store_mistake(&self) -> Option<(&'static str, String)> {
        let qualifiers = [
            ("store_password", self.store_password.is_some()),
            ("store_ca", self.store_ca.is_some()),
            ("store_schema", self.store_schema.is_some()),
        ];
        match &self.store {
            None => qualifiers
                .into_iter()
                .find(|(_, is_set)| *is_set)
                .map(|(key, _)| (key, format!("`{key}` needs `store`"))),
            Some(_) if self.disk_quota.is_some() => Some((
                "disk_quota",
                "`disk_quota` is for SQLite; use `max_length` or `destination_quota`".into(),
            )),
            Some(_) => self
                .store_schema
                .as_ref()
                .filter(|schema| schema.as_str().len() > MAX_SCHEMA_BYTES)
                .map(|_| {
                    (
                        "store_schema",
                        format!("a schema's name has at most {MAX_SCHEMA_BYTES} bytes"),
                    )
                }),
        }
    }
}
