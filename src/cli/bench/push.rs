//! Messages pushed one by one, in order, to a service that answers at once.

use std::path::Path;
use std::time::Instant;

use bytesize::ByteSize;
use hyper::StatusCode;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::envelopes::order;
use super::receiver::Receiver;
use super::traffic::{Entrance, Traffic};
use super::{Report, TIMEOUT};
use crate::harness::{Keys, Network};
use crate::model::{Encoding, Payload};
use crate::net::server::{self, Handler, Request, Response, Tasks};
use crate::net::{self, Socket};

const MESSAGES: u32 = 50_000;

struct Service {
    receiver: Mutex<Receiver>,
    /// Told when the last message has come, or a wrong one.
    ending: mpsc::UnboundedSender<anyhow::Result<()>>,
}

impl Handler for Service {
    async fn handle(&self, request: Request, _: &Socket) -> Response {
        let (head, body) = request.into_parts();
        let body =
            net::body::read_response(&head.headers, body, u64::MAX).await.unwrap_or_default();
        let mut receiver = self.receiver.lock();
        let checked = receiver.check(&net::payload(&head.headers, body));
        if checked.is_err() || receiver.count == MESSAGES {
            let _ = self.ending.send(checked);
        }
        server::respond_with(StatusCode::ACCEPTED, Payload::default())
    }
}

pub async fn measure(data: &Path, report: &mut Report) -> anyhow::Result<()> {
    let traffic = Traffic::new(order(ByteSize::kib(1)), 64);
    let tasks = Tasks::default();
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (ending, mut ended) = mpsc::unbounded_channel();
    let queue = format!("[nodes.hq.queues.bench]\ndeliver = 'http://{}/'", listener.local_addr()?);
    server::serve(listener, Service { receiver: Receiver::of(&traffic).into(), ending }, &tasks);
    let _serving = tasks.stopping.drop_guard();
    let chain = Network::chain(data, Encoding::Binary, Keys::None, &queue).await?;

    let start = Instant::now();
    traffic
        .send(|| chain.client("branch"), Entrance::Send, &"bench@hq".parse()?, 0..MESSAGES)
        .await?;
    tokio::time::timeout(TIMEOUT, ended.recv()).await?.transpose()?;
    report.begin("ordered push");
    report.rate("sent, pushed and verified", MESSAGES, start.elapsed());
    Ok(())
}
