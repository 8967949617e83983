//! Logs a client in to its service. A 401 runs nothing, so a request that has met an old token or
//! challenge goes once more. One whose fresh credentials are refused is left to the [`Guard`].

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http_auth::{DigestClient, PasswordParams};
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, WWW_AUTHENTICATE};
use hyper::{HeaderMap, Method, StatusCode};
use url::{Position, Url};

use super::guard::Guard;
use super::oauth2::{Grant, Token, Tokens};
use super::{Answered, Client, Connection, Failure, Outgoing, basic, ntlm};
use crate::net::body::read_response;
use crate::net::{self, Body, add_header};

/// A challenge's page is read only to keep the connection.
const MAX_PAGE_BYTES: u64 = 1 << 20;

pub struct Login {
    pub scheme: Scheme,
    pub guard: Guard,
}

pub enum Scheme {
    Basic(Password),
    Digest(Password),
    Ntlm(Password),
    OAuth2(Box<Grant>, Arc<Tokens>),
}

pub struct Password {
    pub user: String,
    pub password: String,
}

/// What one client has learnt of its service's login.
#[derive(Default)]
pub struct Learnt {
    digest: Option<DigestClient>,
    /// The service offers NTLM only under the name Negotiate.
    says_negotiate: bool,
    /// The service forgets an NTLM login after each request.
    forgets_connections: bool,
}

/// A connection, and what a request on it is to show.
struct Prepared {
    connection: Connection,
    authorization: Option<String>,
    /// Nothing about it can be out of date, so a 401 says that it is wrong.
    is_fresh: bool,
    token: Option<Arc<Token>>,
}

impl Prepared {
    fn fresh(connection: Connection, authorization: String) -> Self {
        Self { connection, authorization: Some(authorization), is_fresh: true, token: None }
    }

    fn bare(connection: Connection) -> Self {
        Self { connection, authorization: None, is_fresh: false, token: None }
    }
}

impl Login {
    /// Does what can be done before a request is begun.
    pub(super) async fn get_ready(&self) -> Result<(), Failure> {
        match &self.scheme {
            Scheme::OAuth2(grant, tokens) => tokens.get(grant, &self.guard).await.map(drop),
            _ => self.guard.check(),
        }
        .map_err(Failure::NoLogin)
    }

    /// The texts that a service may quote, and that nobody else must see.
    pub fn secrets(&self) -> Vec<String> {
        match &self.scheme {
            Scheme::Basic(Password { user, password }) => {
                vec![BASE64_STANDARD.encode(format!("{user}:{password}")), password.clone()]
            }
            Scheme::OAuth2(_, tokens) => Vec::from_iter(tokens.current().map(|it| it.text.clone())),
            Scheme::Digest(_) | Scheme::Ntlm(_) => Vec::new(),
        }
    }

    fn name(&self) -> String {
        match &self.scheme {
            Scheme::Basic(it) | Scheme::Digest(it) | Scheme::Ntlm(it) => {
                format!("the login of {}", it.user)
            }
            Scheme::OAuth2(grant, _) => format!("a new token of {}", grant.client_id),
        }
    }
}

impl Client {
    pub(super) async fn send_logged_in(
        &mut self,
        login: &Login,
        mut request: Outgoing<'_>,
    ) -> Result<Answered, Failure> {
        let mut may_go_again = true;
        loop {
            let _turn = login.guard.await_turn().await.map_err(Failure::NoLogin)?;
            let again = request.try_clone().filter(|_| std::mem::take(&mut may_go_again));
            let Prepared { connection, authorization, is_fresh, token } =
                self.prepare(login, request.outline()).await?;
            let relies_on_connection = connection.is_logged_in;
            if let Some(authorization) = &authorization {
                add_header(&mut request.headers, AUTHORIZATION, authorization);
            }
            let mut answered = self.exchange(connection, request).await?;
            // Some services say with a fault alone that a token has ended, so a new one is tried.
            let may_have_ended = token.is_some() && !is_fresh && again.is_some();
            if answered.response.status() != StatusCode::UNAUTHORIZED
                || (is_about_the_message(&answered) && !may_have_ended)
            {
                // A gateway that answers for a service that is down has tested no password.
                if authorization.is_some()
                    && !matches!(answered.response.status().as_u16(), 502..=504)
                {
                    login.guard.note_success();
                    token.inspect(|token| token.has_worked.store(true, Relaxed));
                    answered.connection.is_logged_in = matches!(login.scheme, Scheme::Ntlm(_));
                }
                return Ok(answered);
            }

            self.learnt.digest = None;
            self.learnt.forgets_connections |= relies_on_connection && authorization.is_none();
            if let (Scheme::OAuth2(_, tokens), Some(token)) = (&login.scheme, &token) {
                tokens.discard(token);
            }
            let cause = format!("the service answered 401 to {}", login.name());
            match again {
                _ if is_fresh => return Err(Failure::NoLogin(login.guard.note_refusal(cause))),
                Some(again) => request = again,
                None => return Err(Failure::NoLogin(cause)),
            }
        }
    }

