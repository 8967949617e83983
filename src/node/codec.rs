//! Encodes a node's own transfers as they leave, and decodes those that end at it. This runs on
//! the connections, in parallel, and leaves relayed items as they are.

use crate::envelope::transfer;
use crate::model::{
    Batch, Cargo, Content, Invalid, Item, NodeName, Parts, Refusal, Role, Transfer,
};

pub struct Codec {
    pub me: NodeName,
}

impl Codec {
    pub fn encode(&self, batch: Batch) -> Batch<Parts> {
        batch.map(|Item { cargo, .. }| match cargo {
            Cargo::Open(transfer) => transfer::write(transfer),
            Cargo::Encoded(parts) => parts.clone(),
        })
    }

    pub fn decode(&self, batch: Batch<Parts>) -> Batch {
        batch.map(|Item { label, cargo }| {
            if label.destination == self.me {
                match self.open(cargo.clone()) {
                    Ok(transfer) => return Cargo::Open(transfer),
                    Err(refusal) => tracing::warn!(from = %label.origin, cause = ?refusal.to_string(), "discarded a transfer"),
                }
            }
            Cargo::Encoded(cargo.clone())
        })
    }

    fn open(&self, parts: Parts) -> Result<Transfer, Refusal> {
        let transfer = transfer::read(parts)?;
        if transfer.to != self.me {
            return Err(Invalid::new(format!("it is for `{}`", transfer.to)).into());
        }
        if let Content::Numbered { message: Some(message), .. } = &transfer.content {
            let header = &message.header;
            let speaks_for_itself = header.sender.node == transfer.from
                && !matches!(&header.role, Role::Notice(notice) if notice.at != transfer.from);
            if !speaks_for_itself || header.to.node != self.me {
                let cause = format!(
                    "`{}` cannot send from {} to {} by way of this node",
                    transfer.from, header.sender, header.to
                );
                return Err(Refusal::Forbidden(cause));
            }
        }
        Ok(transfer)
    }
}
