//! The transfer envelope, which goes from origin to destination.
//!
//! It is an XOP package in two parts. The root, here called the header, includes the application
//! envelope by reference, so relays carry the two side by side and nothing is encoded twice.

use bytes::Bytes;

use super::acknowledgement::{self, read_ends, write_ends};
use super::wrap::header_value;
use super::{
    NODE_URN, capabilities, dictionary, millis, notice, number, sending, unwrap, urn_value, wrap,
    write_sending,
};
use crate::model::{
    Chunks, Compression, Confirmed, Content, Encoding, Feedback, Form, Freight, Header, HeaderKey,
    Invalid, Member, Message, Name, Notice, Packing, Parts, Payload, Position, Refusal, Role, Run,
    Seal, StreamProgress, Trail, Transfer, Watch, Whole,
};
use crate::soap::Version;
use crate::soap::addressing::WSA;
use crate::soap::package::{Attachments, Envelope, Packer, read_base64, write_base64};
use crate::soap::xml::{Element, Writer};

const NAMESPACE: &str = "urn:waystation:transfer:1";
const MESSAGE_URN: &str = "urn:waystation:message:";
const MAX_COMPRESSED_BYTES: usize = 8 * 1024;

pub fn write(transfer: &Transfer) -> Parts {
    let mut packer = Packer::new(Encoding::Binary);
    let envelope = Writer::document(|xml| {
        let envelope = Version::V12.envelope(xml);
        envelope.attribute("xmlns:wsa", WSA).attribute("xmlns", NAMESPACE).children(|xml| {
            xml.tag("s:Header").children(|xml| write_header(xml, transfer));
            xml.tag("s:Body").children(|xml| match &transfer.content {
                Content::Numbered { freight: Freight::Message(message), .. } => {
                    wrap(xml.tag("Payload"), &message.payload, &mut packer);
                }
                Content::Numbered { freight: Freight::Part { index, bytes, of }, .. } => {
                    xml.tag("Part")
                        .attribute("index", index)
                        .optional("parts", of.map(|it| it.parts))
                        .optional("bytes", of.map(|it| it.bytes))
                        .optional("reply", of.map(|it| it.is_reply).filter(|is_reply| *is_reply))
                        .children(|xml| {
                            wrap(
                                xml.tag("Payload"),
                                &Payload { body: bytes.clone(), ..Payload::default() },
                                &mut packer,
                            );
                        });
                }
                Content::Run { run, .. } => write_run(xml, run, &mut packer),
                Content::Numbered { freight: Freight::Void, .. } => xml.tag("Void").empty(),
                Content::Probe { token, ends, lost, .. } => xml
                    .tag("Probe")
                    .attribute("token", token)
                    .optional("lost", Some(lost).filter(|lost| **lost > 0))
                    .children(|xml| write_ends(xml, ends.as_ref())),
                Content::Acknowledgement(acknowledgement) => {
                    acknowledgement::write(xml, acknowledgement);
                }
            });
        });
    });
    let header = match transfer.compression {
        Compression::Zstd if is_compressible(&transfer.content) => {
            dictionary::compress(envelope, MAX_COMPRESSED_BYTES)
        }
        _ => envelope.into(),
    };
    Parts { form: Form::Plain, header, payload: packer.attachments.pop() }
}

fn is_compressible(content: &Content) -> bool {
    match content {
        // The size would show where one sender's text matches another's, or matches a credential.
        Content::Run { .. } => false,
        _ => content.messages().all(|message| message.header.http_headers.is_empty()),
    }
}

/// A transfer envelope as XML.
pub fn decompress(header: &Bytes) -> Result<Bytes, Invalid> {
    dictionary::decompress(header, MAX_COMPRESSED_BYTES)
}

fn write_header(xml: &mut Writer, transfer: &Transfer) {
    xml.tag("wsa:To").text(format_args!("{NODE_URN}{}", transfer.to));
    xml.tag("wsa:From")
        .children(|xml| xml.tag("wsa:Address").text(format_args!("{NODE_URN}{}", transfer.from)));
    xml.tag("wsa:Action").text(format_args!("{NAMESPACE}:{}", transfer.content.kind()));
    let stream = xml.tag("Stream").attribute("id", transfer.stream);
    let stream = stream.attribute("priority", transfer.priority);
    match &transfer.content {
        Content::Numbered { number, progress, .. }
        | Content::Run { first: number, progress, .. }
        | Content::Probe { through: number, progress, .. } => stream
            .attribute("number", number)
            .attribute("floor", progress.floor)
            .optional("afterStream", progress.after.map(|after| after.stream))
            .optional("afterNumber", progress.after.map(|after| after.number))
            .optional("confirmed", progress.confirmed.map(|it| it.through))
            .optional("epoch", Some(progress.epoch()).filter(|epoch| *epoch > 0))
            .optional("accounted", Some(progress.accounted).filter(|last| *last > 0))
            .optional("heard", progress.heard)
            .empty(),
        Content::Acknowledgement(_) => stream.empty(),
    }
    if let Some(words) = &transfer.capabilities {
        xml.tag("Capabilities").text(words);
    }
    if let Content::Numbered { freight: Freight::Message(message), .. } = &transfer.content {
        xml.tag("wsa:MessageID").text(format_args!("{MESSAGE_URN}{}", message.id));
        write_message(xml, &message.header);
    }
}

