//! The WS-ReliableMessaging target: each POST goes inside a sequence, which has the last word on it.

use futures_util::future::BoxFuture;

use super::request::Request;
use super::target::HttpTarget;
use crate::edge::wsrm::NumberedPush;
use crate::model::RmVersion;
use crate::service::push::{Push, PushResult, Target};

pub struct ReliableTarget {
    pub http: HttpTarget,
    pub version: RmVersion,
}

impl Target for ReliableTarget {
    fn deliver<'a>(&'a mut self, push: Push<'a>) -> BoxFuture<'a, PushResult> {
        Box::pin(async move {
            let (mut post, mut request) = self.http.prepare(push)?;
            if let Some(report) = post.look_ahead(&request).await {
                return Ok(report);
            }
            let Request { url, headers, payload, rest } = &mut request;
            let before = payload.body.clone();
            let mut numbered =
                NumberedPush::begin(push, post.client(), self.version, &url.0, headers, payload)
                    .await?;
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
