//! The callers of an endpoint with an `identity` all pass for one application. So a late reply goes
//! only to the one who shows the ticket that came with its call's timeout.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::model::{MessageId, Name, Refusal};
use crate::service::ActiveConfig;

const CODE_BYTES: usize = 16;

/// A ticket holds for as long as the node keeps its key. A node without keys trusts every caller.
pub fn issue(config: &ActiveConfig, endpoint: &Name, id: MessageId) -> String {
    let (_, key) = config.keys().and_then(|keys| keys.tls()).unwrap_or_default();
    let mut code = Hmac::<Sha256>::new_from_slice(key.as_bytes()).expect("HMAC takes any key");
    code.update(format!("late reply {id} {endpoint}").as_bytes());
    let code = code.finalize().into_bytes();
    code[..CODE_BYTES].iter().fold(format!("{id}."), |text, byte| format!("{text}{byte:02x}"))
}

/// Gives the id in a query's `reply`, if there is one.
pub fn ticket_in(
    config: &ActiveConfig,
    endpoint: &Name,
    query: Option<&str>,
) -> Option<Result<MessageId, Refusal>> {
    let mut pairs = url::form_urlencoded::parse(query?.as_bytes());
    let (_, ticket) = pairs.find(|(name, _)| name == "reply")?;
    let id = ticket.split('.').next().and_then(|id| id.parse().ok());
    let is_issued = |id: &MessageId| {
        verify_slices_are_equal(issue(config, endpoint, *id).as_bytes(), ticket.as_bytes()).is_ok()
    };
    let unknown = || Refusal::NotFound("this endpoint gave out no such `reply`".into());
    Some(id.filter(is_issued).ok_or_else(unknown))
}
