//! Hides the credentials in an envelope that is shown to a person.
//!
//! It works on text, so that it also covers an envelope that is cut short or broken, and one that
//! a fault quotes.

/// The local names of the elements whose content would let a reader log in as the sender.
const CREDENTIALS: [&str; 4] = ["Password", "BinarySecurityToken", "BinarySecret", "Assertion"];
/// A quoted envelope has its tags escaped.
const BRACKETS: [Brackets; 2] =
    [Brackets { open: "<", close: ">" }, Brackets { open: "&lt;", close: "&gt;" }];

struct Brackets {
    open: &'static str,
    close: &'static str,
}

pub fn without_credentials(text: &str) -> String {
    BRACKETS.iter().fold(text.to_owned(), |text, brackets| hide(&text, brackets))
}

fn hide(mut rest: &str, brackets: &Brackets) -> String {
    let mut shown = String::new();
    while let Some(at) = rest.find(brackets.open) {
        let (before, tag) = rest.split_at(at + brackets.open.len());
        shown += before;
        rest = tag;
        let name =
            tag.split(|c: char| c.is_whitespace() || "<>/&".contains(c)).next().unwrap_or("");
        let local_name = name.rsplit(':').next().unwrap_or(name);
        if !CREDENTIALS.iter().any(|secret| secret.eq_ignore_ascii_case(local_name)) {
            continue;
        }
        // An escaped tag may end in a bare `>`.
        let ends = [brackets.close, ">"].map(|close| tag.find(close).map(|at| (at, close)));
        let Some((end, close)) = ends.into_iter().flatten().min() else { break };
        let (start_tag, content) = tag.split_at(end + close.len());
        shown += start_tag;
        rest = content;
        if !tag[..end].ends_with('/') {
            shown += "(hidden)";
            let end_tag = content.find(&format!("{}/{name}", brackets.open));
            rest = &content[end_tag.unwrap_or(content.len())..];
        }
    }
    shown + rest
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
            "<Password/>a<PasswordHint>b</PasswordHint>",
            "<Password/>a<PasswordHint>b</PasswordHint>",
        ),
    ] {
        assert_eq!(without_credentials(text), shown);
    }
}
