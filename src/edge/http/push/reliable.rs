//! The WS-ReliableMessaging target: each POST goes inside a sequence, which has the last word on it.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::request::Request;
use super::target::{Choice, HttpTarget};
use crate::edge::http::HttpEdge;
use crate::edge::wsrm::{NumberedPush, Peer};
use crate::model::{Address, RmVersion};
use crate::peer::QueryError;
use crate::service::push::{Hindrance, Push, PushResult, Target};
use crate::soap::inspect::Summary;

pub struct ReliableTarget {
    pub http: HttpTarget,
    pub version: RmVersion,
    pub edge: Arc<HttpEdge>,
    pub queue: Address,
}

/// Finds the action of a message that states none. A service checks it against its WSDL.
async fn look_up_action(
    edge: &Arc<HttpEdge>,
    queue: &Address,
    message: &Summary,
) -> Result<String, Hindrance> {
    let lacking = "it states no action, which WS-Addressing needs";
    match edge.descriptions.current(edge, queue).await {
        Ok(description) => description.input_action(message).ok_or_else(|| {
            Hindrance::Unfit(format!("{lacking}, and no single operation of the WSDL fits it"))
        }),
        Err(QueryError::Lasting(cause)) => {
            Err(Hindrance::Unfit(format!("{lacking}, and the queue has no WSDL to tell: {cause}")))
        }
        Err(QueryError::Passing(cause)) => Err(Hindrance::Unreachable(format!(
            "{lacking}, and the WSDL cannot be had now: {cause}"
        ))),
    }
}

impl Target for ReliableTarget {
    fn deliver<'a>(&'a mut self, push: Push<'a>) -> BoxFuture<'a, PushResult> {
        Box::pin(async move {
            let (mut post, mut request) = self.http.prepare(push, Choice::ONLY)?;
            if let Some(report) = post.look_ahead(&request).await {
                return Ok(report);
            }
            let Request { url, headers, payload, rest } = &mut request;
            let before = payload.body.clone();
            let mut summary = NumberedPush::inspect(push, payload)?;
            if summary.action.as_deref().is_none_or(str::is_empty) {
                summary.action = Some(look_up_action(&self.edge, &self.queue, &summary).await?);
            }
            let peer = Peer::new(&url.0, self.version, &summary, headers);
            let mut numbered =
                NumberedPush::begin(push, post.client(), peer, &summary, payload).await?;
            if let Some(rest) = rest {
                rest.note_edit(&before, &payload.body);
            }
            let mut report =
                post.send(request, |answer, extent| numbered.hear(answer, extent)).await?;
            if let Some(judgement) = numbered.judge(post.client(), &report.judgement).await {
                report.judgement = judgement;
            }
            Ok(post.finish(report))
        })
    }
}
