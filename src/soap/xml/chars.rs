//! Character classes of XML 1.0, fifth edition, section 2.

pub fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\n' | '\r')
}

pub fn is_char(c: char) -> bool {
    !matches!(c, '\0'..='\x08' | '\x0B' | '\x0C' | '\x0E'..='\x1F' | '\u{FFFE}' | '\u{FFFF}')
}

pub fn first_illegal(text: &str) -> Option<(usize, char)> {
    // 0xEF leads U+FFFE and U+FFFF. Without an early exit, this pass is vectorised.
    let is_suspect = |b: u8| (b < 0x20 && b != b'\t' && b != b'\n' && b != b'\r') || b == 0xEF;
    if !text.bytes().fold(false, |found, byte| found | is_suspect(byte)) {
        return None;
    }
    text.char_indices().find(|(_, c)| !is_char(*c))
}

fn starts_name(c: char) -> bool {
    matches!(c,
        'a'..='z' | 'A'..='Z' | '_' | '\u{C0}'..='\u{D6}' | '\u{D8}'..='\u{F6}'
        | '\u{F8}'..='\u{2FF}' | '\u{370}'..='\u{37D}' | '\u{37F}'..='\u{1FFF}'
        | '\u{200C}'..='\u{200D}' | '\u{2070}'..='\u{218F}' | '\u{2C00}'..='\u{2FEF}'
        | '\u{3001}'..='\u{D7FF}' | '\u{F900}'..='\u{FDCF}' | '\u{FDF0}'..='\u{FFFD}'
        | '\u{10000}'..='\u{EFFFF}')
}

fn continues_name(c: char) -> bool {
    starts_name(c)
        || matches!(c, '0'..='9' | '-' | '.' | '\u{B7}' | '\u{300}'..='\u{36F}' | '\u{203F}'..='\u{2040}')
}

pub fn is_ncname(name: &str) -> bool {
    name.starts_with(starts_name) && name.chars().all(continues_name)
}

/// How many ASCII letters and digits it starts with, if the first is a letter. Most names have no more.
fn plain_length(name: &[u8]) -> Option<usize> {
    let length = || name.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
    name.first()?.is_ascii_alphabetic().then(length)
}

/// The separator must be ASCII. On the few bytes of a name or value, this is quicker than `split_once`.
pub fn split_at_byte(text: &str, separator: u8) -> Option<(&str, &str)> {
    text.bytes().position(|byte| byte == separator).map(|at| (&text[..at], &text[at + 1..]))
}

/// Splits `prefix:local`; the prefix is empty when there is none.
#[inline]
pub fn split_name(name: &str) -> Result<(&str, &str), String> {
    match plain_length(name.as_bytes()).map(|length| (length, &name.as_bytes()[length..])) {
        Some((_, [])) => Ok(("", name)),
        Some((colon, [b':', local @ ..])) if plain_length(local) == Some(local.len()) => {
            Ok((&name[..colon], &name[colon + 1..]))
        }
        _ => split_any_name(name),
    }
}

fn split_any_name(name: &str) -> Result<(&str, &str), String> {
    match split_at_byte(name, b':') {
        Some((prefix, local)) if is_ncname(prefix) && is_ncname(local) => Ok((prefix, local)),
        None if is_ncname(name) => Ok(("", name)),
        _ => Err(format!("{name:?} is not an XML name")),
    }
}

/// The character that `&name;` stands for.
pub fn reference(name: &str) -> Result<char, String> {
    let number = |digits: &str, radix| {
        let is_plain = !digits.starts_with('+');
        u32::from_str_radix(digits, radix).ok().filter(|_| is_plain).and_then(char::from_u32)
    };
    let character = match name {
        "lt" => Some('<'),
        "gt" => Some('>'),
        "amp" => Some('&'),
        "quot" => Some('"'),
        "apos" => Some('\''),
        _ => match (name.strip_prefix("#x"), name.strip_prefix('#')) {
            (Some(digits), _) => number(digits, 16),
            (None, Some(digits)) => number(digits, 10),
            (None, None) => return Err(format!("the entity &{name}; is not defined")),
        },
    };
    character.filter(|c| is_char(*c)).ok_or_else(|| format!("&{name}; is not an XML character"))
}

/// Compares prefixes and namespaces, which are often empty. `==` would hand an empty text's
/// dangling pointer to `memcmp`, whose masked load is then very slow on processors with AVX-512.
pub fn is_same(one: &str, other: &str) -> bool {
    if other.is_empty() { one.is_empty() } else { one == other }
}
