//! What a sender is told of its message.

use std::time::Duration;

use super::Overview;
use crate::engine::access::{Caller, Names};
use crate::engine::record::{State, forgotten};
use crate::engine::transfer::check_sender;
use crate::model::{MessageId, NodeName, Refusal};

/// A message that has waited this long in a far queue is worth a question to that node.
const WORTH_ASKING: Duration = Duration::from_secs(1);

pub struct Fate {
    pub state: State,
    /// Where and why it waits, as far as this node knows.
    pub waits: Option<String>,
    /// The node that can say more of that just now.
    pub ask: Option<NodeName>,
}

impl Overview<'_> {
    pub fn fate(&mut self, caller: &Caller, id: MessageId) -> Result<Fate, Refusal> {
        let outbox = self.transport.outbox();
        let names = Names {
            queues: self.broker.queues(),
            reply_queues: self.calls.reply_queues(),
            exchanges: &self.exchanges.catalogue,
        };
        check_sender(&self.round.gate(names), outbox, caller, id)?;
        let mut state = State::of_sent(self.round, self.calls, outbox, id);
        if let Some((_, entry)) = self.archiving.archive.get(&mut self.round.ledger, id) {
            state = entry.refine(state);
        }
        if let State::Processed(_) = state {
            // A crash could else undo this news, just when its destination loses the message too.
            self.round.ledger.sync_deferred();
        }
        let mut ask = None;
        let waits = match &state {
            State::Forgotten => return Err(forgotten(id)),
            State::Unknown(at) => {
                Some(format!("unknown: it reached `{at}`, which does not say what became of it"))
            }
            State::InTransit => {
                Some(self.waits(id).pop().unwrap_or_else(|| self.wait_on_the_way(id)))
            }
            State::Queued(at) if *at == self.round.me => {
                let waits = self.waits(id).join(", and ");
                Some(format!(
                    "at {at}, {}",
                    if waits.is_empty() { "for word of its copies" } else { &waits }
                ))
            }
            State::Queued(at) => {
                let position = self.calls.position_of(self.round, id);
                let spare = outbox.spare(&mut self.round.ledger, position);
                let is_old = spare.is_none_or(|it| it.age(self.round.now) >= WORTH_ASKING);
                ask = (is_old && self.obstacle_to(at).is_none()).then(|| at.clone());
                Some(format!("at {at}, until a service or a consumer takes it"))
            }
            _ => None,
        };
        Ok(Fate { state, waits, ask })
    }

    fn wait_on_the_way(&mut self, id: MessageId) -> String {
        let position = self.calls.position_of(self.round, id);
        let Some(to) = self.transport.outbox().destination(position.stream) else {
            return "on its way".into();
        };
        match self.obstacle_to(to) {
            Some(obstacle) => format!("on its way to {to}: {obstacle}"),
            None => format!("on its way to {to}"),
        }
    }

    fn obstacle_to(&mut self, node: &NodeName) -> Option<String> {
        Some(self.network().nodes.get(node)?.obstacle.as_ref()?.to_string())
    }
}
