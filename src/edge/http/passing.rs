//! Picks the headers of a request or of an answer that are to cross the network with it.

use hyper::HeaderMap;
use hyper::header::CONNECTION;

use crate::net;
use crate::topology::PassedHeaders;

/// Gives those of the list in its order and spelling, and then the usual ones by name, so that
/// the order in which a client wrote them makes no difference to a retry.
pub fn pick(rule: &PassedHeaders, headers: &HeaderMap) -> Vec<(String, String)> {
    // RFC 9110 section 7.6.1: what `Connection` names is for one hop only.
    let is_for_one_hop = |name: &str| net::list(headers, CONNECTION).any(|named| named == name);
    let mut usual = Vec::from_iter(
        headers
            .keys()
            .map(|name| name.as_str())
            .filter(|name| rule.passes(name) && rule.listed_as(name).is_none())
            .filter(|name| !is_for_one_hop(name))
            .map(String::from),
    );
    usual.sort_unstable();
    let mut picked = net::select_headers(headers, rule.listed());
    picked.extend(net::select_headers(headers, &usual));
    picked
}
