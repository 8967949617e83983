//! Who asks. A caller keeps what it showed, so that this is checked again whenever it acts.

use bytes::Bytes;

use crate::model::{Address, Name, NodeName};

#[derive(Clone)]
pub struct Caller {
    pub address: Address,
    pub proof: Proof,
}

#[derive(Clone)]
pub enum Proof {
    /// Enough for a node without keys.
    Word,
    PasswordDigest([u8; 32]),
    Certificate(Bytes),
    /// It came by this endpoint, which grants its identity.
    Endpoint(Name),
    /// The site's own authenticator has vouched for the connection.
    Site {
        roles: Vec<Name>,
    },
    /// Its own node has checked it, and asks in its name.
    FarNode,
    /// The node acts, for itself or as its topology tells it to act for an application.
    Node,
    /// The operator API has checked the token.
    Operator,
}

impl Caller {
    pub fn node(me: &NodeName) -> Self {
        Self { address: Address::new(&Name::reserved("node"), me), proof: Proof::Node }
    }

    pub fn operator(me: &NodeName) -> Self {
        Self { address: Address::new(&Name::reserved("operator"), me), proof: Proof::Operator }
    }

    pub(super) fn is_above_the_rules(&self) -> bool {
        matches!(self.proof, Proof::Node | Proof::Operator)
    }
}
