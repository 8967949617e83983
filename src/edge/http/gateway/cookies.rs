//! A service sets its cookies for its own host and paths. Here all services share the node's host,
//! so only a cookie's path keeps a client from showing it to the others.

use hyper::HeaderMap;
use hyper::header::SET_COOKIE;
use hyper::http::request::Parts;
use url::Url;

use crate::edge::http::site::{Door, under};
use crate::model::Address;
use crate::net;

/// The most paths that one cookie is set for. Clients keep only so many cookies for a host.
const MAX_COPIES: usize = 16;

pub struct CookieScope {
    /// The request's URL, as the client sees it.
    request: Url,
    /// The path of the service that answered, which decides for a cookie that names none.
    service_path: String,
    /// The ways to the services of the same server.
    siblings: Vec<Way>,
}

struct Way {
    /// The service's path on its own server.
    there: String,
    here: Url,
}

/// Replaces each of a service's cookies with copies for the paths that its client knows.
pub fn fit(headers: &mut HeaderMap, scope: impl FnOnce() -> CookieScope) {
    if !headers.contains_key(SET_COOKIE) {
        return;
    }
    let cookies = net::select_headers(headers, &[SET_COOKIE.to_string()]);
    let scope = scope();
    headers.remove(SET_COOKIE);
    for cookie in cookies.iter().flat_map(|(_, cookie)| scope.copies(cookie)) {
        net::add_header(headers, SET_COOKIE, &cookie);
    }
}

impl CookieScope {
    pub fn of_one_path(request: Url) -> Self {
        Self { request, service_path: String::new(), siblings: Vec::new() }
    }

    pub fn of_service(to: &Address, door: &Door, head: &Parts) -> Self {
        let config = door.config;
        let root = door.root(head);
        let path = head.uri.path();
        let topology = &config.rights.topology;
        let request = under(&root, path);
        let service_of =
            |address: &Address| Some(topology.queue(address)?.deliver.as_ref()?.first());
        let (Some(service), Ok(node)) = (service_of(to), topology.node(&to.node)) else {
            return Self::of_one_path(request);
        };
        let way = |address: Address, path: String| {
            let there = service_of(&address)?;
            (address.node == to.node && there.origin() == service.origin())
                .then(|| Way { there: there.path().to_owned(), here: under(&root, &path) })
        };
        let siblings = if path.starts_with("/call/") {
            let to_queue =
                |name| way(Address::new(name, &to.node), format!("/call/{}/{name}", to.node));
            node.queues.keys().filter_map(to_queue).collect()
        } else {
            // Under another host, the same path may lead to another service.
            let endpoints = config.settings.endpoints.iter();
            endpoints
                .filter(|(_, endpoint)| {
                    endpoint.host.is_none() || endpoint.host.as_ref() == door.host
                })
                // A copy for the root would go with every request to this node.
                .filter(|(name, endpoint)| endpoint.path(name) != "/")
                .filter_map(|(name, endpoint)| {
                    way(endpoint.to.seen_from(&config.me), endpoint.path(name))
                })
                .collect()
        };
        Self { request, service_path: service.path().to_owned(), siblings }
    }

    /// Gives a `Set-Cookie` value once for each path that it needs here (RFC 6265 section 5.2).
    fn copies(&self, cookie: &str) -> Vec<String> {
        let mut parts = cookie.split(';');
        let mut kept = parts.next().unwrap_or("").to_owned();
        let mut path = None;
        for attribute in parts {
            let (name, value) = attribute.split_once('=').unwrap_or((attribute, ""));
            match name.trim().to_ascii_lowercase().as_str() {
                "path" => path = Some(value.trim().trim_matches('"')),
                "domain" => {}
                "secure" if self.request.scheme() == "http" => {}
                _ => kept.extend([";", attribute]),
            }
        }
        // Section 5.1.4: with no path of its own, a cookie is for the folder that it came from.
        let folder = self.service_path.rsplit_once('/').map_or("", |(folder, _)| folder);
        let path = path.filter(|path| path.starts_with('/')).unwrap_or(folder);
        let is_covered = |there: &str| {
            there
                .strip_prefix(path.trim_end_matches('/'))
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let siblings =
            self.siblings.iter().filter(|way| is_covered(&way.there)).map(|way| &way.here);
        let mut paths = Vec::new();
        for here in
            [&self.request].into_iter().chain(siblings).map(|url| url.path().trim_end_matches('/'))
        {
            if !paths.contains(&here) && paths.len() < MAX_COPIES {
                paths.push(here);
            }
        }
        // A `;` would end the attribute, so the folder above it has to do.
        let attribute = |path: &str| {
            path.split_once(';')
                .map_or(path, |(start, _)| start.rsplit_once('/').map_or("", |it| it.0))
                .to_owned()
        };
        paths
            .into_iter()
            .map(|path| format!("{kept}; Path=/{}", attribute(path).trim_start_matches('/')))
            .collect()
    }
}
