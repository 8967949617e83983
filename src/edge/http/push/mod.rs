//! Pushes queued messages to services, and replies to callbacks.

mod answer;
mod logins;
mod request;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Context;

use self::request::Recipient;
use self::worker::Pusher;
use super::HttpEdge;
use crate::engine::callback_queue;
use crate::model::Name;
use crate::net::client::Settings;
use crate::net::server::Tasks;
use crate::service::ActiveConfig;
use crate::topology::{PassedHeaders, QueueSettings, Rewrite};

pub use self::answer::judge_answer;
pub use self::request::STAND_IN_FOR;

/// The queues that a topology has pushed, with all that their pushers need read already.
pub struct PushPlan(Vec<(Name, QueueSettings, Recipient, Settings)>);

impl PushPlan {
    pub fn new(edge: &HttpEdge, config: &ActiveConfig) -> anyhow::Result<Self> {
        let (mut planned, folder) = (Vec::new(), &config.rights.topology.folder);
        for (name, queue) in &config.settings.queues {
            let in_queue = || format!("in the queue `{name}`");
            if let Some(url) = &queue.deliver {
                planned.push((
                    name.clone(),
                    queue.clone(),
                    Recipient::Service(url.clone()),
                    edge.client_settings(queue, url).with_context(in_queue)?,
                ));
            }
            if let Some(path) = queue.wsdl.as_ref().map(|file| folder.join(file)) {
                std::fs::File::open(&path)
                    .with_context(|| format!("cannot read {}", path.display()))
                    .with_context(in_queue)?;
            }
        }
        for prefix in &config.settings.reply_urls {
            let queue = QueueSettings {
                rewrite: vec![Rewrite::To],
                // A reply's headers are those of an answer, and a callback is a request.
                pass_headers: PassedHeaders::NONE,
                ..QueueSettings::default()
            };
            let client = edge.client_settings(&queue, prefix)?;
            planned.push((
                callback_queue(prefix),
                queue,
                Recipient::Callbacks(prefix.clone()),
                client,
            ));
        }
        Ok(Self(planned))
    }
}

/// The workers of each queue that is or was pushed.
#[derive(Default)]
pub struct Pushers(BTreeMap<Name, Tasks>);

impl Pushers {
    /// A queue's new workers wait until the old have finished their pushes, which keeps its order.
    pub fn replace(&mut self, edge: &Arc<HttpEdge>, PushPlan(planned): PushPlan) {
        let mut planned = BTreeMap::from_iter(
            planned
                .into_iter()
                .map(|(name, queue, recipient, client)| (name, (queue, recipient, client))),
        );
        for name in BTreeSet::from_iter(self.0.keys().chain(planned.keys()).cloned()) {
            let tasks =
                Tasks { stopping: edge.service.tasks.stopping.child_token(), ..Tasks::default() };
            let (old, edge, plan) = (
                self.0.insert(name.clone(), tasks.clone()).unwrap_or_default(),
                edge.clone(),
                planned.remove(&name),
            );
            old.stopping.cancel();
            old.tracker.close();
            let all = edge.service.tasks.clone();
            all.spawn(tasks.tracker.clone().track_future(async move {
                old.tracker.wait().await;
                edge.service.own_session().end_pushes(name.clone()).await;
                if let Some((queue, recipient, client)) = plan {
                    Pusher::new(&edge, name, queue, recipient, tasks.stopping).run(client).await;
                }
            }));
        }
    }
}
