//! A pull reader that accepts only well-formed XML 1.0 with namespaces, and no DTD.
//! quick-xml finds the markup; most of the rules of well-formedness are checked here.

use std::borrow::Cow;

use quick_xml::events::{BytesText, Event as Markup};

use super::chars::{self, is_space};
use super::scope::{Declaration, Scope};
use super::{MAX_ATTRIBUTES, MAX_DEPTH, XmlError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attribute<'a> {
    pub prefix: &'a str,
    pub name: &'a str,
    pub namespace: Cow<'a, str>,
    pub value: Cow<'a, str>,
}

/// A start tag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start<'a> {
    pub prefix: &'a str,
    pub name: &'a str,
    pub namespace: Cow<'a, str>,
    pub declarations: Vec<Declaration<'a>>,
    pub attributes: Vec<Attribute<'a>>,
    /// Where its `<` is.
    pub offset: usize,
}

impl Start<'_> {
    pub fn is(&self, namespace: &str, name: &str) -> bool {
        self.name == name && self.namespace == namespace
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attribute_in("", name)
    }

    /// Where an attribute's value is written, in the text that this tag was read from.
    pub fn attribute_span(&self, text: &str, name: &str) -> Option<std::ops::Range<usize>> {
        let found = self
            .attributes
            .iter()
            .filter(|found| found.name == name)
            .min_by_key(|found| found.prefix)?;
        let name_at = found.name.as_ptr().addr().checked_sub(text.as_ptr().addr())?;
        let quote_at = name_at + text.get(name_at..)?.find(['"', '\''])?;
        let length = text[quote_at + 1..].find(&text[quote_at..=quote_at])?;
        Some(quote_at + 1..quote_at + 1 + length)
    }

    pub fn attribute_in(&self, namespace: &str, name: &str) -> Option<&str> {
        let is_it =
            |found: &&Attribute| found.name == name && chars::is_same(&found.namespace, namespace);
        self.attributes.iter().find(is_it).map(|found| &*found.value)
    }
}

