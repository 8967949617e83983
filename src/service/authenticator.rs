//! The private channel. A connection puts its credentials on it, and the authenticator answers.
//! It is in memory, has no buffer, and is in no name space that a client or a binding can reach.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::Instant;

use super::config::ActiveConfig;
use super::{Service, config};
use crate::engine::access::{Caller, Proof};
use crate::envelope::channel::{Credentials, Frame, Identified};
use crate::model::{Address, Backoff, Refusal};
use crate::net::client::{Client, Settings};
use crate::net::tls;
use crate::soap::Version;
use crate::topology::{ChannelService, HttpUrl};

const MAX_WAITING: usize = 10_000;
const MAX_ASKED_AT_ONCE: usize = 64;
const FREE_FAILURES: u32 = 2;
const SLOWING: Backoff =
    Backoff { first: Duration::from_millis(250), ceiling: Duration::from_secs(8) };
const MAX_DELAY: Duration = Duration::from_secs(10);
const FAILURE_MEMORY: Duration = Duration::from_mins(10);
const MAX_SUSPECTS: usize = 100_000;

/// Where a connection comes from.
#[derive(Clone)]
pub struct Origin {
    pub address: Option<IpAddr>,
    /// The one whose key it has shown that it holds.
    pub certificate: Option<Bytes>,
}

pub struct Challenge {
    credentials: Credentials,
    certificate: Option<Bytes>,
    answer: oneshot::Sender<Result<Caller, Refusal>>,
}

/// An address, and the digest of the name or token that it tried.
type Suspect = (Option<IpAddr>, [u8; 32]);

pub struct PrivateChannel {
    challenges: mpsc::Sender<Challenge>,
    /// How often each has failed, and when it may try next.
    suspects: Mutex<HashMap<Suspect, (u32, Instant)>>,
    lanes: [Semaphore; 256],
}

impl PrivateChannel {
    pub fn new() -> (Self, mpsc::Receiver<Challenge>) {
        let (challenges, receiver) = mpsc::channel(MAX_WAITING);
        (
            Self {
                challenges,
                suspects: Mutex::default(),
                lanes: std::array::from_fn(|_| Semaphore::new(FREE_FAILURES as usize + 1)),
            },
            receiver,
        )
    }

    /// Does as `ask` does, but guesses wait first, which spares a site's own authenticator.
    pub(super) async fn authenticate(
        &self,
        credentials: Credentials,
        origin: &Origin,
        timeout: Duration,
    ) -> Result<Caller, Refusal> {
        let suspect: Suspect = (
            origin.address,
            Sha256::digest(
                credentials.user.as_ref().or(credentials.token.as_ref()).map_or("", String::as_str),
            )
            .into(),
        );
        // Attempts at one name wait for each other's answers, so a burst is slowed like a series.
        let lane = &self.lanes[usize::from(suspect.1[0])];
        let mut place = lane.acquire().await;
        if let Some(turn) = self.take_turn(suspect)? {
            drop(place);
            tokio::time::sleep_until(turn).await;
            place = lane.acquire().await;
        }
        let _place = place;
        let answer = self.ask(credentials, origin, timeout).await;
        let mut suspects = self.suspects.lock();
        match &answer {
            Ok(_) => drop(suspects.remove(&suspect)),
            Err(Refusal::Unauthenticated(_)) => {
                if suspects.len() >= MAX_SUSPECTS {
                    suspects.retain(|_, (failures, next)| {
                        *failures > FREE_FAILURES && next.elapsed() < FAILURE_MEMORY
                    });
                }
                suspects.entry(suspect).or_insert((0, Instant::now())).0 += 1;
            }
            Err(_) => {}
        }
        answer
    }

    pub(super) async fn ask(
        &self,
        credentials: Credentials,
        origin: &Origin,
        timeout: Duration,
    ) -> Result<Caller, Refusal> {
        let (answer, answered) = oneshot::channel();
        let busy = |_| Refusal::Unavailable("too many connections await authentication".into());
        self.challenges
            .try_send(Challenge { credentials, certificate: origin.certificate.clone(), answer })
            .map_err(busy)?;
        let answer = tokio::time::timeout(timeout, answered).await.ok().and_then(Result::ok);
        answer.unwrap_or_else(|| {
            Err(Refusal::Unauthenticated("the authenticator gave no answer in time".into()))
        })
    }

    /// Attempts get turns, so that making many at once is no faster.
    fn take_turn(&self, suspect: Suspect) -> Result<Option<Instant>, Refusal> {
        let mut suspects = self.suspects.lock();
        let Some((failures, next)) =
            suspects.get_mut(&suspect).filter(|(failures, _)| *failures > FREE_FAILURES)
        else {
            return Ok(None);
        };
        let turn = (*next).max(Instant::now())
            + SLOWING.wait(*failures - FREE_FAILURES - 1, &mut fastrand::Rng::new());
        if turn > Instant::now() + MAX_DELAY {
            return Err(Refusal::Unavailable("there have been too many failures".into()));
        }
        *next = turn;
        Ok(Some(turn))
    }

    /// The authenticator's end of the channel.
    pub async fn serve(service: Arc<Service>, mut challenges: mpsc::Receiver<Challenge>) {
        let places = Arc::new(Semaphore::new(MAX_ASKED_AT_ONCE));
        while let Some(Challenge { credentials, certificate, mut answer }) = challenges.recv().await
            && let Ok(place) = places.clone().acquire_owned().await
        {
            let config = service.config();
            let me = service.me.clone();
            service.tasks.spawn_until_stop(async move {
                let judge = async {
                    let settings = &config.settings.channel_service;
                    let Some(url) = &settings.authenticator else {
                        let login =
                            credentials.user.zip(Some(credentials.password.unwrap_or_default()));
                        return config.identify(config::Credentials { login, certificate });
                    };
                    let Identified { identity, roles } =
                        ask_site(&config, settings, url, credentials).await?;
                    Ok(Caller {
                        address: Address::new(&identity, &me),
                        proof: Proof::Site { roles },
                    })
                };
                tokio::select! {
                    verdict = judge => drop(answer.send(verdict)),
                    () = answer.closed() => {}
                }
                drop(place);
            });
        }
    }
}

/// Nothing that the site says is quoted, since it may quote the credentials.
async fn ask_site(
    config: &ActiveConfig,
    service: &ChannelService,
    HttpUrl(url): &HttpUrl,
    credentials: Credentials,
) -> Result<Identified, Refusal> {
    if credentials == Credentials::default() {
        return Err(Refusal::Anonymous);
    }
    let ask = async {
        let mut settings = Settings::new(service.authenticator_timeout * 2, 1 << 20);
        if url.scheme() == "https" {
            let ca = service
                .authenticator_ca
                .as_ref()
                .map(|ca| ca.read(&config.rights.topology.folder))
                .transpose()?;
            settings.tls = Some(tls::connector(ca.as_deref(), None)?);
        }
        let request = Frame::Authenticate(credentials)
            .write(Version::V11)
            .labelled_as("urn:waystation:channel:1:Authenticate");
        Client::new(settings)
            .post(url, request)
            .await
            .context("the authenticator cannot be reached")
    };
    let reply = ask.await.map_err(|error| Refusal::Unavailable(format!("{error:#}")))?;
    match Frame::read_answer(&reply.payload) {
        Ok(Frame::AuthenticateResponse(identified))
            if reply.status.is_success() && !identified.identity.is_reserved() =>
        {
            Ok(identified)
        }
        _ => Err(Refusal::Unauthenticated("the authenticator refused the credentials".into())),
    }
}
