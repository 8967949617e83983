//! `/channels`: subscribing and publishing over WebSocket, and subscribing by server-sent events.
//! It owns those connections, and reaches the node through a `Subscriber`.

mod events;
mod socket;

use std::sync::Arc;
use std::time::Duration;

use hyper::HeaderMap;

use super::credentials;
use crate::model::Refusal;
use crate::net;
use crate::net::Socket;
use crate::service::{Service, Subscriber};
use crate::topology::HttpUrl;

pub use self::events::follow;
pub use self::socket::upgrade;

/// Keeps proxies from closing a quiet connection, and shows when its far end has gone.
const HEARTBEAT: Duration = Duration::from_secs(20);

async fn open(
    service: &Arc<Service>,
    headers: &HeaderMap,
    socket: &Socket,
) -> Result<Subscriber, Refusal> {
    let (credentials, origin) = credentials::of_subscriber(headers, socket);
    Subscriber::open(service, credentials, origin).await
}

/// A browser sends its user's credentials on any page's behalf. Gives the origin if it is listed.
fn check_origin(service: &Service, headers: &HeaderMap) -> Result<Option<String>, Refusal> {
    let Some(origin) = net::header(headers, "origin") else { return Ok(None) };
    let config = service.config();
    let allowed = &config.settings.channel_service.origins;
    if origin
        .parse()
        .is_ok_and(|HttpUrl(url)| allowed.iter().any(|listed| listed.0.origin() == url.origin()))
    {
        return Ok(Some(origin));
    }
    if origin.split_once("://").map(|(_, host)| host.to_owned()) == net::header(headers, "host") {
        return Ok(None);
    }
    Err(Refusal::Forbidden(format!(
        "the origin {origin:?} is not among the channel service's `origins`"
    )))
}
