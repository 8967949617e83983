//! Fetches a service's WSDL and its imports.

use hyper::{StatusCode, header};
use url::{Position, Url};

use super::HttpEdge;
use crate::model::{Address, Name, Payload, WHOLE_BYTES};
use crate::net;
use crate::net::client::{Client, Failure};
use crate::peer::QueryError::{self, Lasting, Passing};
use crate::soap::wsdl::{Description, Gatherer, Need};
use crate::topology::{QueueSettings, Topology};

const MAX_REDIRECTS: usize = 5;

impl HttpEdge {
    /// Describes a queue's service for another node, as JSON.
    pub async fn describe(&self, queue: &Name) -> Result<String, QueryError> {
        let config = self.service.config();
        let queue = config
            .settings
            .queues
            .get(queue)
            .ok_or_else(|| lasting("its node has no such queue"))?;
        let urls = queue.deliver.as_ref().map_or(&[][..], |urls| urls.all());
        let client = match urls {
            [] => None,
            _ => Some(Client::new(
                self.client_settings("?wsdl", queue, urls)
                    .map_err(|error| Lasting(format!("{error:#}")))?,
            )),
        };
        let mut source = Fetcher { queue, service: urls.first().map(|url| &url.0), client };
        let mut gathered = source.gather(&config.rights.topology).await;
        for standby in urls.iter().skip(1) {
            if let Err(Passing(_)) = gathered {
                source.service = Some(&standby.0);
                gathered = source.gather(&config.rights.topology).await;
            }
        }
        let mut description = gathered?;
        if let Some(service) =
            source.service.filter(|_| queue.wsdl.is_none() && description.has_imports())
        {
            description.set_single(source.single(service).await);
        }
        let fitting = |description: &Description| {
            let limit = config.max_held_bytes().min(WHOLE_BYTES as u64);
            serde_json::to_string(description).ok().filter(|json| json.len() as u64 <= limit)
        };
        let json = fitting(&description).or_else(|| {
            description.set_single(None);
            fitting(&description)
        });
        json.ok_or_else(|| lasting("it is over the limit on a message's size"))
    }
}

/// The configured WSDL, if this node has a whole copy of its files.
pub async fn from_file(topology: &Topology, service: &Address) -> Option<Description> {
    let queue = topology.queue(service).filter(|queue| queue.wsdl.is_some())?;
    let service = queue.deliver.as_ref().map(|urls| urls.first());
    Fetcher { queue, service, client: None }.gather(topology).await.ok()
}

fn lasting(cause: impl ToString) -> QueryError {
    Lasting(cause.to_string())
}

fn root(
    topology: &Topology,
    queue: &QueueSettings,
    service: Option<&Url>,
) -> Result<Url, QueryError> {
    match (&queue.wsdl, service) {
        (Some(file), _) => {
            let path = std::path::absolute(topology.folder.join(file)).map_err(lasting)?;
            Url::from_file_path(&path)
                .map_err(|()| Lasting(format!("cannot read {}", path.display())))
        }
        (None, Some(service)) => Ok(asking_for(service, "wsdl")),
        (None, None) => Err(lasting("its queue has neither `deliver` nor `wsdl`")),
    }
}

fn asking_for(service: &Url, edition: &str) -> Url {
    let mut url = service.clone();
    url.query_pairs_mut().append_key_only(edition);
    url
}

struct Fetcher<'a> {
    queue: &'a QueueSettings,
    /// The URL in `deliver` that is being asked.
    service: Option<&'a Url>,
    /// Only the service's own node has one.
    client: Option<Client>,
}

impl Fetcher<'_> {
    fn gatherer(&self, root: Url) -> Gatherer {
        Gatherer::new(root, self.service.cloned())
    }

    async fn gather(&mut self, topology: &Topology) -> Result<Description, QueryError> {
        let root = root(topology, self.queue, self.service)?;
        let mut gatherer = self.gatherer(root.clone());
        while let Some((url, need)) = gatherer.wanted() {
            let read = self.read(url.clone()).await;
            match read.and_then(|(document, base)| gatherer.add(&document, &base).map_err(lasting))
            {
                Ok(()) => {}
                Err(Lasting(_)) if need == Need::Guessed => gatherer.skip(),
                Err(error) => {
                    // Clients are not to know where a node keeps its files, or a query, which may be a key.
                    let name = if url.scheme() == "file" {
                        url.path().rsplit('/').next().unwrap_or("")
                    } else {
                        &url[..Position::AfterPath]
                    };
                    return Err(error.within(if url == root {
                        name.into()
                    } else {
                        format!("the import {name}")
                    }));
                }
            }
        }
        Ok(gatherer.finish())
    }

    /// Only WCF has it, and other stacks answer the question in any way.
    async fn single(&mut self, deliver: &Url) -> Option<Description> {
        let (document, base) = self.read(asking_for(deliver, "singleWsdl")).await.ok()?;
        let mut gatherer = self.gatherer(base.clone());
        gatherer.add(&document, &base).ok()?;
        gatherer.wanted().is_none().then(|| gatherer.finish())
    }

    /// It also says where the document was.
    async fn read(&mut self, mut url: Url) -> Result<(Payload, Url), QueryError> {
        if let (Ok(path), "file") = (url.to_file_path(), url.scheme()) {
            let body = std::fs::read(path).map_err(lasting)?.into();
            return Ok((Payload { body, ..Payload::default() }, url));
        }
        let client = self
            .client
            .as_mut()
            .ok_or_else(|| lasting("only the service's own node may fetch it"))?;
        for _ in 0..=MAX_REDIRECTS {
            let reply = client.get(&url).await.map_err(|failure| match failure {
                Failure::Unreadable(_, crate::model::Refusal::TooLarge(_)) => lasting(failure),
                _ => Passing(failure.to_string()),
            })?;
            let cause = format!("the service answered {}", reply.status);
            let location = net::header(&reply.headers, header::LOCATION)
                .filter(|_| reply.status.is_redirection());
            match (reply.status, location.and_then(|location| url.join(&location).ok())) {
                (StatusCode::OK, _) => return Ok((reply.payload, url)),
                (_, Some(next)) if next.origin() == url.origin() => url = next,
                (_, Some(next)) => {
                    return Err(Lasting(format!(
                        "{cause}, which leads off its origin to {}",
                        next.origin().ascii_serialization()
                    )));
                }
                (status, _) if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => {
                    return Err(Passing(cause));
                }
                _ => return Err(Lasting(cause)),
            }
        }
        Err(Lasting(format!("over the limit of {MAX_REDIRECTS} redirects")))
    }
}
