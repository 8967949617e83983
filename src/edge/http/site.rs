//! The name under which a client knows this node, through whatever proxies, and whether a request
//! is meant for it. It is worked out for each request, so no caller's headers affect another.

use std::net::SocketAddr;

use hyper::header::HeaderValue;
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Uri, header};
use url::{Host, Url};

use crate::model::{Name, Refusal};
use crate::net::{self, Socket};
use crate::service::ActiveConfig;
use crate::soap::media::{parameters, split_unquoted};
use crate::topology::{EndpointSettings, HostName};

pub struct Site<'a> {
    pub config: &'a ActiveConfig,
    pub headers: &'a HeaderMap,
    pub target: &'a Uri,
    pub socket: &'a Socket,
}

/// Where a request came in, which is still needed once its body has been taken from its head.
pub struct Door<'a> {
    pub config: &'a ActiveConfig,
    pub socket: &'a Socket,
    /// The `host` of the endpoint that it came by.
    pub host: Option<&'a HostName>,
}

impl Door<'_> {
    /// Where the client of this request finds this node's `/`.
    pub fn root(&self, head: &Parts) -> Url {
        let Self { config, socket, host } = *self;
        Site { config, headers: &head.headers, target: &head.uri, socket }.root(host)
    }
}

impl<'a> Site<'a> {
    pub fn of<B>(
        config: &'a ActiveConfig,
        request: &'a hyper::Request<B>,
        socket: &'a Socket,
    ) -> Self {
        Self { config, headers: request.headers(), target: request.uri(), socket }
    }

