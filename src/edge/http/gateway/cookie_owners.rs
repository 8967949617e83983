//! Remembers which server set each cookie, and keeps it from the others. A path cannot always do
//! that: one endpoint's path may lie under another's, and PHP's client does not read `Path`.

use hashlink::LruCache;
use hyper::HeaderMap;
use hyper::header::{COOKIE, SET_COOKIE};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::model::Address;
use crate::net;
use crate::topology::Topology;

/// Beyond this many, only its path protects the cookie that was used least recently.
const MAX_COOKIES: usize = 50_000;
/// A cookie such as `lang=en` may be set by many servers. It is then no secret of any.
const MAX_SERVERS: usize = 4;

pub struct CookieOwners {
    /// The servers that have set each cookie, by the digest of its name and value.
    servers: Mutex<LruCache<[u8; 32], Vec<String>>>,
}

impl Default for CookieOwners {
    fn default() -> Self {
        Self { servers: Mutex::new(LruCache::new(MAX_COOKIES)) }
    }
}

impl CookieOwners {
    pub fn note(&self, topology: &Topology, service: &Address, answer: &HeaderMap) {
        for (_, line) in net::select_headers(answer, &[SET_COOKIE.to_string()]) {
            let (cookie, attributes) = line.split_once(';').unwrap_or((&line, ""));
            // One with a domain is meant for several servers, as in a single sign-on.
            let is_shared = attributes.to_ascii_lowercase().contains("domain=");
            let Some(server) = server_of(topology, service).filter(|_| !is_shared) else {
                continue;
            };
            let mut all = self.servers.lock();
            let mut servers = all.remove(&digest(cookie)).unwrap_or_default();
            if !servers.contains(&server) && servers.len() < MAX_SERVERS {
                servers.push(server);
            }
            all.insert(digest(cookie), servers);
        }
    }

    /// Takes out of a request's passed headers the cookies that only other servers have set.
    pub fn withhold(
        &self,
        topology: &Topology,
        service: &Address,
        headers: &mut Vec<(String, String)>,
    ) {
        headers.retain_mut(|(name, line)| {
            if !name.eq_ignore_ascii_case(COOKIE.as_str()) {
                return true;
            }
            let Some(server) = server_of(topology, service) else { return true };
            let mut all = self.servers.lock();
            let may_pass = |cookie: &&str| {
                let servers = all.get(&digest(cookie));
                servers
                    .is_none_or(|servers| servers.contains(&server) || servers.len() == MAX_SERVERS)
            };
            *line = Vec::from_iter(line.split(';').filter(may_pass)).join(";").trim().to_owned();
            !line.is_empty()
        });
    }
}

/// A host's name means something only on its own node. Cookies know no ports, but two ports of one
/// machine are most often two programs.
fn server_of(topology: &Topology, service: &Address) -> Option<String> {
    let url = topology.queue(service)?.deliver.as_ref()?.first();
    Some(format!("{} {}", service.node, url.origin().ascii_serialization()))
}

fn digest(cookie: &str) -> [u8; 32] {
    Sha256::digest(cookie.trim()).into()
}
