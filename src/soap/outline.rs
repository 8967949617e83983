//! An envelope as lines that a person can read and a diff can compare: one element on each.

use std::fmt::Write;

use super::inspect::EnvelopeText;
use super::xml::Element;
use crate::model::Payload;

/// What is not XML, such as an attachment, is given by its size and digest.
pub fn outline(payload: &Payload) -> String {
    let whole = || {
        let envelope = EnvelopeText::of(payload).ok()??;
        let mut lines = outline_element(&Element::parse(&envelope.decoded.text).ok()?, &|_| None);
        if envelope.span.len() < payload.body.len() {
            lines += &opaque(
                "attachments and MIME framing",
                &[&payload.body[..envelope.span.start], &payload.body[envelope.span.end..]]
                    .concat(),
            );
        }
        Some(lines)
    };
    whole().unwrap_or_else(|| opaque("not XML", &payload.body))
}

fn opaque(what: &str, bytes: &[u8]) -> String {
    let digest: String = <sha2::Sha256 as sha2::Digest>::digest(bytes)[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    format!("({what}: {} bytes, SHA-256 {digest}...)\n", bytes.len())
}

/// `abridge` may give a few words in place of an element's content.
pub fn outline_element(root: &Element, abridge: &impl Fn(&Element) -> Option<String>) -> String {
    let mut lines = String::new();
    write_element(&mut lines, root, 0, abridge);
    lines
}

fn write_element(
    lines: &mut String,
    element: &Element,
    depth: usize,
    abridge: &impl Fn(&Element) -> Option<String>,
) {
    let qualified =
        |prefix: &str, name: &str| [prefix, name].join(":").trim_matches(':').to_owned();
    let name = qualified(element.prefix, element.name);
    let indent = "  ".repeat(depth);
    let declarations =
        element.declarations.iter().map(|(prefix, uri)| (qualified("xmlns", prefix), uri));
    let attributes =
        element.attributes.iter().map(|found| (qualified(found.prefix, found.name), &found.value));
    let attributes: String = (declarations.chain(attributes))
        .map(|(name, value)| format!(" {name}=\"{}\"", shown(&value.replace('"', "&quot;"))))
        .collect();
    let abridged = abridge(element);
    let children = Vec::from_iter(element.children().filter(|_| abridged.is_none()));
    let text = abridged.unwrap_or_else(|| shown(element.text()));
    // Writing to a String cannot fail.
    let _ = write!(lines, "{indent}<{name}{attributes}>{text}");
    if !children.is_empty() {
        lines.push('\n');
        children.into_iter().for_each(|child| write_element(lines, child, depth + 1, abridge));
        lines.push_str(&indent);
    }
    let _ = writeln!(lines, "</{name}>");
}

fn shown(text: &str) -> String {
    let shown = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(shown).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attribute_reads_as_it_was_written_and_keeps_to_its_line() {
        let root = Element::parse(r#"<a size='12"' path="C:\in" note="1&#10;2"/>"#).unwrap();
        assert_eq!(
            outline_element(&root, &|_| None).trim_end(),
            r#"<a size="12&quot;" path="C:\in" note="1\n2"></a>"#
        );
    }
}
