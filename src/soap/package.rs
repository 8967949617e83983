//! Whole SOAP messages that we write or read ourselves: an envelope, and binary content that is
//! either base64 in it or an XOP attachment beside it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::PAD;
use bytes::Bytes;

use super::addressing::Addressing;
use super::media::{Media, Packaging};
use super::mime::Multipart;
use super::security::{Security, UsernameToken};
use super::xml::{Element, Writer, is_space};
use super::{Version, charset};
use crate::model::{Encoding, Invalid, Payload, Refusal};

const XOP: &str = "http://www.w3.org/2004/08/xop/include";

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
static BASE64: LazyLock<base64::engine::Simd> =
    LazyLock::new(|| base64::engine::Simd::standard(PAD));
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
static BASE64: LazyLock<base64::engine::GeneralPurpose> =
    LazyLock::new(|| base64::engine::GeneralPurpose::new(&base64::alphabet::STANDARD, PAD));

pub fn write_base64(xml: &mut Writer, bytes: &[u8]) {
    BASE64.encode_string(bytes, xml.raw());
}

pub fn read_base64(element: &Element) -> Result<Vec<u8>, Invalid> {
    let text = element.text();
    let decoded = BASE64.decode(text).or_else(|_| BASE64.decode(text.replace(is_space, "")));
    decoded.map_err(|error| Invalid::new(format!("{} is not base64: {error}", element.name)))
}

/// Collects the binary content of a message while its envelope is written.
pub struct Packer {
    pub encoding: Encoding,
    pub attachments: Vec<Bytes>,
}

impl Packer {
    pub fn new(encoding: Encoding) -> Self {
        Self { encoding, attachments: Vec::new() }
    }

    pub fn write(&mut self, xml: &mut Writer, bytes: &Bytes) {
        match self.encoding {
            Encoding::Text => write_base64(xml, bytes),
            Encoding::Binary => {
                let href = format_args!("cid:{}@w", self.attachments.len());
                xml.tag("xop:Include").attribute("xmlns:xop", XOP).attribute("href", href).empty();
                self.attachments.push(bytes.clone());
            }
        }
    }

    pub fn finish(self, version: Version, envelope: String) -> Payload {
        if self.attachments.is_empty() {
            let content_type = Some(version.content_type());
            return Payload { content_type, soap_action: None, body: envelope.into() };
        }
        // No sender can guess it, so no payload can contain it.
        let boundary = uuid::Uuid::new_v4().simple().to_string();
        let soap = version.media_type();
        let size: usize = self.attachments.iter().map(|bytes| bytes.len() + 160).sum();
        let mut body = Vec::with_capacity(size + envelope.len() + 300);
        let mut add = |id: &str, content_type: &str, content: &[u8]| {
            let head =
                ["--", &boundary, "\r\nContent-ID: <", id, "@w>\r\nContent-Type: ", content_type];
            head.iter().for_each(|text| body.extend(text.as_bytes()));
            body.extend(b"\r\nContent-Transfer-Encoding: binary\r\n\r\n");
            body.extend(content);
            body.extend(b"\r\n");
        };
        let root_type = format!("application/xop+xml; charset=utf-8; type=\"{soap}\"");
        add("root", &root_type, envelope.as_bytes());
        for (index, bytes) in self.attachments.iter().enumerate() {
            add(&index.to_string(), "application/octet-stream", bytes);
        }
        body.extend(format!("--{boundary}--\r\n").as_bytes());
        let content_type = Some(format!(
            "multipart/related; type=\"application/xop+xml\"; boundary=\"{boundary}\"; \
             start=\"<root@w>\"; start-info=\"{soap}\""
        ));
        Payload { content_type, soap_action: None, body: body.into() }
    }
}

/// The attachments of a message that is being read, by content id.
#[derive(Default)]
pub struct Attachments(HashMap<String, Bytes>);

impl Attachments {
    /// The attachments that a [`Packer`] collected, when they travelled by other means.
    pub fn numbered(attachments: impl IntoIterator<Item = Bytes>) -> Self {
        Self((0..).map(|index| format!("{index}@w")).zip(attachments).collect())
    }

