//! Conditions and their outcomes, as the queue service and the outcome message show them.

use std::time::Duration;

use serde::Serialize;

use super::QUEUE_NAMESPACE as NAMESPACE;
use super::record::{envelope, fields, records};
use crate::model::{
    Address, Condition, Encoding, Happening, Manner, MessageId, Name, NodeName, Outcome, Payload,
    Report, serde_text,
};
use crate::soap::Version;

fields!(Condition {
    queue = "queue", recipient = "recipient", event = "event", within = "within", receipts = "receipts",
    at_least = "atLeast", at_most = "atMost", optional = "optional", means = "means",
    all = "all", any = "any", of = "of",
});

records! {
    /// A condition that messages can ask for by name.
    pub struct NamedCondition {
        /// The condition's name on its node.
        name: Name = "name",
        /// What it asks.
        condition: Condition = "condition",
    }

    /// Where the evaluation of a message, or of a group, stands.
    #[derive(Serialize)]
    pub struct Assessment {
        /// The id of the message or the group.
        #[serde(serialize_with = "serde_text")]
        id: MessageId = "id",
        /// The result so far.
        outcome: Outcome = "outcome",
        /// Why, once it is final.
        reason: Option<String> = "reason",
        /// The group that the message is in.
        #[serde(skip)]
        group: Option<MessageId> = "group",
        /// The condition's tree, parents first.
        parts: Vec<PartState> = "part",
        /// Up to 1,000 entries of the delivery log.
        log: Vec<LogEntry> = "log",
        /// The messages of a group.
        members: Vec<Member> = "member",
    }

    /// One part of a condition.
    #[derive(Serialize)]
    pub struct PartState {
        /// Such as `2.1`; empty for the whole.
        path: String = "path",
        /// What it asks, in words.
        text: String = "text",
        /// Whether its group can do without it.
        optional: bool = "optional",
        /// Where this part stands.
        state: Outcome = "state",
        /// Why.
        detail: String = "detail",
    }

    /// One entry of a delivery log.
    #[derive(Serialize)]
    pub struct LogEntry {
        /// The message's age when it happened.
        #[serde(with = "crate::model::duration_text")]
        age: Duration = "age",
        /// The event is `arrived`, `read`, `processed`, `lost`, `forwarded`, `routed`, `silent` or
        /// `unanswered`.
        event: String = "event",
        /// The node that it is about.
        node: NodeName = "node",
        /// The copy's queue or channel.
        queue: Option<Address> = "queue",
        /// Who read or processed it.
        recipient: Option<Address> = "recipient",
        /// Why a copy was lost, or that a receipt was explicit.
        detail: Option<String> = "detail",
    }

    /// A message in a group.
    #[derive(Serialize)]
    pub struct Member {
        /// The message's id.
        #[serde(serialize_with = "serde_text")]
        id: MessageId = "id",
        /// Where its own condition stands.
        outcome: Outcome = "outcome",
    }

    pub struct OutcomeNotice { id: MessageId = "id", outcome: Outcome = "outcome", reason: String = "reason" }
}

impl OutcomeNotice {
    pub fn envelope(&self) -> Payload {
        let envelope = envelope(Version::V11, NAMESPACE, "Outcome", self, Encoding::Text);
        envelope.labelled_as(&format!("{NAMESPACE}:Outcome"))
    }
}

impl Assessment {
    pub(crate) fn bare(id: MessageId, outcome: Outcome, reason: Option<String>) -> Self {
        Self {
            id,
            outcome,
            reason,
            group: None,
            parts: Vec::new(),
            log: Vec::new(),
            members: Vec::new(),
        }
    }
}

impl From<Report> for LogEntry {
    fn from(Report { age, what }: Report) -> Self {
        let of_node = |event: &str, node| Self {
            age,
            event: event.into(),
            node,
            queue: None,
            recipient: None,
            detail: None,
        };
        let of_queue = |event: &str, queue: Address| Self {
            queue: Some(queue.clone()),
            ..of_node(event, queue.node)
        };
        match what {
            Happening::Arrived(queue) => of_queue("arrived", queue),
            Happening::Handled { queue, recipient, event, manner, .. } => Self {
                recipient: Some(recipient),
                detail: (manner == Manner::Explicit).then(|| manner.to_string()),
                ..of_queue(&event.to_string(), queue)
            },
            Happening::Lost { queue, reason } => {
                Self { detail: Some(reason.to_string()), ..of_queue("lost", queue) }
            }
            Happening::Forwarded(node) => of_node("forwarded", node),
            Happening::Routed(node) => of_node("routed", node),
            Happening::Silent(node) => of_node("silent", node),
            Happening::Unanswered(node) => of_node("unanswered", node),
        }
    }
}
