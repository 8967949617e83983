//! What applications can do with conditions: define them, ask where one stands, change and stop it.

use std::collections::BTreeMap;

use super::{ConditionRequest, Conditions, Evaluation, EvaluationStanding, Subject, Tally, Terms};
use crate::engine::round::Round;
use crate::engine::transfer::Outbox;
use crate::envelope::outcome::{Assessment, LogEntry, Member, NamedCondition, PartState};
use crate::model::{
    Address, Condition, Criterion, Invalid, MessageId, Name, Outcome, Refusal, nearest,
    without_quotation,
};

const LOG_PAGE: usize = 1000;

impl Conditions {
    pub fn terms(&self, round: &mut Round, request: &ConditionRequest) -> Result<Terms, Refusal> {
        let condition = self
            .choose(round, request.name.as_ref(), request.inline.as_deref())?
            .unwrap_or_else(Condition::arrival);
        round.topology().check_condition(&condition, &round.me)?;
        Ok(Terms {
            name: request.name.clone(),
            condition,
            outcome_to: request.outcome_to.clone(),
            group: request.group,
        })
    }

    pub(super) fn choose(
        &self,
        round: &mut Round,
        name: Option<&Name>,
        inline: Option<&Condition>,
    ) -> Result<Option<Condition>, Refusal> {
        let bad = |cause: String| Refusal::BadOption(Invalid::new(cause));
        let Some(name) = name else { return Ok(inline.cloned()) };
        if inline.is_some() {
            return Err(bad("give a condition or the name of one, not both".into()));
        }
        let topology = round.topology().clone();
        let configured = &topology.node(&round.me)?.conditions;
        let found = configured
            .get(name)
            .cloned()
            .or_else(|| self.evaluations.definition(&mut round.ledger, name));
        let hint = || nearest(name.as_str(), configured.keys().map(Name::as_str));
        found.map(Some).ok_or_else(|| bad(format!("unknown condition `{name}`{}", hint())))
    }

    /// Messages that were sent under an earlier definition keep it.
    pub fn define(
        &mut self,
        round: &mut Round,
        name: &Name,
        condition: &Condition,
    ) -> Result<(), Refusal> {
        check_changeable(round, name)?;
        round.topology().check_condition(condition, &round.me)?;
        self.evaluations.define(&mut round.ledger, name, condition)
    }

    pub fn undefine(&mut self, round: &mut Round, name: &Name) -> Result<(), Refusal> {
        check_changeable(round, name).map(|()| self.evaluations.undefine(&mut round.ledger, name))
    }

    pub fn definitions(&self, round: &mut Round) -> Result<Vec<NamedCondition>, Refusal> {
        let mut all = BTreeMap::from_iter(self.evaluations.definitions(&mut round.ledger));
        all.extend(round.topology().node(&round.me)?.conditions.clone());
        Ok(all.into_iter().map(|(name, condition)| NamedCondition { name, condition }).collect())
    }

    /// Members are evaluated as they are admitted, so their group comes first.
    pub fn begin_group(
        &mut self,
        round: &mut Round,
        id: MessageId,
        sender: &Address,
        size: usize,
        outcome_to: Option<Address>,
    ) {
        let subject = Subject::Group { members: Vec::new(), undecided: size };
        let group = self.pending(round, sender, outcome_to, subject);
        self.evaluations.put(&mut round.ledger, id, group);
    }

    pub fn list_members(&mut self, round: &mut Round, id: MessageId, ids: &[MessageId]) {
        let Some(mut group) = self.evaluations.get(&mut round.ledger, id) else { return };
        if let Subject::Group { members, .. } = &mut group.subject {
            members.extend(ids);
        }
        self.evaluations.put(&mut round.ledger, id, group);
    }

    /// The name of a message's condition, and the address of its outcome.
    pub fn request_of(&self, round: &mut Round, id: MessageId) -> (Option<Name>, Option<Address>) {
        match self.evaluations.get(&mut round.ledger, id) {
            Some(Evaluation { subject: Subject::Message(subject), outcome_to, .. }) => {
                (subject.name, outcome_to)
            }
            _ => (None, None),
        }
    }

    pub fn group_of(
        &mut self,
        round: &mut Round,
        member: MessageId,
    ) -> Result<(MessageId, Vec<MessageId>), Refusal> {
        let mut subject_of =
            |id| self.evaluations.get(&mut round.ledger, id).map(|evaluation| evaluation.subject);
        if let Some(Subject::Message(subject)) = subject_of(member)
            && let Some(group) = subject.group
            && let Some(Subject::Group { members, .. }) = subject_of(group)
        {
            return Ok((group, members));
        }
        Err(Refusal::Conflict(format!(
            "an id repeats that of the message {member}, which is in no group"
        )))
    }

    fn evaluation(
        &mut self,
        round: &mut Round,
        id: MessageId,
        sender: &Address,
    ) -> Result<Evaluation, Refusal> {
        let found = self
            .evaluations
            .get(&mut round.ledger, id)
            .filter(|evaluation| evaluation.sender == *sender);
        found.ok_or_else(|| {
            Refusal::NotFound(format!("this node evaluates no condition for {id} from {sender}"))
        })
    }

