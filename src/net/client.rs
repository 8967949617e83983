//! One connection to one origin, made again when it is needed. It tells unsent from unanswered.

mod connect;
mod flow;
mod guard;
mod keep_alive;
mod login;
mod masking;
mod ntlm;
mod oauth2;
mod proxy;
mod spellings;
mod watchdog;
mod wire;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::http::response::Parts;
use hyper::{HeaderMap, Method, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;
use url::{Position, Url};

use self::watchdog::Watchdog;
use self::wire::{RequestProgress, Wire};
use super::body::{Inbound, Reader};
use super::throttle::Throttle;
use super::{Body, Socket, add_header, explain};
use crate::model::{Extent, Payload, Refusal};

pub use self::flow::Flow;
pub use self::guard::{Account, Guard, PASSWORD_WAITS, TOKEN_WAITS, Waits};
pub use self::keep_alive::KeepAliveTrial;
pub use self::login::{Login, Password, Scheme};
pub use self::masking::without_secrets;
pub use self::oauth2::{Grant, Tokens};
pub use self::proxy::Proxy;

/// Servers close idle connections, and a request that crosses the close has an unknown fate.
const MAX_IDLE: Duration = Duration::from_secs(1);
/// How long a server that answered early is watched for a reset, by which it says that it left
/// some of the request unread.
const RESETS_WITHIN: Duration = Duration::from_secs(2);
const MAX_HEADERS: usize = 1000;
const USER_AGENT: &str = concat!("Waystation/", env!("CARGO_PKG_VERSION"));

/// An `Extent` is that of the request which went.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The server has seen nothing of the request.
    #[error("cannot connect: {0}")]
    NotSent(String),
    /// The service has run nothing, since the client is not logged in.
    #[error("{0}")]
    NoLogin(String),
    #[error("no answer: {1}")]
    Unanswered(Extent, String),
    #[error("no answer: nothing moved for {1:?}")]
    Stalled(Extent, Duration),
    #[error("its answer, with status {0}, is unreadable: {1}")]
    Unreadable(StatusCode, Refusal),
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub payload: Payload,
}

#[derive(Clone)]
pub struct Settings {
    pub server: Server,
    /// It is used for `https` URLs.
    pub tls: Option<TlsConnector>,
    /// These are sent with every request.
    pub headers: HeaderMap,
    pub login: Option<Arc<Login>>,
    pub connect_timeout: Duration,
    /// The longest time in which no byte moves.
    pub timeout: Duration,
    /// The fewest bytes a second, so that a server cannot hold a request for ever by trickling.
    pub least_rate: Option<u64>,
    pub max_answer_bytes: u64,
    pub way: Way,
    pub throttle: Option<Throttle>,
    /// A connection that has been idle for longer is not used again.
    pub max_idle: Duration,
    /// Nor is one that is older, so that a name which now leads elsewhere is looked up again.
    pub max_age: Duration,
    /// It tests a server that may close after each answer without saying so. Clients can share it.
    pub keep_alive_trial: Option<Arc<KeepAliveTrial>>,
}

/// Allowing for the habits of other people's servers takes time in each request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Server {
    Node,
    Foreign,
}

#[derive(Clone, Default)]
pub enum Way {
    #[default]
    Direct,
    /// Every request goes in plain HTTP to this address, whatever its URL.
    Diverted(std::net::SocketAddr),
    Through(Arc<Proxy>),
}

impl Settings {
    pub fn new(timeout: Duration, max_answer_bytes: u64) -> Self {
        Self {
            server: Server::Foreign,
            tls: None,
            headers: HeaderMap::new(),
            connect_timeout: Duration::from_secs(10),
            timeout,
            max_answer_bytes,
            way: Way::Direct,
            throttle: None,
            max_idle: MAX_IDLE,
            max_age: Duration::MAX,
            login: None,
            least_rate: None,
            keep_alive_trial: None,
        }
    }

    /// The texts that a server may quote, and that nobody else must see.
    pub fn secrets(&self) -> Vec<String> {
        let in_headers = self.headers.values().filter(|value| value.is_sensitive());
        // Of a value such as `Bearer TOKEN`, the last word may be quoted alone.
        let in_headers = in_headers.filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
        in_headers.map(String::from).chain(self.login.iter().flat_map(|it| it.secrets())).collect()
    }

    pub fn use_basic(&mut self, user: &str, password: &str) {
        self.headers.remove(header::AUTHORIZATION);
        add_header(&mut self.headers, header::AUTHORIZATION, &basic(user, password));
    }
}

struct Connection {
    origin: String,
    opened: Instant,
    /// NTLM has logged it in.
    is_logged_in: bool,
    sender: SendRequest<UnsyncBoxBody<Bytes, io::Error>>,
    socket: Socket,
    progress: Arc<Mutex<RequestProgress>>,
    watchdog: Watchdog,
    driver: AbortOnDropHandle<()>,
}

