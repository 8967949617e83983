//! The targets that post a queue's messages to a service, and replies to callbacks. They may use
//! the network, and reach the node only through the push that they are given.

mod answer;
mod logins;
mod probe;
mod reliable;
mod request;
mod stand_in;
mod standbys;
mod target;
mod verdict;

use std::sync::Arc;

use anyhow::Context;

use self::reliable::ReliableTarget;
use self::request::Recipient;
use self::stand_in::StandInTarget;
use self::target::{HttpQueue, HttpTarget};
use super::HttpEdge;
use crate::engine::callback_queue;
use crate::model::{Address, Name};
use crate::net::client::Settings;
use crate::service::ActiveConfig;
use crate::service::push::PushPlan;
use crate::topology::{PassedHeaders, QueueSettings, Rewrite};

pub use self::request::STAND_IN_FOR;
pub use self::verdict::judge_answer;

impl HttpEdge {
    /// Adds the queues that are pushed over HTTP, and reads every file that their targets need.
    pub fn plan_pushes(
        self: &Arc<Self>,
        config: &ActiveConfig,
        plan: &mut PushPlan,
    ) -> anyhow::Result<()> {
        let topology = &config.rights.topology;
        let mut add = |name: Name, queue: &QueueSettings, recipient: Recipient| {
            let client = Settings {
                max_answer_bytes: topology.limits.message_size.as_u64(),
                ..self.client_settings(name.as_str(), queue, recipient.urls())?
            };
            let address = Address::new(&name, &config.me);
            let shared = Arc::new(HttpQueue::new(queue.clone(), recipient));
            let (edge, sequences) = (self.clone(), queue.reliable_messaging);
            plan.add(name, queue, move || {
                let http = HttpTarget::new(shared.clone(), client.clone());
                match (edge.stand_in, sequences) {
                    (Some(_), _) => Box::new(StandInTarget { http, queue: address.clone() }),
                    (None, Some(version)) => Box::new(ReliableTarget {
                        http,
                        version,
                        edge: edge.clone(),
                        queue: address.clone(),
                    }),
                    (None, None) => Box::new(http),
                }
            });
            anyhow::Ok(())
        };
        for (name, queue) in &config.settings.queues {
            let in_queue = || format!("in the queue `{name}`");
            if let Some(urls) = &queue.deliver {
                add(name.clone(), queue, Recipient::Service(urls.all().to_vec()))
                    .with_context(in_queue)?;
            }
            if let Some(path) = queue.wsdl.as_ref().map(|file| topology.folder.join(file)) {
                std::fs::File::open(&path)
                    .with_context(|| format!("cannot read {}", path.display()))
                    .with_context(in_queue)?;
            }
        }
        let callbacks = QueueSettings {
            rewrite: vec![Rewrite::To],
            // A reply's headers are those of an answer, and a callback is a request.
            pass_headers: PassedHeaders::NONE,
            ..QueueSettings::default()
        };
        for prefix in &config.settings.reply_urls {
            add(callback_queue(prefix), &callbacks, Recipient::Callbacks(prefix.clone()))?;
        }
        Ok(())
    }
}
