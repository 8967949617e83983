//! Which of an application's paths leads where.

use std::sync::Arc;

use hyper::header::CONTENT_TYPE;
use hyper::{Method, StatusCode};

use super::gateway::{self, Entrance};
use super::site::{Door, Site, under};
use super::{HttpEdge, channels, credentials, queue_service};
use crate::model::Refusal;
use crate::net::server::{Request, Response, respond_not_allowed, respond_text};
use crate::net::{self, Socket};
use crate::soap::dialect::{Dialect, Refused};
use crate::topology::{Accept, EndpointMode};

pub fn nothing_at(path: &str) -> Refusal {
    Refusal::UnknownAddress(format!(
        "nothing is at the path {path:?}; use /send/NODE/NAME, /call/NODE/NAME or /queue"
    ))
}

impl HttpEdge {
    /// `path` is decoded.
    pub async fn answer(
        self: &Arc<Self>,
        path: &str,
        request: Request,
        socket: &Socket,
    ) -> Response {
        let answer = self.route(path, request, socket).await;
        answer.unwrap_or_else(|refused| self.refuse(path, refused))
    }

    async fn route(
        self: &Arc<Self>,
        path: &str,
        request: Request,
        socket: &Socket,
    ) -> Result<Response, Refused> {
        let service = &self.service;
        let config = self.service.config();
        let segments: Vec<_> = path.trim_end_matches('/').split('/').skip(1).collect();
        let site = Site::of(&config, &request, socket);
        let endpoint = site.endpoint(path);
        let accept =
            endpoint.map_or_else(|| gateway::accept_in(request.uri().query()), |(_, it)| it.accept);
        let dialect = match accept {
            Accept::Any if segments != ["queue"] => Dialect::Http,
            _ => Dialect::of_content_type(net::header(request.headers(), CONTENT_TYPE).as_deref()),
        };
        let refused = |refusal| dialect.refuse(refusal);
        site.check_target(endpoint.map(|(_, it)| it)).map_err(refused)?;
        let host = endpoint.and_then(|(_, it)| it.host.clone());
        let door = Door { config: &config, socket, host: host.as_ref() };
        let root = || site.root(door.host);
        let credentials = credentials::of_request(request.headers(), socket);
        let label = dialect.clone();
        let granted = endpoint.and_then(|(name, it)| Some((name.clone(), it.identity.clone()?)));
        let session = async move {
            match granted {
                Some((endpoint, identity)) => Ok(service.session_of_endpoint(&endpoint, &identity)),
                None => {
                    service.authenticate(credentials).await.map_err(|refusal| label.refuse(refusal))
                }
            }
        };
        let reads = matches!(*request.method(), Method::GET | Method::HEAD);
        // The rarer ways are boxed, which keeps the future of a send small.
        let entrance = match &segments[..] {
            ["channels"] | ["channels" | "messages", _] | ["messages", _, "reply" | "proof"]
                if !reads =>
            {
                return Ok(respond_not_allowed("GET, HEAD", "use GET"));
            }
            ["channels", name @ ..] if name.len() < 2 => {
                let answer = match name.first() {
                    Some(name) => Box::pin(channels::follow(service, name, request, socket)).await,
                    None => Box::pin(channels::upgrade(service, request, socket)).await,
                };
                return Ok(answer.unwrap_or_else(|refusal| self.refuse_plainly(path, refusal)));
            }
            ["queue"] if reads => {
                return Ok(queue_service::wsdl(&under(&root(), request.uri().path())));
            }
            ["queue"] => {
                return Box::pin(queue_service::answer(service, request, socket, dialect)).await;
            }
            ["messages", id] => {
                return Ok(Box::pin(gateway::state(&self.peers, session.await?, id)).await);
            }
            ["messages", id, "proof"] => {
                return Ok(gateway::proof(session.await?, request.uri(), id).await);
            }
            ["messages", id, "reply"] => {
                let session = session.await?;
                let url = under(&root(), request.uri().path());
                let reply = gateway::late_reply(service, session, request.uri(), url, id);
                return Ok(Box::pin(reply).await);
            }
            ["send", address @ ..] => Entrance::of_path(EndpointMode::Send, accept, address),
            ["call", address @ ..] => Entrance::of_path(EndpointMode::Call, accept, address),
            _ => match endpoint {
                Some((name, _))
                    if reads
                        && let Some(id) =
                            gateway::ticket_in(&config, name, request.uri().query()) =>
                {
                    let id = match id {
                        Ok(id) => id.to_string(),
                        Err(refusal) => return Ok(respond_text(StatusCode::NOT_FOUND, refusal)),
                    };
                    let url = under(&root(), request.uri().path());
                    let reply =
                        gateway::late_reply(service, session.await?, request.uri(), url, &id);
                    return Ok(Box::pin(reply).await);
                }
                Some((name, endpoint)) => Ok(Entrance::of_endpoint(name, endpoint, &service.me)),
                None => {
                    let refusal = match config.endpoints.contains_key(path.trim_end_matches('/')) {
                        true => Refusal::UnknownAddress(format!(
                            "the path {path:?} is not served for the host {}",
                            root().authority()
                        )),
                        false => nothing_at(path),
                    };
                    if reads {
                        return Ok(respond_text(StatusCode::NOT_FOUND, refusal));
                    }
                    Err(refusal)
                }
            },
        };
        let session = session.await?;
        match reads {
            true => {
                let url = under(&root(), request.uri().path());
                Box::pin(gateway::wsdl(self, &session, request.uri(), url, entrance))
                    .await
                    .map_err(refused)
            }
            false => gateway::post(self, &session, request, entrance, door, dialect).await,
        }
    }
}
