//! The operator API, the console and the metrics, which a node serves on its `admin` address.
//!
//! It owns the operators' tokens and the JSON that they are shown. It reaches the engine only through
//! an `OperatorHandle` or an operator's `Session`, and other nodes only through `Peers`.

mod api;
mod backup;
mod console;
mod fleet;
mod journey;
mod messages;
mod metrics;
mod record;
mod status;
mod tokens;

use std::path::PathBuf;
use std::sync::Arc;

use hyper::StatusCode;
use tokio::sync::{mpsc, oneshot};

use crate::edge::http::HttpEdge;
use crate::model::Refusal;
use crate::net::Socket;
use crate::net::server::{Request, Response, respond_text};
use crate::node::OperatorHandle;
use crate::peer::Peers;
use crate::service::Service;

pub use self::api::BEFORE;
pub use self::api::archive::{ArchivedView, parse_time};
pub use self::fleet::{Fleet, Member};
pub use self::journey::{Echo, Journey};
pub use self::messages::{LetterView, MessageView};
pub use self::record::{HEADER_VALUES, Recorded};
pub use self::tokens::{Clearance, NODE_FILE, Tokens, URL_FILE};

/// Asks whoever runs the node to read its topology and keys again, and to say how that went.
pub type ReloadRequest = oneshot::Sender<anyhow::Result<()>>;

pub struct Admin {
    pub service: Arc<Service>,
    pub node: OperatorHandle,
    pub peers: Arc<Peers>,
    pub edge: Arc<HttpEdge>,
    pub tokens: Tokens,
    pub data: PathBuf,
    pub reloads: mpsc::Sender<ReloadRequest>,
}

impl Admin {
    /// Answers an operator's request, or gives `None` if the path is not an operator's.
    pub async fn answer(
        self: &Arc<Self>,
        segments: &[&str],
        request: Request,
        socket: &Socket,
    ) -> Option<Response> {
        match segments {
            ["metrics"] => Some(
                metrics::metrics(self)
                    .await
                    .unwrap_or_else(|refusal| self.edge.refuse_plainly("/metrics", refusal)),
            ),
            ["api", ..] => Some(console::protect(api::answer(self, request, socket).await)),
            name => console::file(&name.join("/")),
        }
    }

    /// Answers a health check through the writer, so that a node whose writer is stuck is not called healthy.
    pub async fn health(&self) -> Response {
        match self.node.store_failure().await {
            Ok(None) => respond_text(StatusCode::OK, "ok"),
            Ok(Some(failure)) => respond_text(StatusCode::SERVICE_UNAVAILABLE, failure),
            Err(refusal) => respond_text(StatusCode::SERVICE_UNAVAILABLE, refusal),
        }
    }

    async fn reload(&self) -> Result<(), Refusal> {
        let (request, answer) = oneshot::channel();
        let _ = self.reloads.send(request).await;
        let reloaded =
            answer.await.map_err(|_| Refusal::Unavailable("the node is stopping".into()))?;
        reloaded.map_err(|error| Refusal::Conflict(format!("{error:#}")))
    }
}
