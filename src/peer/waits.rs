//! Asks a destination why a message waits there, for the message's sender.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Peers;
use crate::engine::overview::Leg;
use crate::model::{MessageId, NodeName, Query};

const TIMEOUT: Duration = Duration::from_secs(1);
/// Senders poll, and must not fill a thin link by that. So each node is asked about only a few
/// messages in this time, and about each of them once.
const PERIOD: Duration = Duration::from_secs(3);
const QUESTIONS_A_PERIOD: usize = 8;

#[derive(Default)]
pub struct RecentWaits(Mutex<BTreeMap<NodeName, BTreeMap<MessageId, Recent>>>);

struct Recent {
    asked: Instant,
    leg: Option<Arc<Leg>>,
}

impl Peers {
    /// Gives `None` if the node was not asked, or did not say in time.
    pub async fn ask_why_it_waits(&self, node: &NodeName, id: MessageId) -> Option<Arc<Leg>> {
        {
            let mut all = self.recent_waits.0.lock();
            let recent = all.entry(node.clone()).or_default();
            recent.retain(|_, it| it.asked.elapsed() < PERIOD);
            if recent.contains_key(&id) || recent.len() >= QUESTIONS_A_PERIOD {
                return recent.get(&id)?.leg.clone();
            }
            recent.insert(id, Recent { asked: Instant::now(), leg: None });
        }
        let answer = self.ask(node, Query::Trace(id), TIMEOUT).await.ok()?;
        let leg = Arc::new(serde_json::from_slice::<Leg>(&answer).ok()?);
        self.recent_waits.0.lock().get_mut(node)?.get_mut(&id)?.leg = Some(leg.clone());
        Some(leg)
    }
}
