//! One push inside a sequence: its number, its headers, and what the service's answer then means.

use super::faults::ends_a_sequence;
use super::peer::Peer;
use super::wire::{self, acknowledged, is_ours};
use crate::engine::queue::{Judgement, Reach, Verdict};
use crate::engine::sequence::{Assignment, Numbers, SequenceNews};
use crate::model::{Answer, Extent, Lease, MessageId, Payload, RmVersion, Role};
use crate::net::client::Client;
use crate::service::Session;
use crate::service::push::{Hindrance, Push};
use crate::soap::addressing::Addressing;
use crate::soap::head::{Head, with_head};
use crate::soap::inspect::{Summary, inspect, inspect_start};
use crate::soap::xml::{Element, Writer};

/// What the service has said of a number.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Word {
    Nothing,
    Acknowledged,
    Missing,
    /// It has no such sequence, or that takes no more.
    Forgotten,
    /// It has had later numbers, so this node has gone back in time and used this one twice.
    Reused,
}

pub struct NumberedPush {
    session: Session,
    lease: Lease,
    peer: Peer,
    assignment: Assignment,
    role: Role,
    /// Its sender knows nothing of WS-Addressing, so neither must its reply.
    adds_addressing: bool,
    word: Word,
    has_reply: bool,
}

fn unfit(cause: &dyn std::fmt::Display) -> Hindrance {
    Hindrance::Unfit(format!("it cannot go in a WS-ReliableMessaging sequence: {cause}"))
}

fn extent_of(push: Push) -> Extent {
    if push.delivery.rest.is_some() { Extent::Part } else { Extent::Whole }
}

impl NumberedPush {
    /// Reads a message, and checks that it can go in a sequence.
    pub fn inspect(push: Push, payload: &Payload) -> Result<Summary, Hindrance> {
        let extent = extent_of(push);
        let summary =
            if extent == Extent::Part { inspect_start(payload) } else { inspect(payload) }
                .map_err(|refused| unfit(&refused.refusal))?;
        let has_its_own = |head: Head| head.blocks().chain(&head.content).any(|it| is_ours(it));
        if with_head(payload, extent, is_ours, has_its_own).map_err(|cause| unfit(&cause))? {
            return Err(unfit(
                &"it belongs to its sender's own; end that one with `reliable_messaging` on the sender's endpoint",
            ));
        }
        Ok(summary)
    }

    /// It puts the headers into `payload`, which may be only the start of the body.
    pub async fn begin(
        push: Push<'_>,
        client: &mut Client,
        peer: Peer,
        summary: &Summary,
        payload: &mut Payload,
    ) -> Result<Self, Hindrance> {
        let Push { lease, delivery, .. } = push;
        let session = push.session();
        let extent = extent_of(push);
        let role = delivery.message.header.role.clone();
        // A message must not count as sent, and so as in doubt, while its service is down.
        client.reach(&peer.url).await.map_err(|it| Hindrance::Unreachable(it.to_string()))?;
        let binding = peer.binding();
        let mut created = None;
        let assignment = loop {
            match session
                .assign_number(lease.clone(), binding.clone(), created)
                .await
                .map_err(|_| Hindrance::Store)?
            {
                Some(assignment) => break assignment,
                None => {
                    // A service limits its open sequences, so the old ones must end first.
                    for old in session.given_up_sequences(lease.queue.clone()).await {
                        if peer.terminate(client, &old).await.is_err() {
                            break;
                        }
                        session.forget_sequence(lease.queue.clone(), old.key);
                    }
                    created =
                        Some(peer.create(client, &role).await.map_err(Hindrance::Unreachable)?)
                }
            }
        };
        let push = Self {
            session,
            lease: lease.clone(),
            peer,
            assignment,
            role,
            adds_addressing: summary.addressing.namespace.is_none(),
            word: Word::Nothing,
            has_reply: false,
        };
        let added = Writer::document(|xml| {
            push.write_headers(
                xml,
                &summary.addressing,
                summary.action.as_deref(),
                delivery.message.id,
            )
        });
        *payload = with_head(payload, extent, is_ours, |head| head.edit(|_| false, &added))
            .map_err(|cause| unfit(&cause))?;
        Ok(push)
    }

