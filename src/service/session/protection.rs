//! Applies policies at the edges: seals what an application puts, and opens what it gets.

use std::sync::Arc;
use std::time::Duration;

use super::Session;
use super::bulk::Rest;
use crate::engine::access::Rights;
use crate::engine::intake::Submission;
use crate::engine::{Delivery, is_callback_queue};
use crate::model::{
    Address, Algorithm, Answer, Draft, Header, Invalid, Message, Principal, REPEAT, Refusal,
    ReplyKind, ReplyPolicy, Role, Seal,
};
use crate::security::{Certificate, Sealed, VerifyError};
use crate::service::config::{ActiveConfig, Parties};

/// Whom a message is encrypted for.
type Readers = Vec<(Address, Arc<Certificate>)>;

/// How a message is to be sealed.
struct Sealing {
    seal: Seal,
    readers: Readers,
    /// The address that it is sent to, or the requester that it answers.
    addressee: Address,
}

impl Session {
    /// Packs a message, and seals it if its address has a policy.
    pub(in crate::service) async fn protect(
        &self,
        submission: &mut Submission,
        algorithm: Option<Algorithm>,
        rest: Rest<'_>,
    ) -> Result<(), Refusal> {
        let config = self.service.config();
        let Header { sender, to, .. } = &*submission.draft.header;
        config.rights.topology.node(&to.node)?;
        let policy = config.rights.check_put(&self.caller, to)?;
        if let Ok(keys) = config.keys()
            && to.node != sender.node
        {
            keys.sealer(&to.node).map_err(unavailable)?;
        }
        let Some(policy) = policy else {
            if algorithm.is_some() {
                let cause = format!("{to} has no policy, so `algorithm` would encrypt nothing");
                return Err(Refusal::BadOption(Invalid::new(cause)));
            }
            return self.seal(&config, &mut submission.draft, None, rest).await;
        };
        let seal = Seal { algorithm: algorithm.unwrap_or(policy.seal.algorithm), ..policy.seal };
        if !seal.meets(policy.seal) {
            return Err(Refusal::Forbidden(format!(
                "the policy of {to} asks for {}, which is more than {seal}",
                policy.seal
            )));
        }
        let keys = config.keys()?;
        let certificate = |of: &Address| {
            keys.certificate_of(&Principal::Application(of.clone())).map_err(unavailable)
        };
        let own = certificate(sender)?;
        let mut readers = Readers::new();
        if seal.protection.encrypts() {
            // One that is revoked must not hold up the others.
            let is_revoked = |it: &Address| {
                certificate(it).is_err() && keys.is_revoked(&Principal::Application(it.clone()))
            };
            let (revoked, receivers): (Vec<_>, Vec<_>) =
                policy.receivers.into_iter().partition(is_revoked);
            for receiver in if receivers.is_empty() { revoked } else { receivers } {
                readers.push((receiver.clone(), certificate(&receiver)?));
            }
            if submission.expecting.is_some() {
                submission.certificate = Some(own.der.to_vec());
            }
        }
        let sealing = Sealing { seal, readers, addressee: to.clone() };
        self.seal(&config, &mut submission.draft, Some(sealing), rest).await
    }

    /// Checks the responder against the request's reply policy, and seals its answer as that asks.
    pub async fn prepare_reply(
        &self,
        request: &Message<impl Sync>,
        age: Duration,
        answer: Answer,
        kind: ReplyKind,
        rest: Rest<'_>,
    ) -> Result<Draft, Refusal> {
        let policy = self.service.config().rights.reply_policy(&request.header);
        self.prepare_reply_under(&policy, request, age, answer, kind, rest).await
    }

