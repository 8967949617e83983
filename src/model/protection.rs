//! How a message is protected from one application to another.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{Address, NodeName, keywords};

keywords! {
    pub enum Protection {
        Sign = "sign",
        Encrypt = "encrypt",
        SignEncrypt = "sign-encrypt",
    }
}

impl Protection {
    pub fn signs(self) -> bool {
        self != Self::Encrypt
    }

    pub fn encrypts(self) -> bool {
        self != Self::Sign
    }
}

keywords! {
    /// A cipher for messages. A stronger one compares as greater.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Algorithm {
        /// AES-GCM with a key of 128 bits.
        Aes128Gcm = "aes-128-gcm",
        /// AES-GCM with a key of 256 bits.
        #[default]
        Aes256Gcm = "aes-256-gcm",
    }
}

/// What a message's body has been put through, or what a policy asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct Seal {
    #[n(0)]
    pub protection: Protection,
    #[n(1)]
    pub algorithm: Algorithm,
}

impl Seal {
    pub fn meets(self, asked: Self) -> bool {
        let is_signed_enough = self.protection.signs() || !asked.protection.signs();
        let is_secret_enough = self.protection.encrypts() && self.algorithm >= asked.algorithm;
        is_signed_enough && (is_secret_enough || !asked.protection.encrypts())
    }
}

impl fmt::Display for Seal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.protection {
            Protection::Sign => self.protection.fmt(f),
            protection => write!(f, "{protection} with {}", self.algorithm),
        }
    }
}

/// Who may send and receive, and what protects each message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    /// The senders include the members of the policy's groups.
    pub senders: Arc<BTreeSet<Address>>,
    pub receivers: Vec<Address>,
    /// The nodes whose bindings may lead here.
    pub forwarders: Vec<NodeName>,
    pub seal: Seal,
}

/// Who may answer one request, and for whom. It is derived, never configured.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct ReplyPolicy {
    #[n(0)]
    pub requester: Address,
    #[n(1)]
    pub responders: Responders,
    /// Where the request was sent.
    #[n(2)]
    pub asked: Option<Address>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub enum Responders {
    /// The request's queue has no policy, so whoever may take from it may answer.
    #[n(0)]
    AnyOn(#[n(0)] NodeName),
    /// It went to an exchange, or to a name that may be one, so its queue could be anywhere.
    #[n(1)]
    Anywhere,
    #[n(2)]
    Listed(#[n(0)] Vec<Address>, #[n(1)] Seal),
}

impl ReplyPolicy {
    pub fn seal(&self) -> Option<Seal> {
        match self.responders {
            Responders::AnyOn(_) | Responders::Anywhere => None,
            Responders::Listed(_, seal) => Some(seal),
        }
    }
}

/// Whom a certificate stands for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Principal {
    Node(NodeName),
    Application(Address),
}

impl Principal {
    pub fn node(&self) -> &NodeName {
        match self {
            Self::Node(node) | Self::Application(Address { node, .. }) => node,
        }
    }
}

impl std::str::FromStr for Principal {
    type Err = super::Invalid;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains('@') {
            text.parse().map(Self::Application)
        } else {
            text.parse().map(Self::Node)
        }
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(node) => node.fmt(f),
            Self::Application(address) => address.fmt(f),
        }
    }
}
