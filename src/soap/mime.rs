//! `multipart/related` packages (RFC 2387), as MTOM and SOAP with Attachments use them.

use std::ops::Range;

use mailparse::MailHeader;
use memchr::memmem;

use super::media::Media;
use crate::model::Invalid;

pub const MAX_PARTS: usize = 20_000;
const MAX_PART_HEADER_BYTES: usize = 16 * 1024;

pub struct Part {
    /// The part's Content-ID, without angle brackets.
    pub id: String,
    pub content_type: Option<String>,
    /// Where its content is in the package.
    pub content: Range<usize>,
}

pub struct Multipart {
    pub root: Part,
    pub attachments: Vec<Part>,
}

impl Multipart {
    pub fn parse(media: &Media, body: &[u8]) -> Result<Self, Invalid> {
        let boundary = media
            .parameter("boundary")
            .ok_or_else(|| Invalid::new("the multipart Content-Type has no boundary"))?;
        let mut parts = split(body, &boundary)?;
        let root = match media.parameter("start") {
            Some(start) => parts.iter().position(|part| part.id == bare_id(&start)),
            None => (!parts.is_empty()).then_some(0),
        };
        let root = root.ok_or_else(|| Invalid::new("the multipart package has no root part"))?;
        Ok(Self { root: parts.remove(root), attachments: parts })
    }
}

pub(super) fn bare_id(id: &str) -> &str {
    id.trim().trim_start_matches('<').trim_end_matches('>')
}

fn split(body: &[u8], boundary: &str) -> Result<Vec<Part>, Invalid> {
    let delimiter = format!("--{boundary}");
    let mut parts = Vec::new();
    let mut part_start = None;
    for at in memmem::find_iter(body, &delimiter).filter(|at| *at == 0 || body[at - 1] == b'\n') {
        let after = &body[at + delimiter.len()..];
        let is_last = after.starts_with(b"--");
        let padding = after.iter().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r')).count();
        if !is_last && after.get(padding) != Some(&b'\n') {
            continue;
        }
        if let Some(start) = part_start {
            let line_end = if body[..at].ends_with(b"\r\n") { 2 } else { 1 };
            parts.push(part(body, start..(at - line_end).max(start))?);
        }
        if is_last {
            return Ok(parts);
        }
        if parts.len() >= MAX_PARTS {
            return Err(Invalid::new(format!("over the limit of {MAX_PARTS} MIME parts")));
        }
        part_start = Some(at + delimiter.len() + padding + 1);
    }
    Err(Invalid::new("the multipart package has no closing boundary"))
}

fn part(body: &[u8], span: Range<usize>) -> Result<Part, Invalid> {
    let head = &body[span.start..span.end.min(span.start + MAX_PART_HEADER_BYTES)];
    let (headers, header_bytes) = mailparse::parse_headers(head)
        .map_err(|error| Invalid::new(format!("a MIME part's headers are malformed: {error}")))?;
    let header = |name: &str| {
        let is_it =
            |header: &&MailHeader| header.get_key_raw().eq_ignore_ascii_case(name.as_bytes());
        headers.iter().find(is_it).map(|header| String::from_utf8_lossy(header.get_value_raw()))
    };
    if let Some(encoding) = header("Content-Transfer-Encoding")
        && !["binary", "8bit", "7bit"].iter().any(|raw| encoding.trim().eq_ignore_ascii_case(raw))
    {
        return Err(Invalid::new(format!("a MIME part is encoded as {encoding:?}, not binary")));
    }
    Ok(Part {
        id: header("Content-ID").map(|id| bare_id(&id).to_owned()).unwrap_or_default(),
        content_type: header("Content-Type").map(|folded| folded.replace(['\r', '\n'], "")),
        content: (span.start + header_bytes).min(span.end)..span.end,
    })
}
