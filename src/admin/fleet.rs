//! Every node at a glance: whether it can be reached, and its last report.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::Admin;
use crate::engine::overview::{LinkCondition, Reach};
use crate::model::{NodeName, NodeReport, Refusal, Timestamp};
use crate::peer::Inquiry;

/// A node that has not answered by then counts as silent, until its answer comes.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct Fleet {
    pub now: Timestamp,
    /// Whether nodes report to this one unasked.
    pub is_watcher: bool,
    /// The nodes that need attention come first.
    pub nodes: Vec<Member>,
}

#[derive(Serialize, Deserialize)]
pub struct Member {
    pub node: NodeName,
    pub reachable: bool,
    pub since: Option<Timestamp>,
    /// Whether the node is out of reach because the topology wants it so.
    pub is_shut: bool,
    /// Why it cannot be reached, or gives no report.
    pub note: Option<String>,
    pub version: Option<String>,
    pub topology_differs: Option<bool>,
    pub reported: Option<Timestamp>,
    pub report: Option<NodeReport>,
}

impl Member {
    fn urgency(&self) -> (bool, bool, bool) {
        let is_troubled = self.report.as_ref().is_some_and(|report| {
            !(report.stuck_queues.is_empty()
                && report.troubles.is_empty()
                && report.dead_letters == 0)
        });
        (!self.reachable && !self.is_shut, is_troubled, self.topology_differs == Some(true))
    }
}

/// Asks each node that can be reached, and waits a little for the answers.
pub async fn refreshed(admin: &Arc<Admin>) -> Result<Fleet, Refusal> {
    let me = &admin.service.me;
    admin.service.config().rights.check_watcher(me)?;
    let network = admin.node.network().await?;
    let others = Vec::from_iter(network.reachable().filter(|node| *node != me).cloned());
    let peers = admin.peers.clone();
    let (done, all_answered) = tokio::sync::oneshot::channel::<()>();
    // The questions are messages too, and must not count as this node's backlog.
    let own = admin.peers.own_report().await?;
    admin.service.tasks.spawn_until_stop(async move {
        join_all(others.into_iter().map(|node| peers.inquire(node))).await;
        drop(done);
    });
    let _ = tokio::time::timeout(PATIENCE, all_answered).await;
    view(admin, own, Duration::ZERO).await
}

/// Shows the fleet by what this node has heard, and sends nothing.
pub async fn stored(admin: &Admin) -> Result<Fleet, Refusal> {
    view(admin, admin.peers.own_report().await?, PATIENCE).await
}

async fn view(admin: &Admin, own: NodeReport, patience: Duration) -> Result<Fleet, Refusal> {
    let mut inquiries = admin.peers.inquiries();
    let network = admin.node.network().await?;
    let mut reports = admin.node.reports().await?;
    let now = Timestamp::from(SystemTime::now());
    let digest = own.topology.clone();
    reports.insert(admin.service.me.clone(), (now, own));
    let member = |(node, Reach { obstacle, since }): (NodeName, Reach)| {
        let (reported, report) = reports.remove(&node).unzip();
        let inquiry = inquiries.remove(&node);
        let known = Member {
            node,
            reachable: true,
            since,
            is_shut: false,
            note: None,
            version: report.as_ref().map(|report| report.version.clone()),
            topology_differs: report.as_ref().map(|report| report.topology != digest),
            reported,
            report,
        };
        match (obstacle, inquiry) {
            (Some(link), _) => {
                let is_shut = matches!(link.state, LinkCondition::Shut | LinkCondition::Offline);
                Member { reachable: false, is_shut, note: Some(link.to_string()), ..known }
            }
            // A question from before its link came back says nothing of it now.
            (_, Some(Inquiry::Unanswered { since: asked }))
                if now.since(asked) >= patience && (patience.is_zero() || Some(asked) >= since) =>
            {
                let note = Some("its links seem up, but it does not answer".into());
                Member { reachable: false, since: Some(asked).max(since), note, ..known }
            }
            (_, Some(Inquiry::Refused(cause))) => Member { note: Some(cause), ..known },
            _ => known,
        }
    };
    let mut nodes = Vec::from_iter(network.nodes.into_iter().map(member));
    nodes.sort_by_key(|member| std::cmp::Reverse(member.urgency()));
    let is_watcher = admin.service.topology().fleet.watchers.contains(&admin.service.me);
    Ok(Fleet { now, is_watcher, nodes })
}