    /// `path` is decoded. One for the request's host goes first, then one with exactly this path.
    pub fn endpoint(&self, path: &str) -> Option<&'a (Name, EndpointSettings)> {
        let candidates = self.config.endpoints.get(path.trim_end_matches('/'))?;
        let best = |fits: &dyn Fn(Option<&HostName>) -> bool| {
            let fitting = candidates.iter().filter(|(_, endpoint)| fits(endpoint.host.as_ref()));
            fitting.min_by_key(|(name, endpoint)| endpoint.path(name) != path)
        };
        let for_host = |url: Url| best(&|host| host.is_some_and(|host| host.names(&url)));
        let has_hosts = candidates.iter().any(|(_, endpoint)| endpoint.host.is_some());
        let named =
            || self.forwarded().and_then(for_host).or_else(|| self.direct().and_then(for_host));
        has_hosts.then(named).flatten().or_else(|| best(&|host| host.is_none()))
    }

    /// A client that has this node as its HTTP proxy may be asking for any server.
    pub fn check_target(&self, endpoint: Option<&EndpointSettings>) -> Result<(), Refusal> {
        let Some(authority) = self.target.authority() else { return Ok(()) };
        let is_own = |url: Url| {
            let is_public = self
                .config
                .settings
                .public_url
                .as_ref()
                .is_some_and(|public| is_same_server(&public.0, &url));
            let is_direct = url.port_or_known_default() == self.socket.local().map(|it| it.port())
                && self.is_own_host(&url);
            is_public
                || is_direct
                || endpoint.and_then(|it| it.host.as_ref()).is_some_and(|host| host.names(&url))
        };
        match self.direct().is_some_and(is_own) {
            true => Ok(()),
            false => Err(Refusal::UnknownAddress(format!(
                "the request is for the server {}, which is not this node; an endpoint's `host` can make it stand for one",
                authority.host()
            ))),
        }
    }

    /// A page can have its own name lead to this machine, and only TLS or this check would notice.
    pub fn check_host(&self) -> Result<(), Refusal> {
        let settings = &self.config.settings;
        let is_configured = |url: &Url| {
            settings.public_url.as_ref().is_some_and(|public| public.0.host() == url.host())
                || settings
                    .endpoints
                    .values()
                    .filter_map(|it| it.host.as_ref())
                    .any(|host| host.names(url))
        };
        // Most requests name a loopback address, and are spared the parsing of a URL.
        let is_loopback = |host: &HeaderValue| {
            let address = host.to_str().ok().and_then(|host| host.parse::<SocketAddr>().ok());
            self.target.authority().is_none() && address.is_some_and(|it| it.ip().is_loopback())
        };
        if !self.headers.get_all(header::HOST).iter().all(is_loopback)
            && !self.direct().is_some_and(|url| self.is_own_host(&url) || is_configured(&url))
        {
            return Err(Refusal::Forbidden(
                "without TLS, a node takes only a Host that is loopback, or among its `hosts`, `public_url` and endpoints".into(),
            ));
        }
        Ok(())
    }

    /// A browser posts to any address that a page names, and says in `Origin` whose page it was.
    pub fn check_origin(&self) -> Result<(), Refusal> {
        let is_own = |origin: &str| {
            let public = self.config.settings.public_url.as_ref().map(|public| public.0.clone());
            let mut own = self.direct().into_iter().chain(public);
            Url::parse(origin).is_ok_and(|origin| own.any(|url| url.origin() == origin.origin()))
        };
        let mut origins = self.headers.get_all(header::ORIGIN).iter();
        if !origins.all(|origin| origin.to_str().is_ok_and(is_own)) {
            return Err(Refusal::Forbidden(
                "without TLS, a node takes no request from a web page of another Origin".into(),
            ));
        }
        Ok(())
    }

    fn is_own_host(&self, url: &Url) -> bool {
        let ip = match url.host() {
            Some(Host::Ipv4(ip)) => std::net::IpAddr::from(ip),
            Some(Host::Ipv6(ip)) => ip.into(),
            Some(Host::Domain(name)) => {
                let hosts = self.config.rights.topology.hosts_of(&self.config.me);
                return name == "localhost"
                    || hosts.iter().any(|host| host.eq_ignore_ascii_case(name));
            }
            None => return false,
        };
        ip.is_loopback()
            || self.socket.local().is_some_and(|local| local.ip().to_canonical() == ip)
            || self.config.rights.topology.hosts_of(&self.config.me).contains(&ip.to_string())
    }

    /// Where the client finds this node's `/`. `host` is that of the endpoint which it came by.
    pub fn root(&self, host: Option<&HostName>) -> Url {
        if let Some(public) = &self.config.settings.public_url {
            return host.map_or_else(|| public.0.clone(), |host| host.put_into(&public.0));
        }
        let local = || url_of(self.own_scheme(), &self.socket.local()?.to_string());
        let mut root = self
            .forwarded()
            .or_else(|| self.direct())
            .or_else(local)
            .unwrap_or_else(|| Url::parse("http://localhost").expect("it is a URL"));
        if let Some(prefix) = self.first("x-forwarded-prefix") {
            root.set_path(&prefix);
        }
        root
    }

    /// What the outermost proxy was asked for, if there is one.
    fn forwarded(&self) -> Option<Url> {
        let is_on = |name| self.first(name).is_some_and(|value| value.eq_ignore_ascii_case("on"));
        let scheme = self
            .standard("proto")
            .or_else(|| self.first("x-forwarded-proto"))
            .or_else(|| self.first("x-forwarded-scheme"))
            .or_else(|| {
                (is_on("x-forwarded-ssl") || is_on("front-end-https")).then(|| "https".into())
            })
            .map(|scheme| scheme.to_ascii_lowercase())
            .filter(|scheme| matches!(scheme.as_str(), "http" | "https"));
        let host = self
            .standard("host")
            .or_else(|| self.first("x-forwarded-host"))
            .and_then(|host| authority(&host));
        let port = self.first("x-forwarded-port").and_then(|port| port.parse::<u16>().ok());
        if self.target.authority().is_some()
            || (scheme.is_none() && host.is_none() && port.is_none())
        {
            return None;
        }
        let port = host.as_ref().and_then(Authority::port_u16).or(port);
        let host = host.or_else(|| self.host())?;
        let mut url = url_of(scheme.as_deref().unwrap_or(self.own_scheme()), host.as_str())?;
        url.set_port(port.or(host.port_u16())).ok().map(|()| url)
    }

    /// What this node was asked for. RFC 9112 section 3.2.2: an absolute target overrides `Host`.
    fn direct(&self) -> Option<Url> {
        url_of(self.target.scheme_str().unwrap_or(self.own_scheme()), self.host()?.as_str())
    }

    fn host(&self) -> Option<Authority> {
        let stated = self.target.authority().map(ToString::to_string);
        authority(&stated.or_else(|| net::header(self.headers, header::HOST))?)
    }

    fn own_scheme(&self) -> &'static str {
        if self.socket.has_tls() { "https" } else { "http" }
    }

    /// Each proxy appends to a list, so the first value is the client's.
    fn first(&self, name: &str) -> Option<String> {
        let list = net::header(self.headers, name)?;
        Some(list.split(',').next()?.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// Reads a parameter of the `Forwarded` header (RFC 7239).
    fn standard(&self, name: &str) -> Option<String> {
        let lines =
            self.headers.get_all(header::FORWARDED).iter().filter_map(|line| line.to_str().ok());
        let mut pairs = lines.flat_map(|line| split_unquoted(line, ',')).flat_map(parameters);
        pairs.find(|(it, _)| it == name).map(|(_, value)| value)
    }
}

/// `path` is as this node knows it.
pub fn under(root: &Url, path: &str) -> Url {
    let mut url = root.clone();
    url.set_path(&format!("{}{path}", root.path().trim_end_matches('/')));
    url
}

fn authority(text: &str) -> Option<Authority> {
    text.parse().ok().filter(|_| !text.contains('@') && url_of("http", text).is_some())
}

fn url_of(scheme: &str, authority: &str) -> Option<Url> {
    Url::parse(&format!("{scheme}://{authority}")).ok()
}

fn is_same_server(one: &Url, other: &Url) -> bool {
    (one.host(), one.port()) == (other.host(), other.port())
}
