//! What a `Content-Type` says about a SOAP message.

use std::borrow::Cow;

use super::Version;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packaging {
    /// This also stands for any type that we do not know, whose content then decides.
    Xml,
    Multipart,
    /// DIME and Fast Infoset, which are carried without looking inside.
    Opaque,
}

pub struct Media<'a> {
    /// The type and subtype, in lower case.
    pub essence: Cow<'a, str>,
    parameters: &'a str,
}

/// The pairs in `a=1; b="2"`, with the names in lower case. Real stacks leave out quotes that the
/// grammar asks for, and one such value must not cost the others.
pub fn parameters(text: &str) -> impl Iterator<Item = (String, String)> {
    split_unquoted(text, ';').filter_map(|pair| {
        let (name, value) = pair.split_once('=')?;
        Some((name.trim().to_ascii_lowercase(), unquoted(value.trim())))
    })
}

pub fn split_unquoted(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let mut is_escaped = false;
    text.split(move |c| {
        let was_escaped = std::mem::replace(&mut is_escaped, false);
        match c {
            _ if was_escaped => {}
            '\\' => is_escaped = is_quoted,
            '"' => is_quoted = !is_quoted,
            _ => return c == separator && !is_quoted,
        }
        false
    })
}

/// Undoes the quoting of RFC 9110 section 5.6.4.
fn unquoted(value: &str) -> String {
    let Some(inside) = value.strip_prefix('"').and_then(|it| it.strip_suffix('"')) else {
        return value.to_owned();
    };
    let mut chars = inside.chars();
    std::iter::from_fn(|| chars.next().and_then(|c| if c == '\\' { chars.next() } else { Some(c) }))
        .collect()
}

impl<'a> Media<'a> {
    pub fn parse(content_type: Option<&'a str>) -> Self {
        let content_type = content_type.unwrap_or("");
        let (essence, parameters) = content_type.split_once(';').unwrap_or((content_type, ""));
        let mut essence = Cow::from(essence.trim());
        if essence.bytes().any(|byte| byte.is_ascii_uppercase()) {
            essence.to_mut().make_ascii_lowercase();
        }
        Self { essence, parameters }
    }

    pub fn parameters(&self) -> impl Iterator<Item = (String, String)> {
        parameters(self.parameters)
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        // Most that are asked for are not there, which is quicker to see than to parse.
        let mut texts = self.parameters.as_bytes().windows(name.len());
        texts.find(|text| text.eq_ignore_ascii_case(name.as_bytes()))?;
        let mut pairs =
            split_unquoted(self.parameters, ';').filter_map(|pair| pair.split_once('='));
        let found = pairs.find(|(it, _)| it.trim().eq_ignore_ascii_case(name));
        found.map(|(_, value)| unquoted(value.trim()))
    }

    pub fn is_html(&self) -> bool {
        matches!(&*self.essence, "text/html" | "application/xhtml+xml")
    }

    pub fn packaging(&self) -> Packaging {
        match &*self.essence {
            "multipart/related" => Packaging::Multipart,
            "application/dime" | "application/fastinfoset" | "application/soap+fastinfoset" => {
                Packaging::Opaque
            }
            _ => Packaging::Xml,
        }
    }

    /// The version that the header suggests, for when the envelope cannot be read.
    pub fn version(&self) -> Version {
        let is_v12 = |media: &Media| media.essence.starts_with("application/soap+");
        let mut inner = ["start-info", "type"].into_iter().filter_map(|name| self.parameter(name));
        if is_v12(self) || inner.any(|media| is_v12(&Media::parse(Some(&media)))) {
            Version::V12
        } else {
            Version::V11
        }
    }

    pub fn action(&self) -> Option<String> {
        let in_start_info =
            || Media::parse(Some(&self.parameter("start-info")?)).parameter("action");
        self.parameter("action").or_else(in_start_info).filter(|action| !action.is_empty())
    }
}

#[test]
fn each_parameter_is_read_whatever_its_neighbours_are() {
    let media = Media::parse(Some(
        r#"Multipart/Related ;TYPE=text/xml;; odd; start-info="a/b; action=\"urn:x;y\""; charset = UTF-8;"#,
    ));
    assert_eq!(media.packaging(), Packaging::Multipart);
    assert_eq!(media.parameter("type").unwrap(), "text/xml");
    assert_eq!(media.parameter("charset").unwrap(), "UTF-8");
    assert_eq!(media.action().unwrap(), "urn:x;y");
}