    pub(super) async fn prepare_reply_under(
        &self,
        policy: &ReplyPolicy,
        request: &Message<impl Sync>,
        age: Duration,
        Answer { status, headers, payload }: Answer,
        kind: ReplyKind,
        rest: Rest<'_>,
    ) -> Result<Draft, Refusal> {
        let config = self.service.config();
        let Message { id, header: asked, .. } = request;
        let Role::Request { reply_to, .. } = &asked.role else {
            return Err(Invalid::new(format!(
                "the message {id} asks for no reply; acknowledge it"
            ))
            .into());
        };
        Rights::check_responder(policy, self.address())?;
        let role = Role::Reply { relates_to: asked.mends().unwrap_or(*id), status, kind };
        let lifetime = config.rights.topology.limits.ttl;
        let header = Header::new(self.address().clone(), reply_to.clone(), role, lifetime);
        let mut draft = Draft {
            header: Header { priority: asked.priority, http_headers: headers, ..header }.into(),
            payload,
        };
        let sealing = match policy.seal() {
            Some(seal) => Some(Sealing {
                seal,
                readers: requester(&config, asked, age)?,
                addressee: asked.sender.clone(),
            }),
            None => None,
        };
        self.seal(&config, &mut draft, sealing, rest).await.map(|()| draft)
    }

    async fn seal(
        &self,
        config: &Arc<ActiveConfig>,
        draft: &mut Draft,
        sealing: Option<Sealing>,
        rest: Rest<'_>,
    ) -> Result<(), Refusal> {
        draft.check_labels()?;
        draft.header.seal = sealing.as_ref().map(|it| it.seal);
        let to = &draft.header.to.node;
        let far = config.rights.topology.nodes.get(to).filter(|_| *to != config.me);
        self.pack(draft, far.map(|node| node.compression).unwrap_or_default(), rest).await?;
        let Some(Sealing { seal, readers, addressee }) = sealing else { return Ok(()) };
        let Draft { header, payload } = draft;
        *payload =
            match config.keys()?.seal(header, seal, payload, &readers).map_err(unavailable)? {
                Sealed::Whole(payload) => payload,
                Sealed::Unsigned(message) => {
                    let in_clear_for = (!seal.protection.encrypts()).then_some(addressee);
                    let parties = Parties { sender: header.sender.clone(), in_clear_for };
                    Box::pin(config.sign(parties, message)).await.map_err(unavailable)?
                }
            };
        Ok(())
    }

    /// Checks a message against its policy once more, and gives it its application's payload.
    pub(super) async fn open(&self, delivery: &mut Delivery) -> Result<(), Refusal> {
        self.open_head(delivery)?;
        self.verify_rest(delivery).await
    }

    pub(super) fn open_head(&self, delivery: &mut Delivery) -> Result<(), Refusal> {
        delivery.check_intact()?;
        let config = self.service.config();
        let Delivery { message: Message { header, payload, .. }, age, reply_policy, .. } = delivery;
        // A callback is its requester's own URL.
        let requester_called_back =
            reply_policy.as_ref().filter(|_| is_callback_queue(&header.to.name));
        let receiver = requester_called_back.map_or(self.address(), |policy| &policy.requester);
        config.rights.check_unrevoked(receiver)?;
        let readers = config.rights.check_reading(header, reply_policy.as_deref(), receiver)?;
        if let Some(seal) = header.seal {
            // A request whose reply could not be protected must not be executed.
            let opened = requester(&config, header, *age)
                .and_then(|_| config.keys()?.open(header, seal, payload, &readers, *age));
            if opened.is_err()
                && let Ok(keys) = config.keys()
            {
                // With a clock that is far out, every certificate fails, and no message is to blame.
                keys.certificate_of(&Principal::Node(config.me.clone())).map_err(unavailable)?;
            }
            *payload = opened?;
        }
        // Only now, since a seal covers the properties.
        header.properties.extend(header.repeat.map(|why| (REPEAT.into(), why.to_string())));
        delivery.unpack()
    }
}

/// The reader of a request's reply, by the certificate that came with the request.
fn requester(
    config: &ActiveConfig,
    request: &Header,
    age: Duration,
) -> Result<Readers, VerifyError> {
    let (Role::Request { certificate, .. }, Some(seal)) = (&request.role, request.seal) else {
        return Ok(Vec::new());
    };
    if !seal.protection.encrypts() {
        return Ok(Vec::new());
    }
    let der = certificate
        .as_ref()
        .ok_or_else(|| VerifyError::new("the request has no certificate for its reply"))?;
    let certificate =
        config.keys()?.vouch_for(&Principal::Application(request.sender.clone()), der, age)?;
    Ok(vec![(request.sender.clone(), certificate)])
}

/// The fault is in the node's keys, and an operator can put it right.
fn unavailable(error: VerifyError) -> Refusal {
    Refusal::Unavailable(error.to_string())
}
