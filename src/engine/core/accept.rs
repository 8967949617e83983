//! Takes messages from this node's applications, or says why not.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::Core;
use super::release::Enter;
use crate::engine::access::actions::{Accept, Put, SendOutcomes};
use crate::engine::access::{Caller, Permit};
use crate::engine::archive::Labels;
use crate::engine::call::Way;
use crate::engine::condition::ConditionRequest;
use crate::engine::event::Step;
use crate::engine::exchange::Arrival;
use crate::engine::intake::{
    Accepted, Expecting, Fresh, NewlyAccepted, Novelty, OwnId, Submission,
};
use crate::engine::room::Claim;
use crate::engine::space::Clearance;
use crate::ledger::StoredMessage;
use crate::model::{
    Address, Chunks, Draft, End, Header, Invalid, Message, MessageId, Name, Refusal,
    ReplyQueueSource, Role, Watch,
};

/// What a sender is told of a message that the node has.
#[derive(Clone, Debug)]
pub struct Admission {
    pub accepted: Accepted,
    /// The answer is the one that an earlier message got.
    pub is_duplicate: bool,
}

impl Admission {
    pub fn id(&self) -> MessageId {
        self.accepted.id()
    }
}

/// A message that is new, and for which there is room. Nothing is admitted without this.
pub(super) struct Cleared {
    pub fresh: Fresh,
    pub room: Clearance,
}

/// A submission without its message.
pub(super) struct Intent {
    pub own_id: Option<OwnId>,
    pub expecting: Option<Expecting>,
    pub certificate: Option<Vec<u8>>,
    pub condition_request: Option<ConditionRequest>,
    pub labels: Option<Labels>,
}

impl Core {
    pub fn accept(
        &mut self,
        caller: &Caller,
        submission: Submission,
    ) -> Result<Admission, Refusal> {
        let client =
            submission.client.clone().map(|it| (it.line(&submission.draft.header), it.call));
        self.with_uploads(vec![submission], |core, mut submissions| {
            let (permit, novelties) = core.check_all(caller, &submissions)?;
            if let ([Submission { expecting, .. }], [Novelty::New(_)]) =
                (&mut submissions[..], &novelties[..])
                && let Some(Expecting::Unnamed(terms)) = *expecting
            {
                let queue = core.find_reply_queue(&caller.address, terms.source)?;
                *expecting = Some(Expecting::Named(queue, terms));
            }
            let admission = core.admit_all(&permit, submissions, novelties).swap_remove(0);
            if let Some((line, call)) = client {
                core.intake.note_latest(&mut core.round, line, call, admission.id());
            }
            Ok(admission)
        })
    }

    /// Accepts all of them, or none. A request among them must name its reply queue.
    pub fn accept_all(
        &mut self,
        caller: &Caller,
        submissions: Vec<Submission>,
    ) -> Result<Vec<Admission>, Refusal> {
        self.with_uploads(submissions, |core, submissions| {
            let (permit, novelties) = core.check_all(caller, &submissions)?;
            Ok(core.admit_all(&permit, submissions, novelties))
        })
    }

    /// Accepts all of the messages or none, and gives the id of their common outcome.
    pub fn accept_group(
        &mut self,
        caller: &Caller,
        submissions: Vec<Submission>,
        outcome_to: Option<Address>,
    ) -> Result<(MessageId, Vec<Admission>), Refusal> {
        self.with_uploads(submissions, |core, mut submissions| {
            let (permit, novelties) = core.check_all(caller, &submissions)?;
            let size = novelties.iter().filter(|it| matches!(it, Novelty::New(_))).count();
            let earlier = novelties
                .iter()
                .find_map(|it| if let Novelty::Duplicate(it) = it { Some(it.id()) } else { None });
            if let Some(earlier) = earlier {
                let (group, members) = core.conditions.group_of(&mut core.round, earlier)?;
                let admissions =
                    (size == 0).then(|| core.admit_all(&permit, submissions, novelties));
                let is_same =
                    |admissions: &Vec<Admission>| admissions.iter().map(Admission::id).eq(members);
                return admissions
                    .filter(is_same)
                    .map(|admissions| (group, admissions))
                    .ok_or_else(|| {
                        Refusal::Conflict(format!(
                            "it repeats the message {earlier}, but not all of its group {group}"
                        ))
                    });
            }
            outcome_to.iter().try_for_each(|to| core.check_outcome_address(caller, to))?;
            let id = core.mint_id(&caller.address);
            for submission in &mut submissions {
                submission.condition_request.get_or_insert_default().group = Some(id);
            }
            core.conditions.begin_group(&mut core.round, id, &caller.address, size, outcome_to);
            let admissions = core.admit_all(&permit, submissions, novelties);
            core.conditions.list_members(
                &mut core.round,
                id,
                &Vec::from_iter(admissions.iter().map(Admission::id)),
            );
            Ok((id, admissions))
        })
    }

