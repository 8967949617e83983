//! How a queue's service is reached.

use super::HttpEdge;
use crate::net::client::{Settings, Way};
use crate::net::tls::{self, Identity};
use crate::topology::{HttpUrl, QueueSettings};

/// The fewest bytes a second that a service must move.
const LEAST_RATE: u64 = 16 * 1024;

impl HttpEdge {
    pub(super) fn client_settings(
        &self,
        queue: &QueueSettings,
        url: &HttpUrl,
    ) -> anyhow::Result<Settings> {
        let folder = &self.service.topology().folder.clone();
        let mut settings = Settings {
            connect_timeout: queue.connect_timeout,
            least_rate: Some(LEAST_RATE),
            keep_alive_trial: Some(Default::default()),
            ..Settings::new(queue.timeout, self.service.config().max_held_bytes())
        };
        if let Some(address) = self.stand_in {
            return Ok(Settings { way: Way::Diverted(address), ..settings });
        }
        if let Some(basic) = &queue.basic {
            settings.use_basic(&basic.user, &basic.password.read(folder)?);
        }
        if url.0.scheme() == "https" {
            let ca = queue.ca.as_ref().map(|ca| ca.read(folder)).transpose()?;
            let identity = match &queue.client_certificate {
                Some(client) => Some(Identity {
                    certificate: client.certificate.read(folder)?,
                    key: client.key.read(folder)?,
                }),
                None => None,
            };
            settings.tls = Some(tls::connector(ca.as_deref(), identity.as_ref())?);
        }
        Ok(settings)
    }
}
