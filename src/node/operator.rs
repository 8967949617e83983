//! What an operator's tools may ask of a node. Each request is one command to the writer.

use std::collections::BTreeMap;

use super::Node;
use crate::engine::call::OpenCall;
use crate::engine::overview::{Leg, NetworkView, Stats};
use crate::engine::{Core, Delivery};
use crate::envelope::outcome::Assessment;
use crate::ledger::Snapshot;
use crate::model::{MessageId, Name, NodeName, NodeReport, Refusal, Switch, Timestamp};

/// This handle judges no rights, so its holder must first have checked who is asking.
pub struct OperatorHandle(Node);

impl OperatorHandle {
    pub fn new(node: Node) -> Self {
        Self(node)
    }

    pub async fn stats(&self) -> Result<Stats, Refusal> {
        self.0.run(|core| core.overview().stats()).await
    }

    pub async fn store_failure(&self) -> Result<Option<String>, Refusal> {
        self.0.run(|core| core.overview().store_failure()).await
    }

    pub async fn network(&self) -> Result<NetworkView, Refusal> {
        self.0.run(|core| core.overview().network()).await
    }

    pub async fn way_to(&self, node: NodeName) -> Result<Vec<NodeName>, Refusal> {
        self.0.run(move |core| core.overview().way_to(&node)).await
    }

    pub async fn own_report(&self) -> Result<NodeReport, Refusal> {
        self.0.run(|core| core.overview().own_report()).await
    }

    pub async fn reports(&self) -> Result<BTreeMap<NodeName, (Timestamp, NodeReport)>, Refusal> {
        self.0.run(|core| core.overview().reports()).await
    }

    pub async fn assessments(&self) -> Result<Vec<Assessment>, Refusal> {
        self.0.run(|core| core.conditions().soonest()).await
    }

    pub async fn open_calls(&self) -> Result<Vec<OpenCall>, Refusal> {
        self.0.run(|core| core.calls().soonest()).await
    }

    pub async fn find(&self, id: MessageId) -> Result<Option<Delivery>, Refusal> {
        self.0.run(move |core| core.overview().find(id)).await
    }

    pub async fn find_ids(&self, wanted: String) -> Result<Vec<MessageId>, Refusal> {
        self.0.run(move |core| core.overview().find_ids(&wanted)).await
    }

    pub async fn leg(&self, id: MessageId) -> Result<Leg, Refusal> {
        self.0.run(move |core| core.overview().leg(id)).await
    }

    pub async fn whereabouts(&self, id: MessageId) -> Result<String, Refusal> {
        self.0.run(move |core| core.overview().whereabouts(id)).await
    }

    pub async fn switch_queue(&self, queue: Name, switch: Switch) -> Result<(), Refusal> {
        self.0.run(move |core| core.queues().switch(&queue, switch)).await?
    }

    /// Adds a warning to the node's status.
    pub fn note_trouble(&self, trouble: String) {
        drop(self.0.run(|core| core.overview().note_trouble(trouble)));
    }

    pub async fn acknowledge(&self) -> Result<(), Refusal> {
        self.0.run(|core| core.acknowledge_the_past()).await
    }

    pub async fn retry_now(&self) -> Result<(), Refusal> {
        self.0.run(Core::retry_now).await
    }

    pub async fn snapshot(&self) -> Result<Snapshot, Refusal> {
        self.0.run(|core| core.overview().snapshot()).await?
    }
}
