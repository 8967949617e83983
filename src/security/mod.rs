//! Identities, rights, and the WS-Security that protects transfers and messages.
//! `docs/security.md` says what it all defends against. Nothing here touches a socket or the store.

pub mod authority;
mod cache;
pub mod codec;
mod directory;
pub mod distribution;
mod encryption;
pub mod enrolment;
pub mod folder;
mod identity;
mod keyring;
pub mod material;
mod packing;
mod password;
mod pem;
mod public;
mod revocation;
mod trust;

pub use directory::{BulletinSource, Directory};
pub use folder::NodeFolder;
pub use identity::Certificate;
pub use keyring::{EXPIRY_WARNING, Keyring, Opener, Sealed, Unsigned, verify_proof};
pub use packing::{Packer, Unpacker};
pub use revocation::RevocationList;
pub use trust::Trust;

/// Why something was not trusted, or could not be protected. It never quotes a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct VerifyError(String);

impl VerifyError {
    pub fn new(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

impl From<crate::model::Invalid> for VerifyError {
    fn from(invalid: crate::model::Invalid) -> Self {
        Self::new(invalid)
    }
}

impl From<crate::soap::xml::XmlError> for VerifyError {
    fn from(error: crate::soap::xml::XmlError) -> Self {
        Self::new(error)
    }
}

impl From<VerifyError> for crate::model::Refusal {
    fn from(VerifyError(cause): VerifyError) -> Self {
        Self::Forbidden(cause)
    }
}

#[cfg(test)]
mod tests;
