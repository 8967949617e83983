//! Reads what comes back from a service, for its verdict and for the caller.

use std::time::{Duration, SystemTime};

use hyper::{HeaderMap, header};

use super::verdict::{Credentials, Heard};
use crate::edge::http::passing;
use crate::model::{AUTHORIZATION, Answer, Extent, Header, HeaderKind, MAX_LABEL_BYTES, Payload};
use crate::net;
use crate::net::client::Arriving;
use crate::soap::answer::Content;
use crate::topology::QueueSettings;

const MAX_LOCATION_CHARS: usize = 300;

/// Reads all of an answer, or the start of a large one.
pub async fn read_start(
    arriving: &mut Arriving,
    queue: &QueueSettings,
    message: &Header,
) -> (Heard, Answer, Extent) {
    let Arriving { head, body, .. } = arriving;
    let start = match body {
        Ok(reader) => reader.start().await,
        Err(refusal) => Err(refusal.clone()),
    };
    let (bytes, extent) = start.clone().unwrap_or((Default::default(), Extent::Part));
    let status = head.status.as_u16();
    let payload = net::payload(&head.headers, bytes);
    let content =
        start.map(|_| Content::of(&payload, extent)).map_err(|refusal| refusal.to_string());
    // A query may hold a session's secret.
    let location =
        net::header(&head.headers, header::LOCATION).filter(|_| head.status.is_redirection());
    let location =
        location.map(|it| it.chars().take_while(|c| *c != '?').take(MAX_LOCATION_CHARS).collect());
    let rule = &queue.pass_headers;
    let credentials = whose_credentials(queue, message);
    let mut headers = passing::pick(rule, &head.headers);
    if rule.passes(AUTHORIZATION) && !rule.passes(header::WWW_AUTHENTICATE.as_str()) {
        // Many clients show their credentials only when they are challenged.
        headers.extend(net::select_headers(&head.headers, &[header::WWW_AUTHENTICATE.to_string()]));
    }
    shed_headers(&mut headers, &payload);
    (
        Heard { status, content, sent: Extent::Whole, location, credentials },
        Answer { status, headers, payload },
        extent,
    )
}

/// One sender's session that has run out must not hold up the whole queue.
fn whose_credentials(queue: &QueueSettings, message: &Header) -> Credentials {
    let names_a_session = |(name, value): &(String, String)| {
        queue.pass_headers.passes(name) && HeaderKind::of(name, value) == HeaderKind::Session
    };
    if queue.pass_headers.passes(AUTHORIZATION)
        || (queue.basic.is_none() && message.http_headers.iter().any(names_a_session))
    {
        return Credentials::EachSenders;
    }
    Credentials::TheNodes
}

/// The service has acted, so its reply is worth more than a header that no node would carry.
fn shed_headers(headers: &mut Vec<(String, String)>, payload: &Payload) {
    let labels = payload.content_type.iter().chain(&payload.soap_action).map(String::len);
    let size = |(name, value): &(String, String)| name.len() + value.len();
    let mut bytes = labels.chain(headers.iter().map(size)).sum::<usize>();
    while bytes > MAX_LABEL_BYTES
        && let Some(largest) = (0..headers.len()).max_by_key(|place| size(&headers[*place]))
    {
        let header = headers.remove(largest);
        bytes -= size(&header);
        tracing::warn!(
            header = header.0,
            "left a header out of a reply, whose headers are over {MAX_LABEL_BYTES} bytes"
        );
    }
}

/// Reads `Retry-After`, which is seconds or a date (RFC 9110 section 10.2.3).
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = net::header(headers, header::RETRY_AFTER)?;
    let until_date =
        || httpdate::parse_http_date(&text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}
