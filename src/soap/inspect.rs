//! Looks at an application's message: checks that it is SOAP, and notes the little that a tunnel
//! needs. Its headers are never processed, and its body is checked without being kept.

use std::ops::Range;

use super::Version;
use super::addressing::{Addressing, Endpoint};
use super::charset::{self, Decoded};
use super::dialect::{Dialect, Refused};
use super::fault::Fault;
use super::media::{Media, Packaging};
use super::mime::Multipart;
use super::security::{Security, ids_of};
use super::xml::{Element, Reader, Start, XmlError};
use crate::model::{Extent, Invalid, Payload, Refusal};

pub const MAX_HEADER_BLOCKS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub version: Version,
    /// The action comes from `SOAPAction`, else the media type, else `wsa:Action`.
    pub action: Option<String>,
    pub addressing: Addressing,
    pub security: Security,
    /// The ids of the elements that enclose every header block.
    enclosing_ids: Vec<String>,
    /// The namespace and name of the first element in the body.
    pub content: Option<(String, String)>,
    pub fault: Option<Fault>,
}

/// An application's envelope as text.
pub struct EnvelopeText<'a> {
    pub decoded: Decoded<'a>,
    /// Where its bytes are in the message.
    pub span: Range<usize>,
}

impl<'a> EnvelopeText<'a> {
    /// Gives `None` when the packaging is one that we carry without reading.
    pub fn of(payload: &'a Payload) -> Result<Option<Self>, Invalid> {
        let media = Media::parse(payload.content_type.as_deref());
        let (span, charset) = match media.packaging() {
            Packaging::Opaque => return Ok(None),
            Packaging::Xml => (0..payload.body.len(), media.parameter("charset")),
            Packaging::Multipart => {
                let Ok(Multipart { root, .. }) = Multipart::parse(&media, &payload.body) else {
                    return Ok(None);
                };
                let root_media = Media::parse(root.content_type.as_deref());
                if root_media.packaging() != Packaging::Xml {
                    return Ok(None);
                }
                (root.content, root_media.parameter("charset"))
            }
        };
        let decoded = charset::decode(&payload.body[span.clone()], charset.as_deref())?;
        Ok(Some(Self { decoded, span }))
    }
}

pub fn inspect(payload: &Payload) -> Result<Summary, Refused> {
    look_at(payload, Extent::Whole)
}

/// Inspects the first bytes of a message that is too large to hold. They must reach into its Body.
pub fn inspect_start(start: &Payload) -> Result<Summary, Refused> {
    look_at(&closed(start), Extent::Part)
}

/// The start of a large message as far as its last tag, with an end to any MIME package.
pub(super) fn closed(start: &Payload) -> Payload {
    let last_tag_end = memchr::memrchr(b'>', &start.body).map_or(0, |at| at + 1);
    // The zero after it belongs to it in UTF-16LE.
    let cut = last_tag_end
        + usize::from(last_tag_end % 2 == 1 && start.body.get(last_tag_end) == Some(&0));
    let closing = Media::parse(start.content_type.as_deref())
        .parameter("boundary")
        .map(|boundary| format!("\r\n--{boundary}--"));
    start
        .clone()
        .with_body([&start.body[..cut], closing.unwrap_or_default().as_bytes()].concat().into())
}

fn look_at(payload: &Payload, extent: Extent) -> Result<Summary, Refused> {
    let media = Media::parse(payload.content_type.as_deref());
    let soap_action = payload.soap_action.as_deref().map(|action| action.trim().trim_matches('"'));
    let mut summary = Summary {
        version: media.version(),
        action: soap_action.filter(|action| !action.is_empty()).map(str::to_owned),
        addressing: Addressing::default(),
        security: Security::default(),
        enclosing_ids: Vec::new(),
        content: None,
        fault: None,
    };
    match summary.read(payload, extent) {
        Ok(()) => {
            let in_envelope = || summary.addressing.action.clone();
            summary.action = summary.action.take().or_else(|| media.action()).or_else(in_envelope);
            Ok(summary)
        }
        Err(refusal) => Err(summary.dialect().refuse(refusal)),
    }
}

