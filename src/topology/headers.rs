//! Which HTTP headers a queue passes between its clients and its service.

use serde::Deserialize;

/// In a list, this stands for the headers that pass when there is no list.
const USUAL: &str = "*";

/// These belong to one HTTP connection, or are set by the node. No list can pass them.
const UNPASSABLE: &[&str] = &[
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "soapaction",
    "te",
    "transfer-encoding",
    "upgrade",
    "waystation-message-id",
];

/// HTTP stacks, proxies and browsers add these by themselves. They describe the way to the node,
/// or the bytes as they were sent, and would be untrue on the other side of it.
#[rustfmt::skip]
const ROUTINE: &[&str] = &[
    "accept", "accept-charset", "accept-ranges", "access-control-*", "age", "allow", "alt-svc",
    "cache-control", "cdn-loop", "clear-site-data", "content-digest", "content-location",
    "content-md5", "content-security-policy*", "content-transfer-encoding", "cookie2",
    "cross-origin-*", "date", "digest", "dnt", "expires", "http2-settings", "idempotency-key",
    "link", "location", "max-forwards", "mime-version", "nel", "origin", "p3p",
    "permissions-policy", "persistent-auth", "postman-token", "pragma", "priority", "proxy",
    "proxy-*", "public-key-pins", "range", "referer", "referrer-policy", "refresh", "report-to",
    "repr-digest", "sec-*", "server", "strict-transport-security", "trailer",
    "upgrade-insecure-requests", "user-agent", "vary", "via", "vsdebuggercausalitydata",
    "waystation-*", "x-accel-*", "x-aspnet*", "x-content-type-options", "x-frame-options",
    "x-powered-by", "x-sendfile", "x-xss-protection",
];

/// A credential would rest on two nodes' disks, and may have been meant for a gateway before the node.
#[rustfmt::skip]
const CREDENTIALS: &[&str] = &[
    "api-key", "apikey", "authentication-info", "authorization", "ocp-apim-subscription-key",
    "www-authenticate", "x-access-token", "x-amz-security-token", "x-api-key", "x-apikey",
    "x-auth-*", "x-authorization", "x-functions-key", "x-password",
];

/// A service trusts these because only its gateway can set them. They name a user or a client, or
/// say what was really asked for.
#[rustfmt::skip]
const OF_GATEWAYS: &[&str] = &[
    "$ws*", "auth-user", "cf-*", "client-cert*", "client-ip", "fastly-client-ip", "forwarded",
    "forwarded-*", "front-end-https", "iv-*", "logon-user", "oam-*", "oidc-*", "remote-*", "shib-*",
    "sm-*", "ssl-*", "tailscale-*", "true-client-ip", "wl-proxy-*", "x-amzn-mtls-*",
    "x-amzn-oidc-*", "x-arr-*", "x-authenticated-*", "x-authentik-*", "x-azure-*", "x-client-cert*",
    "x-client-dn", "x-client-ip", "x-client-verify", "x-cluster-client-ip", "x-consumer-*",
    "x-credential-*", "x-email", "x-envoy-*", "x-forwarded*", "x-goog-*", "x-groups", "x-host",
    "x-http-method*", "x-jwt-*", "x-method-override", "x-ms-client-principal*", "x-ms-token-*",
    "x-original-*", "x-originating-ip", "x-pomerium-*", "x-proxy-*", "x-real-*", "x-remote-*",
    "x-rewrite-url", "x-roles", "x-scheme", "x-ssl-*", "x-user", "x-user-email", "x-user-groups", "x-user-id",
    "x-user-name", "x-user-role*", "x-userid",
    "x-userinfo", "x-username", "x-webauth-*",
];

/// The value of a queue's `pass_headers`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct PassedHeaders {
    /// Whether cookies pass, with all that a client or a service has added of its own.
    has_usual: bool,
    listed: Vec<String>,
}

impl PassedHeaders {
    /// What passes where the topology says nothing.
    pub const USUAL: &Self = &Self { has_usual: true, listed: Vec::new() };
    pub const NONE: Self = Self { has_usual: false, listed: Vec::new() };

    pub fn passes(&self, name: &str) -> bool {
        self.listed_as(name).is_some() || (self.has_usual && is_usual(name))
    }

    /// Gives the list's own spelling of the name.
    pub fn listed_as(&self, name: &str) -> Option<&str> {
        self.listed.iter().map(String::as_str).find(|listed| listed.eq_ignore_ascii_case(name))
    }

    pub fn is_a_credential(name: &str) -> bool {
        is_among(&[CREDENTIALS], name)
    }

    pub fn has_usual(&self) -> bool {
        self.has_usual
    }

    pub fn listed(&self) -> &[String] {
        &self.listed
    }

    /// Gives the entries of the list that are mistakes.
    pub(super) fn unpassable(&self) -> impl Iterator<Item = &String> {
        self.listed.iter().filter(|name| {
            let is_token = !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
            !is_token || UNPASSABLE.contains(&name.to_ascii_lowercase().as_str())
        })
    }
}

impl From<Vec<String>> for PassedHeaders {
    fn from(mut listed: Vec<String>) -> Self {
        let has_usual = listed.iter().any(|name| name == USUAL);
        listed.retain(|name| name != USUAL);
        Self { has_usual, listed }
    }
}

fn is_usual(name: &str) -> bool {
    !is_among(&[UNPASSABLE, ROUTINE, CREDENTIALS, OF_GATEWAYS], name)
}

fn is_among(lists: &[&[&str]], name: &str) -> bool {
    // CGI and PHP read `_` and `.` in a header's name as they read `-`.
    let plain = |byte: u8| if b"_.".contains(&byte) { b'-' } else { byte.to_ascii_lowercase() };
    let starts_with = |start: &str| name.bytes().map(plain).take(start.len()).eq(start.bytes());
    let covers = |pattern: &&str| match pattern.strip_suffix('*') {
        Some(start) => starts_with(start),
        None => name.len() == pattern.len() && starts_with(pattern),
    };
    lists.iter().copied().flatten().any(covers)
}
