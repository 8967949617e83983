//! Whom a rule names: applications by pattern, or all that have a role.

use std::str::FromStr;

use serde::Deserialize;

use crate::model::{Address, AddressPattern, Invalid, Name, NodeName};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Grantee {
    Applications(AddressPattern),
    Role(Name),
}

impl Grantee {
    /// `home` is the node of the rule.
    pub fn covers(&self, application: &Address, roles: &[Name], home: &NodeName) -> bool {
        match self {
            Self::Applications(pattern) => pattern.matches(application, home),
            Self::Role(role) => roles.contains(role),
        }
    }
}

impl TryFrom<String> for Grantee {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        match text.strip_prefix("role:") {
            Some(role) => Name::from_str(role).map(Self::Role),
            None => text.parse().map(Self::Applications),
        }
    }
}
