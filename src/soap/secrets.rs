//! Hides the credentials in an envelope that is shown to a person.
//!
//! It works on text, so that it also covers an envelope that is cut short or broken, and one that
//! a fault quotes.

/// In a SOAP header, a name with one of these words in it is that of a credential.
#[rustfmt::skip]
const SECRET_WORDS: &[&str] = &[
    "accesskey", "apikey", "assertion", "auth", "credential", "licensekey", "passwd", "password",
    "pwd", "secret", "session", "ticket", "token",
];
/// In a body such words are the application's own, so only these whole names count there.
const SECRET_NAMES: &[&str] = &["assertion", "binarysecret", "binarysecuritytoken", "password"];
/// A shorter value in a query, such as a version or a tenant, is taken for a part of the address.
const MIN_KEY_BYTES: usize = 8;
const HIDDEN: &str = "(hidden)";
/// A quoted envelope has its tags escaped.
const BRACKETS: [Brackets; 2] =
    [Brackets { open: "<", close: ">" }, Brackets { open: "&lt;", close: "&gt;" }];

struct Brackets {
    open: &'static str,
    close: &'static str,
}

/// Whether a field of a SOAP header that has this local name holds a credential.
pub fn has_a_secret_word(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

/// Hides the values of a URL's query wherever a text repeats them, also inside another URL.
pub fn without_keys_of(query: &str, text: &str) -> String {
    let mut text = text.to_owned();
    for (name, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
        let decoded = percent_encoding::percent_decode_str(value).decode_utf8_lossy();
        for key in [value, &decoded].into_iter().filter(|key| key.len() >= MIN_KEY_BYTES) {
            for equals in ["=", "%3D", "%3d"] {
                text =
                    text.replace(&format!("{name}{equals}{key}"), &format!("{name}{equals}hidden"));
            }
        }
    }
    text
}

pub fn without_credentials(text: &str) -> String {
    BRACKETS.iter().fold(text.to_owned(), |text, brackets| hide(&text, brackets))
}

fn hide(mut rest: &str, brackets: &Brackets) -> String {
    let mut shown = String::new();
    let mut is_in_a_header = false;
    while let Some(at) = rest.find(brackets.open) {
        let (before, tag) = rest.split_at(at + brackets.open.len());
        shown += before;
        // An escaped tag may end in a bare `>`.
        let bare_end = tag.find('>').unwrap_or(tag.len());
        let (end, close) =
            tag[..bare_end].find(brackets.close).map_or((bare_end, ">"), |at| (at, brackets.close));
        let start_tag = &tag[..end];
        let content = tag.get(end + close.len()..).unwrap_or("");
        let name = start_tag.split(|c: char| c.is_whitespace() || c == '/').next().unwrap_or("");
        let local_name = local(name);
        is_in_a_header = (is_in_a_header || local_name == "Header") && local_name != "Body";
        let is_secret = |name: &str| {
            SECRET_NAMES.iter().any(|secret| secret.eq_ignore_ascii_case(name))
                // Its user's name is of use to an operator, and its password is a field of its own.
                || (is_in_a_header && has_a_secret_word(name) && name != "UsernameToken")
        };
        shown += &hide_attributes(start_tag, is_secret);
        shown += &tag[end..tag.len() - content.len()];
        rest = content;
        if is_secret(local_name) && !start_tag.ends_with('/') {
            shown += HIDDEN;
            let end_tag = content.find(&format!("{}/{name}", brackets.open));
            rest = &content[end_tag.unwrap_or(content.len())..];
        }
    }
    shown + rest
}

fn hide_attributes(mut tag: &str, is_secret: impl Fn(&str) -> bool) -> String {
    let mut shown = String::new();
    while let Some(at) = tag.find(['"', '\'']) {
        let (before, quoted) = tag.split_at(at + 1);
        let length = quoted.find(&tag[at..=at]).unwrap_or(quoted.len());
        let name =
            tag[..at].trim_end_matches([' ', '=']).split_whitespace().next_back().unwrap_or("");
        let is_hidden = !name.starts_with("xmlns") && is_secret(local(name));
        let end = quoted.len().min(length + 1);
        shown.extend([
            before,
            if is_hidden { HIDDEN } else { &quoted[..length] },
            &quoted[length..end],
        ]);
        tag = &quoted[end..];
    }
    shown + tag
}

fn local(name: &str) -> &str {
    name.rsplit(':').next().unwrap_or(name)
}

#[test]
fn a_credential_is_hidden_whole_cut_short_or_quoted() {
    for (text, shown) in [
        (
            "<a><w:Password T='x'>p<![CDATA[<]]></w:Password>b</a>",
            "<a><w:Password T='x'>(hidden)</w:Password>b</a>",
        ),
        ("<password>one</password><Password>tw", "<password>(hidden)</password><Password>(hidden)"),
        ("<f>&lt;Password>p&lt;/Password></f>", "<f>&lt;Password>(hidden)&lt;/Password></f>"),
        (
            "<Password/>a<PasswordHint>b</PasswordHint><c d='",
            "<Password/>a<PasswordHint>b</PasswordHint><c d='",
        ),
        (
            "<s:Header><Who xmlns:auth='u' pwd='p'/><sessionId>1</sessionId></s:Header><s:Body><Ticket>7</Ticket>",
            "<s:Header><Who xmlns:auth='u' pwd='(hidden)'/><sessionId>(hidden)</sessionId></s:Header><s:Body><Ticket>7</Ticket>",
        ),
    ] {
        assert_eq!(without_credentials(text), shown);
    }
}
