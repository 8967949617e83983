//! Fetches bearer tokens with client credentials (RFC 6749 section 4.4), once for all who share them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use hyper::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use url::form_urlencoded::{Serializer, byte_serialize};
use url::{Position, Url};

use super::guard::Guard;
use super::{Client, Reply, Settings, basic, without_secrets};
use crate::net::add_header;

/// A token is renewed this long before its end, or after three quarters of a short life.
const RENEWAL_MARGIN: Duration = Duration::from_mins(1);
/// A token with no stated life is used for this long, unless it is refused first.
const UNSTATED_LIFE: Duration = Duration::from_hours(1);
/// After a fetch has failed for another cause than the credentials, there is no other for this long.
const PAUSE: Duration = Duration::from_secs(2);
const MAX_QUOTED_CHARS: usize = 200;

/// What the node asks a provider for.
pub struct Grant {
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: String,
    /// The further fields of the form, such as `scope`.
    pub fields: Vec<(&'static str, String)>,
    /// How the provider is reached.
    pub way: Settings,
}

pub struct Token {
    pub text: String,
    /// A service has let it in, so a 401 says only that it has ended.
    pub has_worked: AtomicBool,
    renew_at: Instant,
    ends: Instant,
}

/// The token of one grant.
#[derive(Default)]
pub struct Tokens {
    current: Mutex<Option<Arc<Token>>>,
    fetcher: tokio::sync::Mutex<Fetcher>,
}

#[derive(Default)]
struct Fetcher {
    /// The provider wants the secret in the form, and not as Basic.
    posts_secret: bool,
    /// When the last fetch failed, and why.
    failure: Option<(Instant, String)>,
}

impl Tokens {
    pub fn current(&self) -> Option<Arc<Token>> {
        self.current.lock().clone()
    }

    /// A newer token stays.
    pub fn discard(&self, token: &Arc<Token>) {
        self.current.lock().take_if(|current| Arc::ptr_eq(current, token));
    }

    pub async fn get(&self, grant: &Grant, guard: &Guard) -> Result<Arc<Token>, String> {
        let fresh = || self.current().filter(|token| token.renew_at > Instant::now());
        if let Some(token) = fresh() {
            return Ok(token);
        }
        let mut fetcher = self.fetcher.lock().await;
        if let Some(token) = fresh() {
            return Ok(token);
        }
        match fetcher.fetch(grant, guard).await {
            Ok(token) => Ok(self.current.lock().insert(token.into()).clone()),
            // The old token serves for as long as it lasts.
            Err(cause) => self.current().filter(|token| token.ends > Instant::now()).ok_or(cause),
        }
    }
}

impl Fetcher {
    async fn fetch(&mut self, grant: &Grant, guard: &Guard) -> Result<Token, String> {
        guard.check()?;
        if let Some((_, cause)) = self.failure.as_ref().filter(|(at, _)| at.elapsed() < PAUSE) {
            return Err(cause.clone());
        }
        let asked = Instant::now();
        let is_refusal = |reply: &Reply| matches!(reply.status.as_u16(), 400 | 401 | 403);
        let mut reply = grant.ask(self.posts_secret).await;
        if reply.as_ref().is_ok_and(is_refusal)
            && let Ok(other) = grant.ask(!self.posts_secret).await
            && other.status == StatusCode::OK
        {
            self.posts_secret = !self.posts_secret;
            reply = Ok(other);
        }
        let is_refused = reply.as_ref().is_ok_and(is_refusal);
        reply.and_then(|reply| grant.read(&reply, asked)).map_err(|cause| {
            let cause =
                format!("no token from {}: {cause}", &grant.token_url[..Position::AfterPath]);
            if is_refused {
                return guard.note_refusal(cause);
            }
            self.failure = Some((Instant::now(), cause.clone()));
            cause
        })
    }
}

impl Grant {
    async fn ask(&self, posts_secret: bool) -> Result<Reply, String> {
        let mut headers = HeaderMap::new();
        add_header(&mut headers, CONTENT_TYPE, "application/x-www-form-urlencoded");
        add_header(&mut headers, ACCEPT, "application/json");
        let mut fields = vec![("grant_type", "client_credentials")];
        fields.extend(self.fields.iter().map(|(name, value)| (*name, value.as_str())));
        if posts_secret {
            fields
                .extend([("client_id", &*self.client_id), ("client_secret", &self.client_secret)]);
        } else {
            add_header(&mut headers, AUTHORIZATION, &self.as_basic());
        }
        let form = bytes::Bytes::from(Serializer::new(String::new()).extend_pairs(fields).finish());
        let mut client = Client::new(self.way.clone());
        let reply = client.request(Method::POST, &self.token_url, headers, form.into());
        reply.await.map_err(|failure| failure.to_string())
    }

    /// Section 2.3.1 has both parts encoded as in a form first.
    fn as_basic(&self) -> String {
        basic(&encoded(&self.client_id), &encoded(&self.client_secret))
    }

    fn read(&self, reply: &Reply, asked: Instant) -> Result<Token, String> {
        let status = reply.status.as_u16();
        let answer: Value = serde_json::from_slice(&reply.payload.body)
            .map_err(|_| format!("it answered {status} with something that is not JSON"))?;
        let is_usable =
            |text: &&str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_graphic());
        let text = answer["access_token"].as_str().filter(is_usable);
        let Some(text) = text.filter(|_| reply.status == StatusCode::OK) else {
            let words =
                ["error", "error_description"].map(|name| answer[name].as_str().unwrap_or(""));
            let words = words.join(" ").replace(&self.client_secret, "***").into_bytes();
            let secrets = [self.as_basic().replace("Basic ", ""), self.client_secret.clone()];
            let words = without_secrets(&words, &secrets).unwrap_or(words);
            let words = String::from_utf8_lossy(&words);
            let words = String::from_iter(words.trim().chars().take(MAX_QUOTED_CHARS));
            return Err(format!("it answered {status} {words:?}"));
        };
        // Some providers give the number as a text.
        let seconds = &answer["expires_in"];
        let seconds = seconds.as_u64().or_else(|| seconds.as_str()?.parse().ok());
        let life = seconds.map_or(UNSTATED_LIFE, |it| Duration::from_secs(it.min(u32::MAX.into())));
        Ok(Token {
            text: text.into(),
            has_worked: AtomicBool::new(false),
            renew_at: asked + life - RENEWAL_MARGIN.min(life / 4),
            ends: asked + life,
        })
    }
}

fn encoded(text: &str) -> String {
    byte_serialize(text.as_bytes()).collect()
}
