//! What a passed HTTP header says about its message, which decides whether two requests are one.

/// A name with one of these in it differs from try to try, and asks nothing of the service.
#[rustfmt::skip]
const OF_ONE_TRY: &[&str] = &[
    "activityid", "attempt", "baggage", "callid", "correlation", "datadog", "invocationid",
    "messageid", "newrelic", "nonce", "reqid", "requestcontext", "requestid", "retry",
    "sappassport", "sdkrequest", "sentat", "spanid", "timestamp", "trace", "tracking", "xb3",
];
/// A name with one of these in it may change between tries, or name another caller.
const OF_A_SESSION: &[&str] = &["cookie", "csrf", "session", "signature", "token", "xsrf"];
/// A name with one of these in it is a part of the question, whatever its value looks like.
#[rustfmt::skip]
const OF_A_QUESTION: &[&str] = &[
    "accept", "account", "branch", "company", "customer", "language", "locale", "org", "region",
    "sapclient", "shop", "site", "store", "tenant", "version",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderKind {
    /// It is a part of the question, as a tenant or a language is.
    Question,
    /// It says whose session the request belongs to.
    Session,
    /// Its value has digits, so it may be a counter, a time or the id of one try.
    Unclear,
    /// It names one try, as a request id or a tracer's span does.
    Try,
}

impl HeaderKind {
    pub fn of(name: &str, value: &str) -> Self {
        let name = name.to_ascii_lowercase().replace(['-', '_', '.'], "");
        let has_one_of = |words: &[&str]| words.iter().any(|word| name.contains(word));
        if has_one_of(OF_A_SESSION) {
            Self::Session
        } else if has_one_of(OF_ONE_TRY) || name == "b3" {
            Self::Try
        } else if has_one_of(OF_A_QUESTION) || !value.bytes().any(|byte| byte.is_ascii_digit()) {
            Self::Question
        } else {
            Self::Unclear
        }
    }
}
