//! What the body of a service's answer is. Requests are read strictly, but an answer that the
//! strict reader stumbles on may still be a fault, so its tags are looked at as a browser would.

use super::fault::Fault;
use super::inspect::{Summary, inspect, inspect_start};
use super::media::Media;
use super::{Version, ebms};
use crate::model::{Extent, Payload};

const HTML_TAGS: [&str; 22] = [
    "html", "head", "title", "meta", "script", "style", "body", "h1", "h2", "h3", "div", "span",
    "p", "br", "hr", "b", "pre", "font", "center", "table", "form", "iframe",
];
const EXCERPT_CHARS: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    /// Nothing, an envelope, or anything else that gives no sign of trouble, such as `OK`.
    Ordinary,
    Fault(Fault),
    BrokenFault,
    /// An envelope whose header says, in these words, that the message was not taken.
    HeaderError(String),
    /// It lacks a value that its queue's `success` asks for.
    Unsuccessful {
        source: String,
        found: Option<String>,
    },
    WebPage,
    /// The warning or the error of a script, which has therefore begun to run.
    ScriptError,
    /// An envelope that does not end.
    Unfinished,
}

impl Content {
    pub fn of(payload: &Payload, extent: Extent) -> Self {
        // JSON may quote any markup.
        let is_json = || {
            Media::parse(payload.content_type.as_deref()).essence.ends_with("json")
                && serde_json::from_slice::<serde::de::IgnoredAny>(&payload.body)
                    .map_or_else(|error| error.is_eof() && extent == Extent::Part, |_| true)
        };
        if payload.body.is_empty() || is_json() {
            return Self::Ordinary;
        }
        match Self::of_body(payload, extent) {
            Self::Ordinary if ebms::may_be_in(&payload.body) => Self::of_header(payload, extent),
            content => content,
        }
    }

    fn of_header(payload: &Payload, extent: Extent) -> Self {
        match ebms::failure_in(payload, extent) {
            Ok(failure) => failure.map_or(Self::Ordinary, Self::HeaderError),
            Err(_) if has_ebms_failure(&payload.body) => Self::HeaderError(excerpt(&payload.body)),
            Err(_) => Self::Ordinary,
        }
    }

    fn of_body(payload: &Payload, extent: Extent) -> Self {
        let may_be_soaps =
            |namespace: &str| namespace.is_empty() || Version::of_namespace(namespace).is_some();
        match if extent == Extent::Whole { inspect(payload) } else { inspect_start(payload) } {
            Ok(Summary { fault: Some(fault), .. }) => Self::Fault(fault),
            Ok(Summary { content: Some((namespace, name)), .. })
                if name != "Fault" || !may_be_soaps(&namespace) =>
            {
                Self::Ordinary
            }
            _ => Self::of_tags(payload, extent),
        }
    }

    fn of_tags(payload: &Payload, extent: Extent) -> Self {
        let text = as_text(&payload.body).to_ascii_lowercase();
        let tags =
            || text.split('<').skip(1).filter(|tag| !tag.starts_with(['?', '!'])).map(Tag::read);
        let opened = || tags().filter(|tag| !tag.is_end).map(|tag| tag.name);
        let is_fault = |pair| {
            matches!(pair, (_, "faultcode" | "faultstring") | ("body", "fault") | ("fault", "code"))
        };
        let is_html = |name: &str| HTML_TAGS.contains(&name);
        let looked_at = match Media::parse(payload.content_type.as_deref()).is_html() {
            true => usize::MAX,
            false => text.trim_start().starts_with('<').into(),
        };
        let says = |words: &[&str]| {
            text.contains(" on line ") && words.iter().any(|words| text.contains(words))
        };
        let has_died = || says(&["fatal error", "parse error"]);
        let page = || match has_died() || says(&["warning", "notice", "deprecated"]) {
            true => Self::ScriptError,
            false => Self::WebPage,
        };
        if opened().next() == Some("html") || text.trim_start().starts_with("<!doctype html") {
            page()
        } else if opened().zip(opened().skip(1)).any(is_fault) {
            Self::BrokenFault
        } else if opened().any(|name| name == "envelope") {
            // What a script says before or after its envelope is only a warning.
            let ends = tags().any(|tag| tag.name == "envelope" && (tag.is_end || tag.is_empty));
            if ends || extent == Extent::Part { Self::Ordinary } else { Self::Unfinished }
        } else if opened().take(looked_at).any(is_html) || has_died() {
            page()
        } else {
            Self::Ordinary
        }
    }
}

/// Looks at the tags of a header that the strict reader cannot read.
fn has_ebms_failure(body: &[u8]) -> bool {
    let text = as_text(body).to_ascii_lowercase();
    let named = text.split('<').skip(1).map(|markup| (Tag::read(markup), markup));
    named
        .filter(|(tag, _)| !tag.is_end)
        .take_while(|(tag, _)| tag.name != "body")
        .skip_while(|(tag, _)| !matches!(tag.name, "signalmessage" | "errorlist"))
        .filter(|(tag, _)| tag.name == "error")
        .any(|(_, markup)| !markup.contains("\"warning\"") && !markup.contains("'warning'"))
}

struct Tag<'a> {
    /// The name has no prefix.
    name: &'a str,
    is_end: bool,
    is_empty: bool,
}

impl<'a> Tag<'a> {
    /// Reads a tag from the text after a `<`.
    fn read(text: &'a str) -> Self {
        let inside = text.split('>').next().unwrap_or(text);
        let name = inside
            .trim_start_matches('/')
            .split(|c: char| c.is_whitespace() || c == '/')
            .next()
            .unwrap_or("");
        Self {
            name: name.rsplit(':').next().unwrap_or(name),
            is_end: inside.starts_with('/'),
            is_empty: inside.ends_with('/'),
        }
    }
}

/// Gives the root's name without its prefix, if the body starts as XML does.
pub(super) fn root_name(body: &[u8]) -> Option<String> {
    let text = as_text(&body[..body.len().min(64 * 1024)]);
    let (before, markup) = text.split_once('<')?;
    let root = markup.split('<').find(|tag| !tag.starts_with(['?', '!']))?;
    // What is left of a byte order mark is not ASCII.
    (!before.contains(|c: char| c.is_ascii_graphic())).then(|| Tag::read(root).name.to_owned())
}

/// Without its zeros, UTF-16 has its markup in ASCII like any other charset.
fn as_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\0', "")
}

/// The first words of a body, without its markup.
pub fn excerpt(body: &[u8]) -> String {
    let text = as_text(&body[..body.len().min(64 * 1024)]);
    let mut pieces = text.split('<');
    let first = pieces.next();
    let shown = pieces.filter(|piece| !piece.starts_with("style") && !piece.starts_with("script"));
    let texts = first.into_iter().chain(shown.filter_map(|piece| Some(piece.split_once('>')?.1)));
    texts
        .flat_map(str::split_whitespace)
        .flat_map(|word| [' '].into_iter().chain(word.chars()))
        .skip(1)
        .take(EXCERPT_CHARS)
        .collect()
}
