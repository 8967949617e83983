//! Finds an envelope's header blocks, and takes some out or adds others, changing no other byte.

use std::borrow::Cow;
use std::ops::Range;

use super::Version;
use super::addressing::Addressing;
use super::inspect::{EnvelopeText, closed, version_of};
use super::xml::{Element, Reader, Start};
use crate::model::{Extent, Invalid, Payload};

pub struct Head<'a> {
    pub version: Version,
    pub addressing: Addressing,
    /// The blocks that were asked for, and those of WS-Addressing, each with its place in the text.
    blocks: Vec<(Element<'a>, Range<usize>)>,
    /// The first element of the body, if it was asked for or is a fault.
    pub content: Option<Element<'a>>,
    /// What new blocks replace, and the markup that must stand around them.
    opening: (Range<usize>, String, String),
    payload: &'a Payload,
    envelope: &'a EnvelopeText<'a>,
}

/// `payload` may be only the start of a large message.
pub fn with_head<T>(
    payload: &Payload,
    extent: Extent,
    is_wanted: impl Fn(&Start) -> bool,
    look: impl FnOnce(Head) -> T,
) -> Result<T, Invalid> {
    let readable =
        if extent == Extent::Part { Cow::Owned(closed(payload)) } else { Cow::Borrowed(payload) };
    let envelope =
        EnvelopeText::of(&readable)?.ok_or_else(|| Invalid::new("its envelope is not XML text"))?;
    let (mut reader, root) = Reader::open(&envelope.decoded.text)?;
    let version = version_of(&root).map_err(|refusal| Invalid::new(refusal.to_string()))?;
    let name = |prefix: &str| [prefix, "Header"].join(":").trim_start_matches(':').to_owned();
    let here = reader.offset();
    let opening =
        (here..here, format!("<{}>", name(root.prefix)), format!("</{}>", name(root.prefix)));
    let mut head = Head {
        version,
        addressing: Addressing::default(),
        blocks: Vec::new(),
        content: None,
        opening,
        payload,
        envelope: &envelope,
    };
    let mut child = reader.next_child()?;
    if let Some(header) = child.as_ref().filter(|child| child.is(version.namespace(), "Header")) {
        let here = reader.offset();
        head.opening = match envelope.decoded.text[..here].ends_with("/>") {
            true => (here - 2..here, ">".into(), format!("</{}>", name(header.prefix))),
            false => (here..here, String::new(), String::new()),
        };
        while let Some(block) = reader.next_child()? {
            if !is_wanted(&block) && !Addressing::owns(&block.namespace) {
                reader.skip()?;
                continue;
            }
            let block = Element::read(&mut reader, block)?;
            if Addressing::owns(&block.namespace) {
                head.addressing.note(&block);
            }
            let span = block.offset..reader.offset();
            head.blocks.push((block, span));
        }
        child = reader.next_child()?;
    }
    if child.is_some()
        && let Some(entry) = reader.next_child()?
        && (is_wanted(&entry) || entry.is(version.namespace(), "Fault"))
    {
        head.content = Element::read(&mut reader, entry).ok();
    }
    Ok(look(head))
}

impl<'a> Head<'a> {
    pub fn blocks(&self) -> impl Iterator<Item = &Element<'a>> {
        self.blocks.iter().map(|(block, _)| block)
    }

    /// `added` must declare every prefix that it uses.
    pub fn edit(&self, is_removed: impl Fn(&Element) -> bool, added: &str) -> Payload {
        self.edit_and_relax(is_removed, |_| false, added)
    }

    /// As `edit`, but it also sets `mustUnderstand` to 0 on the blocks that are to be optional.
    pub fn edit_and_relax(
        &self,
        is_removed: impl Fn(&Element) -> bool,
        is_optional: impl Fn(&Element) -> bool,
        added: &str,
    ) -> Payload {
        let EnvelopeText { decoded, span } = self.envelope;
        let (place, before, after) = &self.opening;
        let mark = decoded.encode("").len();
        let addition = (!added.is_empty())
            .then(|| (place.clone(), decoded.encode(&[before, added, after].concat())));
        let removals = self.blocks.iter().filter_map(|(block, span)| {
            if is_removed(block) {
                return Some((span.clone(), Vec::new()));
            }
            let demand = block.attribute_span(&decoded.text, "mustUnderstand");
            Some((demand.filter(|_| is_optional(block))?, decoded.encode("0")))
        });
        let length = |text: Range<usize>| decoded.encode(&decoded.text[text]).len() - mark;
        let old = &self.payload.body;
        let mut new = Vec::with_capacity(self.payload.body.len() + added.len());
        // How far the text, and with it the bytes, have been dealt with.
        let mut in_text = 0;
        let mut in_bytes = span.start + mark;
        new.extend_from_slice(&old[..in_bytes]);
        for (replaced, bytes) in addition.into_iter().chain(removals) {
            let kept = length(in_text..replaced.start);
            new.extend_from_slice(old.get(in_bytes..in_bytes + kept).unwrap_or_default());
            new.extend_from_slice(bytes.get(mark..).unwrap_or_default());
            (in_text, in_bytes) = (replaced.end, in_bytes + kept + length(replaced));
        }
        new.extend_from_slice(old.get(in_bytes..).unwrap_or_default());
        self.payload.clone().with_body(new.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(content_type: &str, body: Vec<u8>, added: &str) -> Vec<u8> {
        let payload = Payload {
            content_type: Some(content_type.into()),
            soap_action: None,
            body: body.into(),
        };
        let is_x = |start: &Start| start.name == "x";
        with_head(&payload, Extent::Whole, is_x, |head| head.edit(|block| is_x(block), added))
            .unwrap()
            .body
            .into()
    }

    #[test]
    fn only_the_blocks_change_in_any_charset_or_package() {
        let envelope = |header: &str| {
            format!(
                "<e:Envelope xmlns:e='{}'>{header}<e:Body>é</e:Body></e:Envelope>",
                Version::V11.namespace()
            )
        };
        let utf16 = |text: String| {
            Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes))
        };
        let latin = |text: String| encoding_rs::WINDOWS_1252.encode(&text).0.into_owned();
        let package = |text: String| {
            format!("--b\r\nContent-Type: text/xml\r\n\r\n{text}\r\n--b\r\n\r\n<x/>\r\n--b--")
                .into_bytes()
        };
        for (before, added, after) in [
            (
                "<e:Header><a>ü</a> <x>ö<y/></x><!--c--><x/></e:Header>",
                "",
                "<e:Header><a>ü</a> <!--c--></e:Header>",
            ),
            ("<e:Header><x/></e:Header>", "<n/>", "<e:Header><n/></e:Header>"),
            ("<e:Header />", "<n/>", "<e:Header ><n/></e:Header>"),
            ("", "<n/>", "<e:Header><n/></e:Header>"),
        ] {
            let forms: [(_, &dyn Fn(String) -> Vec<u8>); 4] = [
                ("text/xml", &String::into_bytes),
                ("text/xml", &utf16),
                ("text/xml; charset=iso-8859-1", &latin),
                ("multipart/related; boundary=b", &package),
            ];
            for (media, form) in forms {
                assert_eq!(
                    edited(media, form(envelope(before)), added),
                    form(envelope(after)),
                    "{media} {before}"
                );
            }
        }
    }
}
