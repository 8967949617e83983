//! Signs proofs of delivery, and checks one with nothing but a CA's certificate.

use std::time::{Duration, SystemTime};

use super::signature;
use crate::envelope::statement::{self, NAMESPACE};
use crate::model::{Principal, SignedStatements, Statement};
use crate::security::cache::Cache;
use crate::security::trust::Trust;
use crate::security::{Certificate, Keyring, VerifyError};
use crate::soap::package::{Attachments, read_base64};
use crate::soap::security::DSIG;
use crate::soap::xml::Element;

impl Keyring {
    /// Signs them all in the node's own name, at the cost of one signature.
    pub fn sign_statements(
        &self,
        statements: &[Statement],
    ) -> Result<SignedStatements, VerifyError> {
        let statements = Vec::from_iter(statements.iter().map(statement::write));
        let mut parts = Vec::new();
        for markup in &statements {
            parts.extend(signature::references(
                &[&Element::parse(markup)?],
                &Attachments::default(),
            )?);
        }
        Ok(SignedStatements {
            signature: signature::sign_any_of(
                self.identity(&Principal::Node(self.me.clone()))?,
                &parts,
            )?,
            statements,
        })
    }
}

/// Gives what was signed, and the certificate that signed it. Whose that is, is the caller's to judge.
pub fn verify_proof(
    text: &str,
    trust: &mut Trust,
) -> Result<(Statement, Certificate), VerifyError> {
    let root = Element::parse(text)?;
    let receipt = root.require(NAMESPACE, "Receipt")?;
    let signature = root.require(DSIG, "Signature")?;
    // A reader might believe another receipt than the one that is checked.
    if root.children().count() != 2 || receipts_in(&root) != 1 {
        return Err(VerifyError::new("it holds more than one receipt and its signature"));
    }
    let chain =
        signature.require(DSIG, "KeyInfo")?.require(DSIG, "X509Data")?.all(DSIG, "X509Certificate");
    let chain = chain
        .map(|der| Certificate::from_der(&read_base64(der)?))
        .collect::<Result<Vec<_>, _>>()?;
    let signer = chain.first().ok_or_else(|| VerifyError::new("it names no signer"))?;
    signature::check(
        signature,
        signer,
        &Cache::lasting(Duration::ZERO),
        &[receipt],
        &Attachments::default(),
    )?;
    let statement = statement::read(receipt)?;
    trust.learn_intermediates(&chain);
    // The signing may have waited for a renewal.
    trust.check_at(
        signer,
        (SystemTime::UNIX_EPOCH + Duration::from_millis(statement.time.0)).max(signer.begins),
    )?;
    Ok((statement, signer.clone()))
}

fn receipts_in(element: &Element) -> usize {
    usize::from(element.name == "Receipt") + element.children().map(receipts_in).sum::<usize>()
}
