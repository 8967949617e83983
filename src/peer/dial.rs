//! The side of a link that dials.

mod side_lanes;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use hyper::{StatusCode, header};
use parking_lot::Mutex;
use url::Url;

use self::side_lanes::{Load, SideLanes};
use super::body_limit::BodyLimit;
use super::sharing::Shared;
use super::trial::Trial;
use super::{Line, Packaging, Peers, too_old};
use crate::engine::forward::Loss;
use crate::envelope::compact;
use crate::envelope::fault::Problem;
use crate::envelope::hop::{Hop, Operation};
use crate::model::{Backoff, Batch, Encoding, Parts, Payload, Receipt, Token};
use crate::net::client::{Client, Failure, Proxy, Server, Settings, Way, basic};
use crate::net::server::MAX_WAIT;
use crate::net::throttle::Throttle;
use crate::net::{self, tls};
use crate::service::ActiveConfig;
use crate::topology::{LinkSettings, Opening};

/// Most outages are a restart, so the first minutes get quick attempts.
const EAGER: Backoff =
    Backoff { first: Duration::from_millis(50), ceiling: Duration::from_millis(500) };
const EAGER_FOR: Duration = Duration::from_mins(5);
const PATIENT: Backoff = Backoff { ceiling: Duration::from_secs(10), ..EAGER };
/// A link on which no byte moves for this long is lost.
const TIMEOUT: Duration = Duration::from_secs(20);
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// An idle connection is closed after this long, before the two minutes for which a node keeps one.
const MAX_IDLE: Duration = Duration::from_secs(50);
const MAX_TIMEOUT: Duration = Duration::from_mins(10);
/// `Collect` keeps the link alive, so an idle `Forward` seldom needs to speak.
const FORWARD_WAIT: Duration = Duration::from_hours(24);
/// One `Collect` may linger for this many keep-alives, each of which is then a heartbeat.
const HEARTBEATS: u32 = 10;

const AFTER_TOO_LARGE: Duration = Duration::from_secs(30);

/// At most this many different causes are logged in one outage.
const MAX_LOGGED_CAUSES: usize = 20;
const STANDBY_POLL: Duration = Duration::from_secs(2);

pub async fn keep_dialling(peers: Arc<Peers>, link: LinkSettings) {
    let mut rng = fastrand::Rng::new();
    let mut dialler = Dialler {
        peers: &peers,
        link: &link,
        timeout: TIMEOUT,
        choice: 0,
        limit: BodyLimit::none().into(),
        packaging: Packaging::Standard(link.encoding).into(),
        compact: Default::default(),
        heartbeats: Default::default(),
        side_lanes: Default::default(),
    };
    let mut failures = 0;
    let mut down_since = Instant::now();
    let mut logged = BTreeSet::new();
    loop {
        let mut paused = peers.paused_links.subscribe();
        drop(paused.wait_for(|paused| !paused.contains(&link.to)).await);
        let began = Instant::now();
        let opening = peers.opening(&link);
        if let Opening::ClosedFor(wait) = opening {
            report(&peers, &link, "it is outside the link's hours".into(), wait).await;
            peers.opening_changes(&link, &opening).await;
            continue;
        }
        let Err(error) = tokio::select! {
            biased;
            () = peers.opening_changes(&link, &opening) => continue,
            ended = dialler.session() => ended,
        };
        if *dialler.packaging.get_mut() == Packaging::Compact {
            dialler.compact.get_mut().fail();
        }
        if began.elapsed() > EAGER.ceiling && !error.is::<NoGreeting>() {
            failures = 0;
            down_since = Instant::now();
            logged.clear();
        }
        // Buffers on the way can hide a slow link's progress, so each stall earns more patience.
        let has_stalled =
            matches!(error.downcast_ref(), Some(Failure::Stalled(..))) && !error.is::<NoGreeting>();
        dialler.timeout = if has_stalled { MAX_TIMEOUT.min(2 * dialler.timeout) } else { TIMEOUT };

        dialler.choice = (dialler.choice + 1) % link.urls.len().max(1);
        dialler.compact.get_mut().repeat();
        // The neighbour may come back as another release.
        *dialler.side_lanes.get_mut() = Trial::Untried;
        // This trial takes minutes, so an outage would often fail it.
        if link.urls.len() > 1 {
            dialler.heartbeats.get_mut().repeat();
        }
        let cause = format!("{error:#}");
        if logged.len() < MAX_LOGGED_CAUSES && logged.insert(cause.clone()) {
            tracing::warn!(neighbour = %link.to, ?cause, "cannot use the link; trying again");
        }
        let backoff = if down_since.elapsed() < EAGER_FOR { EAGER } else { PATIENT };
        // Each attempt would upload the same batch in vain.
        let wait =
            if error.is::<TooLarge>() { AFTER_TOO_LARGE } else { backoff.wait(failures, &mut rng) };
        report(&peers, &link, cause, wait).await;
        let _ = tokio::time::timeout(wait, peers.retry.notified()).await;
        failures = failures.saturating_add(1);
    }
}