pub fn version_of(root: &Start) -> Result<Version, Refusal> {
    if root.name != "Envelope" {
        let cause = format!("not SOAP: the root element is <{}>, not <Envelope>", root.name);
        return Err(Invalid::new(cause).into());
    }
    Version::of_namespace(&root.namespace).ok_or_else(|| {
        Refusal::VersionMismatch(format!(
            "the Envelope's namespace {:?} is neither SOAP 1.1's nor SOAP 1.2's",
            root.namespace
        ))
    })
}

impl Summary {
    pub fn dialect(&self) -> Dialect {
        Dialect::Soap(self.version, self.addressing.relation())
    }

    pub fn signs(&self, endpoint: &Endpoint) -> bool {
        self.signs_header(&endpoint.ids)
    }

    /// Whether a signature covers a header block that has these ids in it.
    pub fn signs_header(&self, ids: &[String]) -> bool {
        self.security.signs_any(ids) || self.security.signs_any(&self.enclosing_ids)
    }

    fn read(&mut self, payload: &Payload, extent: Extent) -> Result<(), Refusal> {
        if payload.body.is_empty() {
            return Err(Invalid::new("not SOAP: the body is empty").into());
        }
        let Some(envelope) = EnvelopeText::of(payload)? else { return Ok(()) };
        let not_soap = |error| Invalid::from(error).within("not SOAP");
        let (mut reader, root) = Reader::open(&envelope.decoded.text).map_err(not_soap)?;
        self.version = version_of(&root)?;
        self.enclosing_ids.extend(ids_of(&root));
        match self.read_envelope(&mut reader) {
            Err(_) if extent == Extent::Part && self.content.is_some() => Ok(()),
            read => Ok(read.and_then(|()| reader.finish())?),
        }
    }

    fn read_envelope(&mut self, reader: &mut Reader) -> Result<(), XmlError> {
        let soap = self.version.namespace();
        let mut child = reader.next_child()?;
        if let Some(header) = child.as_ref().filter(|child| child.is(soap, "Header")) {
            self.enclosing_ids.extend(ids_of(header));
            self.read_header(reader)?;
            child = reader.next_child()?;
        }
        match child {
            Some(body) if body.is(soap, "Body") => self.read_body(reader)?,
            Some(other) => {
                let cause = format!("expected the SOAP Body, found <{}>", other.name);
                return Err(reader.error_at(&other, cause));
            }
            None => return Err(reader.error("the Envelope has no Body")),
        }
        // SOAP 1.1 section 4 allows qualified elements after the body; SOAP 1.2 allows none.
        while let Some(extra) = reader.next_child()? {
            if self.version == Version::V12 || extra.namespace == soap || extra.namespace.is_empty()
            {
                return Err(reader.error_at(&extra, format!("<{}> follows the Body", extra.name)));
            }
            reader.skip()?;
        }
        Ok(())
    }

    fn read_header(&mut self, reader: &mut Reader) -> Result<(), XmlError> {
        let mut blocks = 0;
        while let Some(block) = reader.next_child()? {
            blocks += 1;
            if blocks > MAX_HEADER_BLOCKS {
                let cause = format!("over the limit of {MAX_HEADER_BLOCKS} SOAP header blocks");
                return Err(reader.error_at(&block, cause));
            }
            if Addressing::owns(&block.namespace) {
                self.addressing.note(&Element::read(reader, block)?);
            } else if Security::owns(&block) {
                self.security.note(&Element::read(reader, block)?);
            } else {
                reader.skip()?;
            }
        }
        Ok(())
    }

    fn read_body(&mut self, reader: &mut Reader) -> Result<(), XmlError> {
        while let Some(entry) = reader.next_child()? {
            self.content
                .get_or_insert_with(|| (entry.namespace.to_string(), entry.name.to_owned()));
            if entry.is(self.version.namespace(), "Fault") {
                let fault = Element::read(reader, entry)?;
                self.fault = Some(Fault::read(&fault, |prefix| reader.namespace_of(prefix)));
            } else {
                reader.skip()?;
            }
        }
        Ok(())
    }
}
