//! The store-and-forward envelope, which lives for one hop.

use std::time::Duration;

use bytes::Bytes;
use uuid::Uuid;

use super::{
    NODE_URN, bulletin, capabilities, compact, millis, number, transfer, unwrap, urn_value, wrap,
};
use crate::model::{
    Batch, Encoding, Form, Invalid, Item, Label, Lane, LinkState, NodeName, Parts, Payload,
    Receipt, Refusal, Sharing, Token,
};
use crate::soap::Version;
use crate::soap::addressing::WSA;
use crate::soap::package::{Attachments, Envelope, Packer};
use crate::soap::xml::{Element, Tag, Writer};
use crate::topology::HostPort;

const NAMESPACE: &str = "urn:waystation:forward:1";
const MAX_KEY_ENVELOPE_BYTES: usize = 64 * 1024;
/// The most messages that the runs of one batch may have. A node does some work for each, and sends about half
/// as many at most.
const MAX_RUN_MEMBERS: usize = 16_000;
/// Up to here base64 is about as short as a MIME part with its headers, and quicker to read.
const MAX_INLINE_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hop {
    pub from: NodeName,
    pub to: NodeName,
    /// Which process of `from` this is, if it says.
    pub instance: Option<Instance>,
    pub lane: Lane,
    pub operation: Operation,
}

/// Tells one running process of a node from all others. It is the start of each `wsa:MessageID`, in a
/// UUID of version 8, and so costs a link no byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instance([u8; 6]);

impl Instance {
    pub fn random() -> Self {
        Self::at_the_start_of(Uuid::new_v4())
    }

    fn at_the_start_of(uuid: Uuid) -> Self {
        Self(std::array::from_fn(|index| uuid.as_bytes()[index]))
    }

    fn message_id(self) -> Uuid {
        let mut bytes = Uuid::new_v4().into_bytes();
        bytes[..self.0.len()].copy_from_slice(&self.0);
        uuid::Builder::from_custom_bytes(bytes).into_uuid()
    }

    fn read(header: &Element) -> Option<Self> {
        let uuid = Uuid::try_parse(header.find(WSA, "MessageID")?.text()).ok()?;
        (uuid.get_version() == Some(uuid::Version::Custom)).then(|| Self::at_the_start_of(uuid))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation {
    Forward(Batch<Parts>),
    ForwardResponse(Receipt),
    /// The receipt is for the batch that the last `Collect` brought.
    Collect {
        wait: Duration,
        /// How long it may go on waiting, if it sends a heartbeat after each `wait`.
        linger: Option<Duration>,
        receipt: Option<Receipt>,
        /// The answerer's generation at the last `Share`.
        shared: Option<Token>,
        /// A caller's first one says where it listens, by which an operator can tell two machines apart.
        listen: Option<HostPort>,
    },
    CollectResponse(Batch<Parts>),
    /// Answers a `Collect` whose generation has passed. That one is to come again after a `Share`.
    ShareFirst,
    Share(Sharing),
    ShareResponse(Sharing),
    /// A piece of a `Forward` that a proxy will not pass whole. The last piece is answered as the `Forward`
    /// would be.
    Piece {
        offset: u64,
        total: u64,
        bytes: Payload,
    },
    PieceResponse,
}

impl Operation {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Forward(_) => "Forward",
            Self::ForwardResponse(_) => "ForwardResponse",
            Self::Collect { .. } => "Collect",
            Self::CollectResponse(_) => "CollectResponse",
            Self::Piece { .. } => "Piece",
            Self::PieceResponse => "PieceResponse",
            Self::ShareFirst => "ShareFirst",
            Self::Share(_) => "Share",
            Self::ShareResponse(_) => "ShareResponse",
        }
    }
}

impl Hop {
    pub fn write(&self, encoding: Encoding) -> Payload {
        let mut packer = Packer::new(encoding);
        let envelope = self.write_envelope(&mut packer, MAX_INLINE_BYTES);
        packer.finish(Version::V12, envelope)
    }

    /// Writes the compact form, which is only for a neighbour that has said that it reads it.
    pub fn write_compact(&self) -> Payload {
        let mut packer = Packer::new(Encoding::Binary);
        // Nothing of a user's is inline, where it would be compressed with another's.
        compact::write(self.write_envelope(&mut packer, 0), packer)
    }

    fn write_envelope(&self, packer: &mut Packer, inline_bytes: usize) -> String {
        Writer::document(|xml| {
            let envelope = Version::V12.envelope(xml);
            envelope.attribute("xmlns:wsa", WSA).attribute("xmlns", NAMESPACE).children(|xml| {
                xml.tag("s:Header").children(|xml| self.write_header(xml));
                xml.tag("s:Body").children(|xml| self.write_operation(xml, packer, inline_bytes));
            });
        })
    }