struct Outgoing<'a> {
    method: Method,
    url: &'a Url,
    headers: HeaderMap,
    body: Body,
}

/// The head of an answer, and the connection on which its body is coming.
struct Answered {
    response: Response<Incoming>,
    connection: Connection,
}

/// An answer whose body is still coming. Dropping it closes the connection.
pub struct Arriving {
    pub head: Parts,
    pub body: Result<Reader, Refusal>,
    connection: Connection,
}

pub struct Client {
    pub settings: Settings,
    connection: Option<Connection>,
    learnt: login::Learnt,
}

impl Client {
    pub fn new(settings: Settings) -> Self {
        Self { settings, connection: None, learnt: login::Learnt::default() }
    }

    pub async fn get(&mut self, url: &Url) -> Result<Reply, Failure> {
        self.request(Method::GET, url, HeaderMap::new(), Bytes::new().into()).await
    }

    pub async fn post(&mut self, url: &Url, payload: Payload) -> Result<Reply, Failure> {
        self.request(Method::POST, url, super::headers_of(&payload), payload.body.into()).await
    }

    pub async fn request(
        &mut self,
        method: Method,
        url: &Url,
        headers: HeaderMap,
        body: Body,
    ) -> Result<Reply, Failure> {
        let answered = self.send(Outgoing { method, url, headers, body }).await?;
        self.read_whole(answered).await
    }

    async fn read_whole(&mut self, answered: Answered) -> Result<Reply, Failure> {
        let Answered { response, mut connection } = answered;
        let (Parts { status, headers, .. }, body) = response.into_parts();
        let body = super::body::read_response(&headers, body, self.settings.max_answer_bytes);
        let body = connection.watchdog.watch(body).await?;
        let body = body.map_err(|refusal| Failure::Unreadable(status, refusal))?;
        self.keep(connection);
        Ok(Reply { status, payload: super::payload(&headers, body), headers })
    }

    /// Makes a request whose answer may be too large to hold. Call `finish` with that.
    pub async fn begin(
        &mut self,
        method: Method,
        url: &Url,
        headers: HeaderMap,
        body: Body,
    ) -> Result<Arriving, Failure> {
        let Answered { response, connection } =
            self.send(Outgoing { method, url, headers, body }).await?;
        let (head, body) = response.into_parts();
        let inbound = Inbound::of_response(&head.headers, body);
        let watched = stream::unfold(
            (inbound.pieces, connection.watchdog.clone()),
            |(mut pieces, mut watchdog)| async move {
                let piece = watchdog
                    .watch(pieces.next())
                    .await
                    .unwrap_or_else(|failure| Some(Err(failure.to_string())));
                Some((piece?, (pieces, watchdog)))
            },
        );
        let inbound = Inbound { pieces: watched.fuse().boxed(), ..inbound };
        let body = Reader::of_response(inbound, self.settings.max_answer_bytes).await;
        Ok(Arriving { head, body, connection })
    }

    /// Says how much of the request the server can have read.
    pub async fn finish(&mut self, Arriving { head, body, connection }: Arriving) -> Extent {
        let progress = connection.progress.clone();
        let mut socket = connection.socket.clone();
        let (sent, is_early) = {
            let progress = progress.lock();
            (progress.sent(), progress.is_answered_early)
        };
        if !is_early {
            if body.is_ok_and(|body| body.is_at_end()) {
                self.keep(connection);
            }
        } else if sent == Extent::Whole && head.status.is_success() {
            drop(connection);
            let closed = async {
                socket.shutdown().await?;
                tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
            };
            let was_reset =
                timeout(RESETS_WITHIN, closed).await.is_ok_and(|closed| closed.is_err());
            if was_reset || progress.lock().error.is_some() {
                return Extent::Part;
            }
        }
        sent
    }

    fn keep(&mut self, connection: Connection) {
        let is_whole = connection.progress.lock().sent() == Extent::Whole;
        self.connection = is_whole.then_some(connection);
    }

    async fn send(&mut self, request: Outgoing<'_>) -> Result<Answered, Failure> {
        if let Some(login) = self.settings.login.clone() {
            return Box::pin(self.send_logged_in(&login, request)).await;
        }
        let connection = self.ready_connection(request.url).await?;
        self.exchange(connection, request).await
    }