async fn report(peers: &Peers, link: &LinkSettings, cause: String, wait: Duration) {
    let _ =
        peers.links.lose_link(link.to.clone(), None, Loss { cause, retry_in: Some(wait) }).await;
}

/// Estimates how long buffers on the way can hide that a batch is moving, at 64 kbit/s.
fn time_in_buffers(batch: &Batch<Parts>) -> Duration {
    let bytes: usize = batch
        .items
        .iter()
        .map(|item| 1000 + item.cargo.payload.as_ref().map_or(0, |payload| payload.len()))
        .sum();
    Duration::from_millis(bytes.min(512 * 1024) as u64 / 8)
}

#[derive(Debug, thiserror::Error)]
#[error("dialling {0}")]
struct NoGreeting(Url);

/// A batch that this node has taken in.
struct Collected {
    receipt: Receipt,
    load: Load,
    /// The time from the request to the answer.
    took: Duration,
}

struct Dialler<'a> {
    peers: &'a Peers,
    link: &'a LinkSettings,
    timeout: Duration,
    /// The index of the link's URL that is being dialled.
    choice: usize,
    limit: Mutex<BodyLimit>,
    packaging: Mutex<Packaging>,
    compact: Mutex<Trial>,
    heartbeats: Mutex<Trial>,
    side_lanes: Mutex<Trial>,
}

