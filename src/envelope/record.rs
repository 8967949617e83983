//! Document/literal records: a struct is an element whose children are its fields, in order.

use std::num::NonZeroU64;
use std::time::Duration;

use super::{unwrap, wrap};
use crate::model::{self, Encoding, Invalid, Payload, nearest, parse_duration};
use crate::soap::Version;
use crate::soap::addressing::Relation;
use crate::soap::package::{Attachments, Packer};
use crate::soap::xml::{Element, Tag, Writer};

const XSI: &str = "http://www.w3.org/2001/XMLSchema-instance";

/// What to do with an element that is no field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strangers {
    /// In a request such an element is a mistake, which must not pass as a default.
    Refuse,
    /// In a response such an element comes from a later release.
    Ignore,
}

pub struct Reading {
    pub attachments: Attachments,
    pub strangers: Strangers,
}

impl Reading {
    pub fn check_fields(&self, record: &Element, fields: &[&str]) -> Result<(), Invalid> {
        let is_stranger =
            |child: &&Element| child.namespace != record.namespace || !fields.contains(&child.name);
        if self.strangers == Strangers::Ignore {
            return Ok(());
        }
        match record.children().find(is_stranger) {
            None => Ok(()),
            Some(child) if fields.contains(&child.name) => Err(Invalid::new(format!(
                "{}/{} must be in the namespace {}",
                record.name, child.name, record.namespace
            ))),
            Some(child) => Err(Invalid::new(format!(
                "{} has no field `{}`{}",
                record.name,
                child.name,
                nearest(child.name, fields.iter().copied())
            ))),
        }
    }
}

/// The content of one element.
pub trait Value: Sized {
    fn read(element: &Element, reading: &mut Reading) -> Result<Self, Invalid>;
    fn write(&self, tag: Tag, packer: &mut Packer);
}

/// A SOAP message whose body is one record, under this namespace and name.
pub fn envelope(
    version: Version,
    namespace: &str,
    name: &str,
    content: &impl Value,
    encoding: Encoding,
) -> Payload {
    write_envelope(version, None, namespace, name, content, encoding).0
}

/// Writes the answer to a request. If that used WS-Addressing, `addressing` has the relation to it and the
/// answer's action.
pub fn answering_envelope(
    version: Version,
    addressing: Option<(&Relation, &str)>,
    namespace: &str,
    name: &str,
    content: &impl Value,
    encoding: Encoding,
) -> Payload {
    write_envelope(version, addressing, namespace, name, content, encoding).0
}

/// Writes a request. It fails rather than replace a character, since a request must say what its sender gave.
pub fn exact_envelope(
    version: Version,
    namespace: &str,
    name: &str,
    content: &impl Value,
    encoding: Encoding,
) -> Result<Payload, Invalid> {
    match write_envelope(version, None, namespace, name, content, encoding) {
        (payload, None) => Ok(payload),
        (_, Some(c)) => Err(Invalid::new(format!(
            "the request holds the character U+{:04X}, which XML cannot carry",
            u32::from(c)
        ))),
    }
}

fn write_envelope(
    version: Version,
    addressing: Option<(&Relation, &str)>,
    namespace: &str,
    name: &str,
    content: &impl Value,
    encoding: Encoding,
) -> (Payload, Option<char>) {
    let mut packer = Packer::new(encoding);
    let mut replaced = None;
    let envelope = Writer::document(|xml| {
        version.envelope(xml).children(|xml| {
            if let Some((relation, action)) = addressing {
                xml.tag("s:Header").children(|xml| relation.write_headers(xml, action));
            }
            xml.tag("s:Body").children(|xml| {
                content.write(xml.tag(name).attribute("xmlns", namespace), &mut packer)
            });
        });
        replaced = xml.replaced;
    });
    (packer.finish(version, envelope), replaced)
}

/// A value with a rule for how often it occurs.
pub trait Field: Sized {
    fn read_field(record: &Element, name: &str, reading: &mut Reading) -> Result<Self, Invalid>;
    fn write_field(&self, xml: &mut Writer, name: &str, packer: &mut Packer);
}

/// A field's elements, but for those that are nil.
fn given<'e, 'a>(record: &'e Element<'a>, name: &'e str) -> impl Iterator<Item = &'e Element<'a>> {
    let is_nil = |element: &Element| matches!(element.attribute_in(XSI, "nil"), Some("true" | "1"));
    record.all(&record.namespace, name).filter(move |element| !is_nil(element))
}

impl<T: Value> Field for Vec<T> {
    fn read_field(record: &Element, name: &str, reading: &mut Reading) -> Result<Self, Invalid> {
        given(record, name).map(|element| T::read(element, reading)).collect()
    }

    fn write_field(&self, xml: &mut Writer, name: &str, packer: &mut Packer) {
        self.iter().for_each(|value| value.write(xml.tag(name), packer));
    }
}

