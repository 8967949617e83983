//! All encapsulation: bytes become an element that says how to decode itself. Because what is
//! inside is encoded, every layer can use WS-Addressing and WS-Security with no clash.

use crate::model::{Invalid, Payload, check_header_value};
use crate::soap::package::{Attachments, Packer};
use crate::soap::xml::{Element, Tag};

pub fn wrap(tag: Tag, payload: &Payload, packer: &mut Packer) {
    tag.optional("contentType", payload.content_type.as_ref())
        .optional("soapAction", payload.soap_action.as_ref())
        .attribute("encoding", packer.encoding)
        .children(|xml| packer.write(xml, &payload.body));
}

pub fn unwrap(element: &Element, attachments: &mut Attachments) -> Result<Payload, Invalid> {
    Ok(Payload {
        content_type: header_value(element, "contentType")?,
        soap_action: header_value(element, "soapAction")?,
        body: attachments.take(element)?,
    })
}

/// An attribute that will become an HTTP header again, each character standing for one byte.
pub fn header_value(element: &Element, name: &str) -> Result<Option<String>, Invalid> {
    let Some(value) = element.attribute(name) else { return Ok(None) };
    check_header_value(name, value)?;
    Ok(Some(value.to_owned()))
}