    /// Afterwards it gives up the parts of those that were not accepted.
    pub(super) fn with_uploads<T>(
        &mut self,
        submissions: Vec<Submission>,
        accept: impl FnOnce(&mut Self, Vec<Submission>) -> T,
    ) -> T {
        let uploads = submissions.iter().map(|submission| submission.draft.header.chunks());
        let uploads = Vec::from_iter(uploads.filter(|chunks| chunks.parts > 0));
        let accepted = accept(self, submissions);
        uploads.into_iter().for_each(|chunks| self.abandon(chunks));
        accepted
    }

    /// With no parts yet, it begins an upload.
    pub fn upload(
        &mut self,
        caller: &Caller,
        header: &Header,
        chunks: Chunks,
        parts: Vec<Bytes>,
    ) -> Result<Chunks, Refusal> {
        self.gate().authorise(caller, Put(header))?;
        self.intake.check_upload(chunks)?;
        let more: u64 = parts.iter().map(|part| part.len() as u64).sum();
        self.round.room.check_upload(
            &mut self.round.ledger,
            &self.round.me,
            header,
            chunks,
            more,
        )?;
        if header.to.node != self.round.me && !matches!(header.role, Role::Reply { .. }) {
            self.space().check(&header.to, 1, chunks.bytes)?;
        }
        Ok(self.intake.upload(&mut self.round, chunks, parts))
    }

    pub fn abandon(&mut self, chunks: Chunks) {
        self.intake.abandon(&mut self.round, chunks);
    }

    fn find_reply_queue(
        &mut self,
        requester: &Address,
        source: ReplyQueueSource,
    ) -> Result<Name, Refusal> {
        match source {
            ReplyQueueSource::Created => {
                self.broker.create_reply_queue(&mut self.round, &requester.name)
            }
            ReplyQueueSource::Pooled => self.calls.free_pool_queue(&self.round),
            ReplyQueueSource::Named => Err(Refusal::BadOption(Invalid::new(
                "the message names no reply queue in `replyTo`",
            ))),
        }
    }

