//! When the certificates end that a node shows or trusts.

use std::path::Path;
use std::time::SystemTime;

use super::ActiveConfig;
use crate::model::Timestamp;
use crate::net::tls;
use crate::security::{EXPIRY_WARNING, Keyring};
use crate::topology::{NodeSettings, Secret};

#[derive(Clone)]
pub struct Expiry {
    pub name: String,
    pub at: SystemTime,
}

/// A file that cannot be read is left out, since the pushes that need it report that.
pub fn of_queues(settings: &NodeSettings, folder: &Path) -> Vec<Expiry> {
    let ends = |file: &Secret| tls::expiries(&file.read(folder).unwrap_or_default());
    let mut expiries = Vec::new();
    for (queue, keys) in &settings.queues {
        // A chain ends with its first certificate to end. A list of CAs may have old ones beside the new.
        let own = keys.client_certificate.iter().flat_map(|it| ends(&it.certificate)).min();
        let ca = keys.ca.iter().flat_map(ends).max();
        for (key, at) in [("client_certificate", own), ("ca", ca)] {
            expiries.extend(at.map(|at| Expiry { name: format!("queues.{queue}.{key}"), at }));
        }
    }
    expiries
}

impl ActiveConfig {
    pub fn expiries(&self) -> Vec<Expiry> {
        let own = self.keys().into_iter().flat_map(Keyring::expiries);
        let own = own.map(|(principal, at)| Expiry { name: principal.to_string(), at });
        own.chain(self.queue_expiries.iter().cloned()).collect()
    }

    pub fn certificate_warnings(&self) -> Vec<String> {
        let mut warnings = self.keys().map(Keyring::warnings).unwrap_or_default();
        for Expiry { name, at } in &self.queue_expiries {
            if *at < SystemTime::now() + EXPIRY_WARNING {
                let at = Timestamp::from(*at);
                warnings.push(format!(
                    "the certificate in {name} expires at {at}; replace it and reload"
                ));
            }
        }
        warnings
    }
}