    async fn prepare(&mut self, login: &Login, request: Outline<'_>) -> Result<Prepared, Failure> {
        match &login.scheme {
            Scheme::Basic(Password { user, password }) => Ok(Prepared::fresh(
                self.ready_connection(request.url).await?,
                basic(user, password),
            )),
            Scheme::Digest(password) => self.prepare_digest(password, request).await,
            Scheme::Ntlm(password) => self.prepare_ntlm(password, request).await,
            Scheme::OAuth2(grant, tokens) => {
                let token = tokens.get(grant, &login.guard).await.map_err(Failure::NoLogin)?;
                Ok(Prepared {
                    connection: self.ready_connection(request.url).await?,
                    authorization: Some(format!("Bearer {}", token.text)),
                    is_fresh: !token.has_worked.load(Relaxed),
                    token: Some(token),
                })
            }
        }
    }

    async fn prepare_digest(
        &mut self,
        Password { user, password }: &Password,
        request: Outline<'_>,
    ) -> Result<Prepared, Failure> {
        // A body that streams cannot go again, so it gets a challenge of its own.
        let is_fresh = self.learnt.digest.is_none() || request.whole_body.is_none();
        if is_fresh {
            let Some(offers) = self.ask_for_challenge(request, None).await? else {
                return Ok(Prepared::bare(self.ready_connection(request.url).await?));
            };
            let mut challenges = offers.iter().flat_map(|it| http_auth::ChallengeParser::new(it));
            let digest = challenges.find_map(|it| DigestClient::try_from(&it.ok()?).ok());
            self.learnt.digest = Some(digest.ok_or_else(|| not_offered("Digest", &offers))?);
        }
        let parameters = PasswordParams {
            username: user,
            password,
            uri: &request.url[Position::BeforePath..Position::AfterQuery],
            method: request.method.as_str(),
            body: request.whole_body.map(|body| &body[..]),
        };
        let authorization = self.learnt.digest.as_mut().map(|digest| digest.respond(&parameters));
        let authorization = authorization.transpose().map_err(Failure::NoLogin)?;
        let connection = self.ready_connection(request.url).await?;
        Ok(Prepared { connection, authorization, is_fresh, token: None })
    }

    async fn prepare_ntlm(
        &mut self,
        Password { user, password }: &Password,
        request: Outline<'_>,
    ) -> Result<Prepared, Failure> {
        let connection = self.ready_connection(request.url).await?;
        if connection.is_logged_in && !self.learnt.forgets_connections {
            return Ok(Prepared::bare(connection));
        }
        self.connection = Some(connection);
        let mut has_switched = false;
        loop {
            let scheme = if self.learnt.says_negotiate { "Negotiate" } else { "NTLM" };
            let opening = format!("{scheme} {}", BASE64_STANDARD.encode(ntlm::negotiate()));
            let Some(offers) = self.ask_for_challenge(request, Some(opening)).await? else {
                return Ok(Prepared::bare(self.ready_connection(request.url).await?));
            };
            let Some(challenge) = token_in(&offers, scheme) else {
                self.learnt.says_negotiate = !self.learnt.says_negotiate;
                if std::mem::replace(&mut has_switched, true) {
                    return Err(not_offered("NTLM", &offers));
                }
                continue;
            };
            let connection =
                self.connection.take().filter(|it| !it.sender.is_closed()).ok_or_else(|| {
                    Failure::NoLogin(
                        "the service closed the connection that NTLM must log in".into(),
                    )
                })?;
            let target = ntlm::Target {
                host: request.url.host_str().unwrap_or(""),
                certificate: connection.socket.peer_certificate.get().map(|it| &it[..]),
            };
            let answer =
                ntlm::authenticate(user, password, &challenge, &target).ok_or_else(|| {
                    Failure::NoLogin("the service's NTLM challenge is malformed".into())
                })?;
            let authorization = format!("{scheme} {}", BASE64_STANDARD.encode(answer));
            return Ok(Prepared::fresh(connection, authorization));
        }
    }