    /// Checks the right to send them all, and that there is room for all that are new.
    pub(super) fn check_all<'a>(
        &mut self,
        caller: &'a Caller,
        submissions: &[Submission],
    ) -> Result<(Permit<'a, Accept>, Vec<Novelty<Cleared>>), Refusal> {
        let permit =
            self.gate().authorise_all(caller, submissions.iter().map(|it| &*it.draft.header))?;
        let novelties = self.recogniser().recognise_all(submissions)?;
        // Each message is checked together with those before it that go the same way.
        let mut by_address = BTreeMap::<_, u64>::new();
        let mut by_node = BTreeMap::<_, u64>::new();
        let mut checked = Vec::with_capacity(submissions.len());
        for (submission, novelty) in submissions.iter().zip(novelties) {
            checked.push(match novelty {
                Novelty::New(fresh) => {
                    let to = &submission.draft.header.to;
                    let messages =
                        by_address.entry(to).and_modify(|count| *count += 1).or_insert(1);
                    let bytes = by_node.entry(&to.node).or_default();
                    *bytes += submission.draft.stored_bytes();
                    let room = self.check(caller, submission, *messages, *bytes)?;
                    Novelty::New(Cleared { fresh, room })
                }
                Novelty::Duplicate(first) => Novelty::Duplicate(first),
                Novelty::Repeats(place) => Novelty::Repeats(place),
            });
        }
        Ok((permit, checked))
    }

    fn check(
        &mut self,
        caller: &Caller,
        Submission { draft, expecting, condition_request, .. }: &Submission,
        messages: u64,
        bytes: u64,
    ) -> Result<Clearance, Refusal> {
        let to = &draft.header.to;
        if !draft.header.sender.name.is_reserved() {
            self.round.check_room(Claim::Intake, bytes - draft.header.chunks().bytes)?;
        }
        self.archive().check_proof_can_come(&draft.header)?;
        self.intake.check_upload(draft.header.chunks())?;
        if let Some(Expecting::Named(queue, terms)) = expecting {
            self.calls.check_named_reply_queue(
                &self.gate(),
                self.broker.queues(),
                caller,
                &draft.header,
                queue,
                terms,
            )?;
            if !self.broker.queues().has(queue) {
                self.broker.queues().check_room_for_queue()?;
            }
        }
        if self.gate().is_channel(to) {
            if expecting.is_some() {
                return Err(Refusal::Conflict(format!("{to} is a channel, which gives no reply")));
            }
            self.publishing.check_publication(&self.round, draft)?;
        }
        if let Some(request) = condition_request {
            request.outcome_to.iter().try_for_each(|to| self.check_outcome_address(caller, to))?;
            self.conditions.terms(&mut self.round, request)?;
        }
        self.space().check(to, messages, bytes)
    }

    fn check_outcome_address(&mut self, caller: &Caller, to: &Address) -> Result<(), Refusal> {
        self.gate().authorise(caller, SendOutcomes(to))?;
        self.exchanges().check_exists(to)
    }

    /// A duplicate gets the answer that the first one got.
    fn admit_all(
        &mut self,
        permit: &Permit<Accept>,
        submissions: Vec<Submission>,
        novelties: Vec<Novelty<Cleared>>,
    ) -> Vec<Admission> {
        let mut admissions = Vec::<Admission>::with_capacity(submissions.len());
        for (submission, novelty) in submissions.into_iter().zip(novelties) {
            let (accepted, is_duplicate) = match novelty {
                Novelty::New(cleared) => (self.admit(permit, submission, cleared), false),
                Novelty::Duplicate(first) => (first, true),
                Novelty::Repeats(place) => (admissions[place].accepted.clone(), true),
            };
            admissions.push(Admission { accepted, is_duplicate });
        }
        admissions
    }

    pub(super) fn admit(
        &mut self,
        permit: &Permit<Accept>,
        submission: Submission,
        cleared: Cleared,
    ) -> Accepted {
        let Submission {
            mut draft, own_id, expecting, certificate, condition_request, labels, ..
        } = submission;
        draft.header.replaces = cleared.fresh.replaces;
        let stored = self.identify(draft);
        self.admit_stored(
            permit,
            stored,
            Intent { own_id, expecting, certificate, condition_request, labels },
            cleared,
        )
    }

    /// For a message that has just been given the next id.
    pub(super) fn admit_stored(
        &mut self,
        permit: &Permit<Accept>,
        mut stored: StoredMessage,
        intent: Intent,
        cleared: Cleared,
    ) -> Accepted {
        let Cleared { fresh: Fresh { fingerprint, letter, replaces }, room: Clearance { .. } } =
            cleared;
        assert_eq!(stored.message.header.sender, *permit.holder(), "a permit is another's");
        let id = stored.message.id;
        letter.into_iter().for_each(|letter| self.remove_original(letter, id));
        self.round.emit(&stored, Step::Accepted);
        let mut remember_until = self.round.now + self.round.topology().limits.repeat_window;
        let (accepted, way) = match intent.expecting {
            Some(Expecting::Call(path)) => (Accepted::Call(id), Some((Way::Caller(path), None))),
            Some(Expecting::Named(queue, mut terms)) => {
                if !self.broker.queues().has(&queue) {
                    terms.source = ReplyQueueSource::Created;
                    self.broker.make_reply_queue(&mut self.round, &queue, &permit.holder().name);
                }
                let until = self.calls.expect_reply(&mut self.round, &stored, &queue, &terms);
                (Accepted::Request(id, queue.clone()), Some((Way::Queue(queue), until)))
            }
            Some(Expecting::Unnamed(_)) | None => (Accepted::OneWay(id), None),
        };
        if let Some((way, until)) = way {
            // While a request may still execute, a duplicate of it must not.
            remember_until = remember_until.max(stored.expires());
            let reply_to = self.calls.open(&mut self.round, &stored, way, until, fingerprint);
            stored.message.header.role =
                Role::Request { reply_to, certificate: intent.certificate };
        }
        if let (Some(print), Some(own_id)) = (fingerprint, &intent.own_id) {
            let sender = permit.holder();
            let accepted = accepted.clone();
            let message = NewlyAccepted { print, own_id, sender, accepted, replaces };
            self.intake.remember(&mut self.round, message, remember_until);
        }
        if let Some(Ok(terms)) =
            intent.condition_request.map(|request| self.conditions.terms(&mut self.round, &request))
        {
            stored.message.header.watch = Some(Watch::default());
            self.conditions.begin(&mut self.round, self.transport.outbox(), &stored, terms);
        }
        self.archive().keep_sent(&mut stored, intent.labels);
        self.dispatch(stored, Self::place);
        accepted
    }

    /// Sends a message of the node's own making. No quota stops it, since it ends another.
    pub(super) fn originate(&mut self, draft: Draft) {
        let mut stored = self.identify(draft);
        self.archive().keep_sent(&mut stored, None);
        self.dispatch(stored, Self::enqueue);
    }

    /// An id that no message has.
    pub(super) fn mint_id(&mut self, sender: &Address) -> MessageId {
        let header = Header::new(
            sender.clone(),
            self.round.here(&sender.name),
            Role::OneWay,
            Duration::ZERO,
        );
        let id = self.transport.next_id(&mut self.round, &header);
        let ticket = self.transport.pass_locally(&mut self.round, &header);
        self.round.copies.hand_in(ticket, End::Passed);
        id
    }

    pub(super) fn identify(&mut self, Draft { header, payload }: Draft) -> StoredMessage {
        let id = self.transport.next_id(&mut self.round, &header);
        self.intake.store(&mut self.round, Message { id, header, payload })
    }

    pub(super) fn dispatch(&mut self, mut stored: StoredMessage, enter: Enter) {
        if stored.message.header.to.node == self.round.me {
            let ticket = self.transport.pass_locally(&mut self.round, &stored.message.header);
            match stored.message.header.is_from_an_application() {
                true => stored.ticket = Some(ticket),
                // It shares the end that most messages have, and so a row with its neighbours.
                false => self.round.copies.hand_in(ticket, End::Processed),
            }
            self.take_in_turn(stored, Arrival::FromHere, enter);
        } else {
            self.capture(&stored);
            self.send(stored);
        }
    }
}