/// Adjacent text may come in several events.
pub enum Event<'a> {
    Start(Start<'a>),
    Text(Cow<'a, str>),
    Instruction(&'a str),
    /// A comment, or the XML declaration.
    Aside,
    End,
}

/// An event whose start tag is yet to be checked. It is small, where a `Start` is costly to pass up.
enum Token<'a> {
    /// What is between its brackets, and where it begins.
    Tag(&'a str, usize),
    /// Its line ends are still as they were written.
    Text(&'a str),
    Character(char),
    Instruction(&'a str),
    Aside,
    End,
}

struct Open<'a> {
    name: &'a str,
    outer_declarations: usize,
}

pub struct Reader<'a> {
    text: &'a str,
    markup: quick_xml::Reader<&'a [u8]>,
    scope: Scope<'a>,
    open: Vec<Open<'a>>,
    /// The attributes of the last start tag.
    attributes: Vec<Attribute<'a>>,
}

impl<'a> Reader<'a> {
    /// Reads as far as the root's start tag.
    pub fn open(text: &'a str) -> Result<(Self, Start<'a>), XmlError> {
        if let Some((offset, c)) = chars::first_illegal(text) {
            let cause = format!("the character U+{:04X} is not allowed in XML", u32::from(c));
            return Err(XmlError::at(text, offset, cause));
        }
        if text.starts_with('\u{FEFF}') {
            return Err(XmlError::at(text, 0, "a second byte order mark"));
        }
        let mut markup = quick_xml::Reader::from_str(text);
        markup.config_mut().enable_all_checks(true);
        markup.config_mut().expand_empty_elements = true;
        let mut reader = Self {
            text,
            markup,
            scope: Scope::default(),
            open: Vec::new(),
            attributes: Vec::new(),
        };
        let root = reader.next_at_top()?.ok_or_else(|| reader.error("there is no XML element"))?;
        Ok((reader, root))
    }

    /// Checks whatever has not been read, to the end of the text.
    pub fn finish(mut self) -> Result<(), XmlError> {
        self.close_to(0)?;
        match self.next_at_top()? {
            Some(start) => Err(self.error_at(&start, "a second root element")),
            None => Ok(()),
        }
    }

    /// The next event inside the root element.
    #[inline]
    pub fn next(&mut self) -> Result<Event<'a>, XmlError> {
        Ok(match self.token_inside()? {
            Token::Tag(tag, offset) => Event::Start(self.start(tag, offset)?),
            Token::Text(text) => Event::Text(BytesText::from_escaped(text).xml10_content()),
            Token::Character(c) => Event::Text(c.to_string().into()),
            Token::Instruction(instruction) => Event::Instruction(instruction),
            Token::Aside => Event::Aside,
            Token::End => Event::End,
        })
    }

    #[inline]
    fn token_inside(&mut self) -> Result<Token<'a>, XmlError> {
        self.token()?.ok_or_else(|| {
            let name = self.open.last().map_or("", |open| open.name);
            self.error(format!("the text ends before </{name}>"))
        })
    }

    /// The next child of the innermost open element, or `None` once that has closed.
    pub fn next_child(&mut self) -> Result<Option<Start<'a>>, XmlError> {
        loop {
            match self.token_inside()? {
                Token::Tag(tag, offset) => return self.start(tag, offset).map(Some),
                Token::End => return Ok(None),
                Token::Text(_) | Token::Character(_) | Token::Instruction(_) | Token::Aside => {}
            }
        }
    }

    /// Checks and passes over the rest of the innermost open element.
    pub fn skip(&mut self) -> Result<(), XmlError> {
        self.close_to(self.open.len().saturating_sub(1))
    }

    fn close_to(&mut self, depth: usize) -> Result<(), XmlError> {
        while self.open.len() > depth {
            if let Token::Tag(tag, offset) = self.token_inside()? {
                self.enter(tag).map_err(|cause| XmlError::at(self.text, offset, cause))?;
            }
        }
        Ok(())
    }

    /// Gives what the prefix stands for in the innermost open element.
    pub fn namespace_of(&self, prefix: &str) -> Option<String> {
        self.scope.resolve(prefix).ok().map(Cow::into_owned)
    }

    pub fn offset(&self) -> usize {
        self.markup.buffer_position() as usize
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> XmlError {
        XmlError::at(self.text, self.offset(), cause)
    }

    pub fn error_at(&self, start: &Start, cause: impl std::fmt::Display) -> XmlError {
        XmlError::at(self.text, start.offset, cause)
    }

    fn next_at_top(&mut self) -> Result<Option<Start<'a>>, XmlError> {
        loop {
            let offset = self.offset();
            match self.token()? {
                None => return Ok(None),
                Some(Token::Tag(tag, offset)) => return self.start(tag, offset).map(Some),
                Some(Token::Text(_) | Token::Character(_))
                    if !self.text[offset..self.offset()].chars().all(is_space) =>
                {
                    return Err(XmlError::at(self.text, offset, "text outside any XML element"));
                }
                Some(_) => {}
            }
        }
    }

    #[inline(always)]
    fn token(&mut self) -> Result<Option<Token<'a>>, XmlError> {
        let offset = self.offset();
        let markup = self.markup.read_event().map_err(|error| {
            let cause = format!("{:#}", anyhow::Error::from(error));
            XmlError::at(self.text, self.markup.error_position() as usize, cause)
        })?;
        let source = &self.text[offset..self.offset()];
        let token = match markup {
            Markup::Eof => return Ok(None),
            Markup::Start(tag) | Markup::Empty(tag) => {
                Ok(Token::Tag(&source[1..=tag.len()], offset))
            }
            Markup::End(_) => {
                self.scope.0.truncate(self.open.pop().map_or(0, |open| open.outer_declarations));
                Ok(Token::End)
            }
            Markup::Text(_) if has_cdata_end(source) => Err("]]> outside a CDATA section".into()),
            Markup::Text(_) => Ok(Token::Text(source)),
            Markup::CData(_) => Ok(Token::Text(&source["<![CDATA[".len()..source.len() - 3])),
            Markup::GeneralRef(name) => chars::reference(&name).map(Token::Character),
            Markup::Comment(_) => Ok(Token::Aside),
            Markup::Decl(declaration) if offset == 0 => {
                check_declaration(&declaration).map(|()| Token::Aside)
            }
            Markup::Decl(_) => Err("the XML declaration must be the very first thing".into()),
            Markup::PI(instruction) => match instruction.target() {
                target if chars::is_ncname(target) && !target.eq_ignore_ascii_case("xml") => {
                    Ok(Token::Instruction(&source[2..source.len() - 2]))
                }
                target => Err(format!("{target:?} cannot name a processing instruction")),
            },
            Markup::DocType(_) => Err("a DTD (DOCTYPE) is not allowed in SOAP".into()),
        };
        token.map(Some).map_err(|cause| XmlError::at(self.text, offset, cause))
    }

    #[inline]
    fn start(&mut self, tag: &'a str, offset: usize) -> Result<Start<'a>, XmlError> {
        let outer_declarations = self.scope.0.len();
        let (prefix, name, namespace) =
            self.enter(tag).map_err(|cause| XmlError::at(self.text, offset, cause))?;
        let declarations = self.scope.0[outer_declarations..].to_vec();
        let attributes = self.attributes.drain(..).collect();
        Ok(Start { prefix, name, namespace, declarations, attributes, offset })
    }

    /// Checks a start tag, and gives its prefix, name and namespace.
    #[inline]
    fn enter(&mut self, tag: &'a str) -> Result<(&'a str, &'a str, Cow<'a, str>), String> {
        if self.open.len() >= MAX_DEPTH {
            return Err(format!("elements are nested over the depth limit of {MAX_DEPTH}"));
        }
        let (full_name, rest) =
            tag.split_at(tag.bytes().position(|byte| byte <= b' ').unwrap_or(tag.len()));
        let (prefix, name) = chars::split_name(full_name)?;
        self.open.push(Open { name: full_name, outer_declarations: self.scope.0.len() });
        self.attributes.clear();
        if !rest.is_empty() {
            self.read_attributes(rest)?;
        }
        Ok((prefix, name, self.scope.resolve(prefix)?))
    }

    fn read_attributes(&mut self, mut rest: &'a str) -> Result<(), String> {
        let Self { scope, attributes, .. } = self;
        let outer_declarations = scope.0.len();
        while let Some((full_name, value)) = next_attribute(&mut rest)? {
            let value = attribute_value(value)?;
            match chars::split_name(full_name)? {
                ("", "xmlns") => scope.declare("", value)?,
                ("xmlns", prefix) => scope.declare(prefix, value)?,
                (prefix, name) => {
                    attributes.push(Attribute { prefix, name, namespace: "".into(), value });
                }
            }
            if attributes.len() + scope.0.len() - outer_declarations > MAX_ATTRIBUTES {
                return Err(format!("over the limit of {MAX_ATTRIBUTES} attributes on an element"));
            }
        }
        for attribute in attributes.iter_mut().filter(|attribute| !attribute.prefix.is_empty()) {
            attribute.namespace = scope.resolve(attribute.prefix)?;
        }
        check_distinct(attributes, |attribute| (attribute.name, &*attribute.namespace))?;
        check_distinct(&scope.0[outer_declarations..], |(prefix, _)| ("xmlns", *prefix))
    }
}