/// A member leaves out what the one before it has said. That shows only whether a sender repeats itself.
fn write_run(xml: &mut Writer, run: &Run, packer: &mut Packer) {
    xml.tag("Run").children(|xml| {
        let mut before: Option<&Message> = None;
        for Member { message, younger } in run.members() {
            let Message { id, header, payload } = message;
            let same_sender =
                before.replace(message).filter(|it| it.header.sender == header.sender);
            let has_same_media = same_sender.is_some_and(|Message { payload: before, .. }| {
                (&before.content_type, &before.soap_action)
                    == (&payload.content_type, &payload.soap_action)
            });
            let has_same_header = same_sender.is_some_and(|before| before.header == *header);
            let tag = xml
                .tag("Member")
                .attribute("id", id)
                .attribute("bytes", payload.body.len())
                .optional("younger", Some(younger.as_millis()).filter(|millis| *millis > 0));
            if has_same_header && has_same_media {
                tag.empty();
                continue;
            }
            tag.children(|xml| {
                if !has_same_header {
                    write_message(xml, header);
                }
                if !has_same_media {
                    xml.tag("Media")
                        .optional("contentType", payload.content_type.as_ref())
                        .optional("soapAction", payload.soap_action.as_ref())
                        .empty();
                }
            });
        }
        let bodies = Vec::from_iter(run.members().iter().map(|it| &it.message.payload.body[..]));
        let bodies = Payload { body: bodies.concat().into(), ..Payload::default() };
        wrap(xml.tag("Payload"), &bodies, packer);
    });
}

fn write_message(xml: &mut Writer, header: &Header) {
    if let Role::Reply { relates_to: id, .. } | Role::Notice(Notice { about: id, .. }) =
        &header.role
    {
        xml.tag("wsa:RelatesTo").text(format_args!("{MESSAGE_URN}{id}"));
    }
    xml.tag("Message")
        .attribute("sender", &header.sender)
        .attribute("to", &header.to)
        .attribute("lifetime", header.lifetime.as_millis())
        .optional("delay", Some(header.delay.as_millis()).filter(|delay| *delay > 0))
        .optional("key", Some(header.key.as_str()).filter(|key| !key.is_empty()))
        .children(|xml| {
            write_role(xml, header);
            if let Some(Seal { protection, algorithm }) = header.seal {
                xml.tag("Seal")
                    .attribute("protection", protection)
                    .attribute("algorithm", algorithm)
                    .empty();
            }
            if let Some(trail) = &header.trail {
                let also: Vec<_> = trail.also.iter().map(Name::as_str).collect();
                xml.tag("Trail")
                    .attribute("addressed", &trail.addressed)
                    .optional("forwarder", trail.forwarder.as_ref())
                    .optional("also", (!also.is_empty()).then(|| also.join(" ")))
                    .attribute("placed", trail.is_placed)
                    .attribute("mayMeet", trail.may_meet)
                    .empty();
            }
            if let Some(watch) = header.watch {
                xml.tag("Watch").attribute("earlierAge", watch.earlier_age.as_millis()).empty();
            }
            if let Some(id) = header.replaces {
                xml.tag("Replaces").attribute("id", id).empty();
            }
            if !header.feedback.is_empty() {
                xml.tag("Feedback")
                    .text(Vec::from_iter(header.feedback.iter().map(Feedback::as_str)).join(" "));
            }
            if let Some(why) = header.repeat {
                write_sending(xml.tag("Repeat"), header.sending).text(why);
            }
            write_labels(xml, header);
        });
}

