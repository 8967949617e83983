//! How a request's sender will understand a refusal.

use super::Version;
use super::addressing::Relation;
use super::media::Media;
use crate::model::Refusal;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// It has a relation if the request used WS-Addressing.
    Soap(Version, Option<Relation>),
    /// It goes by the status, and by the problem details of RFC 9457.
    Http,
}

impl Dialect {
    /// Guesses the dialect of a request whose envelope has not been read yet.
    pub fn of_content_type(content_type: Option<&str>) -> Self {
        Media::parse(content_type).version().into()
    }

    pub fn refuse(&self, refusal: Refusal) -> Refused {
        Refused { dialect: self.clone(), refusal }
    }
}

impl From<Version> for Dialect {
    fn from(version: Version) -> Self {
        Self::Soap(version, None)
    }
}

#[derive(Debug)]
pub struct Refused {
    pub dialect: Dialect,
    pub refusal: Refusal,
}
