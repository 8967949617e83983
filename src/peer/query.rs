//! What one node asks another, as a call to that node itself. It goes ahead of any backlog.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::Peers;
use crate::engine::access::Caller;
use crate::engine::call::ReturnPath;
use crate::engine::intake::{Expecting, Submission};
use crate::engine::{Settlement, describe_queue};
use crate::model::{
    Address, Answer, Draft, Header, HeaderKey, Message, Name, NodeName, Payload, Priority, Query,
    Refusal, ReplyKind, Role,
};
use crate::service::{CallEnd, Rest};
use crate::soap::Version;

const ANSWERED: u16 = 200;
const FAILED_FOR_NOW: u16 = 502;
const FAILED_FOR_GOOD: u16 = 422;

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// Somebody has to change something.
    #[error("{0}")]
    Lasting(String),
    #[error("{0}")]
    Passing(String),
}

impl QueryError {
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::Lasting(cause) => Self::Lasting(format!("{place}: {cause}")),
            Self::Passing(cause) => Self::Passing(format!("{place}: {cause}")),
        }
    }
}

impl From<Refusal> for QueryError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Full(cause) | Refusal::Unavailable(cause) => Self::Passing(cause),
            other => Self::Lasting(other.to_string()),
        }
    }
}

pub fn description_digest(json: &[u8]) -> String {
    URL_SAFE_NO_PAD.encode(&Sha256::digest(json)[..18])
}

impl Peers {
    pub async fn ask(
        &self,
        node: &NodeName,
        query: Query,
        timeout: Duration,
    ) -> Result<Bytes, QueryError> {
        self.ask_with(node, query, Bytes::new(), timeout).await
    }

    pub(super) async fn ask_with(
        &self,
        node: &NodeName,
        query: Query,
        body: Bytes,
        timeout: Duration,
    ) -> Result<Bytes, QueryError> {
        let me = Caller::node(&self.service.me);
        let to = Address::new(&describe_queue(), node);
        let header = Header::new(me.address.clone(), to, Role::OneWay, timeout);
        let header = Header { key: HeaderKey::of(&query), priority: Priority::HIGHEST, ..header };
        let draft =
            Draft { header: header.into(), payload: Payload { body, ..Payload::default() } };
        let expecting = Some(Expecting::Call(ReturnPath::connection(Version::V12).into()));
        let id = self.links.send_query(me, Submission { expecting, ..draft.into() }).await?;
        let session = self.service.own_session();
        let CallEnd::Replied(reply) = session.await_reply(id, timeout).await? else {
            self.links.forget_query(id);
            return Err(QueryError::Passing("its node did not answer".into()));
        };
        session.release_reply(id);
        let Answer { status, payload: Payload { body, .. }, .. } = reply.answer;
        match status {
            ANSWERED => Ok(body),
            FAILED_FOR_GOOD => Err(QueryError::Lasting(String::from_utf8_lossy(&body).into())),
            _ => Err(QueryError::Passing(String::from_utf8_lossy(&body).into())),
        }
    }

    /// Answers other nodes' queries until the node stops. `describe` gives the description of a queue's
    /// service.
    pub async fn answer_queries<F>(
        self: Arc<Self>,
        describe: impl Fn(Name) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = Result<String, QueryError>> + Send,
    {
        let session = self.service.own_session();
        loop {
            for (lease, request) in session.receive_next(&describe_queue(), 1).await {
                let peers = self.clone();
                let session = session.clone();
                let describe = describe.clone();
                // Each on its own, so that a service that hangs holds up no other's description.
                self.service.tasks.spawn_until_stop(async move {
                    let found = peers.look_up(&request.message, describe);
                    let found = tokio::time::timeout(request.life_left(), found).await;
                    let (status, kind, body) = match found.unwrap_or_else(|_| {
                        Err(QueryError::Passing("the service is too slow".into()))
                    }) {
                        Ok(json) => (ANSWERED, ReplyKind::Result, json),
                        Err(QueryError::Lasting(cause)) => {
                            (FAILED_FOR_GOOD, ReplyKind::Fault, cause)
                        }
                        Err(QueryError::Passing(cause)) => {
                            (FAILED_FOR_NOW, ReplyKind::Fault, cause)
                        }
                    };
                    let payload = Payload { body: body.into(), ..Payload::default() };
                    let answer = Answer { status, headers: Vec::new(), payload };
                    let reply = session
                        .prepare_reply(&request.message, request.age, answer, kind, Rest::default())
                        .await;
                    let settlement = reply
                        .map_or(Settlement::Acknowledge, |reply| Settlement::Reply(reply.into()));
                    drop(session.settle(vec![lease], settlement));
                });
            }
        }
    }

    async fn look_up<F>(
        &self,
        Message { header, payload, .. }: &Message,
        describe: impl Fn(Name) -> F,
    ) -> Result<String, QueryError>
    where
        F: Future<Output = Result<String, QueryError>>,
    {
        let asker = &header.sender.node;
        let rights = self.service.config().rights.clone();
        match header.key.read().map_err(Refusal::from)? {
            Query::Description(queue) => describe(queue).await,
            Query::ChangedDescription(queue, known) => {
                let json = describe(queue).await?;
                Ok(if description_digest(json.as_bytes()) == known { String::new() } else { json })
            }
            Query::Trace(id) => Ok(serde_json::json!(self.operator.leg(id).await?).to_string()),
            Query::Version => Ok(env!("CARGO_PKG_VERSION").into()),
            Query::Ping => Ok("null".into()),
            Query::Report => {
                rights.check_watcher(asker)?;
                Ok(serde_json::json!(self.own_report().await?).to_string())
            }
            Query::News => {
                rights.check_watcher(&self.service.me)?;
                Ok(self.keep_report(asker.clone(), &payload.body).await.map(|()| "null".into())?)
            }
            Query::Find(value) => {
                rights.check_watcher(asker)?;
                let ids = self.operator.find_ids(value).await?;
                Ok(serde_json::json!(Vec::from_iter(ids.iter().map(ToString::to_string)))
                    .to_string())
            }
        }
    }
}
