//! The one way out of a pushed queue.

use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;

use super::queue::PushedQueue;
use crate::engine::Delivery;
use crate::engine::queue::{Caution, Judgement, Notepad, Turn, Veto};
use crate::model::{Answer, Draft, Lease, Message, Refusal, ReplyKind};
use crate::net::body::Reader;
use crate::service::{Rest, Session};

/// Where one worker's messages go. It may keep a connection from one push to the next.
pub trait Target: Send {
    /// Picks out a message that is never to be pushed, before that waits for its turn.
    fn screen(&self, _: &Message) -> Result<(), Hindrance> {
        Ok(())
    }

    /// Makes one attempt. It neither settles the message nor tries again, and it must call
    /// [`Push::begin`] before the service can get any of the message.
    fn deliver<'a>(&'a mut self, push: Push<'a>) -> BoxFuture<'a, PushResult>;
}

pub type PushResult = Result<PushReport, Hindrance>;

/// What came of a push.
pub struct PushReport {
    pub judgement: Judgement,
    /// What the service said. A dead letter keeps it.
    pub answer: Option<Answer>,
    /// What [`Push::prepare_reply`] made of the answer to a call.
    pub reply: Option<Result<Draft, Refusal>>,
}

impl From<Judgement> for PushReport {
    fn from(judgement: Judgement) -> Self {
        Self { judgement, answer: None, reply: None }
    }
}

/// Why a message was not sent.
pub enum Hindrance {
    /// There is nothing to send, so it counts as delivered.
    Needless,
    /// It can never go to this target, so it becomes a dead letter.
    Unfit(String),
    /// The service cannot be reached, so it backs off.
    Unreachable(String),
    /// The node cannot store what must be on disk first, so it goes back to its place.
    Store,
}

/// One message in a target's hands, and what the target may ask of the node meanwhile.
#[derive(Clone, Copy)]
pub struct Push<'a> {
    pub lease: &'a Lease,
    pub delivery: &'a Delivery,
    pub caution: &'a Caution,
    pub(super) queue: &'a PushedQueue,
    pub(super) notepad: &'a Notepad,
    pub(super) turn: Turn,
}

impl Push<'_> {
    /// Notes that the service may get the message from now on, so that it is never run twice.
    pub fn begin(&self) -> Result<(), Hindrance> {
        self.notepad.begin(self.turn).map_err(|veto| match veto {
            Veto::TakenBack => Hindrance::Store,
            Veto::Unwritten(cause) => Hindrance::Unreachable(cause),
        })
    }

    /// The service has dealt with the message just after it gave this answer to a probe.
    pub fn note_usual_answer(&self, answer: String) {
        let queue = self.queue.name.clone();
        drop(
            self.queue
                .service
                .node
                .run(move |core| core.queues().note_usual_answer(&queue, answer)),
        );
    }

    pub fn session(&self) -> Session {
        self.queue.session()
    }

    /// The service has asked that no push start for this long.
    pub fn hold_off(&self, wait: Duration) {
        self.queue.hold_off(wait);
    }

    /// Shows a whole answer to whoever records the queue.
    pub fn show_answer(&self, answer: &Answer) {
        self.queue.service.live.recorders.show_answer(self.delivery.message.id, answer);
    }

    /// Makes a call's reply. The rest of a large answer goes from `reader` into the store.
    pub async fn prepare_reply(
        &self,
        answer: Answer,
        kind: ReplyKind,
        reader: Option<&mut Reader>,
    ) -> Result<Draft, Refusal> {
        // The service has acted, so a want of room for its answer is waited out.
        let room_until = Some(Instant::now() + self.delivery.life_left());
        let rest = Rest { reader, digest: None, room_until };
        let Delivery { message, age, .. } = self.delivery;
        self.session().prepare_reply(message, *age, answer, kind, rest).await
    }
}