impl<T: Value> Field for Option<T> {
    fn read_field(record: &Element, name: &str, reading: &mut Reading) -> Result<Self, Invalid> {
        let mut elements = given(record, name);
        match (elements.next(), elements.next()) {
            (first, None) => first.map(|element| T::read(element, reading)).transpose(),
            _ => Err(Invalid::new(format!("{} has more than one `{name}`", record.name))),
        }
    }

    fn write_field(&self, xml: &mut Writer, name: &str, packer: &mut Packer) {
        if let Some(value) = self {
            value.write(xml.tag(name), packer);
        }
    }
}

impl<T: Value> Field for T {
    fn read_field(record: &Element, name: &str, reading: &mut Reading) -> Result<Self, Invalid> {
        Option::read_field(record, name, reading)?
            .ok_or_else(|| Invalid::new(format!("{} needs `{name}`", record.name)))
    }

    fn write_field(&self, xml: &mut Writer, name: &str, packer: &mut Packer) {
        self.write(xml.tag(name), packer);
    }
}

/// Each entry is an element with a `name` attribute.
impl Field for model::Properties {
    fn read_field(record: &Element, name: &str, _: &mut Reading) -> Result<Self, Invalid> {
        let entry =
            |element: &Element| Ok((element.required("name")?, element.raw_text().to_owned()));
        record.all(&record.namespace, name).map(entry).collect()
    }

    fn write_field(&self, xml: &mut Writer, name: &str, _: &mut Packer) {
        self.iter().for_each(|(key, value)| xml.tag(name).attribute("name", key).text(value));
    }
}

impl Value for Payload {
    fn read(element: &Element, reading: &mut Reading) -> Result<Self, Invalid> {
        unwrap(element, &mut reading.attachments)
    }

    fn write(&self, tag: Tag, packer: &mut Packer) {
        wrap(tag, self, packer);
    }
}

impl Value for String {
    fn read(element: &Element, _: &mut Reading) -> Result<Self, Invalid> {
        Ok(element.raw_text().to_owned())
    }

    fn write(&self, tag: Tag, _: &mut Packer) {
        tag.text(self);
    }
}

impl Value for bool {
    fn read(element: &Element, _: &mut Reading) -> Result<Self, Invalid> {
        match element.text() {
            "1" => Ok(true),
            "0" => Ok(false),
            _ => element.value(),
        }
    }

    fn write(&self, tag: Tag, _: &mut Packer) {
        tag.text(self);
    }
}

impl Value for Duration {
    fn read(element: &Element, _: &mut Reading) -> Result<Self, Invalid> {
        parse_duration(element.text()).map_err(|invalid| invalid.within(element.name))
    }

    fn write(&self, tag: Tag, _: &mut Packer) {
        tag.text(humantime::format_duration(*self));
    }
}

macro_rules! text_values {
    ($($name:ty),+) => {$(
        impl Value for $name {
            fn read(element: &Element, _: &mut Reading) -> Result<Self, Invalid> {
                element.value()
            }

            fn write(&self, tag: Tag, _: &mut Packer) {
                tag.text(self);
            }
        }
    )+};
}

text_values!(
    u16,
    u32,
    u64,
    NonZeroU64,
    crate::model::Lease,
    crate::model::ReplyQueueSource,
    crate::model::Closing
);
text_values!(model::Address, model::Target, model::Name, model::MessageId, model::Priority);
text_values!(crate::model::Bookmark, crate::model::Start);
text_values!(model::Event, model::Manner, model::Meaning, model::Outcome);
text_values!(model::ExchangeKind, model::Match, model::NodeName, model::Unmatched);
text_values!(model::Algorithm, model::Cause, model::Encoding, model::QueueKind);

/// Makes a struct a [`Value`], given the element name of each field.
macro_rules! fields {
    ($name:ty { $($field:ident = $element:literal),* $(,)? }) => {
        impl $crate::envelope::record::Value for $name {
            fn read(
                element: &$crate::soap::xml::Element,
                reading: &mut $crate::envelope::record::Reading,
            ) -> Result<Self, $crate::model::Invalid> {
                reading.check_fields(element, &[$($element),*])?;
                Ok(Self {
                    $($field: $crate::envelope::record::Field::read_field(element, $element, reading)?,)*
                })
            }

            fn write(&self, tag: $crate::soap::xml::Tag, _packer: &mut $crate::soap::package::Packer) {
                tag.children(|_xml| {
                    $($crate::envelope::record::Field::write_field(&self.$field, _xml, $element, _packer);)*
                });
            }
        }
    };
}
pub(crate) use fields;

/// Declares structs together with their [`fields`].
macro_rules! records {
    ($($(#[$meta:meta])* pub struct $name:ident {
        $($(#[$field_meta:meta])* $field:ident: $type:ty = $element:literal),* $(,)?
    })+) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        $crate::envelope::record::fields!($name { $($field = $element),* });
    )+};
}
pub(crate) use records;
