//! Exports and imports the bundles of an offline link.

use std::io::{Seek, Write};
use std::path::Path;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{Line, Peers};
use crate::envelope::bundle::{BundleReader, BundleWriter, Contents};
use crate::envelope::hop::{Hop, Operation};
use crate::model::{Encoding, Invalid, Lane, NodeName, Payload, Refusal, Sharing};
use crate::net::Body;
use crate::net::body::Inbound;
use crate::service::PAGE_BYTES;
use crate::soap::Version;

#[derive(Serialize, Deserialize)]
pub struct Imported {
    pub from: NodeName,
    pub items: usize,
    pub declined: usize,
}

fn check_link(peers: &Peers, neighbour: &NodeName) -> Result<(), Refusal> {
    if !peers.service.topology().link(&peers.service.me, neighbour).is_some_and(|link| link.offline)
    {
        return Err(Refusal::Forbidden(format!(
            "`{}` has no offline link with `{neighbour}`",
            peers.service.me
        )));
    }
    Ok(())
}

/// Streams a bundle for a neighbour. The bundle ends with the first page that takes it past `max_bytes`.
pub async fn export(peers: &Arc<Peers>, to: NodeName, max_bytes: u64) -> Result<Body, Refusal> {
    check_link(peers, &to)?;
    let mut writer = BundleWriter::default();
    let receipts = peers.links.begin_export(to.clone()).await?;
    let from = peers.service.me.clone();
    let bulletins = peers.service.config().keys().ok().map(|keys| {
        let bulletins = keys.directory().bulletins().map(|(_, it)| it.clone()).collect();
        let hop = Hop {
            instance: None,
            lane: Lane::MAIN,
            from: from.clone(),
            to: to.clone(),
            operation: Operation::Share(Sharing { bulletins, ..Sharing::default() }),
        };
        String::from_utf8_lossy(&hop.write(Encoding::Text).body).into_owned()
    });
    let first = writer.begin(&Contents { from, to: to.clone(), receipts, bulletins });
    let pages =
        stream::try_unfold(Some((peers.clone(), to, writer, max_bytes)), |state| async move {
            let Some((peers, to, mut writer, room)) = state else {
                return Ok::<_, Refusal>(None);
            };
            let config = peers.service.config();
            let batch = if room > 0 { peers.links.export_page(to.clone()).await? } else { None };
            let Some(batch) = batch else {
                return Ok(Some((
                    writer.end(|digest| {
                        config.keys().ok().map(|keys| keys.sign_as_node(digest)).transpose()
                    })?,
                    None,
                )));
            };
            let hop = Hop {
                instance: None,
                lane: Lane::MAIN,
                from: peers.service.me.clone(),
                to: to.clone(),
                operation: Operation::Forward(config.codec().encode(batch)),
            };
            let page = writer.page(&hop.write(Encoding::Binary));
            let room = room.saturating_sub(page.len() as u64);
            Ok(Some((page, Some((peers, to, writer, room)))))
        });
    Ok(Body::Streaming(
        stream::iter([Ok(first)]).chain(pages.map_err(std::io::Error::other)).boxed(),
        None,
    ))
}

/// The whole file is held in `scratch` and verified, before any of it is taken in.
pub async fn import(peers: &Peers, body: Inbound, scratch: &Path) -> Result<Imported, Refusal> {
    let unusable = |error: std::io::Error| {
        Refusal::Unavailable(format!("cannot hold the bundle in the data folder: {error}"))
    };
    let mut file = tempfile::tempfile_in(scratch).map_err(unusable)?;
    let mut upload = peers.budget.reader(body, u64::MAX).await?;
    while let Some(page) = Some(upload.take(PAGE_BYTES).await?).filter(|page| !page.is_empty()) {
        file.write_all(&page).map_err(unusable)?;
    }
    file.rewind().map_err(unusable)?;
    let check = move || {
        let (reader, contents) = BundleReader::open(&file)?;
        let seal = reader.check()?;
        Ok::<_, Refusal>((file, contents, seal))
    };
    let (mut file, Contents { from, to, receipts, bulletins }, seal) =
        tokio::task::spawn_blocking(check).await.map_err(|error| unusable(error.into()))??;
    if to != peers.service.me {
        return Err(Refusal::Forbidden(format!(
            "the bundle is for `{to}`, and this is `{}`",
            peers.service.me
        )));
    }
    check_link(peers, &from)?;
    // They prove themselves, and may bring the issuer of the certificate that has signed the bundle.
    if let Some(bulletins) = bulletins {
        let envelope = Payload {
            content_type: Some(Version::V12.media_type().into()),
            soap_action: None,
            body: bulletins.into(),
        };
        if let Operation::Share(sharing) = Hop::read(&envelope)?.operation {
            peers.service.learn(sharing.bulletins).await?;
        }
    }
    match (peers.service.config().keys(), seal.signature) {
        (Ok(keys), Some((certificate, signature))) => {
            keys.verify_node(&from, &seal.digest, certificate, signature)?
        }
        (Ok(_), None) => return Err(Refusal::Forbidden("the bundle is not signed".into())),
        (Err(_), Some(_)) => {
            return Err(Refusal::Forbidden(
                "the bundle is signed, and this node has no keys".into(),
            ));
        }
        (Err(_), None) => {}
    }
    file.rewind().map_err(unusable)?;
    let (mut reader, _) = BundleReader::open(&file)?;
    let mut imported = Imported { from: from.clone(), items: 0, declined: 0 };
    peers.links.import_receipts(from.clone(), receipts).await?;
    while let Some(page) = reader.page()? {
        let Operation::Forward(batch) = Hop::read(&page)?.operation else {
            return Err(Invalid::new("a page is no Forward").into());
        };
        imported.items += batch.items.len();
        let batch = peers.decode(&Line::main(&from), batch)?;
        imported.declined += peers.links.import_page(from.clone(), batch).await?;
    }
    Ok(imported)
}