fn has_cdata_end(text: &str) -> bool {
    text.len() > 2
        && memchr::memchr_iter(b'>', text.as_bytes()).any(|at| text[..at].ends_with("]]"))
}

fn check_distinct<'a, T>(
    items: &'a [T],
    name: impl Fn(&'a T) -> (&'a str, &'a str),
) -> Result<(), String> {
    let is_new = |(place, item)| items[..place].iter().all(|earlier| name(earlier) != name(item));
    if items.len() <= 16 && items.iter().enumerate().all(is_new) {
        return Ok(());
    }
    let mut names: Vec<_> = items.iter().map(name).collect();
    names.sort_unstable();
    match names.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(format!("the attribute {} appears twice", pair[0].0)),
        None => Ok(()),
    }
}

/// Takes ` name="value"` off the front of `rest`.
fn next_attribute<'a>(rest: &mut &'a str) -> Result<Option<(&'a str, &'a str)>, String> {
    let trimmed = rest.trim_ascii_start();
    if trimmed.is_empty() {
        return Ok(None);
    }
    if trimmed.len() == rest.len() {
        return Err("attributes must have a space between them".into());
    }
    let parse = || {
        let (name, value) = chars::split_at_byte(trimmed, b'=')?;
        let value = value.trim_ascii_start();
        let quote = value.bytes().next().filter(|byte| matches!(byte, b'"' | b'\''))?;
        let end = 1 + memchr::memchr(quote, &value.as_bytes()[1..])?;
        Some((name.trim_ascii_end(), &value[1..end], &value[end + 1..]))
    };
    let (name, value, after) = parse().ok_or("an attribute must be written name=\"value\"")?;
    *rest = after;
    Ok(Some((name, value)))
}

/// Normalises a value as XML 1.0 section 3.3.3 says.
fn attribute_value(raw: &str) -> Result<Cow<'_, str>, String> {
    let is_special = |byte: u8| (byte < b' ') | (byte == b'&') | (byte == b'<');
    if !raw.bytes().fold(false, |found, byte| found | is_special(byte)) {
        return Ok(raw.into());
    }
    let mut value = String::with_capacity(raw.len());
    let mut rest = raw;
    while let Some(at) = rest.bytes().position(is_special) {
        let special = rest.as_bytes()[at];
        value.push_str(&rest[..at]);
        rest = &rest[at + 1..];
        match special {
            b'<' => return Err("an attribute value holds a raw <".into()),
            b'&' => {
                let (name, after) =
                    chars::split_at_byte(rest, b';').ok_or("an attribute value holds a raw &")?;
                value.push(chars::reference(name)?);
                rest = after;
            }
            b'\r' if rest.starts_with('\n') => {}
            // No other control character gets this far.
            _ => value.push(' '),
        }
    }
    Ok((value + rest).into())
}

fn check_declaration(declaration: &str) -> Result<(), String> {
    let mut rest = &declaration["xml".len()..];
    let version = next_attribute(&mut rest)?.filter(|(name, _)| *name == "version");
    let minor = version.and_then(|(_, version)| version.strip_prefix("1."));
    let mut is_valid =
        minor.is_some_and(|n| !n.is_empty() && n.bytes().all(|b| b.is_ascii_digit()));
    let mut next = next_attribute(&mut rest)?;
    if let Some(("encoding", label)) = next {
        is_valid &= label.is_ascii() && chars::is_ncname(label);
        next = next_attribute(&mut rest)?;
    }
    if let Some(("standalone", "yes" | "no")) = next {
        next = next_attribute(&mut rest)?;
    }
    if is_valid && next.is_none() { Ok(()) } else { Err("the XML declaration is malformed".into()) }
}
