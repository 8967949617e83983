//! The side of a link that is dialled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::{HeaderMap, StatusCode, header};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

use super::{Line, Packaging, Peers, too_old};
use crate::engine::forward::{Loss, Turn};
use crate::envelope::compact;
use crate::envelope::fault::Problem;
use crate::envelope::hop::{Hop, Operation};
use crate::model::{Batch, Encoding, Invalid, NodeName, Parts, Payload, Receipt, Refusal, Token};
use crate::net::body::Inbound;
use crate::net::server::{MAX_WAIT, Request, Response, respond_streaming, respond_with};
use crate::net::{self, Socket};
use crate::soap::Version;

/// A proxy may close the connection after each answer; that is no lost link.
const TIME_TO_CALL_AGAIN: Duration = Duration::from_secs(2);
const LEAST_HEARTBEAT: Duration = Duration::from_millis(100);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);
/// A `Collect` waits this long for the `Forward` that shows its caller's release. That is less than the time
/// after which a link without a receipt is doubted.
const TIME_TO_SHOW_RELEASE: Duration = Duration::from_secs(1);

/// What a caller's link states have shown of its release. Only a `Forward` has them, and a
/// caller sends one as soon as its first `Collect` has been answered.
#[derive(Clone, Copy, Default, PartialEq)]
enum Release {
    #[default]
    Unknown,
    Supported,
    TooOld,
}

/// A neighbour's latest `Collect`, and the connection that it came on.
type Latest = watch::Sender<Option<(Turn, Socket)>>;

/// The neighbours that dial this node.
#[derive(Default)]
pub struct Callers {
    latest: Mutex<BTreeMap<NodeName, Latest>>,
    releases: Mutex<BTreeMap<NodeName, watch::Sender<Release>>>,
    /// What has come of a request that goes in pieces.
    pieces: Mutex<BTreeMap<NodeName, Vec<u8>>>,
}

impl Callers {
    fn latest(&self, neighbour: &NodeName) -> Latest {
        self.latest.lock().entry(neighbour.clone()).or_default().clone()
    }

    fn release(&self, neighbour: &NodeName) -> watch::Sender<Release> {
        self.releases.lock().entry(neighbour.clone()).or_default().clone()
    }

    /// Gives the whole request with its last piece.
    fn assemble(
        &self,
        from: &NodeName,
        offset: u64,
        total: u64,
        piece: Payload,
    ) -> Result<Option<Payload>, Refusal> {
        let mut begun = self.pieces.lock();
        let mut whole = begun.remove(from).filter(|_| offset > 0).unwrap_or_default();
        if whole.len() as u64 != offset {
            return Err(Refusal::Unavailable("the piece before this one is missing".into()));
        }
        whole.extend_from_slice(&piece.body);
        if whole.len() as u64 >= total {
            return Ok(Some(piece.with_body(whole.into())));
        }
        begun.insert(from.clone(), whole);
        Ok(None)
    }
}

pub async fn answer(
    peers: &Arc<Peers>,
    request: Request,
    socket: &Socket,
) -> Result<Response, Refusal> {
    let mut response = answer_hop(peers, request, socket).await?;
    response.extensions_mut().insert(net::crowd::ForALink);
    Ok(response)
}

