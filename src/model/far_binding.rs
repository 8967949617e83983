//! What an application asks of an exchange's bindings, and what a far node answers.

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::{Binding, Invalid, Name, Refusal};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub enum BindingOperation {
    #[n(0)]
    Bind(#[n(0)] Binding),
    #[n(1)]
    Unbind(#[n(0)] Binding),
    #[n(2)]
    List {
        #[n(0)]
        skip: u32,
        #[n(1)]
        max: u32,
    },
}

impl BindingOperation {
    pub fn binding(&self) -> Option<&Binding> {
        match self {
            Self::Bind(binding) | Self::Unbind(binding) => Some(binding),
            Self::List { .. } => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct BindingRequest {
    /// An application on the node that asks.
    #[n(0)]
    pub by: Name,
    /// The exchange is on the node that is asked.
    #[n(1)]
    pub exchange: Name,
    #[n(2)]
    pub operation: BindingOperation,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub enum BindingAnswer {
    /// The request is done, and gives the bindings if they were asked for.
    #[n(0)]
    Done(#[n(0)] Vec<Binding>),
    #[n(1)]
    Refused {
        #[n(0)]
        code: String,
        #[n(1)]
        reason: String,
    },
}

impl From<Result<Vec<Binding>, Refusal>> for BindingAnswer {
    fn from(result: Result<Vec<Binding>, Refusal>) -> Self {
        match result {
            Ok(bindings) => Self::Done(bindings),
            Err(refusal) => {
                Self::Refused { code: refusal.code().into(), reason: refusal.to_string() }
            }
        }
    }
}

impl BindingAnswer {
    /// Asking for this result again cannot change it, so no refusal says to try later.
    pub fn into_result(self) -> Result<Vec<Binding>, Refusal> {
        match self {
            Self::Done(bindings) => Ok(bindings),
            Self::Refused { code, reason } => Err(match code.as_str() {
                "forbidden" => Refusal::Forbidden(reason),
                "unknown-address" => Refusal::UnknownAddress(reason),
                "bad-option" => Refusal::BadOption(Invalid::new(reason)),
                _ => Refusal::Conflict(reason),
            }),
        }
    }
}