    fn write_headers(
        &self,
        xml: &mut Writer,
        has: &Addressing,
        action: Option<&str>,
        id: MessageId,
    ) {
        let Peer { url, versions, .. } = &self.peer;
        let Assignment { remote, number, .. } = &self.assignment;
        let own_id = format!("urn:waystation:message:{id}");
        let is_call = matches!(self.role, Role::Request { .. });
        let lacking = [
            ("Action", action.unwrap_or(""), has.action.is_none()),
            ("To", url.as_str(), has.to.is_none()),
            ("MessageID", &own_id, has.message_id.is_none()),
        ];
        lacking
            .into_iter()
            .filter(|(.., lacks)| *lacks)
            .for_each(|(name, value, _)| versions.write_addressing(xml, name, value));
        if is_call && has.reply_to.is_none() {
            self.peer.write_reply_to(xml);
        }
        versions.write_sequence(xml, &remote.identifier, *number);
        versions.write_about(xml, "r:AckRequested", &remote.identifier);
        self.write_acknowledgement(xml, false);
    }

    /// A service keeps its replies until it hears this.
    fn write_acknowledgement(&self, xml: &mut Writer, is_final: bool) {
        let Assignment { remote, replies, .. } = &self.assignment;
        if let Some(offer) = remote.offer.as_ref().filter(|_| *replies > 0 || is_final) {
            self.peer.versions.write_acknowledgement(
                xml,
                offer,
                &Numbers::through(*replies),
                is_final,
            );
        }
    }

    fn word_in(&self, head: &Head) -> Word {
        let Assignment { remote, number, is_new, .. } = &self.assignment;
        // A sequence is made for its first message, so no other can have had that number.
        let may_be_reused = *is_new && *number > 1;
        match acknowledged(head, &remote.identifier) {
            _ if ends_a_sequence(head) => Word::Forgotten,
            Some(ranges) if may_be_reused && ranges.iter().any(|it| it.end() > number) => {
                Word::Reused
            }
            Some(ranges) if ranges.iter().any(|it| it.contains(number)) => Word::Acknowledged,
            Some(_) => Word::Missing,
            None => Word::Nothing,
        }
    }

    /// Takes what is the protocol's out of an answer, which may leave nothing.
    pub fn hear(&mut self, answer: &mut Answer, extent: Extent) {
        let heard = with_head(&answer.payload, extent, is_ours, |head| {
            let number = wire::block(&head, "Sequence")
                .and_then(|it| it.find(&it.namespace, "MessageNumber")?.value::<u64>().ok());
            let is_removed = |block: &Element| is_ours(block) || self.adds_addressing;
            (self.word_in(&head), number, head.edit(is_removed, ""))
        });
        let Ok((word, number, payload)) = heard else { return };
        if let Some(number) = number {
            self.assignment.replies = self.assignment.replies.max(number);
            self.tell(SequenceNews::Reply(number));
        }
        let action = inspect_start(&answer.payload)
            .ok()
            .map(|it| (it.addressing.action, it.content.is_some()));
        let is_the_protocol =
            |action: &String| action.starts_with(wire::namespace(self.peer.versions.rm));
        self.word = word;
        self.has_reply = match action {
            Some((Some(action), _)) if is_the_protocol(&action) => false,
            Some((_, false)) => number.is_some(),
            _ => true,
        };
        match self.has_reply || !(200..300).contains(&answer.status) {
            true => answer.payload = payload,
            false => (answer.status, answer.payload) = (202, Payload::default()),
        }
    }

    fn tell(&self, news: SequenceNews) {
        drop(self.session.tell_of_sequence(self.lease.clone(), news));
    }

