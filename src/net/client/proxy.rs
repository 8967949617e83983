//! Gets through an HTTP proxy. A tunnel is asked for first, since a tunnel that is refused shows for
//! certain that the service has seen nothing.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{anyhow, bail, ensure};
use hyper::Response;
use hyper::ext::ReasonPhrase;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use url::Url;

use super::guard::Guard;
use crate::net::{self, Socket};

const MAX_HEAD_BYTES: usize = 16 * 1024;

pub struct Proxy {
    pub url: Url,
    /// The value of `Proxy-Authorization`.
    pub authorization: Option<String>,
    pub guard: Option<Guard>,
    /// Many proxies give tunnels only to port 443. Such a one is then asked to pass plain HTTP on.
    pub may_pass_on: bool,
    passes_on: AtomicBool,
}

pub(super) enum Tunnel {
    Open,
    /// The proxy is to pass requests on instead, on a new connection.
    Forbidden,
}

impl Proxy {
    pub fn new(url: Url, authorization: Option<String>) -> Self {
        Self { url, authorization, guard: None, may_pass_on: false, passes_on: false.into() }
    }

    /// Whether a request for this URL goes to the proxy itself, and not through a tunnel.
    pub(super) fn passes_on(&self, url: &Url) -> bool {
        url.scheme() == "http" && self.passes_on.load(Relaxed)
    }

    pub(super) fn check_login(&self) -> anyhow::Result<()> {
        self.guard.as_ref().map_or(Ok(()), |guard| guard.check().map_err(|cause| anyhow!(cause)))
    }

    /// Asks the proxy at the other end of `socket` for a tunnel to `url`.
    pub(super) async fn tunnel(&self, mut socket: Socket, url: &Url) -> anyhow::Result<Tunnel> {
        let _turn = match &self.guard {
            Some(guard) => guard.await_turn().await.map_err(|cause| anyhow!(cause))?,
            None => None,
        };
        let port = url.port_or_known_default().unwrap_or(80);
        let target = format!("{}:{port}", url.host_str().unwrap_or(""));
        let login = self.authorization.iter().map(|it| format!("Proxy-Authorization: {it}\r\n"));
        let login = String::from_iter(login);
        let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n");
        socket.write_all(request.as_bytes()).await?;
        // Whatever follows the head is the service's, so no byte of that may be read here.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            ensure!(head.len() < MAX_HEAD_BYTES, "its answer has no end");
            head.push(socket.read_u8().await?);
        }
        let head = String::from_utf8_lossy(&head);
        let status = head.split(' ').nth(1).and_then(|status| status.get(..3)?.parse::<u16>().ok());
        match status.ok_or_else(|| anyhow!("its answer is not HTTP"))? {
            200..300 => {
                self.guard.iter().for_each(Guard::note_success);
                Ok(Tunnel::Open)
            }
            status @ (401 | 407) => bail!(self.note_refusal(status)),
            403 | 405 | 501 if self.may_pass_on && url.scheme() == "http" => {
                self.passes_on.store(true, Relaxed);
                Ok(Tunnel::Forbidden)
            }
            status => bail!("it answered {status}"),
        }
    }

    fn note_refusal(&self, status: u16) -> String {
        let cause = format!("it answered {status}, so `proxy_basic` is missing or wrong");
        self.guard.as_ref().map_or(cause.clone(), |guard| guard.note_refusal(cause))
    }

    /// Says why a request that was to be passed on has not left the proxy, if the answer shows that.
    pub(super) fn why_unsent<B>(&self, response: &Response<B>) -> Option<String> {
        const BEFORE_CONNECTING: [&str; 7] = [
            "ERR_CONNECT_FAIL",
            "ERR_DNS_FAIL",
            "ERR_ACCESS_DENIED",
            "error=connection_refused",
            "error=connection_timeout",
            "error=destination_",
            "error=dns_",
        ];
        let status = response.status().as_u16();
        if status == 407 {
            return Some(format!("the proxy: {}", self.note_refusal(status)));
        }
        let header = |name| net::header(response.headers(), name).unwrap_or_default();
        let error = header("x-squid-error") + &header("proxy-status");
        let phrase = response.extensions().get::<ReasonPhrase>();
        let is_unsent = BEFORE_CONNECTING.iter().any(|word| error.contains(word))
            || (header("server").starts_with("tinyproxy")
                && phrase.is_some_and(|phrase| phrase.as_bytes() == b"Unable to connect"));
        self.guard.iter().for_each(Guard::note_success);
        (is_unsent && status >= 400)
            .then(|| format!("the proxy cannot reach it, and answered {status}"))
    }
}