/// A message's seal covers these too.
pub fn write_labels(xml: &mut Writer, header: &Header) {
    if let Some(Packing { bytes, compression, chunks, digest }) = header.packing.as_deref() {
        let tag = xml
            .tag("Packing")
            .attribute("bytes", bytes)
            .attribute("compression", compression)
            .attribute("parts", chunks.parts);
        tag.children(|xml| {
            if let Some(digest) = digest {
                write_base64(xml, digest);
            }
        });
    }
    for (name, value) in &header.properties {
        xml.tag("Property").attribute("name", name).attribute("value", value).empty();
    }
    for (name, value) in &header.http_headers {
        xml.tag("HttpHeader").attribute("name", name).attribute("value", value).empty();
    }
}

fn write_role(xml: &mut Writer, header: &Header) {
    match &header.role {
        Role::OneWay => {}
        Role::Mirror { previous } => xml.tag("Mirror").optional("previous", *previous).empty(),
        Role::Request { reply_to, certificate } => {
            let request = xml.tag("Request").attribute("replyTo", reply_to);
            request.optional("overlap", header.overlap).children(|xml| {
                if let Some(der) = certificate {
                    xml.tag("Certificate").children(|xml| write_base64(xml, der));
                }
            });
        }
        Role::Reply { status, kind, .. } => {
            xml.tag("Reply").attribute("status", status).attribute("kind", kind).empty();
        }
        Role::Notice(notice) => notice::write(xml, notice),
    }
}

pub fn read(parts: Parts) -> Result<Transfer, Refusal> {
    let header = decompress(&parts.header)?;
    let is_compressed = dictionary::frame_length(&parts.header).is_some();
    let text =
        str::from_utf8(&header).map_err(|_| Invalid::new("the transfer header is not UTF-8"))?;
    let root = Element::parse(text)?;
    let mut envelope = Envelope::new(&root, Attachments::numbered(parts.payload))?;
    let header = envelope.header()?;
    let body = envelope.content()?;
    let stream = header.require(NAMESPACE, "Stream")?;
    let numbered = |freight| -> Result<Content, Invalid> {
        let number = number(stream, "number")?;
        Ok(Content::Numbered { number, progress: read_progress(stream)?, freight })
    };
    let content = match body.name {
        "Payload" => numbered(Freight::Message(Box::new(Message {
            id: urn_value(header.require(WSA, "MessageID")?, MESSAGE_URN)?,
            header: read_message(header, stream)?,
            payload: unwrap(body, &mut envelope.attachments)?,
        })))?,
        "Part" => {
            let bytes =
                unwrap(body.require(NAMESPACE, "Payload")?, &mut envelope.attachments)?.body;
            let is_reply = body.optional("reply")?.unwrap_or(false);
            let of = body
                .optional("parts")?
                .map(|parts| number(body, "bytes").map(|bytes| Whole { parts, bytes, is_reply }))
                .transpose()?;
            numbered(Freight::Part { index: body.required("index")?, bytes, of })?
        }
        "Run" if is_compressed => return Err(Invalid::new("a Run is never compressed").into()),
        "Run" => Content::Run {
            first: number(stream, "number")?,
            progress: read_progress(stream)?,
            run: read_run(body, stream, &mut envelope.attachments)?,
        },
        "Void" => numbered(Freight::Void)?,
        "Probe" => Content::Probe {
            through: number(stream, "number")?,
            token: body.required("token")?,
            progress: read_progress(stream)?,
            ends: read_ends(body)?,
            lost: body.optional("lost")?.unwrap_or(0),
        },
        "Acknowledgement" => Content::Acknowledgement(acknowledgement::read(body)?),
        other => return Err(Invalid::new(format!("<{other}> is not a transfer")).into()),
    };
    Ok(Transfer {
        from: urn_value(header.require(WSA, "From")?.require(WSA, "Address")?, NODE_URN)?,
        to: urn_value(header.require(WSA, "To")?, NODE_URN)?,
        stream: stream.required("id")?,
        priority: stream.required("priority")?,
        capabilities: capabilities(header, NAMESPACE),
        content,
        compression: Compression::None,
    })
}

fn read_run(
    element: &Element,
    stream: &Element,
    attachments: &mut Attachments,
) -> Result<Run, Invalid> {
    let mut bodies = unwrap(element.require(NAMESPACE, "Payload")?, attachments)?.body;
    let mut run = Run::default();
    for member in element.all(NAMESPACE, "Member") {
        let before = run.members().last().map(|before| &before.message);
        let header = match before.filter(|_| member.find(NAMESPACE, "Message").is_none()) {
            Some(before) => before.header.clone(),
            None => read_message(member, stream)?,
        };
        let (content_type, soap_action) =
            match before.filter(|_| member.find(NAMESPACE, "Media").is_none()) {
                Some(Message { payload, .. }) => {
                    (payload.content_type.clone(), payload.soap_action.clone())
                }
                None => {
                    let media = member.require(NAMESPACE, "Media")?;
                    (header_value(media, "contentType")?, header_value(media, "soapAction")?)
                }
            };
        let bytes = member.required("bytes")?;
        if bytes > bodies.len() {
            return Err(Invalid::new("a Run has fewer bytes than its members"));
        }
        let payload = Payload { content_type, soap_action, body: bodies.split_to(bytes) };
        let message = Message { id: member.required("id")?, header, payload };
        if !run.has_room_for(&message) {
            return Err(Invalid::new(
                "a Run is over its limits, or has a message that must go alone",
            ));
        }
        run.push(Member { message, younger: millis(member, "younger")? });
    }
    if bodies.is_empty() {
        Ok(run)
    } else {
        Err(Invalid::new("a Run has more bytes than its members"))
    }
}

