//! Identities, rights, and the WS-Security that protects transfers and messages.
//! `docs/security.md` says what it all defends against. Nothing here touches a socket or the store.

pub mod authority;
mod cache;
mod cover;
mod encryption;
pub mod folder;
mod identity;
mod keyring;
mod packing;
mod rights;
mod sealed;
mod signature;
mod trust;

pub use cover::Opener;
pub use folder::NodeFolder;
pub use identity::Certificate;
pub use keyring::Keyring;
pub use packing::{Packer, Unpacker};
pub use rights::{Callers, ChannelRight, Right, Rights};
pub use sealed::{Sealed, Unsigned};

/// Why something was not trusted, or could not be protected. It never quotes a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Distrust(String);

impl Distrust {
    pub fn new(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

impl From<crate::model::Invalid> for Distrust {
    fn from(invalid: crate::model::Invalid) -> Self {
        Self::new(invalid)
    }
}

impl From<crate::soap::xml::XmlError> for Distrust {
    fn from(error: crate::soap::xml::XmlError) -> Self {
        Self::new(error)
    }
}

impl From<Distrust> for crate::model::Refusal {
    fn from(Distrust(cause): Distrust) -> Self {
        Self::Forbidden(cause)
    }
}

#[cfg(test)]
mod tests;
