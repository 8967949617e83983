//! Tells the author of a topology file where a mistake is.

use std::fmt;
use std::path::Path;

use toml::de::{DeTable, DeValue};

use crate::model::nearest;

/// A line with one of these is not shown, since its author may have written a secret in it.
const SECRET_WORDS: [&str; 8] =
    ["api-key", "apikey", "authorization", "bearer", "passw", "postgres", "secret", "store"];

/// A way down through the file's tables and arrays.
#[derive(Clone, Debug, Default)]
pub struct Place(Vec<String>);

impl Place {
    pub fn at(&self, step: impl fmt::Display) -> Self {
        Self([&self.0[..], &[step.to_string()]].concat())
    }

    /// The offset of the deepest step that the file has.
    fn offset(&self, mut value: &DeValue) -> usize {
        let mut offset = 0;
        for step in &self.0 {
            let in_array = || value.get(step.parse::<usize>().ok()?);
            let Some(inner) = value.get(step.as_str()).or_else(in_array) else { break };
            (offset, value) = (inner.span().start, inner.get_ref());
        }
        offset
    }
}

#[derive(Debug)]
struct Mistake {
    line: usize,
    source: String,
    cause: String,
}

impl Mistake {
    fn at(text: &str, offset: usize, cause: String) -> Self {
        let line = text.as_bytes().iter().take(offset).filter(|byte| **byte == b'\n').count();
        let source = text.lines().nth(line).unwrap_or("");
        let cause = cause + &look_alike_in(source).unwrap_or_default();
        let source = source.trim();
        let (source, cause) = if may_hold_a_password(source) {
            hide_values(source, &cause)
        } else {
            (source.to_owned(), cause)
        };
        Self { line: line + 1, source: source.replace(char::is_control, " "), cause }
    }
}

/// Word processors and web pages put these in the place of what TOML wants.
fn look_alike_in(line: &str) -> Option<String> {
    let (column, found, name, wanted) = line.chars().zip(1..).find_map(|(found, column)| {
        let (name, wanted) = match found {
            '\u{a0}' | '\u{2007}' | '\u{202f}' => ("a no-break space", "type a plain space"),
            '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
                ("an invisible character", "delete it")
            }
            '‘' | '’' | '“' | '”' | '„' => ("a curly quote", "type a straight one"),
            '–' | '—' | '−' => ("a long dash", "type a hyphen"),
            _ => return None,
        };
        Some((column, u32::from(found), name, wanted))
    })?;
    Some(format!(". Column {column} has {name} (U+{found:04X}); {wanted}"))
}

/// A mistyped URL cannot be taken apart, so this goes by what such a line looks like.
fn may_hold_a_password(line: &str) -> bool {
    let line = line.to_lowercase();
    let has_login = line
        .split([',', ' '])
        .any(|word| word.split_once(':').is_some_and(|(_, rest)| rest.contains('@')));
    has_login || SECRET_WORDS.iter().any(|word| line.contains(word))
}

/// Keeps the line's key, and the cause without what it quotes from the rest.
fn hide_values(line: &str, cause: &str) -> (String, String) {
    if line.starts_with('[') && !line.contains(['=', ':']) {
        return (line.to_owned(), cause.to_owned());
    }
    let (key, value) = line
        .split_at(line.find(|it: char| !it.is_alphanumeric() && !"_-. ".contains(it)).unwrap_or(0));
    let secrets = value.split(['"', '\'']).skip(1).step_by(2).filter(|it| it.len() > 3);
    (
        format!("{key}= (not shown, since it may hold a password)"),
        secrets.fold(cause.to_owned(), |cause, secret| cause.replace(secret, "...")),
    )
}

#[derive(Debug, thiserror::Error)]
pub struct Mistakes {
    file: String,
    found: Vec<Mistake>,
}

impl Mistakes {
    pub fn of_syntax(text: &str, error: &toml::de::Error) -> Self {
        let mut cause = error.message().replace("unknown field", "unknown key");
        // serde quotes the word that it met, and then the words that it knows.
        let mut quoted = error.message().split('`').skip(1).step_by(2);
        if let (true, Some(typo)) = (cause.starts_with("unknown "), quoted.next()) {
            let hint = nearest(typo, quoted);
            if !hint.is_empty() {
                cause.truncate(cause.find(", expected").unwrap_or(cause.len()));
                cause.push_str(&hint);
            }
        }
        let offset = error.span().map_or(0, |span| span.start);
        Self::at_offsets(text, vec![(offset, cause)])
    }

    pub(super) fn of_meaning(text: &str, root: DeTable, found: Vec<(Place, String)>) -> Self {
        let root = DeValue::Table(root);
        let found = found.into_iter().map(|(place, cause)| (place.offset(&root), cause));
        Self::at_offsets(text, found.collect())
    }

    pub(super) fn at_offsets(text: &str, mut found: Vec<(usize, String)>) -> Self {
        found.sort_by_key(|(offset, _)| *offset);
        // A template's mistake is found in each node that is like it.
        let mut seen = std::collections::BTreeSet::new();
        found.retain(|mistake| seen.insert(mistake.clone()));
        let found = found.into_iter().map(|(offset, cause)| Mistake::at(text, offset, cause));
        Self { file: String::new(), found: found.collect() }
    }

    pub fn in_file(self, path: &Path) -> Self {
        Self { file: format!("{}, ", path.display()), ..self }
    }
}

impl fmt::Display for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Mistake { line, source, cause }) in self.found.iter().enumerate() {
            let gap = if index == 0 { "" } else { "\n" };
            write!(f, "{gap}{}line {line}: {cause}\n{line:>6} | {source}", self.file)?;
        }
        Ok(())
    }
}
