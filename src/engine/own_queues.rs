//! The queues that a node has for its own use.

use sha2::{Digest, Sha256};

use crate::model::{MessageId, Name};
use crate::topology::{HttpUrl, NodeSettings};

pub fn reply_queue(call: MessageId) -> Name {
    Name::reserved(format_args!("reply.{call}"))
}

pub fn is_call_queue(name: &Name) -> bool {
    name.as_str().starts_with(Name::reserved("reply.").as_str())
}

/// Where other nodes ask for the WSDL of this node's services.
pub fn describe_queue() -> Name {
    Name::reserved("describe")
}

/// Outcomes wait here to be sealed and sent, in their sender's name. The key is their address.
pub fn outcome_queue() -> Name {
    Name::reserved("outcomes")
}

pub fn callback_queue(prefix: &HttpUrl) -> Name {
    let [a, b, c, d, ..]: [u8; 32] = Sha256::digest(prefix.0.as_str()).into();
    Name::reserved(format_args!("callbacks.{:08x}", u32::from_be_bytes([a, b, c, d])))
}

pub fn is_callback_queue(name: &Name) -> bool {
    name.as_str().starts_with(Name::reserved("callbacks.").as_str())
}

pub fn pool(node: &NodeSettings) -> impl Iterator<Item = Name> + use<> {
    (1..=node.reply_pool).map(|number| Name::reserved(format_args!("pool.{number}")))
}
