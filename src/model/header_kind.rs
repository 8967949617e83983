//! What a passed HTTP header says about its message, which decides whether two requests are one.

/// A name with one of these in it differs from try to try, and asks nothing of the service.
#[rustfmt::skip]
const OF_ONE_TRY: &[&str] = &[
    "activityid", "attempt", "baggage", "correlation", "datadog", "invocationid", "newrelic",
    "nonce", "reqid", "requestcontext", "requestid", "retry", "sappassport", "spanid",
    "timestamp", "trace", "xb3",
];
/// A name with one of these in it may change between tries, or name another caller.
const OF_A_SESSION: &[&str] = &["cookie", "csrf", "session", "signature", "token", "xsrf"];
/// A value with this many hexadecimal digits was made up by a program, perhaps for this try.
const MADE_UP_DIGITS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderKind {
    /// It is a part of the question, as a tenant or a language is.
    Question,
    /// It says whose session the request belongs to.
    Session,
    /// It has a value such as a UUID or a time, which may be a tenant's id or that of one try.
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
        } else if value.bytes().filter(u8::is_ascii_hexdigit).count() >= MADE_UP_DIGITS
            && value.bytes().any(|byte| byte.is_ascii_digit())
            && !name.starts_with("accept")
        {
            Self::Unclear
        } else {
            Self::Question
        }
    }
}
