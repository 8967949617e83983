//! Opens a connection: to whichever of a name's addresses answers, through any proxy, with any TLS.

use std::io;
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::Uri;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tower::ServiceExt;
use url::{Host, Position, Url};

use super::{Client, Way};
use crate::net::socket::{Socket, Stream};

/// How long one address is tried alone (RFC 8305 section 5).
const NEXT_ADDRESS_AFTER: Duration = Duration::from_millis(250);

impl Client {
    /// A connection with no protocol on it yet.
    pub async fn open(&self, url: &Url) -> anyhow::Result<(Socket, Box<dyn Stream>)> {
        if let Way::Diverted(address) = self.settings.way {
            let socket = Socket::new(TcpStream::connect(address).await?);
            return Ok((socket.clone(), Box::new(socket)));
        }
        let first = if let Way::Tunnelled(proxy, _) = &self.settings.way { proxy } else { url };
        let socket = Socket::new(connect_to_any(first).await?);
        if let Way::Tunnelled(_, credentials) = &self.settings.way {
            tunnel(&socket, url, credentials.as_deref()).await?;
        }
        let plain: Box<dyn Stream> = match &self.settings.throttle {
            Some(throttle) => Box::new(throttle.apply(socket.clone())),
            None => Box::new(socket.clone()),
        };
        let stream: Box<dyn Stream> = match (url.scheme(), &self.settings.tls) {
            ("https", Some(tls)) => {
                Box::new(tls.connect(ServerName::try_from(host_of(url))?, plain).await?)
            }
            ("http", _) => plain,
            (scheme, _) => anyhow::bail!("{scheme}:// is not set up here"),
        };
        Ok((socket, stream))
    }
}

/// A silent address is left to try while the next one is begun.
async fn connect_to_any(url: &Url) -> io::Result<TcpStream> {
    let port = url.port_or_known_default().unwrap_or(80);
    let mut addresses =
        Vec::from_iter(tokio::net::lookup_host((host_of(url), port)).await?).into_iter();
    let mut attempts = FuturesUnordered::new();
    let mut last_error = io::ErrorKind::NotFound.into();
    loop {
        attempts.extend(addresses.next().map(TcpStream::connect));
        match tokio::time::timeout(NEXT_ADDRESS_AFTER, attempts.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(error))) => last_error = error,
            Ok(None) => return Err(last_error),
            Err(_) => {}
        }
    }
}

fn host_of(url: &Url) -> String {
    match url.host() {
        Some(Host::Ipv6(address)) => address.to_string(),
        _ => url.host_str().unwrap_or("").to_owned(),
    }
}

/// Asks the proxy at the other end of `socket` for a tunnel to `url`.
async fn tunnel(socket: &Socket, url: &Url, credentials: Option<&str>) -> anyhow::Result<()> {
    let connected =
        tower::service_fn(|_| std::future::ready(anyhow::Ok(TokioIo::new(socket.clone()))));
    let mut proxy = Tunnel::new(Uri::default(), connected);
    if let Some(credentials) = credentials {
        proxy = proxy.with_auth(credentials.parse()?);
    }
    let target = url[..Position::AfterPort].parse()?;
    proxy.oneshot(target).await.map(drop).context("the proxy gave no tunnel")
}
