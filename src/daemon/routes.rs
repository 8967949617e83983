//! Which path leads where, on which listener.

use std::sync::Arc;

use hyper::header::CONTENT_TYPE;
use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use tokio_rustls::TlsAcceptor;

use crate::admin::Admin;
use crate::edge::http::{Site, nothing_at};
use crate::model::{Invalid, Refusal};
use crate::net::server::{Handler, Request, Response, respond_not_allowed, respond_text};
use crate::net::{self, Socket};
use crate::peer;
use crate::service::ActiveConfig;
use crate::soap::dialect::Dialect;
use crate::topology::{HostPort, NodeSettings};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Applications,
    /// The applications on this machine that have no TLS.
    LocalApplications,
    Peers,
    ApplicationsAndPeers,
    Operators,
}

impl Audience {
    pub fn acceptor(self, config: &ActiveConfig) -> Option<TlsAcceptor> {
        // A monitor on the same machine is spared the CA.
        let is_local_admin = self == Self::Operators
            && config.settings.admin.as_ref().is_some_and(HostPort::is_loopback);
        config.acceptor.clone().filter(|_| !is_local_admin && self != Self::LocalApplications)
    }

    pub fn address(self, settings: &NodeSettings) -> Option<&HostPort> {
        match self {
            Self::Applications | Self::ApplicationsAndPeers => Some(&settings.listen),
            Self::LocalApplications => settings.plain_listen.as_ref(),
            Self::Peers => settings.peer_listen.as_ref(),
            Self::Operators => settings.admin.as_ref(),
        }
    }
}

pub struct Routes {
    /// It has every other part.
    admin: Arc<Admin>,
    audience: Audience,
}

impl Routes {
    pub fn new(admin: Arc<Admin>, audience: Audience) -> Self {
        Self { admin, audience }
    }

    /// A listener without TLS relies on who can reach it, and a browser lends its reach to any page.
    fn keep_out_web_pages(
        &self,
        segments: &[&str],
        request: &Request,
        socket: &Socket,
    ) -> Result<(), Refusal> {
        // The console's files are public, and its API takes a token that no browser adds by itself.
        let is_console = self.audience == Audience::Operators && segments != ["metrics"];
        if socket.has_tls() || is_console || segments == ["healthz"] {
            return Ok(());
        }
        let config = self.admin.service.config();
        let site = Site::of(&config, request, socket);
        if self.audience.address(&config.settings).is_some_and(HostPort::is_loopback) {
            site.check_host()?;
        }
        match segments {
            // The channel service has its own list of the pages that may use it.
            ["channels"] | ["channels", _] => Ok(()),
            _ => site.check_origin(),
        }
    }

    async fn route(&self, path: &str, request: Request, socket: &Socket) -> Response {
        use Audience::{Applications, ApplicationsAndPeers, LocalApplications, Operators, Peers};
        let Admin { peers, edge, .. } = &*self.admin;
        let segments: Vec<_> = path.trim_end_matches('/').split('/').skip(1).collect();
        if let Err(refusal) = self.keep_out_web_pages(&segments, &request, socket) {
            return edge.refuse_plainly(path, refusal);
        }
        let reads = request.method() != Method::POST;
        let media = net::header(request.headers(), CONTENT_TYPE);
        let refuse =
            |refusal| edge.refuse(path, Dialect::of_content_type(media.as_deref()).refuse(refusal));
        // Boxed, or the future of every request would be as large as the largest.
        let answer = match (self.audience, &segments[..]) {
            (_, ["healthz"]) => Some(Box::pin(self.admin.health()).await),
            (Peers | ApplicationsAndPeers, ["link"]) if !reads => {
                Some(Box::pin(peer::answer(peers, request, socket)).await.unwrap_or_else(refuse))
            }
            (Applications | ApplicationsAndPeers | LocalApplications, _) => {
                Some(edge.answer(path, request, socket).await)
            }
            (Operators, segments) => Box::pin(self.admin.answer(segments, request, socket)).await,
            (Peers, _) => None,
        };
        answer.unwrap_or_else(|| match reads {
            true => respond_text(StatusCode::NOT_FOUND, nothing_at(path)),
            false => refuse(nothing_at(path)),
        })
    }
}

impl Handler for Routes {
    async fn handle(&self, request: Request, socket: &Socket) -> Response {
        if !matches!(*request.method(), Method::GET | Method::HEAD | Method::POST) {
            return respond_not_allowed("GET, HEAD, POST", "only a POST carries a message");
        }
        let path = percent_decode_str(request.uri().path()).decode_utf8_lossy().into_owned();
        self.route(&path, request, socket).await
    }

    fn acceptor(&self) -> Option<TlsAcceptor> {
        self.audience.acceptor(&self.admin.service.config())
    }

    fn note_unreadable(&self, cause: &str) {
        self.admin.service.note_refusal(
            "",
            &Invalid::new(format!("not an HTTP request within the limits: {cause}")).into(),
        );
    }
}
