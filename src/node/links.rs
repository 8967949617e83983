//! What links, bundles and queries between nodes may ask of a node. Each request is one command to the writer.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Node;
use crate::engine::access::Caller;
use crate::engine::forward::{Loss, Turn};
use crate::engine::intake::Submission;
use crate::model::{Batch, MessageId, NodeName, NodeReport, Receipt, Refusal, Switch};

/// This handle believes the names that it is given, so its holder must first have identified the neighbour.
pub struct LinkHandle(Node);

impl LinkHandle {
    pub fn new(node: Node) -> Self {
        Self(node)
    }

    pub async fn receive(&self, from: NodeName, batch: Batch) -> Result<Receipt, Refusal> {
        self.0.run(move |core| core.receive(&from, batch)).await
    }

    /// Settles the last batch by its receipt, and waits for the next. It gives `None` if none comes in time.
    pub async fn next_batch(
        &self,
        to: NodeName,
        turn: Turn,
        receipt: Option<Receipt>,
        wait: Duration,
        most_bytes: u64,
    ) -> Result<Option<Batch>, Refusal> {
        let mut first_try = Some(receipt);
        let offer = self.0.wait_for_batch(to.clone(), wait, move |core| {
            if let Some(receipt) = first_try.take() {
                core.links().begin_turn(&to, turn, receipt);
            }
            core.links().offer(&to, turn, most_bytes)
        });
        offer.await
    }

    pub async fn offer_nothing(&self, to: NodeName, turn: Turn) -> Result<Batch, Refusal> {
        self.0.run(move |core| core.links().offer_nothing(&to, turn)).await
    }

    pub async fn lose_link(
        &self,
        to: NodeName,
        turn: Option<Turn>,
        loss: Loss,
    ) -> Result<(), Refusal> {
        self.0.run(move |core| core.links().lose_link(&to, turn, loss)).await
    }

    pub async fn paused_links(&self) -> Result<BTreeSet<NodeName>, Refusal> {
        self.0.run(|core| core.links().paused_links()).await
    }

    /// Pauses or resumes a link, and gives the links that are then paused.
    pub async fn switch_link(
        &self,
        to: NodeName,
        switch: Switch,
    ) -> Result<BTreeSet<NodeName>, Refusal> {
        self.0.run(move |core| core.links().switch_link(&to, switch)).await?
    }

    pub async fn begin_export(&self, to: NodeName) -> Result<Vec<Receipt>, Refusal> {
        self.0.run(move |core| core.links().begin_export(&to)).await
    }

    pub async fn export_page(&self, to: NodeName) -> Result<Option<Batch>, Refusal> {
        self.0.run(move |core| core.links().export_page(&to)).await
    }

    pub async fn import_receipts(
        &self,
        from: NodeName,
        receipts: Vec<Receipt>,
    ) -> Result<(), Refusal> {
        self.0.run(move |core| core.links().import_receipts(&from, receipts)).await
    }

    /// Takes a page of a bundle in, and says how many of its items were declined.
    pub async fn import_page(&self, from: NodeName, page: Batch) -> Result<usize, Refusal> {
        self.0.run(move |core| core.import_page(&from, page)).await
    }

    pub async fn start_of(&self, node: NodeName) -> Result<u64, Refusal> {
        self.0.run(move |core| core.overview().start_of(&node)).await
    }

    pub async fn keep_report(&self, from: NodeName, report: NodeReport) -> Result<(), Refusal> {
        self.0.run(move |core| core.overview().keep_report(&from, report)).await
    }

    pub async fn send_query(&self, me: Caller, query: Submission) -> Result<MessageId, Refusal> {
        Ok(self.0.run(move |core| core.accept(&me, query)).await??.id())
    }

    pub fn forget_query(&self, id: MessageId) {
        drop(self.0.run(move |core| core.calls().forget(id)));
    }

    pub fn note_trouble(&self, trouble: String) {
        drop(self.0.run(|core| core.overview().note_trouble(trouble)));
    }
}
