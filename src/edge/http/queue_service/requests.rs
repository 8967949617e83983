//! Requests that get a reply queue, and the replies to them.

use super::Desk;
use crate::engine::call::Answering;
use crate::engine::intake::Accepted;
use crate::envelope::queue::{CloseReplyQueue, Done, Reply, Request, Requested};
use crate::model::{Invalid, Refusal, ReplyQueue, ReplyQueueSource};
use crate::service::NewMessage;

impl Desk<'_> {
    pub(super) async fn request(
        &self,
        Request { message, source, closing, linger }: Request,
    ) -> Result<Requested, Refusal> {
        let usual = ReplyQueue::created();
        let terms = ReplyQueue {
            source: if message.reply_to.is_some() {
                ReplyQueueSource::Named
            } else {
                source.unwrap_or(usual.source)
            },
            closing: closing.unwrap_or(usual.closing),
            linger: linger.unwrap_or(usual.linger),
        };
        let enclosing_id = self.request_id(std::slice::from_ref(&message));
        let admission = self
            .session
            .submit(NewMessage { enclosing_id, ..self.new_message(message, Some(terms))? })
            .await?;
        let id = self.ids_of(std::slice::from_ref(&admission))[0];
        match admission.accepted {
            Accepted::Request(_, reply_queue) => Ok(Requested { id, reply_queue }),
            _ => Err(Refusal::Conflict(format!(
                "its id repeats that of the message {id}, which has no reply queue"
            ))),
        }
    }

    pub(super) async fn close_reply_queue(
        &self,
        CloseReplyQueue { queue }: CloseReplyQueue,
    ) -> Result<Done, Refusal> {
        self.session.close_reply_queue(queue).await.map(|()| Done {})
    }

    pub(super) async fn reply(
        &self,
        Reply { lease, payload, status, relates_to }: Reply,
    ) -> Result<Done, Refusal> {
        let answering = match (lease, relates_to) {
            (Some(lease), None) => Answering::Lease(lease),
            (None, Some(id)) => Answering::Acknowledged(id),
            _ => return Err(Invalid::new("Reply needs either `lease` or `relatesTo`").into()),
        };
        self.session.reply(answering, payload, status).await.map(|()| Done {})
    }
}