async fn answer_hop(
    peers: &Arc<Peers>,
    request: Request,
    socket: &Socket,
) -> Result<Response, Refusal> {
    let certified = peers.service.config().identify_peer(socket.peer_certificate.get())?.cloned();
    let most_bytes = peers.service.config().max_envelope_bytes();
    let (head, body) = request.into_parts();
    let (body, share) = peers.budget.read(Inbound::http(&head.headers, body), most_bytes).await?;
    let request = net::payload(&head.headers, body);
    let Hop { from, to, instance, lane, operation } = Hop::read(&request)?;
    if let Some(certified) = certified.filter(|certified| *certified != from) {
        return Err(Refusal::Forbidden(format!("`{certified}` cannot speak as `{from}`")));
    }
    let me = &peers.service.me;
    if to != *me {
        return Err(Refusal::UnknownAddress(format!(
            "`{from}` dialled `{to}`, but this is `{me}`"
        )));
    }
    let no_link = || {
        Refusal::Forbidden(format!("the topology of `{me}` has no link from `{from}` to `{me}`"))
    };
    let encoding = peers
        .service
        .config()
        .links
        .get(&from)
        .filter(|link| link.to == *me && !link.offline)
        .ok_or_else(no_link)?
        .encoding;
    if peers.paused_links.borrow().contains(&from) {
        return Ok(refuse_quietly(format!("an operator of `{me}` has paused the link")));
    }
    if !lane.is_main() {
        if !peers.seats.is_held_by(&from, instance) {
            return Ok(refuse_quietly("a side lane needs the link's main lane".into()));
        }
    } else if let Some(instance) = instance
        && let Err(refused) = peers.seats.admit(&from, instance, socket, &operation).await
    {
        if refused.is_a_second_machine {
            peers.operator.note_trouble(refused.cause.clone());
        }
        return Ok(refuse_quietly(refused.cause));
    }
    let is_compact = compact::is_compact(&request) && encoding == Encoding::Binary;
    let packaging = if is_compact { Packaging::Compact } else { Packaging::Standard(encoding) };
    drop(request);
    let line = Line { neighbour: from.clone(), lane };
    let respond = |answer| {
        let mut response = respond_with(StatusCode::OK, answer);
        if packaging == Packaging::Standard(Encoding::Binary) {
            net::add_header(response.headers_mut(), header::ACCEPT, compact::MEDIA_TYPE);
        }
        response
    };
    let operation = match operation {
        Operation::Forward(batch) => {
            if let Some(cause) = judge_release(peers, &from, &batch).await? {
                return Ok(refuse_quietly(cause));
            }
            Operation::ForwardResponse(peers.take_batch(&line, batch).await?)
        }
        Operation::Piece { total, .. } if total > most_bytes => {
            return Err(Refusal::TooLarge(format!(
                "a request in pieces is over the limit of {}",
                bytesize::ByteSize(most_bytes)
            )));
        }
        Operation::Piece { offset, total, bytes } => match peers
            .callers
            .assemble(&from, offset, total, bytes)?
            .as_ref()
            .map(Hop::read)
            .transpose()?
        {
            None => Operation::PieceResponse,
            Some(Hop { operation: Operation::Forward(batch), .. }) => {
                if let Some(cause) = judge_release(peers, &from, &batch).await? {
                    return Ok(refuse_quietly(cause));
                }
                Operation::ForwardResponse(peers.take_batch(&line, batch).await?)
            }
            Some(_) => return Err(Invalid::new("only a Forward goes in pieces").into()),
        },
        Operation::Share(asked) => Operation::ShareResponse(peers.answer_sharing(asked).await?),
        Operation::Collect { shared: Some(shared), .. } if peers.generation() != Some(shared) => {
            Operation::ShareFirst
        }
        Operation::Collect { wait, linger, receipt, shared, .. } => {
            drop(share);
            let linger = linger.filter(|_| packaging == Packaging::Compact);
            let collect = Collect { line, packaging, socket: socket.clone(), receipt, shared };
            let answer = collect.answer(peers.clone(), linger.unwrap_or(wait).min(MAX_WAIT));
            return match linger {
                Some(_) => with_heartbeats(answer, wait, socket).await,
                None => answer.await.map(respond),
            };
        }
        other => return Err(Invalid::new(format!("{} is not a request", other.name())).into()),
    };
    Ok(respond(peers.write(&line, packaging, operation, None)))
}

/// Refuses without the line in the log that each of the caller's attempts would otherwise get.
fn refuse_quietly(cause: String) -> Response {
    let problem = Problem::from(&Refusal::Unavailable(cause));
    respond_with(StatusCode::SERVICE_UNAVAILABLE, problem.write(Version::V12, None))
}

/// Notes what a batch shows of its caller's release. If that is too old, it takes the link down and gives the cause.
async fn judge_release(
    peers: &Peers,
    from: &NodeName,
    batch: &Batch<Parts>,
) -> Result<Option<String>, Refusal> {
    if !batch.is_from_the_first_release() {
        if batch.capabilities.is_some() {
            peers.callers.release(from).send_replace(Release::Supported);
        }
        return Ok(None);
    }
    let cause = too_old(from);
    if peers.callers.release(from).send_replace(Release::TooOld) != Release::TooOld {
        tracing::warn!(neighbour = %from, ?cause, "refused a link");
    }
    peers
        .links
        .lose_link(from.clone(), None, Loss { cause: cause.clone(), retry_in: None })
        .await?;
    Ok(Some(cause))
}

