//! Streams a snapshot of the store.

use futures_util::StreamExt;

use super::Admin;
use crate::model::Refusal;
use crate::net::Body;
use crate::platform::disk;
use crate::service::PAGE_BYTES;

pub async fn backup(admin: &Admin) -> Result<Body, Refusal> {
    let snapshot = admin.node.snapshot().await?;
    let length = snapshot.bytes;
    let pages = (0..length).step_by(PAGE_BYTES).map(move |offset| {
        let mut page = vec![0; PAGE_BYTES.min((length - offset) as usize)];
        disk::read_at(&snapshot.file, &mut page, offset).map(|()| page.into())
    });
    Ok(Body::Streaming(futures_util::stream::iter(pages).boxed(), Some(length)))
}
