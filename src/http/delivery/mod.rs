//! Pushes queued messages to services, and replies to callbacks.

pub mod describe;
mod judge;
mod outcomes;
mod push;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;

pub use self::judge::Verdict;
use self::push::{Pusher, Recipient};
use super::station::Station;
use crate::model::{Name, Timestamp};
use crate::net::client::{Settings, Way};
use crate::net::tls::{self, Identity};
use crate::node::{Delivery, Topic, callback_queue};
use crate::queue::{Appetite, Lease};
use crate::soap::inspect::inspect;
use crate::topology::{HttpUrl, QueueSettings, Rewrite};

/// Tells a stand-in which queue a request is from.
pub const STAND_IN_FOR: &str = "waystation-queue";

pub fn start(station: &Arc<Station>) -> anyhow::Result<()> {
    for (name, queue) in &station.settings.queues {
        let in_queue = || format!("in the queue `{name}`");
        if let Some(url) = &queue.deliver {
            let client = client_settings(station, queue, url).with_context(in_queue)?;
            Pusher::new(station, name.clone(), queue.clone(), Recipient::Service(url.clone()))
                .start(&client);
        }
        if let Some(file) = &queue.wsdl {
            let path = station.topology.folder.join(file);
            std::fs::File::open(&path)
                .with_context(|| format!("cannot read {}", path.display()))
                .with_context(in_queue)?;
        }
    }
    for prefix in &station.settings.reply_urls {
        let queue = QueueSettings { rewrite: vec![Rewrite::To], ..QueueSettings::default() };
        let client = client_settings(station, &queue, prefix)?;
        Pusher::new(station, callback_queue(prefix), queue, Recipient::Callbacks(prefix.clone()))
            .start(&client);
    }
    station.tasks.spawn_until_stop(describe::answer_requests(station.clone()));
    station.tasks.spawn_until_stop(outcomes::send_outcomes(station.clone()));
    Ok(())
}

fn client_settings(
    station: &Station,
    queue: &QueueSettings,
    url: &HttpUrl,
) -> anyhow::Result<Settings> {
    let folder = &station.topology.folder;
    let mut settings = Settings {
        connect_timeout: queue.connect_timeout,
        ..Settings::new(queue.timeout, station.max_held_bytes())
    };
    if let Some(address) = station.stand_in {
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

/// The next message of one of the node's own queues, or `None` when the node stops.
async fn next_message(station: &Station, queue: &Name) -> Option<(Lease, Delivery)> {
    next_messages(station, queue, 1).await?.pop()
}

async fn next_messages(
    station: &Station,
    queue: &Name,
    messages: usize,
) -> Option<Vec<(Lease, Delivery)>> {
    let appetite = Appetite { messages, bytes: 1 << 20, lease: None };
    while !station.tasks.stopping.is_cancelled() {
        let name = queue.clone();
        let taken =
            station.node.wait(Topic::Queue(queue.clone()), Duration::from_hours(1), move |core| {
                core.take(&name, appetite).ok().filter(|taken| !taken.is_empty())
            });
        if let Ok(Some(taken)) = station.tasks.stopping.run_until_cancelled(taken).await? {
            return Some(taken);
        }
    }
    None
}

/// A service will refuse such a message, and its log will not say that waiting was the cause.
pub fn warn_if_stale(station: &Station, Delivery { message, age, .. }: &Delivery) {
    // Fresh messages are spared the parsing.
    if *age < Duration::from_millis(500) {
        return;
    }
    let expires = inspect(&message.payload).ok().and_then(|summary| summary.security.expires);
    if let Some(expires) =
        expires.filter(|expires| *expires < Timestamp::from(std::time::SystemTime::now()))
    {
        station.counters.stale_timestamps.inc();
        tracing::warn!(id = %message.id, to = %message.header.to, %expires, "the message's own wsu:Expires passed while it was queued");
    }
}