impl Dialler<'_> {
    async fn session(&self) -> anyhow::Result<Infallible> {
        // Another proxy may be on the way now.
        *self.packaging.lock() = Packaging::Standard(self.link.encoding);
        let config = self.peers.service.config();
        let mut paused = self.peers.paused_links.subscribe();
        let url = self.url(&config, self.choice, "link")?;
        let shown = Arc::new(Mutex::new(BTreeSet::new()));
        let service = self.peers.service.clone();
        let neighbour = self.link.to.clone();
        let chains = shown.clone();
        let check = move |chain: &[u8]| {
            service.config().check_neighbour(&neighbour, chain)?;
            chains.lock().insert(chain.to_vec());
            Ok(())
        };
        let tls = match url.scheme() {
            _ if config.has_keys() => Some(config.connector(check)?),
            "https" => Some(tls::connector(None, None)?),
            _ => None,
        };
        let proxy_credentials = self
            .link
            .proxy_basic
            .as_ref()
            .map(|proxy| {
                anyhow::Ok(basic(
                    &proxy.user,
                    &proxy.password.read(&config.rights.topology.folder)?,
                ))
            })
            .transpose()?;
        let settings = Settings {
            tls,
            way: self.link.proxy.clone().map_or(Way::Direct, |proxy| {
                Way::Through(Proxy::new(proxy.0, proxy_credentials).into())
            }),
            throttle: self.link.rate.map(|rate| Throttle::new(rate.as_u64())),
            max_idle: MAX_IDLE,
            server: Server::Node,
            ..Settings::new(GREETING_TIMEOUT, self.peers.service.config().max_envelope_bytes())
        };
        let mut collector = Client::new(settings.clone());
        let mut forwarder = Client::new(settings.clone());

        // The link counts as up only once the neighbour has answered.
        let main = &Line::main(&self.link.to);
        let greeting = self
            .collect(main, &mut collector, &url, Duration::ZERO, None, None)
            .await
            .with_context(|| NoGreeting(url.clone()))?;
        let shared = tokio::sync::Mutex::new(match config.has_keys() {
            true => Some(self.share(&mut forwarder, &url).await?),
            false => None,
        });
        let side_lanes = SideLanes::new(self, &url, &settings, &shared);
        collector.settings.timeout = self.link.keepalive + GREETING_TIMEOUT;
        let collecting = async {
            let mut receipt = greeting.map(|it| it.receipt);
            loop {
                let far = shared.lock().await.map(|it| it.far);
                let wait = self.link.keepalive;
                match self.collect(main, &mut collector, &url, wait, far, receipt.clone()).await? {
                    Some(collected) => {
                        side_lanes.note_collected(&collected);
                        receipt = Some(collected.receipt);
                    }
                    None => *shared.lock().await = Some(self.share(&mut collector, &url).await?),
                }
            }
        };
        let forwarding = async {
            let mut receipt = None::<Receipt>;
            loop {
                let confirmed = receipt.as_ref().map(|receipt| receipt.batch);
                let own = shared.lock().await.map(|it| it.own);
                let most_bytes = self.limit.lock().in_force().batch_bytes;
                let asked = Instant::now();
                let turn = main.new_turn();
                let batch = self
                    .peers
                    .next_batch(&self.link.to, turn, receipt, FORWARD_WAIT, most_bytes, own)
                    .await?;
                if own.is_some() && own != self.peers.generation() {
                    *shared.lock().await = Some(self.share(&mut forwarder, &url).await?);
                }
                forwarder.settings.timeout = self.timeout + time_in_buffers(&batch);
                let (load, sent) = (Load::of(&batch), Instant::now());
                receipt = self.forward(main, &mut forwarder, &url, batch, confirmed).await?;
                side_lanes.note_forwarded(load, asked, sent);
            }
        };
        // A revocation also ends the connections that are open.
        let revoked = async {
            let mut configs = self.peers.service.configs();
            loop {
                let config = configs.borrow_and_update().clone();
                shown
                    .lock()
                    .iter()
                    .try_for_each(|chain| config.check_neighbour(&self.link.to, chain))?;
                configs.changed().await?;
            }
        };
        tokio::select! {
            biased;
            failed = revoked => failed,
            failed = collecting => failed,
            failed = forwarding => failed,
            never = side_lanes.run() => Ok(never),
            failed = self.watch_standbys(&config, settings.clone()) => failed,
            () = async { drop(paused.wait_for(|paused| paused.contains(&self.link.to)).await) } => bail!("an operator paused it"),
        }
    }

    /// A frozen process keeps its connections open, so only its successor can tell that it is gone.
    async fn watch_standbys(
        &self,
        config: &ActiveConfig,
        settings: Settings,
    ) -> anyhow::Result<Infallible> {
        let mut clients =
            Vec::from_iter(self.link.urls.iter().map(|_| Client::new(settings.clone())));
        let mut serves = async |choice: usize| {
            let url = self.url(config, choice, "healthz")?;
            let answer = tokio::time::timeout(STANDBY_POLL, clients[choice].get(&url)).await;
            anyhow::Ok(matches!(answer, Ok(Ok(reply)) if reply.status.is_success()))
        };
        for other in (0..self.link.urls.len()).filter(|other| *other != self.choice).cycle() {
            tokio::time::sleep(STANDBY_POLL).await;
            if serves(other).await? && !serves(self.choice).await? {
                bail!("it has stopped serving, and {} has taken over", self.link.urls[other]);
            }
        }
        std::future::pending().await
    }

    fn url(&self, config: &ActiveConfig, choice: usize, page: &str) -> anyhow::Result<Url> {
        let mut url = match self.link.urls.get(choice) {
            Some(url) => url.0.clone(),
            None => format!(
                "http://{}",
                self.peers.service.topology().node(&self.link.to)?.peer_address()
            )
            .parse()?,
        };
        if config.has_keys() {
            // The same file serves with keys and without, so `http://` does not turn TLS off.
            let port = url.port_or_known_default();
            let _ = url.set_scheme("https").and_then(|()| url.set_port(port));
        }
        url.set_path(&format!("{}/{page}", url.path().trim_end_matches('/')));
        Ok(url)
    }

    async fn share(&self, client: &mut Client, url: &Url) -> anyhow::Result<Shared> {
        let client = &tokio::sync::Mutex::new(client);
        let ask = |sharing| async move {
            let request = self.write(&Line::main(&self.link.to), Operation::Share(sharing));
            match self.exchange(*client.lock().await, url, request).await.map(|it| it.operation) {
                Ok(Operation::ShareResponse(answer)) => Ok(Some(answer)),
                Ok(other) => bail!("it answered Share with {}", other.name()),
                Err(error) if error.is::<TooLarge>() => Ok(None),
                Err(error) => Err(error),
            }
        };
        self.peers.share(ask).await
    }

    /// Takes in the neighbour's next batch. It gives `None` if the neighbour has bulletins to share first.
    async fn collect(
        &self,
        line: &Line,
        client: &mut Client,
        url: &Url,
        wait: Duration,
        shared: Option<Token>,
        receipt: Option<Receipt>,
    ) -> anyhow::Result<Option<Collected>> {
        let may_linger = line.lane.is_main()
            && *self.packaging.lock() == Packaging::Compact
            && self.heartbeats.lock().allows();
        let linger = may_linger.then(|| MAX_WAIT.min(HEARTBEATS * wait));
        let listen = wait.is_zero().then(|| self.peers.service.config().settings.listen.clone());
        let request =
            self.write(line, Operation::Collect { wait, linger, receipt, shared, listen });
        let began = Instant::now();
        let answer = self.exchange(client, url, request).await;
        match (linger, &answer) {
            (Some(linger), Ok(_)) if began.elapsed() >= linger => {
                *self.heartbeats.lock() = Trial::Passed
            }
            (Some(_), Err(_)) if began.elapsed() > wait => self.heartbeats.lock().fail(),
            _ => {}
        }
        match answer?.operation {
            Operation::CollectResponse(batch) => {
                ensure!(!batch.is_from_the_first_release(), too_old(&self.link.to));
                let (load, took) = (Load::of(&batch), began.elapsed());
                let receipt = self.peers.take_batch(line, batch).await?;
                Ok(Some(Collected { receipt, load, took }))
            }
            Operation::ShareFirst if shared.is_some() => Ok(None),
            other => bail!("it answered Collect with {}", other.name()),
        }
    }

    /// Sends a batch and gives its receipt. If a proxy finds it too large, this gives `None`, and the next
    /// batch will be smaller.
    async fn forward(
        &self,
        line: &Line,
        client: &mut Client,
        url: &Url,
        batch: Batch<Parts>,
        confirmed: Option<Token>,
    ) -> anyhow::Result<Option<Receipt>> {
        let items = batch.items.len();
        let limit = self.limit.lock().in_force();
        let request =
            self.peers.write(line, *self.packaging.lock(), Operation::Forward(batch), confirmed);
        let bytes = request.body.len() as u64;
        // The neighbour joins the pieces of one request at a time.
        let answer = match bytes > limit.piece_bytes && line.lane.is_main() {
            true => self.send_in_pieces(client, url, request, limit.piece_bytes as usize).await,
            false => self.exchange(client, url, request).await.map(|it| it.operation),
        };
        match answer {
            Ok(Operation::ForwardResponse(receipt)) => return Ok(Some(receipt)),
            Ok(other) => bail!("it answered Forward with {}", other.name()),
            Err(error) if error.is::<TooLarge>() => {}
            Err(error) => return Err(error),
        }
        let smaller = limit.after_refusal(bytes, items).ok_or(TooLarge).with_context(|| {
            let size = ByteSize(bytes);
            format!("a request of {size} cannot be made smaller; raise the proxy's limit on bodies")
        })?;
        tracing::warn!(neighbour = %self.link.to, bytes, "a proxy on the link answered 413; making the requests smaller");
        *self.limit.lock() = smaller;
        Ok(None)
    }

    async fn send_in_pieces(
        &self,
        client: &mut Client,
        url: &Url,
        request: Payload,
        size: usize,
    ) -> anyhow::Result<Operation> {
        let total = request.body.len() as u64;
        let mut answer = Operation::PieceResponse;
        for (piece, offset) in request.body.chunks(size).zip((0..).step_by(size)) {
            let bytes = request.clone().with_body(request.body.slice_ref(piece));
            let piece = Operation::Piece { offset, total, bytes };
            let request = self.write(&Line::main(&self.link.to), piece);
            answer = self.exchange(client, url, request).await?.operation;
        }
        Ok(answer)
    }

    fn write(&self, line: &Line, operation: Operation) -> Payload {
        self.peers.write(line, *self.packaging.lock(), operation, None)
    }

    async fn exchange(
        &self,
        client: &mut Client,
        url: &Url,
        request: Payload,
    ) -> anyhow::Result<Hop> {
        let was_compact = compact::is_compact(&request);
        let reply = client.post(url, request).await?;
        ensure!(reply.status != StatusCode::PAYLOAD_TOO_LARGE, TooLarge);
        if !reply.status.is_success() {
            let problem = Problem::read(&reply.payload).map(|problem| format!(": {problem}"));
            // A gateway's own errors only say that the neighbour is away.
            if was_compact && problem.is_none() && !(502..=504).contains(&reply.status.as_u16()) {
                *self.compact.lock() = Trial::Failed(Instant::now());
            }
            bail!("it answered {}{}", reply.status, problem.unwrap_or_default());
        }
        let answer = Hop::read(&reply.payload).context("its answer is not a Waystation's")?;
        if was_compact {
            *self.compact.lock() = Trial::Passed;
        }
        let accepted = net::header(&reply.headers, header::ACCEPT).unwrap_or_default();
        if accepted.contains(compact::MEDIA_TYPE)
            && self.link.encoding == Encoding::Binary
            && self.compact.lock().allows()
        {
            *self.packaging.lock() = Packaging::Compact;
        }
        Ok(answer)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it answered 413 Payload Too Large")]
struct TooLarge;
