//! Lets recorders see the messages for an address, once they are committed, and the answers to them.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::engine::delivery::Delivery;
use crate::model::{Address, Answer, MessageId, Name, WHOLE_BYTES};

/// What may wait for one recorder. Beyond it the recording ends, and traffic goes on.
const MAX_WAITING_BYTES: usize = 256 << 20;
const OVERHEAD_BYTES: usize = 1024;

#[derive(Clone)]
pub enum Capture {
    /// A message at its origin, with the name of its condition and the address of its outcome.
    Message(Box<Delivery>, Option<Name>, Option<Address>),
    Answer(MessageId, Answer),
}

struct Recorder {
    address: Address,
    room: Arc<Semaphore>,
    recorder: mpsc::UnboundedSender<(Capture, OwnedSemaphorePermit)>,
}

#[derive(Default)]
pub struct Recorders(Mutex<Vec<Recorder>>);

impl Recorders {
    fn all(&self) -> MutexGuard<'_, Vec<Recorder>> {
        let mut recorders = self.0.lock();
        recorders.retain(|recorder| !recorder.recorder.is_closed());
        recorders
    }

    pub fn open(
        &self,
        address: Address,
    ) -> mpsc::UnboundedReceiver<(Capture, OwnedSemaphorePermit)> {
        let (recorder, captures) = mpsc::unbounded_channel();
        self.all().push(Recorder {
            address,
            room: Semaphore::new(MAX_WAITING_BYTES).into(),
            recorder,
        });
        captures
    }

    /// An answer goes to every recorder, which knows whether it has seen the request.
    pub fn show(&self, capture: &Capture) {
        self.all().retain(|recorder| {
            let bytes = match capture {
                Capture::Message(seen, ..) if seen.message.header.to != recorder.address => {
                    return true;
                }
                Capture::Message(seen, ..) => WHOLE_BYTES
                    .min(seen.message.header.size(seen.message.payload.body.len() as u64) as usize),
                Capture::Answer(_, answer) => answer.payload.body.len(),
            };
            let share =
                recorder.room.clone().try_acquire_many_owned((bytes + OVERHEAD_BYTES) as u32);
            share.is_ok_and(|share| recorder.recorder.send((capture.clone(), share)).is_ok())
        });
    }

    pub(super) fn has_any(&self) -> bool {
        !self.all().is_empty()
    }

    pub(super) fn has_one_for(&self, address: &Address) -> bool {
        self.all().iter().any(|recorder| recorder.address == *address)
    }

    pub fn show_answer(&self, id: MessageId, answer: &Answer) {
        if self.has_any() {
            self.show(&Capture::Answer(id, answer.clone()));
        }
    }
}
