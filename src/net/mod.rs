//! HTTP as plumbing: sockets that notice a stall, a server loop, a client, and bodies with limits.
//! It knows nothing of relays.

pub mod body;
pub mod client;
pub mod crowd;
mod outgoing;
pub mod server;
mod socket;
pub mod throttle;
pub mod tls;

use hyper::HeaderMap;
use hyper::header::{AsHeaderName, HeaderName, HeaderValue};

use crate::model::Payload;

pub use outgoing::Body;
pub use socket::{Socket, Stream};

pub const SOAP_ACTION: HeaderName = HeaderName::from_static("soapaction");
pub const MESSAGE_ID: HeaderName = HeaderName::from_static("waystation-message-id");

pub const DUPLICATE: HeaderName = HeaderName::from_static("waystation-duplicate");
/// W3C Trace Context, which always passes from a sender to its service.
pub const TRACE_HEADERS: [&str; 2] = ["traceparent", "tracestate"];

/// Each character stands for one byte, so that any header survives the trip.
fn text(value: &HeaderValue) -> String {
    encoding_rs::mem::decode_latin1(value.as_bytes()).into_owned()
}

pub fn header(headers: &HeaderMap, name: impl AsHeaderName) -> Option<String> {
    headers.get(name).map(text)
}

/// The members of a header that is a list of tokens, in lower case.
pub fn list(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = String> {
    let lines = headers.get_all(name).into_iter().map(HeaderValue::as_bytes);
    let members = lines.flat_map(|line| line.split(|byte| *byte == b','));
    members
        .map(|member| String::from_utf8_lossy(member.trim_ascii()).to_ascii_lowercase())
        .filter(|member| !member.is_empty())
}

/// Every value of the named headers.
pub fn select_headers(headers: &HeaderMap, names: &[String]) -> Vec<(String, String)> {
    let values = |name: &String| {
        headers.get_all(name).iter().map(|value| (name.clone(), text(value))).collect::<Vec<_>>()
    };
    names.iter().flat_map(values).collect()
}

/// Our readers refuse what cannot be a header, so nothing that was accepted is left out here.
pub fn add_header(headers: &mut HeaderMap, name: impl TryInto<HeaderName>, value: &str) {
    let bytes: Vec<u8> = value.chars().map(|c| u8::try_from(c).unwrap_or(b'?')).collect();
    if let (Ok(name), Ok(value)) = (name.try_into(), HeaderValue::from_bytes(&bytes)) {
        headers.append(name, value);
    }
}

pub fn payload<B>(headers: &HeaderMap, body: B) -> Payload<B> {
    Payload {
        content_type: header(headers, hyper::header::CONTENT_TYPE),
        soap_action: header(headers, SOAP_ACTION),
        body,
    }
}

/// The headers that say what a payload is.
pub fn headers_of(payload: &Payload) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, value) in
        [(hyper::header::CONTENT_TYPE, &payload.content_type), (SOAP_ACTION, &payload.soap_action)]
    {
        if let Some(value) = value {
            add_header(&mut headers, &name, value);
        }
    }
    headers
}

/// An error with all of its causes.
fn explain(error: impl std::error::Error + Send + Sync + 'static) -> String {
    format!("{:#}", anyhow::Error::from(error))
}
