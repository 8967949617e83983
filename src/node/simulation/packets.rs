//! A batch on its way between two simulated nodes.

use bytes::Buf;

use super::network::Way;
use crate::envelope::hop::{Hop, Operation};
use crate::model::{Batch, Cargo, Encoding, Lane, Parts, Payload, Transfer};
use crate::security::codec::Codec;

#[derive(Clone)]
pub enum Packet {
    Written(Payload),
    Unwritten(Way, Batch<Parts>),
}

pub enum Envelopes {
    Written,
    /// As `Written`, but a transfer that cannot be read is no fault of the test.
    MaybeUnreadable,
    /// A relay then carries a transfer's place in this list. That halves the cost of a run.
    Unwritten(Vec<Transfer>),
}

impl Envelopes {
    pub fn pack(&mut self, (from, to): Way, batch: Batch, rng: &mut fastrand::Rng) -> Packet {
        let encoding = [Some(Encoding::Text), Some(Encoding::Binary), None][rng.usize(..3)];
        let Self::Unwritten(transfers) = self else {
            let operation = Operation::Forward(Codec { me: &from, keys: None }.encode(batch));
            let hop = Hop { from, to, instance: None, lane: Lane::MAIN, operation };
            return Packet::Written(match encoding {
                Some(encoding) => hop.write(encoding),
                None => hop.write_compact(),
            });
        };
        let batch = batch.map(|item| match &item.cargo {
            Cargo::Encoded(parts) => parts.clone(),
            Cargo::Open(transfer) => {
                let place = transfers.len() as u64;
                transfers.push(transfer.clone());
                Parts { header: place.to_be_bytes().to_vec().into(), ..Parts::default() }
            }
        });
        Packet::Unwritten((from, to), batch)
    }

    pub fn unpack(&self, packet: Packet) -> (Way, Batch) {
        match (packet, self) {
            (Packet::Written(payload), _) => {
                let Hop { from, to, operation, .. } = Hop::read(&payload).unwrap();
                let Operation::Forward(batch) = operation else { unreachable!() };
                let (batch, discarded) = Codec { me: &to, keys: None }.decode(batch);
                // It would be sent again and again, and hold up its stream.
                let is_expected = matches!(self, Self::MaybeUnreadable);
                assert!(
                    discarded.is_none() || is_expected,
                    "`{to}` discards a transfer: {discarded:?}"
                );
                ((from, to), batch)
            }
            (Packet::Unwritten(way, batch), Self::Unwritten(transfers)) => {
                let batch = batch.map(|item| match item.label.destination == way.1 {
                    true => {
                        Cargo::Open(transfers[(&item.cargo.header[..]).get_u64() as usize].clone())
                    }
                    false => Cargo::Encoded(item.cargo.clone()),
                });
                (way, batch)
            }
            (Packet::Unwritten(..), _) => unreachable!(),
        }
    }
}
