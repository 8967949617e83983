//! Evaluates the conditions of this node's messages, at each receipt and each deadline.

use std::time::Duration;

use super::{Conditions, Evaluation, MessageEvaluation, Question, Subject, Tally, Terms, Unsent};
use crate::engine::own_queues::outcome_queue;
use crate::engine::round::{Round, WakeKey};
use crate::engine::transfer::Outbox;
use crate::envelope::outcome::OutcomeNotice;
use crate::ledger::StoredMessage;
use crate::model::{
    Address, Criterion, Happening, Header, HeaderKey, MAX_DURATION, Message, MessageId, News,
    NodeName, Outcome, Report, Role, without_quotation,
};

impl Conditions {
    pub fn begin(
        &mut self,
        round: &mut Round,
        outbox: &Outbox,
        stored: &StoredMessage,
        Terms { name, condition, outcome_to, group }: Terms,
    ) {
        let Message { id, header, .. } = &stored.message;
        let Ok(root) = Criterion::of(&condition, &round.me, header.lifetime) else { return };
        let subject = MessageEvaluation {
            tally: Tally::new(&root, &header.to.node),
            addressed: header.to.node.clone(),
            priority: header.priority,
            accepted: stored.born,
            lifetime: header.lifetime,
            questions: Vec::new(),
            logged: 0,
            is_quotable: header.seal.is_none(),
            name,
            condition,
            group,
        };
        let evaluation =
            self.pending(round, &header.sender, outcome_to, Subject::Message(subject.into()));
        self.evaluate(round, outbox, *id, evaluation, Vec::new());
    }

    pub(super) fn pending(
        &self,
        round: &Round,
        sender: &Address,
        outcome_to: Option<Address>,
        subject: Subject,
    ) -> Evaluation {
        let due = round.now + 2 * MAX_DURATION;
        Evaluation {
            sender: sender.clone(),
            outcome_to,
            outcome: Outcome::Pending,
            reason: None,
            due,
            subject,
        }
    }

    pub fn hear_reports(
        &mut self,
        round: &mut Round,
        outbox: &Outbox,
        id: MessageId,
        reporter: &NodeName,
        mut reports: Vec<Report>,
    ) {
        reports.retain(|report| report.what.may_come_from(reporter));
        if let Some(evaluation) = self.evaluations.get(&mut round.ledger, id) {
            self.evaluate(round, outbox, id, evaluation, reports);
        }
    }

    /// Receipts that come after the outcome are logged too, and change nothing.
    pub(super) fn evaluate(
        &mut self,
        round: &mut Round,
        outbox: &Outbox,
        id: MessageId,
        mut evaluation: Evaluation,
        reports: Vec<Report>,
    ) {
        let Subject::Message(subject) = &mut evaluation.subject else { return };
        let Ok(root) = Criterion::of(&subject.condition, &round.me, subject.lifetime) else {
            return;
        };
        self.enter(round, id, subject, &root, reports);
        // Silence for all of its life, with no word of its routing, means that it never came.
        if subject.tally.never_reached(&subject.addressed, subject.lifetime) {
            self.enter(
                round,
                id,
                subject,
                &root,
                vec![Report {
                    age: subject.lifetime,
                    what: Happening::Routed(subject.addressed.clone()),
                }],
            );
        }
        if evaluation.outcome == Outcome::Pending {
            if subject.tally.verdict(&root).is_none() {
                let notes = self.inquire(round, outbox, id, subject, &root);
                self.enter(round, id, subject, &root, notes);
            }
            if let Some((outcome, reason)) = subject.tally.verdict(&root) {
                return self.conclude(round, id, evaluation, outcome, reason);
            }
            let closings = subject
                .tally
                .open_leaves(&root)
                .map(|leaf| subject.accepted + leaf.window + Duration::from_millis(1));
            let times = closings.chain(subject.questions.iter().map(|question| question.until));
            evaluation.due = times
                .filter(|time| *time > round.now)
                .min()
                .unwrap_or(round.now + round.topology().limits.grace);
        }
        self.evaluations.put(&mut round.ledger, id, evaluation);
    }

    fn enter(
        &mut self,
        round: &mut Round,
        id: MessageId,
        subject: &mut MessageEvaluation,
        root: &Criterion,
        reports: Vec<Report>,
    ) {
        for report in reports {
            subject.log(&mut round.ledger, id, &report);
            subject.tally.add(root, &report);
        }
    }

