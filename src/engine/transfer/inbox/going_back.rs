//! What a destination learns from its origins about its own past.
//!
//! No store can tell by itself that it is an old copy. So at each start a node asks for the origin's
//! record of every stream that still has a message here.

use std::collections::{BTreeMap, BTreeSet};

use super::stream::Stream;
use super::{Inbox, STREAMS, StreamKey, ends};
use crate::engine::transfer::{Context, Setback};
use crate::ledger::{Ledger, Span};
use crate::model::{Ends, NodeName, Priority, StreamProgress, Stretch, Timestamp};

pub struct Question {
    /// The record is wanted after this number.
    pub after: u64,
    /// Only the numbers up to this one were here at the start.
    through: u64,
    priority: Priority,
}

#[derive(Clone, Copy, Default)]
pub struct Evidence {
    /// An origin has had a confirmation that this store knows nothing of.
    pub has_gone_back: bool,
    /// An origin knows that something has ended of which this node may still have a copy.
    pub has_ended_copies: bool,
}

impl Question {
    fn new(ledger: &mut Ledger, source: &StreamKey, stream: &Stream) -> Self {
        let after = ends::stretches(source).at(ledger, 1).map_or(0, |first| *first.numbers.end());
        Self { after, through: stream.ticketed.unwrap_or(0), priority: stream.priority }
    }
}

pub fn questions(ledger: &mut Ledger) -> BTreeMap<StreamKey, Question> {
    let mut questions = BTreeMap::new();
    for (source, stream) in ledger.all(&STREAMS) {
        if stream.heard.is_some() && stream.ticketed.is_some_and(|last| stream.ended < last) {
            let question = Question::new(ledger, &source, &stream);
            questions.insert(source, question);
        }
    }
    questions
}

impl Inbox {
    /// An origin answers a question at once, even about a stream that it has settled.
    pub(super) fn ask(&mut self, ledger: &mut Ledger, source: &StreamKey, stream: &Stream) {
        if !self.questions.contains_key(source) {
            self.questions.insert(source.clone(), Question::new(ledger, source, stream));
        }
    }

    /// A question goes with an acknowledgement, and any of those can be lost.
    pub fn ask_again(&mut self) {
        for (source, question) in &self.questions {
            self.acknowledgements.owe(source.clone(), question.priority, Timestamp::default());
        }
    }

    /// The origins whose record has not come yet.
    pub fn unanswered(&self) -> BTreeSet<&NodeName> {
        self.questions.keys().map(|(origin, _)| origin).collect()
    }

    pub fn take_evidence(&mut self) -> Evidence {
        std::mem::take(&mut self.evidence)
    }

    pub fn hear_record(&mut self, ledger: &mut Ledger, source: &StreamKey, record: Ends) {
        let is_the_answer =
            |it: &&mut Question| record.through.life == self.life && record.since == it.after;
        let Some(question) = self.questions.get_mut(source).filter(is_the_answer) else { return };
        let through = question.through;
        question.after = record.through.count;
        if !record.has_more || question.after >= through {
            self.questions.remove(source);
        }
        for Stretch { numbers, end } in
            record.stretches.into_iter().filter(|it| it.end.is_certain())
        {
            let numbers = *numbers.start()..=through.min(*numbers.end());
            let stream = self.stream(ledger, source);
            self.evidence.has_ended_copies |=
                ends::add(ledger, source, stream, Stretch { numbers, end });
        }
    }

    /// The origin has had a confirmation that this store knows nothing of.
    pub(super) fn note_being_behind(
        &mut self,
        ledger: &mut Ledger,
        source: &StreamKey,
        confirmed: u64,
    ) {
        self.evidence.has_gone_back = true;
        let stream = self.stream(ledger, source);
        // A stream releases nothing before the earlier ones of its priority are through.
        stream.whole_until = stream.released_at.or_else(|| {
            let streams = ledger.scan(&STREAMS, Span::prefix(&source.0), usize::MAX).into_iter();
            let alike = streams.filter(|(_, it)| it.priority == stream.priority);
            alike.filter_map(|(_, it)| it.released_at).max()
        });
        self.supersede(ledger, source, confirmed);
    }

    /// The origin has begun a new epoch, in which it accounts for the numbers up to `accounted`.
    pub(super) fn enter_epoch(
        &mut self,
        ledger: &mut Ledger,
        source: &StreamKey,
        old_epoch: u32,
        accounted: u64,
    ) {
        // The origin may have heard of a restore before this node heard what it had confirmed.
        let has_lost_some = accounted > self.stream(ledger, source).released;
        if has_lost_some {
            self.note_being_behind(ledger, source, accounted);
        } else {
            self.supersede(ledger, source, accounted);
        }
        self.stream(ledger, source).enter_epoch(old_epoch, has_lost_some);
    }

    /// The origin accounts for every number up to this one, so an early arrival among them must go.
    fn supersede(&mut self, ledger: &mut Ledger, source: &StreamKey, through: u64) {
        let stream = self.stream(ledger, source);
        stream.accounted = stream.accounted.max(through);
        let span = Span::prefix(source).through(&(source.clone(), through));
        self.drop_early(ledger, span, usize::MAX);
    }

    /// Only the origin can count the applications' messages among the numbers that were lost.
    pub fn hear_of_loss(
        &mut self,
        context: &mut Context,
        source: &StreamKey,
        progress: StreamProgress,
        lost: u64,
    ) {
        let stream = self.stream(context.ledger, source);
        let is_current =
            progress.confirmed.map(|it| it.epoch) == stream.confirmed.map(|it| it.epoch);
        let Some(reported) = stream.reported_loss.filter(|it| is_current && *it < lost) else {
            return;
        };
        stream.reported_loss = Some(lost);
        let setback = Setback {
            messages: lost - reported,
            since: stream.whole_until,
            until: context.wall,
            refilled: 0,
        };
        setback.report(context, source.0.clone(), context.me.clone());
    }
}
