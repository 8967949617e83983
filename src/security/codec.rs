//! Encodes and seals a node's own transfers as they leave, and opens those that end at it. This
//! runs on the connections, in parallel, and leaves relayed items as they are.

use super::{Keyring, Opener, VerifyError};
use crate::envelope::transfer;
use crate::model::{Batch, Cargo, Form, Invalid, Item, NodeName, Parts, Refusal, Transfer};

pub struct Codec<'a> {
    pub me: &'a NodeName,
    pub keys: Option<&'a Keyring>,
}

/// The last key envelope of a batch, and what came of checking it.
type Checked = Option<(bytes::Bytes, Result<std::sync::Arc<Opener>, VerifyError>)>;

impl Codec<'_> {
    /// A transfer that cannot be sealed leaves as nothing. Its message stays here, to be resent.
    pub fn encode(&self, batch: Batch) -> Batch<Parts> {
        let mut failure = None;
        let batch = batch.map(|Item { cargo, .. }| match (cargo, self.keys) {
            (Cargo::Encoded(parts), _) => parts.clone(),
            (Cargo::Open(transfer), None) => transfer::write(transfer),
            (Cargo::Open(transfer), Some(keys)) => {
                let sealed = keys
                    .sealer(&transfer.to)
                    .and_then(|sealer| sealer.seal(&transfer::write(transfer)));
                sealed.map_err(|error| failure = Some(error)).unwrap_or_default()
            }
        });
        failure
            .inspect(|error| tracing::error!(cause = ?error.to_string(), "cannot seal a transfer"));
        batch
    }

    /// What cannot be trusted stays encoded, which discards it. One such is given, with its origin.
    pub fn decode(&self, batch: Batch<Parts>) -> (Batch, Option<(NodeName, Refusal)>) {
        let mut checked = None;
        let mut discarded = None;
        let batch = batch.map(|item| {
            if item.label.destination == *self.me {
                match self.unseal(item, &mut checked) {
                    Ok(transfer) => return Cargo::Open(transfer),
                    Err(refusal) => discarded = Some((item.label.origin.clone(), refusal)),
                }
            }
            Cargo::Encoded(item.cargo.clone())
        });
        (batch, discarded)
    }

    pub fn unseal(
        &self,
        Item { label, cargo }: &Item<Parts>,
        checked: &mut Checked,
    ) -> Result<Transfer, Refusal> {
        let keys = match (cargo.form, self.keys) {
            (Form::Plain, None) => return self.open(cargo.clone()),
            (Form::Plain, Some(_)) => return Err(VerifyError::new("it is not sealed").into()),
            (Form::Sealed, None) => {
                return Err(VerifyError::new("it is sealed, and this node has no keys").into());
            }
            (Form::Abridged, _) => return Err(VerifyError::new("it has no key envelope").into()),
            (Form::Sealed, Some(keys)) => keys,
        };
        checked.take_if(|(key_envelope, _)| *key_envelope != cargo.header);
        let (_, opener) = checked
            .get_or_insert_with(|| (cargo.header.clone(), keys.opener(&cargo.header, label.age)));
        let opener = opener.as_ref().map_err(VerifyError::clone)?;
        let transfer = self.open(opener.open(cargo)?)?;
        if transfer.from != opener.origin {
            return Err(Refusal::Forbidden(format!(
                "`{}` cannot speak for `{}`",
                opener.origin, transfer.from
            )));
        }
        Ok(transfer)
    }

    fn open(&self, parts: Parts) -> Result<Transfer, Refusal> {
        let transfer = transfer::read(parts)?;
        if transfer.to != *self.me {
            return Err(Invalid::new(format!("it is for `{}`", transfer.to)).into());
        }
        transfer.check_parties()?;
        Ok(transfer)
    }
}
