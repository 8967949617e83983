//! Gives a bare envelope the HTTP headers that a service expects with it.

use bytes::Bytes;

use super::Version;
use super::answer::root_name;
use super::inspect::{EnvelopeText, inspect};
use crate::model::{Invalid, Payload};
use crate::soap::media::{Media, Packaging};

impl Payload {
    /// A plain XML envelope, with the media type of its SOAP version and its encoding. The action
    /// goes where that version has it.
    pub fn of_envelope(body: impl Into<Bytes>, action: Option<&str>) -> Result<Self, Invalid> {
        let soap_action = action.map(|action| format!("\"{action}\""));
        let bare = Self { content_type: None, soap_action, body: body.into() };
        bare.check_labels()?;
        let summary =
            inspect(&bare).map_err(|unreadable| Invalid::new(unreadable.refusal.to_string()))?;
        Ok(bare.labelled(summary.version))
    }

    /// Whether it says that it is something else than SOAP, and does not look like an envelope.
    pub(crate) fn is_other_media(&self) -> bool {
        let is_xml =
            || Media::parse(self.content_type.as_deref()).essence == Version::V11.media_type();
        self.may_be_other_media()
            && root_name(&self.body).map_or_else(|| !is_xml(), |root| root != "Envelope")
            && inspect(self).is_err()
    }

    /// Gives a SOAP 1.1 request of our own its action.
    pub(crate) fn labelled_as(self, action: &str) -> Self {
        Self { soap_action: Some(format!("\"{action}\"")), ..self }
    }

    /// A payload that has a media type stays exactly as it is.
    pub(crate) fn labelled(self, version: Version) -> Self {
        if self.content_type.is_some() {
            return self;
        }
        let Ok(Some(EnvelopeText { decoded, .. })) = EnvelopeText::of(&self) else { return self };
        let charset = decoded.charset(&self.body);
        let media_type = format!("{}; charset={charset}", version.media_type());
        let action = self.soap_action.as_deref().unwrap_or("").trim_matches('"');
        let (content_type, soap_action) = match version {
            // SOAP 1.1 section 6.1.1 requires the header, even if it is empty.
            Version::V11 => (media_type, Some(format!("\"{action}\""))),
            Version::V12 if action.is_empty() => (media_type, None),
            Version::V12 => (
                format!(
                    "{media_type}; action=\"{}\"",
                    action.replace('\\', r"\\").replace('"', "\\\"")
                ),
                None,
            ),
        };
        Self { content_type: Some(content_type), soap_action, body: self.body.clone() }
    }
}

impl<Body> Payload<Body> {
    /// Whether its labels alone allow that it is not SOAP.
    pub(crate) fn may_be_other_media(&self) -> bool {
        let media = Media::parse(self.content_type.as_deref());
        let is_soaps = media.essence == Version::V12.media_type()
            || (media.essence == Version::V11.media_type() && self.soap_action.is_some());
        self.content_type.is_some() && media.packaging() == Packaging::Xml && !is_soaps
    }
}
