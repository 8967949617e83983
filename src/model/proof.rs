//! What a destination signs about a message whose sender has asked for proof.

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::{Address, Cause, MessageId, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    pub id: MessageId,
    pub sender: Address,
    /// Where its sender sent it, and where it ended. They differ for an exchange's copy.
    pub address: Address,
    pub queue: Address,
    /// The SHA-256 of the application's body.
    pub sha256: [u8; 32],
    pub time: Timestamp,
    pub result: Ending,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub enum Ending {
    /// A service or a consumer has taken it.
    #[n(0)]
    Processed(#[n(0)] Address),
    #[n(1)]
    Published,
    #[n(2)]
    Failed(#[n(0)] Cause),
}

/// Statements under one signature, all as the markup that was signed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct SignedStatements {
    #[n(0)]
    pub signature: String,
    #[n(1)]
    pub statements: Vec<String>,
}
