//! Finds the mistakes among one queue's keys.

use std::collections::BTreeSet;

use super::check::Checker;
use super::logins::HeaderSetting;
use super::mistake::Place;
use super::queue::QueueSettings;
use crate::model::{AUTHORIZATION, check_header_value};

const MAX_CONCURRENCY: u16 = 1000;
/// HTTP itself or the message sets these.
const FIXED_HEADERS: [&str; 7] = [
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "host",
    "soapaction",
    "transfer-encoding",
];

impl Checker<'_> {
    pub(super) fn queue(&mut self, place: &Place, queue: &QueueSettings) {
        if queue.concurrency.is_some_and(|count| count.get() > MAX_CONCURRENCY) {
            self.report(
                place.at("concurrency"),
                format!("concurrency can be at most {MAX_CONCURRENCY}"),
            );
        }
        if queue.rate_limit.is_some_and(|rate| !(0.001..=1e6).contains(&rate)) {
            self.report(
                place.at("rate_limit"),
                "rate_limit is pushes a second, from 0.001 to 1000000",
            );
        }
        for header in queue.pass_headers.unpassable() {
            self.report(
                place.at("pass_headers"),
                format!("the header {header:?} cannot be passed through"),
            );
        }
        self.logins(place, queue);
        self.way_to_service(place, queue);
    }

    fn logins(&mut self, place: &Place, queue: &QueueSettings) {
        match queue.logins()[..] {
            [first, second, ..] => self.report(
                place.at(second),
                format!("a push has one Authorization header, so choose `{first}` or `{second}`"),
            ),
            [key] if queue.pass_headers.passes(AUTHORIZATION) => self.report(
                place.at("pass_headers"),
                format!(
                    "a push has one Authorization header: its sender's, or else the one in `{key}`"
                ),
            ),
            _ => {}
        }
        for (key, login) in
            [("basic", &queue.basic), ("digest", &queue.digest), ("ntlm", &queue.ntlm)]
        {
            let user = login.as_ref().map_or("", |login| &login.user);
            if user.contains(char::is_control) {
                let cause = "the user's name holds a control character; write a name with a backslash in single quotes";
                self.report(place.at(key), cause);
            } else if key == "basic" && user.contains(':') {
                self.report(place.at(key), "Basic cannot carry a colon in a user's name");
            }
        }
        let mut names = BTreeSet::new();
        for (name, value) in &queue.headers {
            let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
            let lower = name.to_ascii_lowercase();
            let mistake = if name.is_empty() || !name.chars().all(is_token) {
                Some(format!("{name:?} cannot be a header's name"))
            } else if FIXED_HEADERS.contains(&&*lower) || lower.starts_with("waystation-") {
                Some(format!("the node sets the header {name} itself"))
            } else if !names.insert(lower) {
                Some(format!("the header {name} is given twice, since case does not count"))
            } else if let HeaderSetting::Text(text) = value {
                check_header_value("value", text).err().map(|invalid| invalid.to_string())
            } else {
                None
            };
            if let Some(mistake) = mistake {
                self.report(place.at("headers").at(name), mistake);
            }
        }
    }

    fn way_to_service(&mut self, place: &Place, queue: &QueueSettings) {
        let about_pushes = [
            ("reliable_messaging", queue.reliable_messaging.is_some()),
            ("retry_for", queue.retry_for.is_some()),
            ("success", !queue.success.is_empty()),
            ("hours", !queue.hours.is_empty()),
            ("proxy", queue.proxy.is_some()),
            ("digest", queue.digest.is_some()),
            ("ntlm", queue.ntlm.is_some()),
            ("oauth2", queue.oauth2.is_some()),
            ("headers", !queue.headers.is_empty()),
        ];
        for (key, is_set) in about_pushes {
            if is_set && queue.deliver.is_none() {
                let cause = format!("a queue's `{key}` is about its pushes, so it needs `deliver`");
                self.report(place.at(key), cause);
            }
        }
        let has_standbys = queue.deliver.as_ref().is_some_and(|urls| urls.all().len() > 1);
        if has_standbys && queue.reliable_messaging.is_some() {
            let cause = "a sequence belongs to one server, so with `reliable_messaging` there can be only one URL";
            self.report(place.at("deliver"), cause);
        }
        if queue.proxy.as_ref().is_some_and(|proxy| proxy.0.scheme() != "http") {
            self.report(place.at("proxy"), "a proxy's URL starts with http://");
        }
        if queue.proxy_basic.is_some() && queue.proxy.is_none() {
            self.report(place.at("proxy_basic"), "`proxy_basic` needs `proxy`");
        }
        let is_https = queue.deliver.as_ref().is_some_and(|urls| urls.has_https())
            || queue.oauth2.as_ref().is_some_and(|it| it.token_url.0.scheme() == "https");
        for (key, is_set) in
            [("ca", queue.ca.is_some()), ("client_certificate", queue.client_certificate.is_some())]
        {
            if is_set && !is_https {
                self.report(place.at(key), format!("`{key}` needs an https:// URL in `deliver`"));
            }
        }
    }
}
