//! Lets recorders see the messages for an address, once they are committed, and the answers to them.

use crate::condition::{Evaluation, Subject};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::{Core, Delivery};
use crate::ledger::Kept;
use crate::model::{Address, Answer, MessageId, Name, Role, WHOLE_BYTES};

/// What may wait for one recorder. Beyond it the recording ends, and traffic goes on.
const MAX_WAITING_BYTES: usize = 256 << 20;
const OVERHEAD_BYTES: usize = 1024;

#[derive(Clone)]
pub enum Sighting {
    /// At its origin, with the name of its condition and the address of its outcome.
    Message(Box<Delivery>, Option<Name>, Option<Address>),
    Answer(MessageId, Answer),
}

struct Tap {
    address: Address,
    room: Arc<Semaphore>,
    recorder: mpsc::UnboundedSender<(Sighting, OwnedSemaphorePermit)>,
}

#[derive(Default)]
pub struct Taps(Mutex<Vec<Tap>>);

impl Taps {
    fn all(&self) -> MutexGuard<'_, Vec<Tap>> {
        let mut taps = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        taps.retain(|tap| !tap.recorder.is_closed());
        taps
    }

    pub fn open(
        &self,
        address: Address,
    ) -> mpsc::UnboundedReceiver<(Sighting, OwnedSemaphorePermit)> {
        let (recorder, sightings) = mpsc::unbounded_channel();
        self.all().push(Tap { address, room: Semaphore::new(MAX_WAITING_BYTES).into(), recorder });
        sightings
    }

    /// An answer goes to every recorder, which knows whether it has seen the request.
    pub fn show(&self, sighting: &Sighting) {
        self.all().retain(|tap| {
            let bytes = match sighting {
                Sighting::Message(seen, ..) if seen.message.header.to != tap.address => {
                    return true;
                }
                Sighting::Message(seen, ..) => WHOLE_BYTES
                    .min(seen.message.header.size(seen.message.payload.body.len() as u64) as usize),
                Sighting::Answer(_, answer) => answer.payload.body.len(),
            };
            let share = tap.room.clone().try_acquire_many_owned((bytes + OVERHEAD_BYTES) as u32);
            share.is_ok_and(|share| tap.recorder.send((sighting.clone(), share)).is_ok())
        });
    }

    pub fn show_answer(&self, id: MessageId, answer: &Answer) {
        if !self.all().is_empty() {
            self.show(&Sighting::Answer(id, answer.clone()));
        }
    }
}

impl Core {
    pub(super) fn sight(&mut self, kept: &Kept) {
        let header = &kept.message.header;
        let sighting = match header.role {
            Role::OneWay | Role::Request { .. }
                if self.live.taps.all().iter().any(|tap| tap.address == header.to) =>
            {
                let (name, outcome_to) =
                    match self.evaluations.get(&mut self.ledger, kept.message.id) {
                        Some(Evaluation {
                            subject: Subject::Message(trial), outcome_to, ..
                        }) => (trial.name, outcome_to),
                        _ => (None, None),
                    };
                Sighting::Message(self.unpack(kept.clone()).into(), name, outcome_to)
            }
            Role::Reply { relates_to, status, .. }
                if header.seal.is_none() && !self.live.taps.all().is_empty() =>
            {
                let mut reply = self.unpack(kept.clone());
                if reply.unpack().is_err() || reply.rest.is_some() {
                    return;
                }
                let payload = reply.message.payload;
                Sighting::Answer(
                    relates_to,
                    Answer { status, headers: header.http_headers.clone(), payload },
                )
            }
            _ => return,
        };
        self.sightings.push(sighting);
    }
}
