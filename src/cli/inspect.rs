//! `waystation inspect`: any of our envelopes, unwrapped layer by layer.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;

use super::say;
use crate::envelope::hop::{Hop, Operation};
use crate::envelope::{compact, transfer, unwrap};
use crate::model::{Address, Encoding, Form, Item, Message, NodeName, Parts, Payload};
use crate::recording::Capture;
use crate::security::codec::Codec;
use crate::security::{Keyring, NodeFolder};
use crate::soap::outline::{outline, outline_element};
use crate::soap::package::{Attachments, Envelope};
use crate::soap::xml::Element;
use crate::topology::Topology;

/// An application's envelope can itself be one of ours, but not without end.
const MAX_LAYERS: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// An envelope, or an .http capture of one
    file: PathBuf,
    /// The folder that `waystation keys` made, or the destination node's own
    #[arg(long, value_name = "DIR", requires = "topology")]
    keys: Option<PathBuf>,
    /// The topology that the keys belong to
    #[arg(long, value_name = "FILE", requires = "keys")]
    topology: Option<PathBuf>,
}

pub fn execute(Arguments { file, keys, topology }: Arguments) -> anyhow::Result<()> {
    let topology = topology.as_deref().map(Topology::load).transpose()?;
    let mut payload = Capture::read(&file)?.payload;
    if compact::is_compact(&payload) {
        payload = Hop::read(&payload)?.write(Encoding::Binary);
    }
    crate::soap::inspect::inspect(&payload)
        .map_err(|unreadable| unreadable.refusal)
        .with_context(|| file.display().to_string())?;
    Inspector { keys: keys.zip(topology.map(Arc::new)) }.envelope(&payload, 0)
}

struct Inspector {
    keys: Option<(PathBuf, Arc<Topology>)>,
}

fn print(depth: usize, title: &str, lines: &str) -> anyhow::Result<()> {
    let indent = "    ".repeat(depth);
    say!("{indent}== {title}");
    lines.lines().try_for_each(|line| Ok(say!("{indent}{}", super::printable(line))))
}

fn is_wrapping(element: &Element) -> bool {
    element.namespace.starts_with("urn:waystation:")
        && (element.attribute("encoding").is_some() || element.name == "payload")
}

fn abridged(root: &Element) -> String {
    let is_bulk = |element: &Element| {
        matches!(
            element.name,
            "CipherValue" | "BinarySecurityToken" | "SignatureValue" | "Certificate"
        )
    };
    outline_element(root, &|element| {
        (is_wrapping(element) || is_bulk(element)).then(|| "...".into())
    })
}

fn wrapped_in(element: &Element, attachments: &mut Attachments, found: &mut Vec<Payload>) {
    if is_wrapping(element) {
        found.extend(unwrap(element, attachments).ok());
    }
    element.children().for_each(|child| wrapped_in(child, attachments, found));
}

impl Inspector {
    fn envelope(&self, payload: &Payload, depth: usize) -> anyhow::Result<()> {
        let ours = Envelope::read(payload, |mut envelope| {
            let kind = match envelope.content()?.namespace.split(':').collect::<Vec<_>>()[..] {
                ["urn", "waystation", "forward", _] => "store-and-forward".to_owned(),
                ["urn", "waystation", kind, _] => kind.to_owned(),
                _ => return Ok(None),
            };
            let mut inner = Vec::new();
            wrapped_in(envelope.root, &mut envelope.attachments, &mut inner);
            Ok(Some((kind, abridged(envelope.root), inner)))
        });
        let Some((kind, lines, inner)) = ours.ok().flatten().filter(|_| depth < MAX_LAYERS) else {
            let media = payload.content_type.as_deref().unwrap_or("no media type");
            return print(
                depth,
                &format!("application envelope, {} bytes, {media}", payload.body.len()),
                &outline(payload),
            );
        };
        print(depth, &format!("{kind} envelope"), &lines)?;
        match Hop::read(payload).map(|hop| hop.operation) {
            Ok(Operation::Forward(batch) | Operation::CollectResponse(batch)) => {
                batch.items.iter().try_for_each(|item| self.item(item, depth + 1))
            }
            _ => inner.iter().try_for_each(|payload| self.envelope(payload, depth + 1)),
        }
    }

    fn keyring(&self, node: &NodeName) -> anyhow::Result<Option<Keyring>> {
        let load = |(folder, topology): &(PathBuf, Arc<Topology>)| {
            let own = Some(folder.join(node.as_str()))
                .filter(|own| own.is_dir())
                .unwrap_or_else(|| folder.clone());
            Keyring::load(&NodeFolder(own), node, topology)
        };
        self.keys.as_ref().map(load).transpose()
    }

    fn item(&self, item: &Item<Parts>, depth: usize) -> anyhow::Result<()> {
        let text = |header| {
            anyhow::Ok(abridged(&Element::parse(str::from_utf8(&transfer::decompress(header)?)?)?))
        };
        if item.cargo.form == Form::Abridged {
            let title = "sealed transfer, whose cover came earlier on the link";
            return print(
                depth,
                title,
                "To open every transfer, capture a link with encoding = \"text\".",
            );
        }
        let me = &item.label.destination;
        let is_sealed = item.cargo.form == Form::Sealed;
        let keys = if is_sealed { self.keyring(me)? } else { None };
        if is_sealed && keys.is_none() {
            return print(
                depth,
                &format!("cover of a transfer that is sealed for `{me}`; --keys opens it"),
                &text(&item.cargo.header)?,
            );
        }
        let opened = Codec { me, keys: keys.as_ref() }
            .unseal(item, &mut None)
            .context("a transfer does not verify")?;
        match is_sealed {
            true => print(
                depth,
                &format!("transfer envelope, verified as `{}`'s and decrypted", opened.from),
                &text(&transfer::write(&opened).header)?,
            )?,
            false => print(depth, "transfer envelope", &text(&item.cargo.header)?)?,
        }
        let mut messages = opened.content.messages();
        messages.try_for_each(|message| self.message(message.clone(), keys.as_ref(), depth))
    }

    fn message(
        &self,
        message: Message,
        keys: Option<&Keyring>,
        depth: usize,
    ) -> anyhow::Result<()> {
        let Message { header, mut payload, .. } = message;
        if let Some((seal, (keys, (_, topology)))) = header.seal.zip(keys.zip(self.keys.as_ref())) {
            let me = &header.to.node;
            let readers =
                Vec::from_iter(topology.node(me)?.apps.keys().map(|name| Address::new(name, me)));
            let lines = Envelope::read(&payload, |envelope| Ok(abridged(envelope.root)))?;
            payload = keys
                .open(&header, seal, &payload, &readers, Duration::MAX)
                .context("a sealed message does not verify")?;
            print(
                depth + 1,
                &format!("sealed message from {}, opened: {seal}", header.sender),
                &lines,
            )?;
        }
        if let Some(packing) = &header.packing {
            payload.body = crate::security::Unpacker::new(&header, **packing, payload.body)?.1;
        }
        if payload.body.is_empty() { Ok(()) } else { self.envelope(&payload, depth + 1) }
    }
}
