//! How a queue's service is reached, and how the node logs in to it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Context;
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::HttpEdge;
use crate::net::client::{
    Account, Grant, Guard, Login, PASSWORD_WAITS, Password, Proxy, Scheme, Settings, TOKEN_WAITS,
    Tokens, Waits, Way, basic,
};
use crate::net::tls::{self, Identity};
use crate::topology::{HeaderSetting, HttpUrl, OAuth2, QueueSettings};

/// The fewest bytes a second that a service must move.
const LEAST_RATE: u64 = 16 * 1024;
/// So a change of DNS is followed within half a minute.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(20);
const MAX_TOKEN_ANSWER_BYTES: u64 = 1 << 20;

/// What queues share if they have the same credentials. It outlasts a reload that leaves those alone.
#[derive(Default)]
pub struct SharedLogins {
    accounts: ByCredentials<Account>,
    tokens: ByCredentials<Tokens>,
}

struct ByCredentials<T>(Mutex<HashMap<[u8; 32], Weak<T>>>);

impl<T> Default for ByCredentials<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> ByCredentials<T> {
    fn get(&self, credentials: &[&str], make: impl FnOnce() -> T) -> Arc<T> {
        let key = Sha256::digest(format!("{credentials:?}")).into();
        let mut all = self.0.lock();
        all.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let made = Arc::new(make());
            all.retain(|_, it| it.strong_count() > 0);
            all.insert(key, Arc::downgrade(&made));
            made
        })
    }
}

/// Reads one queue's keys, and the secrets that they name.
struct Reader<'a> {
    edge: &'a HttpEdge,
    queue: &'a QueueSettings,
    folder: &'a Path,
    /// It tells this user of an account from the others.
    user: &'a str,
}

impl HttpEdge {
    /// `user` names the queue, or whatever else will make the requests.
    pub(super) fn client_settings(
        &self,
        user: &str,
        queue: &QueueSettings,
        urls: &[HttpUrl],
    ) -> anyhow::Result<Settings> {
        let mut settings = Settings {
            connect_timeout: queue.connect_timeout,
            least_rate: Some(LEAST_RATE),
            keep_alive_trial: Some(Default::default()),
            max_age: MAX_CONNECTION_AGE,
            ..Settings::new(queue.timeout, self.service.config().max_held_bytes())
        };
        if let Some(address) = self.stand_in {
            return Ok(Settings { way: Way::Diverted(address), ..settings });
        }
        let reader =
            Reader { edge: self, queue, folder: &self.service.topology().folder.clone(), user };
        if let Some(proxy) = &queue.proxy {
            settings.way = Way::Through(reader.proxy(proxy)?.into());
        }
        settings.login = reader.login(&settings)?.map(Arc::new);
        settings.headers = reader.headers()?;
        if urls.iter().any(|url| url.0.scheme() == "https") {
            settings.tls =
                Some(tls::connector(reader.ca()?.as_deref(), reader.identity()?.as_ref())?);
        }
        Ok(settings)
    }
}

impl Reader<'_> {
    fn ca(&self) -> anyhow::Result<Option<String>> {
        self.queue.ca.as_ref().map(|ca| ca.read(self.folder)).transpose()
    }

    fn identity(&self) -> anyhow::Result<Option<Identity>> {
        let Some(client) = &self.queue.client_certificate else { return Ok(None) };
        let certificate = client.certificate.read(self.folder)?;
        Ok(Some(Identity { certificate, key: client.key.read(self.folder)? }))
    }

    fn headers(&self) -> anyhow::Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for (name, setting) in &self.queue.headers {
            let text = match setting {
                HeaderSetting::Text(text) => text.clone(),
                HeaderSetting::Secret(secret) => secret.read(self.folder)?,
            };
            let mut value = HeaderValue::try_from(text).with_context(|| {
                format!("the header {name} holds a line break or a control character")
            })?;
            value.set_sensitive(matches!(setting, HeaderSetting::Secret(_)));
            headers.insert(HeaderName::try_from(name)?, value);
        }
        Ok(headers)
    }

    fn guard(&self, credentials: &[&str], waits: Waits, user: String) -> Guard {
        let make = || Account::new(waits, self.edge.service.hurries());
        Guard { account: self.edge.logins.accounts.get(credentials, make), user }
    }

    fn proxy(&self, url: &HttpUrl) -> anyhow::Result<Proxy> {
        let mut proxy = Proxy::new(url.0.clone(), None);
        // NTLM logs in a connection, and only a tunnel keeps that to one client.
        proxy.may_pass_on = self.queue.ntlm.is_none();
        if let Some(login) = &self.queue.proxy_basic {
            let password = login.password.read(self.folder)?;
            proxy.authorization = Some(basic(&login.user, &password));
            let credentials = [url.0.as_str(), &login.user, &password];
            proxy.guard = Some(self.guard(&credentials, PASSWORD_WAITS, String::new()));
        }
        Ok(proxy)
    }

    fn login(&self, way: &Settings) -> anyhow::Result<Option<Login>> {
        let (scheme, login): (fn(Password) -> Scheme, _) = match self.queue {
            QueueSettings { oauth2: Some(oauth2), .. } => {
                return self.oauth2(oauth2, way).map(Some);
            }
            QueueSettings { basic: Some(login), .. } => (Scheme::Basic, login),
            QueueSettings { digest: Some(login), .. } => (Scheme::Digest, login),
            QueueSettings { ntlm: Some(login), .. } => (Scheme::Ntlm, login),
            _ => return Ok(None),
        };
        let password = login.password.read(self.folder)?;
        let guard = self.guard(&[&login.user, &password], PASSWORD_WAITS, self.user.into());
        Ok(Some(Login { scheme: scheme(Password { user: login.user.clone(), password }), guard }))
    }

    fn oauth2(&self, keys: &OAuth2, way: &Settings) -> anyhow::Result<Login> {
        let OAuth2 { token_url, client_id, scope, audience, resource, .. } = keys;
        let client_secret = keys.client_secret.read(self.folder)?;
        let fields = [("scope", scope), ("audience", audience), ("resource", resource)];
        let fields =
            Vec::from_iter(fields.into_iter().filter_map(|(name, it)| Some((name, it.clone()?))));
        let credentials = [token_url.0.as_str(), client_id, &client_secret, &format!("{fields:?}")];
        let guard = self.guard(&credentials, TOKEN_WAITS, self.user.into());
        let tokens = self.edge.logins.tokens.get(&credentials, Tokens::default);

        let mut way = Settings { max_answer_bytes: MAX_TOKEN_ANSWER_BYTES, ..way.clone() };
        if token_url.0.scheme() == "https" {
            // A provider is often public where the service is the company's own.
            way.tls = Some(tls::wide_connector(self.ca()?.as_deref(), self.identity()?.as_ref())?);
        }
        let token_url = token_url.0.clone();
        let grant = Grant { token_url, client_id: client_id.clone(), client_secret, fields, way };
        Ok(Login { scheme: Scheme::OAuth2(grant.into(), tokens), guard })
    }
}