    /// An element's binary content. An attachment can be taken once, so a small message cannot
    /// stand for a huge one.
    pub fn take(&mut self, element: &Element) -> Result<Bytes, Invalid> {
        let Some(include) = element.find(XOP, "Include") else {
            return read_base64(element).map(Bytes::from);
        };
        let id = content_id(include);
        self.0.remove(&*id).ok_or_else(|| {
            Invalid::new(format!("the attachment {id:?} is missing or is used twice"))
        })
    }

    /// The bytes that an element stands for, if it is an `xop:Include`.
    pub fn included_by(&self, element: &Element) -> Option<&Bytes> {
        element.is(XOP, "Include").then(|| self.0.get(&*content_id(element)))?
    }
}

fn content_id<'a>(include: &'a Element) -> Cow<'a, str> {
    let href = include.attribute("href").unwrap_or("").trim_start_matches("cid:");
    percent_encoding::percent_decode_str(href).decode_utf8_lossy()
}

/// A message that is meant for us, read whole.
pub struct Envelope<'a> {
    pub version: Version,
    pub root: &'a Element<'a>,
    pub attachments: Attachments,
}

impl<'a> Envelope<'a> {
    pub fn read<T>(
        payload: &Payload,
        read: impl FnOnce(Envelope) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let media = Media::parse(payload.content_type.as_deref());
        let body = &payload.body;
        let (root, charset, attachments) = if media.packaging() == Packaging::Multipart {
            let Multipart { root, attachments } = Multipart::parse(&media, body)?;
            let attachments =
                attachments.into_iter().map(|part| (part.id, body.slice(part.content)));
            let charset = Media::parse(root.content_type.as_deref()).parameter("charset");
            (&body[root.content], charset, Attachments(attachments.collect()))
        } else {
            (&body[..], media.parameter("charset"), Attachments::default())
        };
        let decoded = charset::decode(root, charset.as_deref())?;
        read(Envelope::new(&Element::parse(&decoded.text)?, attachments)?)
    }

    pub fn new(root: &'a Element<'a>, attachments: Attachments) -> Result<Self, Refusal> {
        Ok(Self { version: super::inspect::version_of(root)?, root, attachments })
    }

    pub fn header(&self) -> Result<&'a Element<'a>, Invalid> {
        self.root.require(self.version.namespace(), "Header")
    }

    pub fn addressing(&self) -> Addressing {
        let mut addressing = Addressing::default();
        let blocks = self.header().into_iter().flat_map(Element::children);
        blocks
            .filter(|block| Addressing::owns(&block.namespace))
            .for_each(|block| addressing.note(block));
        addressing
    }

    pub fn username_token(&self) -> Option<UsernameToken> {
        let mut security = Security::default();
        let blocks = self.header().into_iter().flat_map(Element::children);
        blocks.filter(|block| Security::owns(block)).for_each(|block| security.note(block));
        security.token
    }

    /// Checks it for a receiver that understands WS-Addressing, and the blocks that pass `also`.
    pub fn check_understood(&self, also: impl Fn(&Element) -> bool) -> Result<(), Refusal> {
        let soap = self.version.namespace();
        let is_for_us = |block: &Element| {
            let role = block.attribute_in(soap, "role").or(block.attribute_in(soap, "actor"));
            role.is_none_or(|role| role.ends_with("/next") || role.ends_with("/ultimateReceiver"))
        };
        let is_demand = |block: &&Element| {
            matches!(block.attribute_in(soap, "mustUnderstand").map(str::trim), Some("1" | "true"))
                && is_for_us(block)
                && !Addressing::owns(&block.namespace)
                && !also(block)
        };
        match self.header().into_iter().flat_map(Element::children).find(is_demand) {
            Some(block) => Err(Refusal::MustUnderstand(format!(
                "the header {{{}}}{} is not understood here",
                block.namespace, block.name
            ))),
            None => Ok(()),
        }
    }

    /// The one element in the body.
    pub fn content(&self) -> Result<&'a Element<'a>, Invalid> {
        let body = self.root.require(self.version.namespace(), "Body")?;
        body.children().next().ok_or_else(|| Invalid::new("the SOAP Body is empty"))
    }
}
