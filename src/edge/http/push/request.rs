//! What a push says to its service, and where it goes.

use hyper::HeaderMap;
use hyper::header::ACCEPT;
use percent_encoding::{CONTROLS, utf8_percent_encode};

use crate::engine::Delivery;
use crate::model::{Address, Message, Payload, Role};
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

pub enum Recipient {
    Service(HttpUrl),
    /// Each message's key is a URL under this prefix.
    Callbacks(HttpUrl),
}

impl Recipient {
    pub fn url(&self) -> &HttpUrl {
        let (Self::Service(url) | Self::Callbacks(url)) = self;
        url
    }

    pub fn url_for(&self, message: &Message) -> Result<HttpUrl, Hindrance> {
        let Self::Callbacks(prefix) = self else { return Ok(self.url().clone()) };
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
    ) -> Result<Self, Hindrance> {
        let Delivery { message, rest, attempts, .. } = delivery;
        let url = recipient.url_for(message)?;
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
        Ok(Self { url, headers, payload, rest: rest.clone() })
    }
}

/// CGI and PHP read `_` and `.` in a header's name as they read `-`.
fn is_own(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['_', '.'], "-");
    name == MESSAGE_ID.as_str() || OWN_HEADERS.contains(&name.as_str())
}

pub fn in_ascii(address: &Address) -> String {
    utf8_percent_encode(&address.to_string(), CONTROLS).to_string()
}
