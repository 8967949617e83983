//! Messages that could not be delivered, with the reason. They stay until someone removes them.

use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::ledger::{AnyTable, Durability, Hold, Ledger, Span, StoreError, StoredMessage, Table};
use crate::model::{Address, Answer, Cause, MessageId, Name, Reason, Timestamp};

const LETTERS: Table<u64, DeadLetter> = Table::of_messages("dead_letters");
const COUNT: Table<(), u64> = Table::new("dead_letter_count").not_salvaged();
const INDEX: Table<(MessageId, u64), ()> = Table::of_messages("dead_letter_index").not_salvaged();

pub const TABLES: &[&dyn AnyTable] = &[&LETTERS, &COUNT, &INDEX];

/// How many letters one step of a search reads, which keeps the writer free for others.
const PAGE: usize = 1000;

#[derive(Debug, Serialize, Encode, Decode)]
pub struct DeadLetter {
    #[n(0)]
    pub stored: StoredMessage,
    #[n(1)]
    pub reason: Reason,
    #[n(2)]
    pub answer: Option<Answer<Hold>>,
    #[n(3)]
    pub at: Timestamp,
    /// The application that had its queue to itself.
    #[n(4)]
    pub keeper: Option<Name>,
    /// The receivers of the policy that it was under.
    #[n(5)]
    pub receivers: Option<Vec<Address>>,
}

impl DeadLetter {
    /// It came to an exchange, and no queue was there for it.
    pub fn is_unmatched(&self) -> bool {
        self.reason.cause == Cause::Unroutable
            && self.stored.message.header.trail.is_some()
            && self.reason.detail.starts_with(MATCHES_NOTHING)
    }

    /// No message that is accepted is empty.
    pub fn has_lost_its_body(&self) -> bool {
        self.is_unmatched() && self.stored.body().bytes == 0
    }
}

/// These words must not change, since stored letters are known by them.
pub const MATCHES_NOTHING: &str = "it matches nothing";

/// Whose a message was when it died, which may be unknown later.
pub struct Audience {
    pub keeper: Option<Name>,
    pub receivers: Option<Vec<Address>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Disposal {
    Redrive,
    Purge,
    /// A redrive to another address, which only an operator makes.
    RedriveInto(Address),
}

/// Which dead letters are meant. The default is all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub id: Option<MessageId>,
    pub to: Option<Address>,
    pub cause: Option<Cause>,
    /// Only letters with a lower number are meant.
    pub before: Option<u64>,
}

impl Selection {
    pub fn includes(&self, number: u64, letter: &DeadLetter) -> bool {
        let message = &letter.stored.message;
        self.before.is_none_or(|before| number < before)
            && self.id.is_none_or(|id| id == message.id)
            && self.to.as_ref().is_none_or(|to| *to == message.header.to)
            && self.cause.is_none_or(|cause| cause == letter.reason.cause)
    }
}

pub struct DeadLetters {
    count: u64,
}

impl DeadLetters {
    pub fn load(ledger: &mut Ledger) -> Self {
        Self { count: ledger.get(&COUNT, &()).unwrap_or(0) }
    }

    /// Makes the index and the count anew, since a salvage leaves them out.
    pub fn recount(ledger: &mut Ledger) -> Result<Self, StoreError> {
        let mut count = 0;
        ledger.visit_all(&LETTERS, |ledger, number, letter| {
            count += 1;
            ledger.insert(&INDEX, &(letter.stored.message.id, number), &());
        })?;
        ledger.put(&COUNT, &(), &count);
        Ok(Self { count })
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn add(
        &mut self,
        ledger: &mut Ledger,
        stored: StoredMessage,
        reason: Reason,
        answer: Option<Answer>,
        Audience { keeper, receivers }: Audience,
        at: Timestamp,
    ) {
        let answer = answer.map(|Answer { status, headers, payload }| {
            let body = ledger.keep_body(payload.body.clone());
            Answer { status, headers, payload: payload.with_body(body) }
        });
        let letter = DeadLetter {
            stored: ledger.rehome(stored, Durability::Synced),
            reason,
            answer,
            at,
            keeper,
            receivers,
        };
        let number = ledger.next_serial();
        ledger.insert(&LETTERS, &number, &letter);
        ledger.insert(&INDEX, &(letter.stored.message.id, number), &());
        self.count += 1;
        ledger.put(&COUNT, &(), &self.count);
    }

    /// The next letters with numbers above `after`, oldest first: those of one message, or any.
    pub fn page(
        &self,
        ledger: &mut Ledger,
        id: Option<MessageId>,
        after: u64,
    ) -> Vec<(u64, DeadLetter)> {
        let first = after.saturating_add(1);
        let Some(id) = id else { return ledger.scan(&LETTERS, Span::all().from(&first), PAGE) };
        let numbers = ledger.scan(&INDEX, Span::prefix(&id).from(&(id, first)), PAGE);
        let read = |((_, number), ())| Some((number, ledger.get(&LETTERS, &number)?));
        numbers.into_iter().filter_map(read).collect()
    }

    pub fn give_up_body(&mut self, ledger: &mut Ledger, number: u64, mut letter: DeadLetter) {
        let empty = ledger.keep_body(Default::default());
        ledger.release_body(std::mem::replace(&mut letter.stored.message.payload.body, empty));
        letter.stored.message.header.packing = None;
        letter.reason.detail += "; past its lifetime, its body was given up for room";
        ledger.put(&LETTERS, &number, &letter);
    }

    pub fn remove(
        &mut self,
        ledger: &mut Ledger,
        number: u64,
        letter: DeadLetter,
    ) -> StoredMessage {
        ledger.delete(&LETTERS, &number);
        ledger.delete(&INDEX, &(letter.stored.message.id, number));
        if let Some(answer) = letter.answer {
            ledger.release_body(answer.payload.body);
        }
        self.count -= 1;
        ledger.put(&COUNT, &(), &self.count);
        letter.stored
    }
}
