//! A destination discards a transfer that it cannot read, and so asks for it again and again. It
//! cannot trust what it has not read, so it is for the origin to find the cause.

use super::{MESSAGES, Outbox};
use crate::engine::transfer::Context;
use crate::envelope::transfer;
use crate::ledger::Span;
use crate::model::{
    Cause, Compression, Content, Freight, Message, NodeName, Position, Reason, Refusal,
    StreamProgress, Transfer,
};

impl Outbox {
    /// Gives up the first message from this position on, unless this node can read it as it would go.
    pub(super) fn give_up_if_unreadable(&mut self, context: &mut Context, missing: Position) {
        let rest = Span::prefix(&missing.stream).from(&missing);
        let Some((position, stored)) = context.ledger.scan(&MESSAGES, rest, 1).pop() else {
            return;
        };
        let message = stored.message.copy_with_body(Default::default());
        if let Err(refusal) = read_back(context.me, position, message) {
            let to = &stored.message.header.to.node;
            context.troubles.push(format!(
                "a message for `{to}` was given up, since no node could read it: {refusal}"
            ));
            let reason =
                Reason::new(Cause::Refused, format_args!("no node can read it: {refusal}"));
            self.given_up.push((position, reason));
        }
    }
}

fn read_back(me: &NodeName, position: Position, message: Message) -> Result<(), Refusal> {
    let progress = StreamProgress::from_floor(1);
    let written = transfer::write(&Transfer {
        compression: Compression::None,
        from: me.clone(),
        to: message.header.to.node.clone(),
        stream: position.stream,
        priority: message.header.priority,
        capabilities: None,
        content: Content::Numbered {
            number: position.number,
            progress,
            freight: Freight::Message(message.into()),
        },
    });
    transfer::read(written)?.check_parties()
}