    fn write_header(&self, xml: &mut Writer) {
        xml.tag("wsa:To").text(format_args!("{NODE_URN}{}", self.to));
        xml.tag("wsa:From")
            .children(|xml| xml.tag("wsa:Address").text(format_args!("{NODE_URN}{}", self.from)));
        xml.tag("wsa:Action").text(format_args!("{NAMESPACE}:{}", self.operation.name()));
        xml.tag("wsa:MessageID")
            .text(self.instance.map_or_else(Uuid::new_v4, Instance::message_id).urn());
        if !self.lane.is_main() {
            xml.tag("Lane").text(self.lane);
        }
        if let Operation::Forward(batch) | Operation::CollectResponse(batch) = &self.operation {
            if let Some(words) = &batch.capabilities {
                xml.tag("Capabilities").text(words);
            }
            for state in &batch.link_states {
                xml.tag("LinkState")
                    .attribute("reporter", &state.reporter)
                    .attribute("neighbour", &state.neighbour)
                    .attribute("version", state.version)
                    .attribute("status", state.status)
                    .empty();
            }
        }
    }

    fn write_operation(&self, xml: &mut Writer, packer: &mut Packer, inline_bytes: usize) {
        let tag = xml.tag(self.operation.name());
        match &self.operation {
            Operation::Forward(batch) | Operation::CollectResponse(batch) => {
                tag.attribute("batch", batch.id).children(|xml| {
                    let mut key_envelope = None;
                    batch.items.iter().for_each(|item| {
                        write_item(xml, item, &mut key_envelope, packer, inline_bytes)
                    });
                });
            }
            Operation::Piece { offset, total, bytes } => tag
                .attribute("offset", offset)
                .attribute("total", total)
                .children(|xml| wrap(xml.tag("Payload"), bytes, packer)),
            Operation::PieceResponse | Operation::ShareFirst => tag.empty(),
            Operation::Share(sharing) | Operation::ShareResponse(sharing) => {
                bulletin::write(tag, sharing)
            }
            Operation::ForwardResponse(receipt) => tag.children(|xml| write_receipt(xml, receipt)),
            Operation::Collect { wait, linger, receipt, shared, listen } => tag
                .attribute("wait", wait.as_millis())
                .optional("linger", linger.map(|linger| linger.as_millis()))
                .optional("shared", *shared)
                .optional("listen", listen.as_ref())
                .children(|xml| {
                    if let Some(receipt) = receipt {
                        write_receipt(xml, receipt);
                    }
                }),
        }
    }

    pub fn read(payload: &Payload) -> Result<Self, Refusal> {
        let read = |mut envelope: Envelope| {
            let header = envelope.header()?;
            let body = envelope.content()?;
            let mut batch = || read_batch(header, body, &mut envelope.attachments);
            let operation = match (&*body.namespace, body.name) {
                (NAMESPACE, "Forward") => Operation::Forward(batch()?),
                (NAMESPACE, "CollectResponse") => Operation::CollectResponse(batch()?),
                (NAMESPACE, "ForwardResponse") => {
                    Operation::ForwardResponse(read_receipt(body.require(NAMESPACE, "Receipt")?)?)
                }
                (NAMESPACE, "Piece") => Operation::Piece {
                    offset: number(body, "offset")?,
                    total: number(body, "total")?,
                    bytes: unwrap(body.require(NAMESPACE, "Payload")?, &mut envelope.attachments)?,
                },
                (NAMESPACE, "PieceResponse") => Operation::PieceResponse,
                (NAMESPACE, "ShareFirst") => Operation::ShareFirst,
                (NAMESPACE, "Share") => Operation::Share(bulletin::read(body)?),
                (NAMESPACE, "ShareResponse") => Operation::ShareResponse(bulletin::read(body)?),
                (NAMESPACE, "Collect") => Operation::Collect {
                    wait: millis(body, "wait")?,
                    linger: Some(millis(body, "linger")?).filter(|linger| !linger.is_zero()),
                    shared: body.optional("shared")?,
                    listen: body.optional("listen")?,
                    receipt: body.find(NAMESPACE, "Receipt").map(read_receipt).transpose()?,
                },
                (namespace, name) => {
                    let cause = format!("{{{namespace}}}{name} is no operation of {NAMESPACE}");
                    return Err(Invalid::new(cause).into());
                }
            };
            Ok(Self {
                from: urn_value(header.require(WSA, "From")?.require(WSA, "Address")?, NODE_URN)?,
                to: urn_value(header.require(WSA, "To")?, NODE_URN)?,
                instance: Instance::read(header),
                lane: header.find(NAMESPACE, "Lane").map_or(Ok(Lane::MAIN), Element::value)?,
                operation,
            })
        };
        match compact::is_compact(payload) {
            true => compact::read(&payload.body, read),
            false => Envelope::read(payload, read),
        }
    }
}

