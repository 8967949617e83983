//! Decodes an envelope in order to look at it. What is forwarded is always the original bytes.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::xml::XmlError;
use crate::model::Invalid;

pub struct Decoded<'a> {
    pub text: Cow<'a, str>,
    pub encoding: &'static Encoding,
    /// The byte order mark, if there was one.
    mark: &'a [u8],
}

/// RFC 7303 section 3.2: a byte order mark wins, then the HTTP charset, then the document's own.
pub fn decode<'a>(bytes: &'a [u8], charset: Option<&str>) -> Result<Decoded<'a>, Invalid> {
    let (encoding, mark_bytes) = match (Encoding::for_bom(bytes), bytes) {
        (Some(marked), _) => marked,
        // The label `utf-16` does not give the order. XML 1.0 appendix F does.
        (None, [b'<', 0, ..]) => (UTF_16LE, 0),
        (None, [0, b'<', ..]) => (UTF_16BE, 0),
        (None, _) => (labelled(charset.or_else(|| declared(bytes)).unwrap_or("utf-8"))?, 0),
    };
    let (mark, bytes) = bytes.split_at(mark_bytes);
    let (text, is_damaged) = encoding.decode_without_bom_handling(bytes);
    if is_damaged {
        let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
        let cause = format!("the bytes are not valid {}; check the charset", encoding.name());
        return Err(XmlError::at(&text, offset, cause).into());
    }
    Ok(Decoded { text, encoding, mark })
}

impl Decoded<'_> {
    /// The charset that HTTP is to state for `bytes`, which this was decoded from. The document's
    /// own word for it is kept, since the decoder reads ISO-8859-1 and others as their supersets.
    pub fn charset(&self, bytes: &[u8]) -> String {
        let is_utf_16 = [UTF_16LE, UTF_16BE].contains(&self.encoding);
        let is_this_one =
            |label: &&str| Encoding::for_label(label.as_bytes()) == Some(self.encoding);
        match declared(bytes).filter(is_this_one) {
            Some(label) if self.encoding != UTF_8 => label.trim().to_ascii_lowercase(),
            _ if is_utf_16 && !self.mark.is_empty() => "utf-16".into(),
            _ => self.encoding.name().to_ascii_lowercase(),
        }
    }

    /// An edited copy of the text, in the encoding of the original.
    pub fn encode(&self, edited: &str) -> Vec<u8> {
        let mut bytes = self.mark.to_vec();
        match self.encoding {
            utf16 if utf16 == UTF_16LE => {
                bytes.extend(edited.encode_utf16().flat_map(u16::to_le_bytes))
            }
            utf16 if utf16 == UTF_16BE => {
                bytes.extend(edited.encode_utf16().flat_map(u16::to_be_bytes))
            }
            other => bytes.extend(&*other.encode(edited).0),
        }
        bytes
    }
}

fn labelled(label: &str) -> Result<&'static Encoding, Invalid> {
    match Encoding::for_label_no_replacement(label.as_bytes()) {
        // Bytes in which `<` is one byte: a UTF-16 document that was saved again as UTF-8.
        Some(utf16) if utf16.output_encoding() == UTF_8 => Ok(UTF_8),
        Some(encoding) => Ok(encoding),
        None => Err(Invalid::new(format!("the charset {label:?} is not supported"))),
    }
}

fn declared(bytes: &[u8]) -> Option<&str> {
    let rest = bytes.strip_prefix(b"<?xml")?;
    let declaration = str::from_utf8(&rest[..memchr::memchr(b'>', rest)?]).ok()?;
    declaration.split_once("encoding")?.1.split(['"', '\'']).nth(1)
}
