//! Far services' descriptions, fetched over the relay and kept for outages.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::{HttpEdge, describe};
use crate::model::{Address, Query, Refusal};
use crate::peer::{QueryError, description_digest};
use crate::soap::wsdl::Description;

/// A service is asked no more often than this, once its description is known.
const FRESH_FOR: Duration = Duration::from_mins(1);
const FIRST_WAIT: Duration = Duration::from_secs(25);
/// How long a client waits for a fresh description while an older copy is at hand.
const REFRESH_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
struct Known {
    description: Option<Arc<Description>>,
    asked: Option<Instant>,
    /// The digest of the JSON that the description came in.
    digest: Option<String>,
    /// It is held while the description is being learnt.
    learning: Arc<tokio::sync::Mutex<()>>,
}

/// It holds only queues of the topology, which bounds it.
#[derive(Default)]
pub struct Descriptions(Mutex<HashMap<Address, Known>>);

pub fn has_description(edge: &HttpEdge, service: &Address) -> bool {
    edge.service
        .topology()
        .queue(service)
        .is_some_and(|queue| queue.deliver.is_some() || queue.wsdl.is_some())
}

impl Descriptions {
    fn all(&self) -> MutexGuard<'_, HashMap<Address, Known>> {
        self.0.lock()
    }

    /// What this node knows without asking another.
    pub async fn known(
        &self,
        edge: &HttpEdge,
        service: &Address,
    ) -> Result<Option<Arc<Description>>, Refusal> {
        if !has_description(edge, service) {
            return Ok(None);
        }
        if let Some(known) = self.all().get(service) {
            return Ok(known.description.clone());
        }
        let (description, digest) = match describe::from_file(&edge.service.topology(), service)
            .await
        {
            Some(description) => (Some(description), None),
            None => {
                let json = edge.service.description(service.clone()).await?.unwrap_or_default();
                serde_json::from_slice(&json).ok().map(|it| (it, description_digest(&json))).unzip()
            }
        };
        let known = Known { description: description.map(Arc::new), digest, ..Known::default() };
        Ok(self.all().entry(service.clone()).or_insert(known).description.clone())
    }

    /// Says whether it is time to ask again, and if so notes the attempt.
    fn is_due(&self, service: &Address) -> bool {
        let mut all = self.all();
        let due = all
            .get_mut(service)
            .filter(|known| known.asked.is_none_or(|asked| asked.elapsed() > FRESH_FOR));
        due.map(|known| known.asked = Some(Instant::now())).is_some()
    }

    fn learning(&self, service: &Address) -> Option<Arc<tokio::sync::Mutex<()>>> {
        Some(self.all().get(service)?.learning.clone())
    }

    pub fn learn_in_background(&self, edge: &Arc<HttpEdge>, service: &Address) {
        if self.is_due(service) {
            let learning = self.learning(service).and_then(|it| it.try_lock_owned().ok());
            let asker = edge.clone();
            let service = service.clone();
            edge.service.tasks.spawn_until_stop(async move {
                drop(fetch(&asker, &service).await);
                drop(learning);
            });
        }
    }

    /// What this node knows, once it has tried to learn what it does not. It tries once a minute.
    pub async fn learnt(
        &self,
        edge: &Arc<HttpEdge>,
        service: &Address,
    ) -> Option<Arc<Description>> {
        let known = self.known(edge, service).await.ok()?;
        self.learn_in_background(edge, service);
        if known.is_some() {
            return known;
        }
        drop(self.learning(service)?.lock().await);
        self.known(edge, service).await.ok()?
    }

    pub async fn current(
        &self,
        edge: &Arc<HttpEdge>,
        service: &Address,
    ) -> Result<Arc<Description>, QueryError> {
        let known = self.known(edge, service).await?;
        let is_due = self.is_due(service);
        let Some(known) = known else { return fetch(edge, service).await };
        if !is_due {
            return Ok(known);
        }
        // It goes on after the client has its answer, so that a slow link still gets the update.
        let asker = edge.clone();
        let service = service.clone();
        let fresh = tokio::time::timeout(
            REFRESH_WAIT,
            tokio::spawn(async move { fetch(&asker, &service).await }),
        );
        Ok(if let Ok(Ok(Ok(fresh))) = fresh.await { fresh } else { known })
    }
}

async fn fetch(edge: &HttpEdge, service: &Address) -> Result<Arc<Description>, QueryError> {
    let Known { description, digest, .. } =
        edge.descriptions.all().get(service).cloned().unwrap_or_default();
    let query = match digest {
        Some(digest) => Query::ChangedDescription(service.name.clone(), digest),
        None => Query::Description(service.name.clone()),
    };
    let asked = edge.peers.ask(&service.node, query, FIRST_WAIT).await;
    if let (Err(QueryError::Lasting(cause)), Some(_)) = (&asked, &description) {
        tracing::warn!(%service, ?cause, "cannot renew a WSDL; the last one stays in use");
    }
    let json = asked?;
    if let Some(unchanged) = description.filter(|_| json.is_empty()) {
        return Ok(unchanged);
    }
    let description = Arc::new(
        serde_json::from_slice::<Description>(&json)
            .map_err(|error| QueryError::Lasting(error.to_string()))?,
    );
    let digest = Some(description_digest(&json));
    edge.service.keep_description(service.clone(), json).await?;
    let mut all = edge.descriptions.all();
    let known = all.entry(service.clone()).or_default();
    (known.description, known.digest) = (Some(description.clone()), digest);
    Ok(description)
}
