//! `waystation verify`: checks a proof of delivery, with no node and no network.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use sha2::{Digest, Sha256};

use super::say;
use crate::envelope::statement::hex;
use crate::model::{Ending, Statement};
use crate::platform::files::read_text;
use crate::security::authority::OWN_CA;
use crate::security::material::{Material, certificates_in, lists_in};
use crate::security::{Trust, verify_proof};

#[derive(clap::Args)]
pub struct Arguments {
    /// What /messages/ID/proof gave
    proof: PathBuf,
    /// The network's CA
    #[arg(long, value_name = "FILE")]
    ca: PathBuf,
    /// The message, exactly as it was sent. Without it, the proof's digest is only shown
    #[arg(long, value_name = "FILE")]
    payload: Option<PathBuf>,
    /// Revocation lists to check the signer against
    #[arg(long, value_name = "FILE")]
    revoked: Option<PathBuf>,
    /// The `certificate_name` of the destination, if the topology gives it one
    #[arg(long, value_name = "NAME")]
    signer: Option<String>,
}

pub fn execute(Arguments { proof, ca, payload, revoked, signer }: Arguments) -> anyhow::Result<()> {
    let mut trust = Trust::new(&certificates_in(&ca)?)?;
    trust.learn_revocations(Material::read(&ca, None)?.lists);
    trust.learn_revocations(revoked.as_deref().map(lists_in).transpose()?.unwrap_or_default());
    let (Statement { id, sender, address, queue, sha256, time, result }, certificate) =
        verify_proof(read_text(&proof)?.trim(), &mut trust).context("the proof does not hold")?;
    if let Some(revoked) = revoked {
        let lists = trust.lists_for(&certificate);
        ensure!(
            !lists.is_empty(),
            "{} has no list from the CA that issued the certificate of {:?}, so it cannot show whether that is revoked",
            revoked.display(),
            certificate.name
        );
        // A company's CA drops expired certificates from its lists. Waystation's own never does.
        ensure!(
            lists.iter().any(|list| list.this_update <= certificate.expires
                || list.issuer.to_string().contains(OWN_CA)),
            "the certificate of {:?} had expired when the list in {} was made, so that list cannot show whether it was revoked; add the last list from before {}",
            certificate.name,
            revoked.display(),
            crate::model::Timestamp::from(certificate.expires)
        );
    }
    let due = signer.unwrap_or_else(|| queue.node.to_string());
    ensure!(
        certificate.name == due,
        "the proof does not hold: it is signed by {:?}, not by {due:?}, the node of {queue}. If that is this node's `certificate_name`, give it as --signer",
        certificate.name
    );
    if let Some(payload) = &payload {
        let found =
            digest_of(payload).with_context(|| format!("cannot read {}", payload.display()))?;
        ensure!(
            found == sha256,
            "the proof is of other bytes than {}: its SHA-256 is {}, and the file's is {}",
            payload.display(),
            hex(&sha256),
            hex(&found)
        );
    }
    let result = match result {
        Ending::Processed(by) => format!("processed by {by}, out of {queue}"),
        Ending::Published => format!("published on {queue}"),
        Ending::Failed(cause) => format!("NOT processed: it ended as `{cause}` at {queue}"),
    };
    say!("The proof holds. `{}` has signed this:", queue.node);
    say!(
        "message  {id}\nsender   {sender}\naddress  {address}\ntime     {time}\nresult   {result}"
    );
    Ok(say!(
        "sha256   {}{}",
        hex(&sha256),
        if payload.is_some() { "" } else { " (not compared; give --payload)" }
    ))
}

fn digest_of(path: &Path) -> std::io::Result<[u8; 32]> {
    let mut file = std::fs::File::open(path)?;
    let mut digest = Sha256::new();
    let mut page = vec![0; 1 << 16];
    while let count @ 1.. = file.read(&mut page)? {
        digest.update(&page[..count]);
    }
    Ok(digest.finalize().into())
}
