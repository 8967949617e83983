//! The kinds of value that a topology file holds.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use url::{Host, Url};

use crate::model::{Invalid, parse_duration, serde_as_text};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostPort {
    pub host: Host,
    pub port: u16,
}

impl HostPort {
    pub fn ip(&self) -> Option<IpAddr> {
        match self.host {
            Host::Ipv4(ip) => Some(ip.into()),
            Host::Ipv6(ip) => Some(ip.into()),
            Host::Domain(ref name) if name == "localhost" => Some([127, 0, 0, 1].into()),
            Host::Domain(_) => None,
        }
    }

    pub fn is_loopback(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_loopback())
    }

    /// Whether it stands for all of a machine's addresses, and so names none to dial.
    pub fn is_wildcard(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_unspecified())
    }
}

impl FromStr for HostPort {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = || {
            let (host, port) = text.rsplit_once(':')?;
            let port = port.parse().ok().filter(|port| *port != 0)?;
            Some(Self { host: Host::parse(host).ok()?, port })
        };
        parse().ok_or_else(|| {
            Invalid::new(format!("{text:?} is not a host and port such as 127.0.0.1:7401"))
        })
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

serde_as_text!(HostPort);

/// What a request's `Host` must say. Without a port, any will do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostName {
    host: Host,
    port: Option<u16>,
}

impl HostName {
    pub fn names(&self, url: &Url) -> bool {
        let host = url.host_str().unwrap_or("").trim_end_matches('.');
        host == self.host.to_string()
            && self.port.is_none_or(|port| url.port_or_known_default() == Some(port))
    }

    pub fn put_into(&self, url: &Url) -> Url {
        let mut url = url.clone();
        // Neither can fail for an http URL.
        let _ =
            (url.set_host(Some(&self.host.to_string())), url.set_port(self.port.or(url.port())));
        url
    }
}

impl FromStr for HostName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let with_port =
            text.parse().map(|HostPort { host, port }| Self { host, port: Some(port) }).ok();
        let bare =
            || Some(Self { host: Host::parse(text.trim_end_matches('.')).ok()?, port: None });
        with_port.or_else(bare).filter(|_| !text.contains('*')).ok_or_else(|| {
            Invalid::new(format!(
                "{text:?} is not a host such as orders.example or orders.example:8443"
            ))
        })
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.host.fmt(f)?;
        self.port.as_ref().map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

serde_as_text!(HostName);

/// An `http` or `https` URL with no credentials in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpUrl(pub Url);

impl HttpUrl {
    /// Whether `url` is on the same origin, and at or under this path.
    pub fn covers(&self, url: &Self) -> bool {
        let rest = url.0.path().strip_prefix(self.0.path().trim_end_matches('/'));
        // A server may read an encoded slash as a step out of the path.
        let stays_under = |rest: &str| {
            (rest.is_empty() || rest.starts_with('/'))
                && !["%2f", "%5c", ".."].iter().any(|step| rest.to_ascii_lowercase().contains(step))
        };
        self.0.origin() == url.0.origin() && rest.is_some_and(stays_under)
    }
}

crate::model::stored_as_text!(HttpUrl, |url| url.0.as_str());

impl FromStr for HttpUrl {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match Url::parse(text) {
            Ok(url) if !matches!(url.scheme(), "http" | "https") => {
                Err(Invalid::new("a URL must start with http:// or https://"))
            }
            Ok(url) if !url.username().is_empty() || url.password().is_some() => {
                Err(Invalid::new("a URL must hold no credentials; a queue takes them in `basic`"))
            }
            Ok(url) => Ok(Self(url)),
            Err(error) => Err(Invalid::new(format!("not an http:// or https:// URL: {error}"))),
        }
    }
}

impl fmt::Display for HttpUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

serde_as_text!(HttpUrl);

/// The places of one service, of which the first that is up gets the messages. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceUrls(Vec<HttpUrl>);

impl ServiceUrls {
    pub fn first(&self) -> &Url {
        &self.0[0].0
    }

    pub fn all(&self) -> &[HttpUrl] {
        &self.0
    }

    pub fn has_https(&self) -> bool {
        self.0.iter().any(|url| url.0.scheme() == "https")
    }
}

impl<'de> Deserialize<'de> for ServiceUrls {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match one_or_more(deserializer)? {
            urls if urls.is_empty() => Err(D::Error::custom("the list has no URL")),
            urls => Ok(Self(urls)),
        }
    }
}

impl fmt::Display for ServiceUrls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(HttpUrl::to_string)).join(", or else "))
    }
}

pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    match parse_duration(&String::deserialize(deserializer)?) {
        Ok(duration) if duration.is_zero() => {
            Err(D::Error::custom("a duration must be above zero"))
        }
        parsed => parsed.map_err(D::Error::custom),
    }
}

pub fn some_duration<'de, D: Deserializer<'de>>(de: D) -> Result<Option<Duration>, D::Error> {
    duration(de).map(Some)
}

impl crate::model::KeyMeaning for HttpUrl {}

pub fn one_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<HttpUrl>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a URL, or a list of them")]
    enum Texts {
        One(String),
        More(Vec<String>),
    }
    let texts = match Texts::deserialize(deserializer)? {
        Texts::One(text) => vec![text],
        Texts::More(texts) => texts,
    };
    texts.iter().map(|text| text.parse().map_err(D::Error::custom)).collect()
}
