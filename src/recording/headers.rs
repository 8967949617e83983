//! Hides the HTTP headers that could be credentials.

use crate::soap::rewrite::MASK;

/// The HTTP headers whose values are kept. Services name their sessions and keys as they like, so no
/// list of the secret ones could be complete.
const HARMLESS_HEADERS: [&str; 26] = [
    "accept",
    "accept-charset",
    "accept-language",
    "allow",
    "cache-control",
    "content-description",
    "content-id",
    "content-language",
    "content-transfer-encoding",
    "expires",
    "idempotency-key",
    "last-modified",
    "mime-version",
    "pragma",
    "prefer",
    "retry-after",
    "server",
    "strict-transport-security",
    "te",
    "traceparent",
    "user-agent",
    "vary",
    "x-aspnet-version",
    "x-content-type-options",
    "x-frame-options",
    "x-powered-by",
];

pub fn is_harmless(header: &str) -> bool {
    HARMLESS_HEADERS.iter().any(|harmless| harmless.eq_ignore_ascii_case(header))
}

/// Hides the value of each HTTP header that could be a credential.
pub fn hide_headers(headers: &mut [(String, String)]) {
    for (_, value) in headers.iter_mut().filter(|(name, _)| !is_harmless(name)) {
        *value = MASK.into();
    }
}

/// Whether this is a mask, and no longer a header's value.
pub fn is_masked(value: &str) -> bool {
    value.strip_prefix(MASK).is_some_and(|number| number.bytes().all(|byte| byte.is_ascii_digit()))
}