    fn pending_evaluation(
        &mut self,
        round: &mut Round,
        id: MessageId,
        sender: &Address,
    ) -> Result<Evaluation, Refusal> {
        match self.evaluation(round, id, sender)? {
            evaluation if evaluation.outcome == Outcome::Pending => Ok(evaluation),
            Evaluation { outcome, .. } => {
                Err(Refusal::Conflict(format!("the outcome of {id} is final: {outcome}")))
            }
        }
    }

    /// Puts a condition in the place of the part at `path`, and counts the log again.
    pub fn replace(
        &mut self,
        round: &mut Round,
        outbox: &Outbox,
        id: MessageId,
        sender: &Address,
        path: &str,
        new: Option<Condition>,
    ) -> Result<(), Refusal> {
        let bad = |cause| Refusal::BadOption(Invalid::new(cause));
        let mut evaluation = self.pending_evaluation(round, id, sender)?;
        let Subject::Message(subject) = &mut evaluation.subject else {
            return Err(bad("a group has no condition of its own; change that of a member"));
        };
        let new = new.ok_or_else(|| bad("give a condition, or the name of one"))?;
        *subject.condition.part_mut(path).map_err(Refusal::BadOption)? = new;
        round.topology().check_condition(&subject.condition, &round.me)?;
        let root = Criterion::of(&subject.condition, &round.me, subject.lifetime)?;
        subject.tally = Tally::new(&root, &subject.addressed);
        for report in subject.reports(&mut round.ledger, id, 0, usize::MAX) {
            subject.tally.add(&root, &report);
        }
        self.evaluate(round, outbox, id, evaluation, Vec::new());
        Ok(())
    }

    /// The message travels on. Stopping a group stops its members too.
    pub fn stop(
        &mut self,
        round: &mut Round,
        id: MessageId,
        sender: &Address,
    ) -> Result<(), Refusal> {
        let evaluation = self.pending_evaluation(round, id, sender)?;
        let members = if let Subject::Group { members, .. } = &evaluation.subject {
            members.clone()
        } else {
            Vec::new()
        };
        self.conclude(round, id, evaluation, Outcome::Stopped, format!("{sender} stopped it"));
        members.into_iter().for_each(|member| drop(self.stop(round, member, sender)));
        Ok(())
    }

    /// `None` for a message that has no condition.
    pub fn assessment(
        &mut self,
        round: &mut Round,
        id: MessageId,
        sender: &Address,
        skip: u64,
    ) -> Option<Assessment> {
        let evaluation = self.evaluation(round, id, sender).ok()?;
        Some(self.assess(round, id, evaluation, skip))
    }

    /// For an operator: those that are due soonest, which puts the pending first.
    pub fn assessments(&mut self, round: &mut Round, limit: usize) -> Vec<Assessment> {
        let soonest = self.evaluations.soonest(&mut round.ledger, limit);
        let show = |(id, evaluation)| {
            let mut assessment = self.assess(round, id, evaluation, u64::MAX);
            let details = assessment.parts.iter_mut().map(|part| &mut part.detail);
            details
                .chain(&mut assessment.reason)
                .for_each(|text| text.truncate(without_quotation(text).len()));
            assessment
        };
        soonest.into_iter().map(show).collect()
    }

    fn assess(
        &mut self,
        round: &mut Round,
        id: MessageId,
        Evaluation { outcome, reason, subject, .. }: Evaluation,
        skip: u64,
    ) -> Assessment {
        let mut assessment = Assessment::bare(id, outcome, reason);
        match subject {
            Subject::Group { members, .. } => {
                let member = |id| {
                    Some(Member {
                        id,
                        outcome: self.evaluations.get(&mut round.ledger, id)?.outcome,
                    })
                };
                assessment.members.extend(members.into_iter().filter_map(member));
            }
            Subject::Message(subject) => {
                let root = Criterion::of(&subject.condition, &round.me, subject.lifetime);
                let parts = root.iter().flat_map(Criterion::walk);
                assessment
                    .parts
                    .extend(parts.map(|part| PartState::from(subject.tally.standing(part))));
                assessment.log.extend(
                    subject
                        .reports(&mut round.ledger, id, skip, LOG_PAGE)
                        .into_iter()
                        .map(LogEntry::from),
                );
                assessment.group = subject.group;
            }
        }
        assessment
    }
}

fn check_changeable(round: &Round, name: &Name) -> Result<(), Refusal> {
    if round.topology().node(&round.me)?.conditions.contains_key(name) {
        return Err(Refusal::Conflict(format!(
            "the condition `{name}` is in the topology; change it there"
        )));
    }
    Ok(())
}

impl From<EvaluationStanding<'_>> for PartState {
    fn from(EvaluationStanding { part, state, detail }: EvaluationStanding) -> Self {
        Self {
            path: part.path.to_string(),
            text: part.to_string(),
            optional: !part.is_required,
            state,
            detail,
        }
    }
}