    /// The connection is taken, so that a request which is given up closes it.
    async fn exchange(
        &mut self,
        mut connection: Connection,
        Outgoing { method, url, mut headers, body }: Outgoing<'_>,
    ) -> Result<Answered, Failure> {
        let proxy = match &self.settings.way {
            Way::Through(proxy) if proxy.passes_on(url) => Some(proxy),
            _ => None,
        };
        if let Some(login) = proxy.and_then(|proxy| proxy.authorization.as_ref()) {
            add_header(&mut headers, header::PROXY_AUTHORIZATION, login);
        }
        headers.extend(self.settings.headers.clone());
        headers.entry(header::USER_AGENT).or_insert(header::HeaderValue::from_static(USER_AGENT));
        add_header(&mut headers, header::HOST, &url[Position::BeforeHost..Position::AfterPort]);
        let unsent = Arc::new(());
        let progress = RequestProgress::of_request(&unsent);
        let body = body.map_err(move |error| {
            let _lives_as_long_as_the_body = &unsent;
            error
        });
        let mut request = hyper::Request::new(body.boxed_unsync());
        let start = if proxy.is_some() { Position::BeforeScheme } else { Position::BeforePath };
        let target = url[start..Position::AfterQuery].parse();
        *request.uri_mut() = target.map_err(|error| Failure::NotSent(explain(error)))?;
        (*request.method_mut(), *request.headers_mut()) = (method, headers);
        if self.settings.server == Server::Foreign {
            *request.extensions_mut() = spellings::spellings().await.clone();
        }

        *connection.progress.lock() = progress;
        connection.watchdog =
            Watchdog::new(connection.socket.clone(), connection.progress.clone(), &self.settings);
        let error =
            match connection.watchdog.watch(connection.sender.try_send_request(request)).await? {
                Ok(response) => {
                    return match proxy.and_then(|proxy| proxy.why_unsent(&response)) {
                        Some(cause) => Err(Failure::NotSent(cause)),
                        None => Ok(Answered { response, connection }),
                    };
                }
                Err(error) => error,
            };
        if let Some(trial) = &self.settings.keep_alive_trial {
            trial.begin_anew();
        }
        let progress = connection.progress.lock();
        let is_unsent = error.message().is_some() || progress.is_certificate_refused;
        let cause = progress.error.clone().unwrap_or_else(|| explain(error.into_error()));
        Err(if is_unsent {
            Failure::NotSent(cause)
        } else {
            Failure::Unanswered(progress.sent(), cause)
        })
    }

    /// Opens the connection that the next request will use.
    pub async fn reach(&mut self, url: &Url) -> Result<(), Failure> {
        if let Some(login) = &self.settings.login {
            Box::pin(login.get_ready()).await?;
        }
        self.connection = Some(self.ready_connection(url).await?);
        Ok(())
    }

    async fn ready_connection(&mut self, url: &Url) -> Result<Connection, Failure> {
        let limit = self.settings.connect_timeout;
        if let Some(mut open) = self.connection.take()
            && open.origin == url[..Position::AfterPort]
            && open.socket.idle_time() < self.settings.max_idle
            && open.opened.elapsed() < self.settings.max_age
            && matches!(timeout(limit, open.sender.ready()).await, Ok(Ok(())))
        {
            let is_used = open.progress.lock().moved_bytes > 0;
            let trial = self.settings.keep_alive_trial.as_ref().filter(|_| is_used);
            let usable = match trial {
                Some(trial) => trial.admit(open),
                None => Some(open),
            };
            if let Some(open) = usable {
                return Ok(open);
            }
        }
        match timeout(limit, Box::pin(self.connect(url))).await {
            Ok(connected) => connected.map_err(|error| Failure::NotSent(format!("{error:#}"))),
            Err(_) => Err(Failure::NotSent(format!("timed out after {limit:?}"))),
        }
    }

    async fn connect(&self, url: &Url) -> anyhow::Result<Connection> {
        let (socket, stream) = self.open(url).await?;
        let progress = Arc::<Mutex<RequestProgress>>::default();
        let mut builder = http1::Builder::new();
        if self.settings.server == Server::Foreign {
            builder.max_headers(MAX_HEADERS);
        }
        let (mut sender, driver) = builder
            .title_case_headers(true)
            // What old servers write, and curl reads.
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .handshake(TokioIo::new(Wire::new(socket.clone(), stream, progress.clone())))
            .await?;
        let driver = AbortOnDropHandle::new(tokio::spawn(async { driver.await.unwrap_or(()) }));
        sender.ready().await?;
        let watchdog = Watchdog::new(socket.clone(), progress.clone(), &self.settings);
        Ok(Connection {
            origin: url[..Position::AfterPort].to_owned(),
            opened: Instant::now(),
            is_logged_in: false,
            sender,
            socket,
            progress,
            watchdog,
            driver,
        })
    }
}

pub fn basic(user: &str, password: &str) -> String {
    use base64::Engine;
    format!(
        "Basic {}",
        base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"))
    )
}
