//! The key envelopes of one track's sealed items. Each is stored once, however many items have it.

use bytes::Bytes;
use minicbor::{Decode, Encode};
use serde::Serialize;

use crate::ledger::{BodyRef, Hold, Ledger};

/// An origin makes one a day, and one at each start or reload.
const MAX_KEY_ENVELOPES: usize = 256;

#[derive(Default, Serialize, Encode, Decode)]
#[cbor(transparent)]
pub struct KeyEnvelopes(Vec<KeyEnvelope>);

#[derive(Serialize, Encode, Decode)]
struct KeyEnvelope {
    #[n(0)]
    body: Hold,
    #[n(1)]
    items: u64,
    #[serde(skip)]
    #[cbor(skip)]
    loaded: Option<Bytes>,
}

impl KeyEnvelope {
    fn bytes(&mut self, ledger: &mut Ledger) -> &Bytes {
        // A copy, which does not keep alive the batch that it came in.
        self.loaded.get_or_insert_with(|| {
            Bytes::copy_from_slice(&ledger.body(self.body.body()).unwrap_or_default())
        })
    }
}

impl KeyEnvelopes {
    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_KEY_ENVELOPES
    }

    pub fn hold(&mut self, ledger: &mut Ledger, bytes: Bytes) -> BodyRef {
        for key_envelope in self.0.iter_mut().rev() {
            if *key_envelope.bytes(ledger) == bytes {
                key_envelope.items += 1;
                return key_envelope.body.body();
            }
        }
        let hold = ledger.keep_body(bytes);
        let body = hold.body();
        self.0.push(KeyEnvelope { body: hold, items: 1, loaded: None });
        body
    }

    pub fn bytes(&mut self, ledger: &mut Ledger, body: BodyRef) -> Bytes {
        let key_envelope = self.0.iter_mut().find(|key_envelope| key_envelope.body.body() == body);
        key_envelope.map(|key_envelope| key_envelope.bytes(ledger).clone()).unwrap_or_default()
    }

    pub fn release(&mut self, ledger: &mut Ledger, body: BodyRef) {
        let is_last = |key_envelope: &mut KeyEnvelope| {
            key_envelope.items -= u64::from(key_envelope.body.body() == body);
            key_envelope.items == 0
        };
        self.0
            .extract_if(.., is_last)
            .for_each(|key_envelope| ledger.release_body(key_envelope.body));
    }
}
