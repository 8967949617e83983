//! The covers of one track's sealed items. Each is stored once, however many items have it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::ledger::{BodyRef, Ledger};

/// An origin makes one a day, and one at each start or reload.
const MAX_COVERS: usize = 256;

#[derive(Default, Serialize, Deserialize)]
pub struct Covers(Vec<Cover>);

#[derive(Serialize, Deserialize)]
struct Cover {
    body: BodyRef,
    items: u64,
    #[serde(skip)]
    loaded: Option<Bytes>,
}

impl Cover {
    fn bytes(&mut self, ledger: &mut Ledger) -> &Bytes {
        // A copy, which does not keep alive the batch that it came in.
        self.loaded.get_or_insert_with(|| {
            Bytes::copy_from_slice(&ledger.body(self.body).unwrap_or_default())
        })
    }
}

impl Covers {
    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_COVERS
    }

    pub fn hold(&mut self, ledger: &mut Ledger, bytes: Bytes) -> BodyRef {
        for cover in self.0.iter_mut().rev() {
            if *cover.bytes(ledger) == bytes {
                cover.items += 1;
                return cover.body;
            }
        }
        let body = ledger.keep_body(bytes);
        self.0.push(Cover { body, items: 1, loaded: None });
        body
    }

    pub fn bytes(&mut self, ledger: &mut Ledger, body: BodyRef) -> Bytes {
        let cover = self.0.iter_mut().find(|cover| cover.body == body);
        cover.map(|cover| cover.bytes(ledger).clone()).unwrap_or_default()
    }

    pub fn release(&mut self, ledger: &mut Ledger, body: BodyRef) {
        self.0.retain_mut(|cover| {
            cover.items -= u64::from(cover.body == body);
            if cover.items == 0 {
                ledger.release_body(body);
            }
            cover.items > 0
        });
    }
}
