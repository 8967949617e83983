//! `waystation enrol`: certificates for keys that stay on their node.

use std::path::PathBuf;

use anyhow::ensure;

use super::operate::Consent;
use super::{printable, say};
use crate::model::{NodeName, Principal};
use crate::platform::files::read_text;
use crate::security::NodeFolder;
use crate::security::authority::{Authority, CaFolder};
use crate::security::enrolment::{self, Delivery, Request};
use crate::topology::Topology;

#[derive(clap::Subcommand)]
pub enum Step {
    /// On the node: make its private keys and passwords, and requests for their certificates
    Request {
        /// The topology file
        file: PathBuf,
        /// The node whose keys these are
        #[arg(long)]
        node: NodeName,
        /// The node's key folder. The keys that it has go on serving
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// At the CA: answer one node's requests, with the names that the topology gives it
    Sign {
        /// The topology file
        file: PathBuf,
        /// The node's requests.pem
        requests: PathBuf,
        /// The CA's folder. The first use makes the CA
        #[arg(long, value_name = "DIR")]
        ca: PathBuf,
        /// The file to take back to the node
        #[arg(long, value_name = "CERTIFICATES")]
        out: PathBuf,
        /// Refuse requests for any other node
        #[arg(long)]
        node: Option<NodeName>,
        #[command(flatten)]
        consent: Consent,
    },
    /// On the node again: take in certificates, keys and revocation lists
    Install {
        /// In PEM, DER, PKCS#7 or PKCS#12
        #[arg(value_name = "CERTIFICATES", required_unless_present = "ca")]
        files: Vec<PathBuf>,
        /// The node's key folder
        #[arg(long, value_name = "DIR")]
        keys: PathBuf,
        /// A root to trust, beside any that the folder has
        #[arg(long, value_name = "FILE")]
        ca: Vec<PathBuf>,
        /// The password of a PKCS#12 file or an encrypted key
        #[arg(long, value_name = "FILE")]
        password_file: Option<PathBuf>,
        /// The node, or the application as name@node, for a certificate that has another name
        #[arg(long = "for", value_name = "NAME")]
        holder: Option<Principal>,
    },
    /// At the CA: revoke an application as name@node, or a node with all its applications
    Revoke {
        name: Principal,
        /// The CA's folder
        #[arg(long, value_name = "DIR")]
        ca: PathBuf,
        #[command(flatten)]
        consent: Consent,
    },
}

pub fn execute(step: Step) -> anyhow::Result<()> {
    let (done, next) = match step {
        Step::Request { file, node, out } => {
            let (requests, done) =
                enrolment::request(&Topology::load(&file)?, &node, &NodeFolder(out))?;
            (
                done,
                format!(
                    "Take {} to the CA, for `waystation enrol sign`. It holds no secret.",
                    requests.display()
                ),
            )
        }
        Step::Sign { file, requests, ca, out, node, consent } => {
            let topology = Topology::load(&file)?;
            let ca = CaFolder(&ca);
            let requests = Request::all_in(&requests, &topology, node.as_ref())?;
            show(&topology, &requests, ca)?;
            consent.ask(&format!(
                "Did these requests come from `{}`?",
                requests[0].principal.node()
            ))?;
            let made = enrolment::sign(&topology, &requests, ca, &out)?;
            (
                Vec::from_iter(made),
                format!("Take {} to the node, for `waystation enrol install`.", out.display()),
            )
        }
        Step::Install { files, keys, ca, password_file, holder } => {
            let password = password_file.as_deref().map(read_text).transpose()?;
            let password = password.map(|text| text.trim_end_matches(['\r', '\n']).to_owned());
            let done = enrolment::install(
                &Delivery { files, roots: ca, password, holder },
                &NodeFolder(keys),
            )?;
            (
                done,
                "Start the node, or run `waystation reload`. It then tells the other nodes.".into(),
            )
        }
        Step::Revoke { name, ca, consent } => {
            let ca = CaFolder(&ca);
            let authority = Authority::require(ca, format_args!("revoke `{name}`"))?;
            let mut principals = ca.certified_on(name.node())?;
            principals.retain(|it| matches!(name, Principal::Node(_)) || *it == name);
            ensure!(!principals.is_empty(), "{} has issued nothing to `{name}`", ca.0.display());
            consent.ask(&format!(
                "Revoke {} for good?",
                Vec::from_iter(principals.iter().map(ToString::to_string)).join(", ")
            ))?;
            let done =
                principals.iter().map(|it| authority.revoke(it)).collect::<Result<_, _>>()?;
            (
                done,
                format!(
                    "Give {} to `waystation enrol install` on any other node, and reload that node.",
                    ca.file("crl").display()
                ),
            )
        }
    };
    for line in done.iter().chain([&next]) {
        say!("{}", printable(line));
    }
    Ok(())
}

fn show(topology: &Topology, requests: &[Request], ca: CaFolder) -> anyhow::Result<()> {
    let certified = ca.certified_on(requests[0].principal.node())?;
    for Request { principal, .. } in requests {
        let hosts = String::from_iter(
            topology.hosts_in_certificate(principal).iter().map(|host| format!(", {host}")),
        );
        let kind =
            if certified.contains(principal) { "has had a certificate before" } else { "new" };
        say!(
            "{principal} ({kind}): CN={}",
            printable(&(topology.certificate_name(principal) + &hosts))
        );
    }
    Ok(())
}
