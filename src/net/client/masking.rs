//! Takes the node's own secrets out of an answer that quotes them.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use quick_xml::escape::{escape, minimal_escape, partial_escape};

use crate::soap::rewrite::MASK;

/// A shorter one would be found where it is not meant.
const SHORTEST_SECRET_BYTES: usize = 6;
/// What RFC 3986 has escaped.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ENCODINGS: [fn(&str) -> Vec<u8>; 3] = [
    |text| text.into(),
    |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
];

/// Gives `None` if the body quotes none of them.
pub fn without_secrets(body: &[u8], secrets: &[String]) -> Option<Vec<u8>> {
    let long_enough = secrets.iter().filter(|secret| secret.len() >= SHORTEST_SECRET_BYTES);
    let mut hidden: Option<Vec<u8>> = None;
    for quotation in long_enough.flat_map(|secret| quotations(secret)) {
        for encode in ENCODINGS {
            let text = hidden.as_deref().unwrap_or(body);
            hidden = replace(text, &encode(&quotation), &encode(MASK)).or(hidden);
        }
    }
    hidden
}

/// Gives a text as it may stand in XML, HTML, JSON, a URL or a form.
fn quotations(text: &str) -> Vec<String> {
    let json = serde_json::Value::from(text).to_string();
    let json = &json[1..json.len() - 1];
    let mut all = vec![
        text.to_owned(),
        escape(text).into(),
        escape(text).replace("&apos;", "&#39;"),
        escape(text).replace("&apos;", "&#x27;"),
        partial_escape(text).into(),
        minimal_escape(text).into(),
        json.to_owned(),
        json.replace('/', "\\/"),
        utf8_percent_encode(text, RESERVED).to_string(),
        url::form_urlencoded::byte_serialize(text.as_bytes()).collect(),
    ];
    all.dedup();
    all
}

fn replace(text: &[u8], from: &[u8], to: &[u8]) -> Option<Vec<u8>> {
    let mut replaced = Vec::new();
    let mut done = 0;
    for at in memchr::memmem::find_iter(text, from) {
        replaced.extend([&text[done..at], to].concat());
        done = at + from.len();
    }
    (done > 0).then(|| [&replaced, &text[done..]].concat())
}

#[test]
fn a_secret_is_found_however_an_answer_writes_it() {
    let secrets = [r#"a&b/"c d"#.to_owned()];
    for quoted in [r#"a&b/"c d"#, "a&amp;b/&quot;c d", r#"a&b\/\"c d"#, "a%26b%2F%22c%20d"] {
        for encode in ENCODINGS {
            let hidden = without_secrets(&encode(&format!("key {quoted} is wrong")), &secrets);
            assert_eq!(hidden, Some(encode("key *** is wrong")), "{quoted}");
        }
    }
    assert_eq!(without_secrets(b"a&b is wrong", &secrets), None);
}
