//! Takes messages from this node's applications, or says why not.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::calls::ReturnPath;
use super::{Core, context};
use crate::ledger::{Kept, Key};
use crate::model::{Address, Draft, Message, MessageId, Refusal, Role};

pub struct Submission {
    pub draft: Draft,
    /// The sender's own id for it, by which a repeat is known.
    pub repeat_key: Option<String>,
    /// Makes it a call, with a reply queue of its own.
    pub return_path: Option<ReturnPath>,
}

impl From<Draft> for Submission {
    fn from(draft: Draft) -> Self {
        Self { draft, repeat_key: None, return_path: None }
    }
}

impl Submission {
    fn fingerprint(&self) -> Option<[u8; 32]> {
        let (header, key) = (&self.draft.header, self.repeat_key.as_ref()?);
        let parties = (header.sender.clone(), header.to.clone()).to_bytes();
        Some(Sha256::new().chain_update(parties).chain_update(key).finalize().into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Accepted {
    OneWay(MessageId),
    Call(MessageId),
}

impl Accepted {
    pub fn id(self) -> MessageId {
        match self {
            Self::OneWay(id) | Self::Call(id) => id,
        }
    }
}

impl Core {
    pub fn accept(&mut self, submission: Submission) -> Result<Accepted, Refusal> {
        if let Some(first) = self.first_answer(&submission) {
            return Ok(first);
        }
        self.check_room(
            &submission.draft.header.to,
            1,
            submission.draft.payload.body.len() as u64,
        )?;
        Ok(self.admit(submission))
    }

    /// Accepts all of them, or none.
    pub fn accept_all(&mut self, submissions: Vec<Submission>) -> Result<Vec<Accepted>, Refusal> {
        let mut by_address = BTreeMap::<_, u64>::new();
        let mut by_node = BTreeMap::<_, u64>::new();
        for submission in &submissions {
            if self.first_answer(submission).is_none() {
                let Draft { header, payload } = &submission.draft;
                let messages =
                    by_address.entry(&header.to).and_modify(|count| *count += 1).or_insert(1);
                let bytes = by_node.entry(&header.to.node).or_default();
                *bytes += payload.body.len() as u64;
                self.check_room(&header.to, *messages, *bytes)?;
            }
        }
        let admit =
            |submission| self.first_answer(&submission).unwrap_or_else(|| self.admit(submission));
        Ok(submissions.into_iter().map(admit).collect())
    }

    fn first_answer(&mut self, submission: &Submission) -> Option<Accepted> {
        self.repeats.get(&mut self.ledger, &submission.fingerprint()?)
    }

    /// A far queue is not checked: it may be declared by the time that the message gets there.
    pub(super) fn check_room(
        &self,
        to: &Address,
        messages: u64,
        bytes: u64,
    ) -> Result<(), Refusal> {
        self.topology.node(&to.node)?;
        let quota = self.topology.limits.destination_quota;
        if to.node == self.me {
            self.queues.check_room(&to.name, messages)
        } else if self.outbox.bytes_for(&to.node) + bytes > quota.as_u64() {
            Err(Refusal::Full(format!("this node holds its quota of {quota} for `{}`", to.node)))
        } else {
            Ok(())
        }
    }

    fn admit(&mut self, submission: Submission) -> Accepted {
        let fingerprint = submission.fingerprint();
        let mut kept = self.identify(submission.draft);
        let id = kept.message.id;
        let mut remember_until = self.now + self.topology.limits.repeat_window;
        let accepted = match submission.return_path {
            Some(path) => {
                // While a call may still execute, a repeat of it must not.
                remember_until = remember_until.max(kept.expires());
                kept.message.header.role =
                    Role::Request { reply_to: self.open_call(&kept, path, fingerprint) };
                Accepted::Call(id)
            }
            None => Accepted::OneWay(id),
        };
        if let Some(fingerprint) = fingerprint {
            self.repeats.put(&mut self.ledger, fingerprint, accepted, remember_until);
        }
        self.dispatch(kept);
        accepted
    }

    /// Sends a message of the node's own making. No quota stops it, since it ends another.
    pub(super) fn originate(&mut self, draft: Draft) {
        let kept = self.identify(draft);
        self.dispatch(kept);
    }

    fn identify(&mut self, Draft { header, payload }: Draft) -> Kept {
        let id = self.outbox.next_id(
            &mut self.ledger,
            (header.to.node.clone(), header.priority),
            &header.sender,
        );
        self.ledger.keep(Message { id, header, payload }, self.now)
    }

    pub(super) fn dispatch(&mut self, kept: Kept) {
        if kept.message.header.to.node == self.me {
            self.outbox.pass_locally(context!(self), kept.message.header.priority);
            self.release(kept);
        } else {
            self.outbox.send(context!(self), kept);
        }
    }
}