    /// Asks about the windows that have closed, and gives what is known without an answer.
    fn inquire(
        &mut self,
        round: &mut Round,
        outbox: &Outbox,
        id: MessageId,
        subject: &mut MessageEvaluation,
        root: &Criterion,
    ) -> Vec<Report> {
        let unheard = subject.tally.unheard(root, round.now.since(subject.accepted));
        subject.questions.retain(|question| unheard.contains_key(&question.node));
        let overdue = subject.questions.extract_if(.., |question| question.until <= round.now);
        let mut notes: Vec<_> = overdue
            .map(|Question { node, window, .. }| Report {
                age: window,
                what: Happening::Unanswered(node),
            })
            .collect();
        let is_still_here = subject.addressed != round.me && !outbox.may_have_left(id.position);
        for (node, window) in unheard {
            let given_up = Report { age: window, what: Happening::Unanswered(node.clone()) };
            let is_asked =
                subject.questions.iter().any(|asked| asked.node == node && asked.window >= window);
            if is_still_here {
                notes.push(Report { age: window, what: Happening::Silent(node) });
            } else if !is_asked && !notes.contains(&given_up) {
                let to = node.clone();
                let priority = subject.priority;
                let news = News::Inquiry(window);
                self.unsent.push(Unsent::Notice { to, priority, about: id, news });
                subject.questions.push(Question {
                    node,
                    window,
                    until: round.now + round.topology().limits.grace,
                });
            }
        }
        notes
    }

    pub fn ask_whether_it_came(&mut self, round: &Round, stored: &StoredMessage) {
        if let Some(copy) = stored.watched().filter(|copy| copy.origin == round.me) {
            let news = News::Inquiry(copy.expires.since(copy.accepted));
            self.unsent.push(Unsent::Notice {
                to: copy.queue.node,
                priority: copy.priority,
                about: copy.id,
                news,
            });
        }
    }

    /// The outcome and its notification are one commit, so there is exactly one of each.
    pub(super) fn conclude(
        &mut self,
        round: &mut Round,
        id: MessageId,
        mut evaluation: Evaluation,
        outcome: Outcome,
        reason: String,
    ) {
        assert_eq!(evaluation.outcome, Outcome::Pending, "a final outcome changes");
        (evaluation.outcome, evaluation.reason) = (outcome, Some(reason.clone()));
        evaluation.due = round.now + round.topology().limits.delivery_log;
        // Others than its sender may read the outcome.
        let reason = match &evaluation.subject {
            Subject::Message(subject) if !subject.is_quotable => without_quotation(&reason).into(),
            _ => reason,
        };
        if let Some(to) = &evaluation.outcome_to {
            let queue = Address::new(&outcome_queue(), &round.me);
            let header = Header::new(
                evaluation.sender.clone(),
                queue,
                Role::OneWay,
                round.topology().limits.ttl,
            );
            let header = Header { key: HeaderKey::of(to), ..header };
            let payload = OutcomeNotice { id, outcome, reason: reason.clone() }.envelope();
            let stored =
                round.ledger.keep(Message { id, header: header.into(), payload }, round.now);
            self.unsent.push(Unsent::Outcome(stored.into()));
        }
        let group =
            if let Subject::Message(subject) = &evaluation.subject { subject.group } else { None };
        self.evaluations.put(&mut round.ledger, id, evaluation);
        round.wake(WakeKey::Message(id));
        if let Some(group) = group {
            self.conclude_member(round, group, outcome, format!("message {id}: {reason}"));
        }
    }

    fn conclude_member(
        &mut self,
        round: &mut Round,
        id: MessageId,
        outcome: Outcome,
        reason: String,
    ) {
        let pending = self
            .evaluations
            .get(&mut round.ledger, id)
            .filter(|group| group.outcome == Outcome::Pending);
        let Some(mut group) = pending else { return };
        let Subject::Group { undecided, .. } = &mut group.subject else { return };
        *undecided -= 1;
        match (outcome, *undecided) {
            (Outcome::Success, 0) => {
                self.conclude(round, id, group, outcome, "every message's condition holds".into())
            }
            (Outcome::Success, _) => self.evaluations.put(&mut round.ledger, id, group),
            _ => self.conclude(round, id, group, outcome, reason),
        }
    }
}
