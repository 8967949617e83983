//! Sends each outcome in its sender's name, sealed if its address asks for that.

use std::sync::Arc;

use super::Service;
use super::session::{Rest, Session};
use crate::engine::{Settlement, outcome_queue};
use crate::model::{Cause, Draft, Header, HeaderKey, Message, Reason, Refusal};

const AT_ONCE: usize = 500;

pub async fn send_outcomes(service: Arc<Service>) {
    let own = service.own_session();
    loop {
        for (lease, delivery) in own.receive_next(&outcome_queue(), AT_ONCE).await {
            let sender = service.session_on_behalf_of(&delivery.message.header.sender.name);
            let settlement = match address(&sender, delivery.message).await {
                Ok(draft) => Settlement::Reply(draft.into()),
                Err(refusal) => Settlement::Reject(Reason::new(Cause::Refused, refusal)),
            };
            drop(sender.settle(vec![lease], settlement));
        }
    }
}

async fn address(
    sender: &Session,
    Message { header, payload, .. }: Message,
) -> Result<Draft, Refusal> {
    let header = Header { to: header.key.read()?, key: HeaderKey::default(), ..*header };
    let mut submission = Draft { header: header.into(), payload }.into();
    sender.protect(&mut submission, None, Rest::default()).await?;
    Ok(submission.draft)
}