    /// Gives another judgement if the one that would hold outside a sequence does not hold in it.
    pub async fn judge(self, client: &mut Client, plain: &Judgement) -> Option<Judgement> {
        let is_resend = self.assignment.is_resend;
        let is_call = matches!(self.role, Role::Request { .. });
        // It is sent again under its number, and so never run twice.
        let resend = |cause: &str| {
            let verdict = Verdict::Unknown;
            let reach = Reach::SafeToRepeat;
            Some(Judgement { verdict, reach, cause: cause.into(), ..plain.clone() })
        };
        let unknown = |cause: &str| {
            Some(Judgement::new(Verdict::Unknown, format!("no acknowledgement: {cause}")))
        };
        let reused = || {
            self.tell(SequenceNews::Forgotten);
            unknown("the service has had its number before, so this node has gone back in time")
        };
        match plain.verdict {
            _ if self.word == Word::Reused => reused(),
            _ if self.word == Word::Forgotten => {
                self.tell(SequenceNews::Forgotten);
                let cause = "the service has forgotten the sequence";
                if is_resend {
                    unknown(cause)
                } else {
                    Some(Judgement::unreachable(format!("{cause}, so another is opened")))
                }
            }
            Verdict::Away | Verdict::Blocked => {
                if !is_resend {
                    self.tell(SequenceNews::Unseen);
                }
                None
            }
            Verdict::Unknown => resend(&plain.cause),
            Verdict::Failed | Verdict::Refused | Verdict::Unclear => {
                // The next message must not wait there for a number that was never taken.
                if self.word != Word::Acknowledged {
                    self.tell(SequenceNews::Spent);
                }
                // Under the same number, its next attempt would be dropped as a duplicate, and acknowledged.
                if !is_call {
                    self.tell(SequenceNews::Failed);
                }
                None
            }
            Verdict::Taken if self.has_reply && self.word != Word::Missing => None,
            Verdict::Taken => match self.acknowledgement(client).await {
                Word::Acknowledged if is_call && is_resend && !self.has_reply => {
                    self.tell(SequenceNews::Failed);
                    unknown("the service has had the call, and does not repeat its reply")
                }
                Word::Acknowledged => None,
                Word::Reused => reused(),
                Word::Forgotten => {
                    self.tell(SequenceNews::Forgotten);
                    unknown("the service has forgotten the sequence")
                }
                Word::Missing | Word::Nothing => resend("the service has not acknowledged it"),
            },
        }
    }

    /// Asks for one if none has come. gSOAP gives it for a one-way message only at the sequence's end.
    async fn acknowledgement(&self, client: &mut Client) -> Word {
        let versions = self.peer.versions;
        let Assignment { remote, number, .. } = &self.assignment;
        let word_in = |answer: Result<Payload, String>| {
            with_head(&answer.ok()?, Extent::Whole, is_ours, |head| self.word_in(&head)).ok()
        };
        if self.word != Word::Nothing {
            return self.word;
        }
        let asked = self
            .peer
            .ask(
                client,
                "AckRequested",
                |xml| versions.write_about(xml, "r:AckRequested", &remote.identifier),
                |_| {},
            )
            .await;
        match (asked.is_ok(), word_in(asked).unwrap_or(Word::Nothing)) {
            (true, Word::Nothing) => {}
            (_, word) => return word,
        }
        if self.session.tell_of_sequence(self.lease.clone(), SequenceNews::Spent).await.is_err() {
            return Word::Nothing;
        }
        // A closed sequence still knows its duplicates, should this node be killed now.
        let name =
            if versions.rm == RmVersion::V11 { "CloseSequence" } else { "TerminateSequence" };
        let body = |xml: &mut Writer| {
            versions.tag(xml, &format!("r:{name}")).children(|xml| {
                xml.tag("r:Identifier").text(&remote.identifier);
                if versions.rm == RmVersion::V11 {
                    xml.tag("r:LastMsgNumber").text(number);
                }
            });
        };
        match word_in(
            self.peer.ask(client, name, |xml| self.write_acknowledgement(xml, true), body).await,
        ) {
            // It has ended without the message, which has therefore not run.
            Some(Word::Missing) => {
                self.tell(SequenceNews::Forgotten);
                Word::Missing
            }
            word => word.unwrap_or(Word::Nothing),
        }
    }
}