fn read_progress(stream: &Element) -> Result<StreamProgress, Invalid> {
    let after = match stream.optional("afterStream")? {
        Some(earlier) => Some(Position { stream: earlier, number: number(stream, "afterNumber")? }),
        None => None,
    };
    let confirmed = stream.attribute("confirmed").map(|_| {
        Ok::<_, Invalid>(Confirmed {
            through: number(stream, "confirmed")?,
            epoch: stream.optional("epoch")?.unwrap_or(0),
        })
    });
    Ok(StreamProgress {
        floor: number(stream, "floor")?,
        after,
        confirmed: confirmed.transpose()?,
        accounted: stream.optional("accounted")?.unwrap_or(0),
        heard: stream.optional("heard")?,
    })
}

fn read_message(header: &Element, stream: &Element) -> Result<Box<Header>, Invalid> {
    let message = header.require(NAMESPACE, "Message")?;
    let relates_to = || urn_value(header.require(WSA, "RelatesTo")?, MESSAGE_URN);
    let lifetime = millis(message, "lifetime")?;
    let mut read = Header {
        priority: stream.required("priority")?,
        delay: millis(message, "delay")?,
        key: HeaderKey::from_wire(message.optional("key")?.unwrap_or_default()),
        ..Header::new(message.required("sender")?, message.required("to")?, Role::OneWay, lifetime)
    };
    for child in message.children().filter(|child| child.namespace == NAMESPACE) {
        match child.name {
            "Request" => {
                let certificate =
                    child.find(NAMESPACE, "Certificate").map(read_base64).transpose()?;
                read.role = Role::Request { reply_to: child.required("replyTo")?, certificate };
                read.overlap = child.optional("overlap")?;
            }
            "Trail" => {
                let also = child.attribute("also").unwrap_or("").split_ascii_whitespace();
                read.trail = Some(Box::new(Trail {
                    diverted_from: None,
                    addressed: child.required("addressed")?,
                    forwarder: Some(child.required("forwarder")?),
                    also: also.map(str::parse).collect::<Result<_, _>>()?,
                    is_placed: child.required("placed")?,
                    may_meet: child.required("mayMeet")?,
                }));
            }
            "Seal" => {
                read.seal = Some(Seal {
                    protection: child.required("protection")?,
                    algorithm: child.required("algorithm")?,
                });
            }
            "Reply" => {
                let status = child.required("status")?;
                let kind = child.required("kind")?;
                read.role = Role::Reply { relates_to: relates_to()?, status, kind };
            }
            "Mirror" => read.role = Role::Mirror { previous: child.optional("previous")? },
            "Packing" => {
                read.packing = Some(Box::new(Packing {
                    bytes: number(child, "bytes")?,
                    compression: child.required("compression")?,
                    chunks: Chunks { parts: child.required("parts")?, ..Chunks::default() },
                    digest: read_base64(child)?.try_into().ok(),
                }));
            }
            "Watch" => read.watch = Some(Watch { earlier_age: millis(child, "earlierAge")? }),
            // A later release may ask for more.
            "Feedback" => {
                read.feedback = child
                    .text()
                    .split_ascii_whitespace()
                    .filter_map(|word| word.parse().ok())
                    .collect()
            }
            "Repeat" => (read.repeat, read.sending) = (child.value().ok(), sending(child)?),
            "Replaces" => read.replaces = Some(child.required("id")?),
            "Property" => {
                read.properties.insert(child.required("name")?, child.required("value")?);
            }
            "HttpHeader" => {
                let value = header_value(child, "value")?.unwrap_or_default();
                read.http_headers.push((child.required("name")?, value));
            }
            _ => {
                if let Some(news) = notice::read(child)? {
                    read.role = Role::Notice(Notice {
                        about: relates_to()?,
                        at: child.required("at")?,
                        news,
                    });
                }
            }
        }
    }
    Ok(read.into())
}
