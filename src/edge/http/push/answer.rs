//! Reads what comes back from a service, for its verdict and for the caller.

use std::time::{Duration, SystemTime};

use hyper::{HeaderMap, header};

use super::verdict::{Credentials, Form, Heard};
use crate::edge::http::passing;
use crate::model::{AUTHORIZATION, Answer, Extent, Header, HeaderKind, MAX_LABEL_BYTES, Payload};
use crate::net;
use crate::net::client::{Arriving, Settings, without_secrets};
use crate::soap::answer::Content;
use crate::soap::secrets::without_keys_of;
use crate::topology::QueueSettings;

const MAX_LOCATION_CHARS: usize = 300;

/// Reads all of an answer, or the start of a large one.
pub async fn read_start(
    arriving: &mut Arriving,
    queue: &QueueSettings,
    client: &Settings,
) -> (Heard, Answer, Extent) {
    let Arriving { head, body, .. } = arriving;
    let start = match body {
        Ok(reader) => reader.start().await,
        Err(refusal) => Err(refusal.clone()),
    };
    let (bytes, extent) = start.clone().unwrap_or((Default::default(), Extent::Part));
    let status = head.status.as_u16();
    let mut payload = net::payload(&head.headers, bytes);
    let mut content =
        start.map(|_| Content::of(&payload, extent)).map_err(|refusal| refusal.to_string());
    let is_success = head.status.is_success() && matches!(content, Ok(Content::Ordinary));
    let may_fail = !is_success || !queue.success.is_empty();
    if may_fail && let Some(hidden) = without_secrets(&payload.body, &client.secrets()) {
        payload.body = hidden.into();
        content = content.map(|_| Content::of(&payload, extent));
    }
    if is_success && !queue.success.is_empty() {
        content = judge_success(queue, &payload, extent);
    }
    let redirect =
        net::header(&head.headers, header::LOCATION).filter(|_| head.status.is_redirection());
    // A query may hold a session's secret, and so may a parameter such as `;jsessionid=`.
    let location = redirect.as_ref().map(|it| {
        String::from_iter(it.chars().take_while(|c| !"?;".contains(*c)).take(MAX_LOCATION_CHARS))
    });
    let rule = &queue.pass_headers;
    let mut headers = passing::pick(rule, &head.headers);
    if rule.passes(AUTHORIZATION) && !rule.passes(header::WWW_AUTHENTICATE.as_str()) {
        // Many clients show their credentials only when they are challenged.
        headers.extend(net::select_headers(&head.headers, &[header::WWW_AUTHENTICATE.to_string()]));
    }
    if rule.has_usual() && !rule.passes(header::LOCATION.as_str()) {
        // A redirect says nothing without it, but it may repeat a key in the query of `deliver`.
        let has_a_key = queries(queue).next().is_some();
        let shown = if has_a_key { location.clone() } else { redirect };
        headers.extend(shown.map(|location| ("Location".to_owned(), location)));
    }
    shed_headers(&mut headers, &payload);
    let form = Form::of(&payload);
    (
        Heard { status, content, form, sent: Extent::Whole, location },
        Answer { status, headers, payload },
        extent,
    )
}

/// Looks in an answer for the values that its queue's `success` asks for.
fn judge_success(
    queue: &QueueSettings,
    payload: &Payload,
    extent: Extent,
) -> Result<Content, String> {
    for (source, wanted) in &queue.success {
        match source.find(payload, extent) {
            Some(found) if found == *wanted => {}
            None if extent == Extent::Part => {
                return Err(format!("it is too large to be searched for {source}"));
            }
            found => return Ok(Content::Unsuccessful { source: source.to_string(), found }),
        }
    }
    Ok(Content::Ordinary)
}

fn queries(queue: &QueueSettings) -> impl Iterator<Item = &str> {
    queue.deliver.iter().flat_map(|urls| urls.all()).filter_map(|url| url.0.query())
}

/// An error page may repeat the URL that was asked for, and with it a key in the query of `deliver`.
pub fn hide_key(answer: &mut Answer, queue: &QueueSettings) {
    for query in queries(queue) {
        if let Ok(text) = str::from_utf8(&answer.payload.body) {
            answer.payload.body = without_keys_of(query, text).into();
        }
    }
}

/// One sender's session that has run out must not hold up the whole queue.
pub fn whose_credentials(queue: &QueueSettings, message: &Header) -> Credentials {
    let names_a_session = |(name, value): &(String, String)| {
        queue.pass_headers.passes(name) && HeaderKind::of(name, value) == HeaderKind::Session
    };
    if queue.pass_headers.passes(AUTHORIZATION)
        || (queue.logins().is_empty() && message.http_headers.iter().any(names_a_session))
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