struct Collect {
    line: Line,
    packaging: Packaging,
    socket: Socket,
    receipt: Option<Receipt>,
    shared: Option<Token>,
}

impl Collect {
    async fn answer(self, peers: Arc<Peers>, wait: Duration) -> Result<Payload, Refusal> {
        let Self { line, packaging, socket, receipt, shared } = self;
        let from = line.neighbour.clone();
        let confirmed = receipt.as_ref().map(|receipt| receipt.batch);
        let mut release = peers.callers.release(&from).subscribe();
        if confirmed.is_some() {
            let is_supported = release.wait_for(|release| *release == Release::Supported);
            drop(timeout(TIME_TO_SHOW_RELEASE, is_supported).await);
        }
        if *release.borrow() == Release::TooOld {
            // The link stays down. It is no refusal, or an upgraded caller would never get to its `Forward`.
            let nothing = Operation::CollectResponse(Batch::of(Token::default(), Vec::new()));
            return Ok(peers.write(&line, packaging, nothing, None));
        }
        let turn = line.new_turn();
        if line.lane.is_main() {
            peers.callers.latest(&from).send_replace(Some((turn, socket.clone())));
        }
        tokio::select! {
            biased;
            batch = peers.next_batch(&from, turn, receipt, wait, u64::MAX, shared) => {
                // It may have been revoked while it waited.
                peers.service.config().identify_peer(socket.peer_certificate.get())?;
                Ok(peers.write(&line, packaging, Operation::CollectResponse(batch?), confirmed))
            }
            () = socket.hung_up() => {
                peers.seats.note_hang_up(&from, &socket);
                peers.links.lose_link(from, Some(turn), hung_up()).await?;
                Ok(Payload::default())
            }
        }
    }
}

/// An answer that is late is begun, and a byte then goes at each interval. A refusal can only end it empty.
async fn with_heartbeats(
    answer: impl Future<Output = Result<Payload, Refusal>> + Send + 'static,
    interval: Duration,
    socket: &Socket,
) -> Result<Response, Refusal> {
    let mut answer = Box::pin(answer);
    let interval = interval.max(LEAST_HEARTBEAT);
    if let Ok(answer) = timeout(interval, &mut answer).await {
        return Ok(respond_with(StatusCode::OK, answer?));
    }
    const BEAT: Bytes = Bytes::from_static(&[compact::HEARTBEAT]);
    // No receipt answers a heartbeat, so only TCP can tell that the dialler is gone.
    let watch = socket.demand_acknowledgements(HEARTBEAT_TIMEOUT);
    let rest = stream::unfold(Some((answer, watch)), move |waiting| async move {
        let (mut answer, watch) = waiting?;
        Some(match timeout(interval, &mut answer).await {
            Ok(answer) => (answer.unwrap_or_default().body, None),
            Err(_) => (BEAT, Some((answer, watch))),
        })
    });
    let mut headers = HeaderMap::new();
    net::add_header(&mut headers, header::CONTENT_TYPE, compact::MEDIA_TYPE);
    // Or nginx would hold the heartbeats back.
    net::add_header(&mut headers, "x-accel-buffering", "no");
    Ok(respond_streaming(headers, stream::iter([BEAT]).chain(rest)))
}

fn hung_up() -> Loss {
    Loss { cause: "it hung up, and has not dialled again".into(), retry_in: None }
}

/// Declares the link lost when its caller stops calling.
pub async fn watch_caller(peers: Arc<Peers>, neighbour: NodeName) {
    let caller = peers.callers.latest(&neighbour);
    let mut calls = caller.subscribe();
    loop {
        let latest = calls.borrow_and_update().clone();
        let silence = async {
            let Some((turn, socket)) = latest else { return std::future::pending().await };
            socket.closed.cancelled().await;
            tokio::time::sleep(TIME_TO_CALL_AGAIN).await;
            turn
        };
        tokio::select! {
            biased;
            _ = calls.changed() => {}
            turn = silence => {
                caller.send_if_modified(|latest| latest.take_if(|(latest, _)| *latest == turn).is_some());
                let _ = peers.links.lose_link(neighbour.clone(), Some(turn), hung_up()).await;
            }
        }
    }
}
