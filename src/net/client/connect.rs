//! Opens a connection: to whichever of a name's addresses answers, through any proxy, with any TLS.

use std::io;
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use url::{Host, Url};

use super::proxy::{Proxy, Tunnel};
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
        let socket = match &self.settings.way {
            Way::Through(proxy) => connect_through(proxy, url).await?,
            _ => Socket::new(connect_to_any(url).await?),
        };
        let plain: Box<dyn Stream> = match &self.settings.throttle {
            Some(throttle) => Box::new(throttle.apply(socket.clone())),
            None => Box::new(socket.clone()),
        };
        let stream: Box<dyn Stream> = match (url.scheme(), &self.settings.tls) {
            ("https", Some(tls)) => {
                let stream = tls.connect(ServerName::try_from(host_of(url))?, plain).await?;
                if let Some([own, ..]) = stream.get_ref().1.peer_certificates() {
                    socket.peer_certificate.get_or_init(|| own.to_vec().into());
                }
                Box::new(stream)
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

async fn connect_through(proxy: &Proxy, url: &Url) -> anyhow::Result<Socket> {
    proxy.check_login().context("the proxy gave no tunnel")?;
    loop {
        let socket = Socket::new(connect_to_any(&proxy.url).await.context("the proxy")?);
        if proxy.passes_on(url) {
            return Ok(socket);
        }
        match proxy.tunnel(socket.clone(), url).await.context("the proxy gave no tunnel")? {
            Tunnel::Open => return Ok(socket),
            Tunnel::Forbidden => {}
        }
    }
}
