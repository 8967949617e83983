//! Replies: waiting for one, and giving one.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};

use super::Session;
use super::bulk::Rest;
use crate::engine::WakeKey;
use crate::engine::call::{Answering, Asked, CallResult};
use crate::model::{
    Answer, Invalid, Message, MessageId, Name, NodeName, Payload, Reason, Refusal, ReplyKind, Role,
};
use crate::net::Body;
use crate::security::Unpacker;

pub enum CallEnd {
    Replied(Box<Reply>),
    DeadLettered {
        at: NodeName,
        reason: Reason,
    },
    /// The time ran out, or the node is stopping.
    NotYet,
}

/// A reply that has been opened for its caller.
pub struct Reply {
    pub answer: Answer,
    pub kind: ReplyKind,
    /// What follows the payload's body, if that is too large to be held whole.
    pub rest: Option<Unpacker>,
}

impl Session {
    pub async fn await_reply(&self, id: MessageId, wait: Duration) -> Result<CallEnd, Refusal> {
        let result = self.wait(WakeKey::Message(id), wait, move |core, caller| {
            core.calls().call_result(caller, id)
        });
        let mut reply = match result.await {
            Ok(Some(CallResult::Replied(reply))) => *reply,
            Ok(Some(CallResult::DeadLettered { at, reason })) => {
                return Ok(CallEnd::DeadLettered { at, reason });
            }
            Ok(Some(CallResult::ReplyGivenUp)) => {
                return Err(Refusal::Conflict(format!(
                    "the call {id} has run, and its reply was collected; this node was short of room, so it no longer has that reply"
                )));
            }
            // A failed commit does not end the call.
            Ok(None) | Err(Refusal::Unavailable(_)) => return Ok(CallEnd::NotYet),
            Err(refusal) => return Err(refusal),
        };
        self.open(&mut reply).await?;
        let Message { header, payload, .. } = reply.message;
        let Role::Reply { status, kind, .. } = header.role else {
            return Err(Invalid::new("it is no reply").into());
        };
        let answer = Answer { status, headers: header.http_headers, payload };
        Ok(CallEnd::Replied(Reply { answer, kind, rest: reply.rest }.into()))
    }

    /// The caller has its reply, which need not be kept any longer.
    pub fn release_reply(&self, id: MessageId) {
        drop(self.service.node.run(move |core| core.calls().hand_over_reply(id)));
    }

    /// Notes a reply as collected once all of this body has been taken from it.
    pub fn collect_with(&self, id: MessageId, body: Body) -> Body {
        let node = self.service.node.clone();
        let note = move || drop(node.run(move |core| core.calls().note_collected(id)));
        let Body::Streaming(pieces, Some(length)) = body else {
            note();
            return body;
        };
        let mut left = length;
        let pieces = pieces.inspect_ok(move |piece| {
            left = left.saturating_sub(piece.len() as u64);
            if left == 0 {
                note();
            }
        });
        Body::Streaming(pieces.boxed(), Some(length))
    }

    /// Sends a reply. A request that is still leased is acknowledged in the same commit.
    pub async fn reply(
        &self,
        answering: Answering,
        payload: Payload,
        status: Option<u16>,
    ) -> Result<(), Refusal> {
        let held = answering.clone();
        let Asked { request, age, policy } =
            self.run(move |core, caller| core.calls().asked(caller, &held)).await?;
        let envelope = match request.payload.may_be_other_media() && payload.is_other_media() {
            true => self.leave_unread(payload)?,
            false => self.inspect(payload)?,
        };
        let is_fault = envelope.summary.is_some_and(|summary| summary.fault.is_some());
        let status = status.unwrap_or(if is_fault { 500 } else { 200 });
        if !(200..600).contains(&status) {
            return Err(Refusal::BadOption(Invalid::new(format!(
                "status: {status} is not from 200 to 599"
            ))));
        }
        let payload = Payload { soap_action: None, ..envelope.payload };
        let answer = Answer { status, headers: Vec::new(), payload };
        let kind = if is_fault || status >= 400 { ReplyKind::Fault } else { ReplyKind::Result };
        self.service.live.recorders.show_answer(request.id, &answer);
        let reply =
            self.prepare_reply_under(&policy, &request, age, answer, kind, Rest::default()).await?;
        self.run(move |core, caller| core.reply(caller, &answering, reply)).await
    }

    pub async fn close_reply_queue(&self, queue: Name) -> Result<(), Refusal> {
        self.run(move |core, caller| core.close_reply_queue(caller, &queue)).await
    }
}
