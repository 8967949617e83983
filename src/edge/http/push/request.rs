//! What a push says to its service, and where it goes.

use hyper::HeaderMap;
use hyper::header::ACCEPT;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::engine::Delivery;
use crate::model::{Address, Header, MENDS, Message, Payload, REPEAT, Role};
use crate::net::{self, MESSAGE_ID, TRACE_HEADERS};
use crate::security::Unpacker;
use crate::service::push::Hindrance;
use crate::soap::rewrite::{self, Readdress};
use crate::topology::{HttpUrl, QueueSettings, Rewrite};

/// Tells a stand-in which queue a request is from.
pub const STAND_IN_FOR: &str = "waystation-queue";
const OWN_HEADERS: [&str; 5] = [
    "waystation-sender",
    "waystation-attempt",
    "waystation-mends",
    "waystation-repeat",
    STAND_IN_FOR,
];

const KEY: &str = "waystation-key";
const PROPERTY: &str = "waystation-property-";
const LEFT_OUT: &str = "waystation-properties-left-out";
/// Tomcat and nginx take a head of 8 KiB, and Apache one of 100 headers.
const MAX_PROPERTIES: usize = 40;
const MAX_PROPERTY_BYTES: usize = 4096;
const NOT_IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const NOT_IN_A_VALUE: &AsciiSet = &CONTROLS.add(b'%');

pub enum Recipient {
    /// The service's URL, and those of its standbys.
    Service(Vec<HttpUrl>),
    /// Each message's key is a URL under this prefix.
    Callbacks(HttpUrl),
}

impl Recipient {
    pub fn urls(&self) -> &[HttpUrl] {
        match self {
            Self::Service(urls) => urls,
            Self::Callbacks(prefix) => std::slice::from_ref(prefix),
        }
    }

    /// `place` chooses among a service's URLs.
    pub fn url_for(&self, message: &Message, place: usize) -> Result<HttpUrl, Hindrance> {
        let Self::Callbacks(prefix) = self else { return Ok(self.urls()[place].clone()) };
        let url = message.header.key.read().ok().filter(|url| prefix.covers(url));
        url.ok_or_else(|| Hindrance::Unfit("its URL is not among the `reply_urls`".into()))
    }
}

pub struct Request {
    pub url: HttpUrl,
    pub headers: HeaderMap,
    /// It has only the start of a large body, and `rest` gives what follows.
    pub payload: Payload,
    pub rest: Option<Unpacker>,
}

impl Request {
    pub fn of(
        delivery: &Delivery,
        queue: &QueueSettings,
        recipient: &Recipient,
        place: usize,
    ) -> Result<Self, Hindrance> {
        let Delivery { message, rest, attempts, .. } = delivery;
        let url = recipient.url_for(message, place)?;
        let is_call = matches!(message.header.role, Role::Request { .. });
        let readdress = Readdress {
            to: queue.rewrite.contains(&Rewrite::To).then(|| url.to_string()),
            answer_on_connection: is_call && queue.rewrite.contains(&Rewrite::ReplyTo),
        };
        let mut payload = match rest {
            Some(_) => message.payload.clone(),
            None => rewrite::readdress(&message.payload, &readdress),
        };
        if matches!(recipient, Recipient::Callbacks(_)) {
            rewrite::state_action(&mut payload);
        }
        let mut headers = net::headers_of(&payload);
        // This node's own list decides, whatever the origin sent along.
        let rule = &queue.pass_headers;
        let is_passed = |name: &String| {
            (rule.passes(name) && !is_own(name))
                || (rule.has_usual() && name == ACCEPT.as_str())
                || TRACE_HEADERS.contains(&name.as_str())
        };
        for (name, value) in message.header.http_headers.iter().filter(|(name, _)| is_passed(name))
        {
            net::add_header(&mut headers, name, value);
        }
        let [sender, attempt, mends, repeat, _] = OWN_HEADERS;
        if let Some(why) = &message.header.repeat {
            net::add_header(&mut headers, repeat, why.as_str());
        }
        net::add_header(&mut headers, MESSAGE_ID, &message.id.to_string());
        net::add_header(&mut headers, sender, &in_ascii(&message.header.sender));
        net::add_header(&mut headers, attempt, &attempts.to_string());
        if let Some(id) = message.header.mends() {
            net::add_header(&mut headers, mends, &id.to_string());
        }
        if matches!(recipient, Recipient::Service(_)) {
            add_labels(&mut headers, &message.header);
        }
        Ok(Self { url, headers, payload, rest: rest.clone() })
    }
}

/// Adds the key and the properties. Those beyond the limits are counted, since a server refuses a
/// request whose head is too large.
fn add_labels(headers: &mut HeaderMap, message: &Header) {
    if !message.key.as_str().is_empty() {
        net::add_header(headers, KEY, &encoded(message.key.as_str()));
    }
    let mut bytes = 0;
    let mut added = 0;
    let mut left_out = 0;
    for (name, value) in &message.properties {
        if [MENDS, REPEAT].contains(&name.as_str()) {
            continue;
        }
        let name = format!("{PROPERTY}{}", utf8_percent_encode(name, NOT_IN_A_NAME));
        let value = encoded(value);
        if added == MAX_PROPERTIES || bytes + name.len() + value.len() > MAX_PROPERTY_BYTES {
            left_out += 1;
            continue;
        }
        added += 1;
        bytes += name.len() + value.len();
        net::add_header(headers, name, &value);
    }
    if left_out > 0 {
        net::add_header(headers, LEFT_OUT, &left_out.to_string());
    }
}

/// A server drops the spaces at either end of a value, so those are encoded too.
fn encoded(value: &str) -> String {
    let encoded = utf8_percent_encode(value, NOT_IN_A_VALUE).to_string();
    if encoded.trim() == encoded { encoded } else { encoded.replace(' ', "%20") }
}

/// CGI and PHP read `_` and `.` in a header's name as they read `-`.
fn is_own(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['_', '.'], "-");
    name.starts_with(PROPERTY)
        || [MESSAGE_ID.as_str(), KEY, LEFT_OUT].contains(&name.as_str())
        || OWN_HEADERS.contains(&name.as_str())
}

pub fn in_ascii(address: &Address) -> String {
    utf8_percent_encode(&address.to_string(), CONTROLS).to_string()
}