/// Writes one item. `key_envelope` is that of the last sealed item, which this one need not repeat.
fn write_item<'a>(
    xml: &mut Writer,
    Item { label, cargo }: &'a Item<Parts>,
    key_envelope: &mut Option<&'a Bytes>,
    packer: &mut Packer,
    inline_bytes: usize,
) {
    let is_sealed = cargo.form != Form::Plain;
    // The text encoding is for those who want to read what passes.
    let readable = (!is_sealed && packer.encoding == Encoding::Text)
        .then(|| transfer::decompress(&cargo.header).ok());
    let header = readable.flatten().unwrap_or_else(|| cargo.header.clone());
    let path: Vec<_> = label.path.iter().map(NodeName::as_str).collect();
    let mut part = |tag: Tag, content_type: &str, body: &Bytes| {
        let part = Payload {
            content_type: Some(content_type.to_owned()),
            soap_action: None,
            body: body.clone(),
        };
        match body.len() <= inline_bytes {
            true => wrap(tag, &part, &mut Packer::new(Encoding::Text)),
            false => wrap(tag, &part, packer),
        }
    };
    xml.tag("Item")
        .attribute("kind", label.kind)
        .attribute("origin", &label.origin)
        .attribute("destination", &label.destination)
        .attribute("stream", label.stream)
        .attribute("number", label.number)
        .optional("earlier", Some(label.earlier).filter(|earlier| *earlier > 0))
        .optional("uncounted", Some(label.uncounted).filter(|uncounted| *uncounted > 0))
        .attribute("priority", label.priority)
        .attribute("age", label.age.as_millis())
        .attribute("lifetime", label.lifetime.as_millis())
        .optional("path", (!path.is_empty()).then(|| path.join(" ")))
        .optional("form", is_sealed.then_some(cargo.form))
        .children(|xml| {
            if !is_sealed || key_envelope.replace(&cargo.header) != Some(&cargo.header) {
                part(xml.tag("Transfer"), Version::V12.media_type(), &header);
            }
            if let Some(payload) = &cargo.payload {
                part(xml.tag("Payload"), "application/octet-stream", payload);
            }
        });
}

fn write_receipt(xml: &mut Writer, receipt: &Receipt) {
    xml.tag("Receipt").attribute("batch", receipt.batch).children(|xml| {
        for (index, cause) in &receipt.declined {
            xml.tag("Declined").attribute("item", index).attribute("cause", cause).empty();
        }
    });
}

fn read_batch(
    header: &Element,
    body: &Element,
    attachments: &mut Attachments,
) -> Result<Batch<Parts>, Invalid> {
    let read_state = |state: &Element| {
        Ok(LinkState {
            reporter: state.required("reporter")?,
            neighbour: state.required("neighbour")?,
            version: number(state, "version")?,
            status: state.required("status")?,
        })
    };
    let mut key_envelope = None;
    let items =
        body.all(NAMESPACE, "Item").map(|item| read_item(item, &mut key_envelope, attachments));
    let items: Vec<_> = items.collect::<Result<_, _>>()?;
    if items.iter().map(|item| usize::from(item.label.earlier)).sum::<usize>() > MAX_RUN_MEMBERS {
        return Err(Invalid::new(format!("a batch's runs have over {MAX_RUN_MEMBERS} messages")));
    }
    Ok(Batch {
        capabilities: capabilities(header, NAMESPACE),
        id: body.required("batch")?,
        items,
        link_states: header
            .all(NAMESPACE, "LinkState")
            .map(read_state)
            .collect::<Result<_, Invalid>>()?,
    })
}

fn read_item(
    item: &Element,
    key_envelope: &mut Option<Bytes>,
    attachments: &mut Attachments,
) -> Result<Item<Parts>, Invalid> {
    let path = item.attribute("path").unwrap_or("").split_ascii_whitespace();
    let label = Label {
        kind: item.required("kind")?,
        origin: item.required("origin")?,
        destination: item.required("destination")?,
        stream: item.required("stream")?,
        number: number(item, "number")?,
        earlier: item.optional("earlier")?.unwrap_or(0),
        uncounted: item.optional("uncounted")?.unwrap_or(0),
        priority: item.required("priority")?,
        age: millis(item, "age")?,
        lifetime: millis(item, "lifetime")?,
        path: path.map(str::parse).collect::<Result<_, _>>()?,
    };
    let mut bytes = |part| unwrap(part, attachments).map(|part| part.body);
    let form = item.optional("form")?.unwrap_or_default();
    let header = match (form, item.find(NAMESPACE, "Transfer").map(&mut bytes).transpose()?) {
        (Form::Plain, header) => header,
        (_, None) => key_envelope.clone(),
        (_, Some(new)) if new.len() > MAX_KEY_ENVELOPE_BYTES => {
            return Err(Invalid::new(format!(
                "a key envelope is over the limit of {MAX_KEY_ENVELOPE_BYTES} bytes"
            )));
        }
        (_, Some(new)) => Some(key_envelope.insert(new).clone()),
    };
    let header = header.ok_or_else(|| Invalid::new("an Item has no Transfer"))?;
    let payload = item.find(NAMESPACE, "Payload").map(bytes).transpose()?;
    Ok(Item { label, cargo: Parts { form, header, payload } })
}

fn read_receipt(receipt: &Element) -> Result<Receipt, Invalid> {
    let declined = receipt
        .all(NAMESPACE, "Declined")
        .map(|declined| Ok((declined.required("item")?, declined.required("cause")?)))
        .collect::<Result<_, Invalid>>()?;
    Ok(Receipt { batch: receipt.required("batch")?, declined })
}
