//! What an operator's tools may ask of a node. Each request is one command to the writer.

use std::collections::BTreeMap;

use super::Node;
use crate::engine::call::OpenCall;
use crate::engine::{Core, Delivery, Leg, NetworkView, Stats};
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
        self.0.run(Core::stats).await
    }

    pub async fn store_failure(&self) -> Result<Option<String>, Refusal> {
        self.0.run(Core::store_failure).await
    }

    pub async fn network(&self) -> Result<NetworkView, Refusal> {
        self.0.run(Core::network).await
    }

    pub async fn way_to(&self, node: NodeName) -> Result<Vec<NodeName>, Refusal> {
        self.0.run(move |core| core.way_to(&node)).await
    }

    pub async fn own_report(&self) -> Result<NodeReport, Refusal> {
        self.0.run(Core::own_report).await
    }

    pub async fn reports(&self) -> Result<BTreeMap<NodeName, (Timestamp, NodeReport)>, Refusal> {
        self.0.run(Core::reports).await
    }

    pub async fn assessments(&self) -> Result<Vec<Assessment>, Refusal> {
        self.0.run(Core::assessments).await
    }

    pub async fn open_calls(&self) -> Result<Vec<OpenCall>, Refusal> {
        self.0.run(Core::open_calls).await
    }

    pub async fn find(&self, id: MessageId) -> Result<Option<Delivery>, Refusal> {
        self.0.run(move |core| core.find(id)).await
    }

    pub async fn find_ids(&self, wanted: String) -> Result<Vec<MessageId>, Refusal> {
        self.0.run(move |core| core.find_ids(&wanted)).await
    }

    pub async fn leg(&self, id: MessageId) -> Result<Leg, Refusal> {
        self.0.run(move |core| core.leg(id)).await
    }

    pub async fn whereabouts(&self, id: MessageId) -> Result<String, Refusal> {
        self.0.run(move |core| core.whereabouts(id)).await
    }

    pub async fn switch_queue(&self, queue: Name, switch: Switch) -> Result<(), Refusal> {
        self.0.run(move |core| core.switch_queue(&queue, switch)).await?
    }

    pub async fn retry_now(&self) -> Result<(), Refusal> {
        self.0.run(Core::retry_now).await
    }

    pub async fn snapshot(&self) -> Result<Snapshot, Refusal> {
        self.0.run(Core::snapshot).await?
    }
}
