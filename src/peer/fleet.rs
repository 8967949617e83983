//! Reports between nodes. A node tells its watchers when something has changed, and once a day, so a
//! quiet site costs its link next to nothing. Whether it can be reached follows from the link states.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::{Peers, QueryError};
use crate::model::{Invalid, NodeName, NodeReport, Query, Refusal, Timestamp};

/// A report may take this long, which is enough for a thin link.
const TIMEOUT: Duration = Duration::from_mins(1);
const REPEAT_AFTER: Duration = Duration::from_hours(24);
/// The first report comes this soon after a start or a reload: late enough for the links to be up, and early
/// enough to fill a fleet's view.
const FIRST_AFTER: Duration = Duration::from_secs(5);

/// Why the latest question to a node has brought no report.
#[derive(Clone)]
pub enum Inquiry {
    Unanswered { since: Timestamp },
    Refused(String),
}

pub type Inquiries = Mutex<BTreeMap<NodeName, Inquiry>>;

/// What a watcher has confirmed.
struct Told {
    report: NodeReport,
    at: Instant,
    /// The start of the watcher that was told. A watcher that has started again may have lost its store.
    start: u64,
}

impl Peers {
    pub async fn own_report(&self) -> Result<NodeReport, Refusal> {
        let mut report = self.operator.own_report().await?;
        let config = self.service.config();
        report.certificate_expiry = config.expiries().iter().map(|it| it.at.into()).min();
        report.troubles.extend(config.certificate_warnings());
        Ok(report.within_limits())
    }

    pub fn inquiries(&self) -> BTreeMap<NodeName, Inquiry> {
        self.inquiries.lock().clone()
    }

    pub(super) async fn keep_report(&self, node: NodeName, json: &[u8]) -> Result<(), Refusal> {
        let report = serde_json::from_slice(json)
            .map_err(|error| Invalid::new(format!("its report cannot be read: {error}")))?;
        self.links.keep_report(node.clone(), report).await?;
        self.inquiries.lock().remove(&node);
        Ok(())
    }

    /// Asks a node for its report, and notes how that went.
    pub async fn inquire(&self, node: NodeName) {
        let asked = Inquiry::Unanswered { since: SystemTime::now().into() };
        if !matches!(self.inquiries.lock().get(&node), Some(Inquiry::Unanswered { .. })) {
            self.inquiries.lock().insert(node.clone(), asked);
        }
        let fetch = async {
            let json = self.ask(&node, Query::Report, TIMEOUT).await?;
            Ok(self.keep_report(node.clone(), &json).await?)
        };
        if let Err(QueryError::Lasting(cause)) = fetch.await {
            self.inquiries.lock().insert(node, Inquiry::Refused(cause));
        }
    }

    pub(super) async fn keep_reporting(self: Arc<Self>) {
        let fleet = self.service.topology().fleet.clone();
        let mut told = BTreeMap::new();
        let mut wait = FIRST_AFTER.min(fleet.every);
        while !fleet.watchers.is_empty() {
            tokio::time::sleep(std::mem::replace(&mut wait, fleet.every)).await;
            // It fails only while the store does, and the next turn tries again.
            let _ = self.report_and_watch(&fleet.watchers, &mut told).await;
        }
    }

    async fn report_and_watch(
        &self,
        watchers: &[NodeName],
        told: &mut BTreeMap<NodeName, Told>,
    ) -> Result<(), Refusal> {
        let me = &self.service.me;
        let network = self.operator.network().await?;
        let others = || network.reachable().filter(|node| *node != me);
        let report = self.own_report().await?;
        for watcher in others().filter(|node| watchers.contains(node)) {
            let start = self.links.start_of(watcher.clone()).await?;
            let is_current = |it: &Told| {
                it.start == start
                    && it.at.elapsed() < REPEAT_AFTER
                    && !report.is_news_after(&it.report)
            };
            if !told.get(watcher).is_some_and(is_current)
                && !matches!(self.tell(watcher, &report).await, Err(QueryError::Passing(_)))
            {
                told.insert(
                    watcher.clone(),
                    Told { report: report.clone(), at: Instant::now(), start },
                );
            }
        }
        if watchers.contains(me) {
            let reports = self.operator.reports().await?;
            let inquiries = self.inquiries();
            let is_due = |node: &&NodeName| match inquiries.get(*node) {
                Some(Inquiry::Unanswered { .. }) => true,
                Some(Inquiry::Refused(_)) => false,
                None => !reports.contains_key(*node),
            };
            join_all(others().filter(is_due).map(|node| self.inquire(node.clone()))).await;
        }
        Ok(())
    }

    async fn tell(&self, watcher: &NodeName, report: &NodeReport) -> Result<(), QueryError> {
        let body = serde_json::json!(report).to_string().into();
        self.ask_with(watcher, Query::News, body, TIMEOUT).await.map(drop)
    }
}
