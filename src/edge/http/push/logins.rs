//! NTLM and Negotiate log in a connection, and the service then takes every request on it for that
//! user's. So such a push gets a connection of its own, which is closed after its answer.

use std::time::Duration;

use hashlink::LruCache;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use parking_lot::Mutex;

use crate::model::{Address, Answer};
use crate::net;
use crate::net::client::{Client, Settings};

const SCHEMES: [&str; 4] = ["NTLM", "Negotiate", "Kerberos", "Nego2"];
/// The most senders of one queue that can be halfway through a login.
const MAX_CHALLENGED: usize = 100;
/// A challenge and its response each cross the whole network in this time.
const MAX_IDLE: Duration = Duration::from_mins(2);

pub struct ConnectionLogins {
    /// A challenge can be answered only on its own connection. Nobody is logged in on these yet.
    challenged: Mutex<LruCache<Address, Client>>,
}

impl Default for ConnectionLogins {
    fn default() -> Self {
        Self { challenged: Mutex::new(LruCache::new(MAX_CHALLENGED)) }
    }
}

impl ConnectionLogins {
    /// Gives a client for this push alone, if the push would log in its connection.
    pub fn client_for(
        &self,
        sender: &Address,
        headers: &HeaderMap,
        shared: &Client,
    ) -> Option<Client> {
        let given = net::select_headers(headers, &[AUTHORIZATION.to_string()]);
        given.iter().find(|(_, value)| has_a_token(value))?;
        let settings = || Settings {
            max_idle: MAX_IDLE,
            max_age: Duration::MAX,
            keep_alive_trial: None,
            ..shared.settings.clone()
        };
        Some(self.challenged.lock().remove(sender).unwrap_or_else(|| Client::new(settings())))
    }

    /// Keeps the connection for the sender's next push, but only if the login is halfway.
    pub fn finish(&self, sender: &Address, client: Client, answer: Option<&Answer>) {
        let is_challenge = |(name, value): &(String, String)| {
            name.eq_ignore_ascii_case(WWW_AUTHENTICATE.as_str())
                && value.split(',').any(has_a_token)
        };
        if answer
            .is_some_and(|answer| answer.status == 401 && answer.headers.iter().any(is_challenge))
        {
            self.challenged.lock().insert(sender.clone(), client);
        }
    }
}

/// Whether these credentials, or this challenge, are a step of a connection's login.
fn has_a_token(value: &str) -> bool {
    let mut words = value.split_whitespace();
    let scheme = words.next().unwrap_or("");
    SCHEMES.iter().any(|known| known.eq_ignore_ascii_case(scheme)) && words.next().is_some()
}