    /// Sends a request that is like the real one, but has no body and names no operation. It gives
    /// the service's offers, or `None` if the service has asked for no login.
    async fn ask_for_challenge(
        &mut self,
        real: Outline<'_>,
        authorization: Option<String>,
    ) -> Result<Option<Vec<String>>, Failure> {
        let mut headers = HeaderMap::new();
        if *real.method == Method::POST {
            add_header(&mut headers, CONTENT_LENGTH, "0");
        }
        if let Some(authorization) = authorization {
            add_header(&mut headers, AUTHORIZATION, &authorization);
        }
        let empty = Outgoing {
            method: real.method.clone(),
            url: real.url,
            headers,
            body: Bytes::new().into(),
        };
        let exchange = async {
            let connection = self.ready_connection(real.url).await?;
            let Answered { response, mut connection } = self.exchange(connection, empty).await?;
            let (head, body) = response.into_parts();
            let page = read_response(&head.headers, body, MAX_PAGE_BYTES);
            if connection.watchdog.watch(page).await?.is_ok()
                && connection.sender.ready().await.is_ok()
            {
                self.keep(connection);
            }
            Ok(head)
        };
        let head = exchange.await.map_err(|failure| match failure {
            Failure::NotSent(_) => failure,
            _ => Failure::NoLogin(format!("the start of the login got {failure}")),
        })?;
        match head.status.as_u16() {
            401 => {
                let offers = net::select_headers(&head.headers, &[WWW_AUTHENTICATE.to_string()]);
                Ok(Some(offers.into_iter().map(|(_, offer)| offer).collect()))
            }
            status @ 502..=504 => {
                Err(Failure::NoLogin(format!("the start of the login got {status}")))
            }
            _ => Ok(None),
        }
    }
}

/// A SOAP fault under 401 that challenges nobody is about the credentials inside the message.
fn is_about_the_message(Answered { response, .. }: &Answered) -> bool {
    !response.headers().contains_key(WWW_AUTHENTICATE)
        && net::header(response.headers(), CONTENT_TYPE).is_some_and(|it| it.contains("xml"))
}

fn token_in(offers: &[String], scheme: &str) -> Option<Vec<u8>> {
    offers.iter().flat_map(|offer| offer.split(',')).find_map(|offer| {
        let (name, token) = offer.trim().split_once(' ')?;
        name.eq_ignore_ascii_case(scheme).then(|| BASE64_STANDARD.decode(token.trim()).ok())?
    })
}

fn not_offered(wanted: &str, offers: &[String]) -> Failure {
    let names = Vec::from_iter(offers.iter().filter_map(|offer| offer.split([' ', ',']).next()));
    Failure::NoLogin(format!("the service gives no {wanted} challenge, and offers {names:?}"))
}

/// What a login needs to know of a request.
#[derive(Clone, Copy)]
struct Outline<'a> {
    method: &'a Method,
    url: &'a Url,
    /// It is `None` if the body streams.
    whole_body: Option<&'a Bytes>,
}

impl Outgoing<'_> {
    fn outline(&self) -> Outline<'_> {
        let whole_body = if let Body::Whole(bytes) = &self.body { Some(bytes) } else { None };
        Outline { method: &self.method, url: self.url, whole_body }
    }

    fn try_clone(&self) -> Option<Self> {
        let body = self.outline().whole_body?.clone().into();
        Some(Self {
            method: self.method.clone(),
            url: self.url,
            headers: self.headers.clone(),
            body,
        })
    }
}
