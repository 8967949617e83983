//! Says each key envelope to a neighbour once, and from then on only its digest. Both sides keep the
//! latest ones that were said in full, so the hearer has all that the speaker thinks it has.

use std::collections::BTreeMap;

use bytes::Bytes;
use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::Line;
use crate::model::{Batch, Form, Parts, Refusal, Token};

/// This many key envelopes are remembered for each lane and direction.
const REMEMBERED: usize = 256;
const DIGEST_BYTES: usize = 16;

#[derive(Default)]
pub struct KeyEnvelopes {
    said: Mutex<BTreeMap<Line, Said>>,
    /// The key envelopes that each neighbour has said in full, by their digests.
    heard: Mutex<BTreeMap<Line, LinkedHashMap<Bytes, Bytes>>>,
}

#[derive(Default)]
struct Said {
    last_batch: Option<Token>,
    digests: LinkedHashMap<Bytes, Bytes>,
}

impl KeyEnvelopes {
    /// Replaces the key envelopes that the neighbour has with their digests. `confirmed` is the batch for which
    /// it has just given a receipt. Unless that is the last one, it may have missed something or started again.
    pub fn abridge(&self, line: &Line, confirmed: Option<Token>, batch: &mut Batch<Parts>) {
        let mut said = self.said.lock();
        let Said { last_batch, digests } = said.entry(line.clone()).or_default();
        if last_batch.replace(batch.id) != confirmed {
            digests.clear();
        }
        let mut last: Option<(Bytes, Bytes)> = None;
        for Parts { form, header, .. } in parts_of(batch).filter(|parts| parts.form == Form::Sealed)
        {
            last.take_if(|(whole, _)| whole != header);
            last = last.or_else(|| Some((header.clone(), digests.get(header)?.clone())));
            match &last {
                Some((_, digest)) => (*form, *header) = (Form::Abridged, digest.clone()),
                None => remember(digests, Bytes::copy_from_slice(header), digest_of(header)),
            }
        }
    }

    /// Replaces digests with their key envelopes. If one is unknown the batch gets no receipt, so the neighbour
    /// says them all again.
    pub fn restore(&self, line: &Line, batch: &mut Batch<Parts>) -> Result<(), Refusal> {
        let mut heard = self.heard.lock();
        let heard = heard.entry(line.clone()).or_default();
        let mut last = None;
        for Parts { form, header, .. } in parts_of(batch) {
            if *form == Form::Abridged {
                let unknown = || Refusal::Unavailable("a key envelope must be sent again".into());
                *form = Form::Sealed;
                *header = heard.get(header).ok_or_else(unknown)?.clone();
            } else if *form == Form::Sealed && last.replace(header.clone()).as_ref() != Some(header)
            {
                // A copy, which does not keep alive the batch that it came in.
                remember(heard, digest_of(header), Bytes::copy_from_slice(header));
            }
        }
        Ok(())
    }
}

fn parts_of(batch: &mut Batch<Parts>) -> impl Iterator<Item = &mut Parts> {
    batch.items.iter_mut().map(|item| &mut item.cargo)
}

fn digest_of(key_envelope: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&Sha256::digest(key_envelope)[..DIGEST_BYTES])
}

fn remember(latest: &mut LinkedHashMap<Bytes, Bytes>, key: Bytes, value: Bytes) {
    latest.insert(key, value);
    if latest.len() > REMEMBERED {
        latest.pop_front();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Item, ItemKind, Label, NodeName};

    fn sealed(id: u64, keys: impl IntoIterator<Item = usize>) -> Batch<Parts> {
        let label = Label {
            kind: ItemKind::Message,
            origin: hub(),
            destination: hub(),
            stream: Default::default(),
            number: 1,
            earlier: 0,
            uncounted: 0,
            priority: Default::default(),
            age: Default::default(),
            lifetime: Default::default(),
            path: Vec::new(),
        };
        let item = |key: usize| Item {
            label: label.clone(),
            cargo: Parts { form: Form::Sealed, header: key.to_string().into(), payload: None },
        };
        Batch::of(Token(id), keys.into_iter().map(item).collect())
    }

    fn hub() -> NodeName {
        "hub".parse().unwrap()
    }

    #[test]
    fn what_is_abridged_is_restored_however_many_keys_come_and_go() {
        let sides = KeyEnvelopes::default();
        let mut rng = fastrand::Rng::with_seed(1);
        let mut abridged = 0;
        let mut confirmed = None;
        for id in 0..400 {
            let whole = sealed(id, (0..rng.usize(..40)).map(|_| rng.usize(..2 * REMEMBERED)));
            let mut sent = whole.clone();
            sides.abridge(&Line::main(&hub()), confirmed, &mut sent);
            abridged += parts_of(&mut sent).filter(|parts| parts.form == Form::Abridged).count();
            if rng.u8(..40) > 0 {
                sides.restore(&Line::main(&hub()), &mut sent).unwrap();
                assert_eq!(sent, whole);
                confirmed = Some(sent.id);
            }
        }
        assert!(abridged > 1000, "{abridged}");
    }

    #[test]
    fn a_neighbour_that_has_started_again_refuses_a_digest_and_then_gets_the_whole() {
        let speaker = KeyEnvelopes::default();
        let hearer = KeyEnvelopes::default();
        let send = |id, confirmed: Option<u64>| {
            let mut batch = sealed(id, [7]);
            speaker.abridge(&Line::main(&hub()), confirmed.map(Token), &mut batch);
            batch
        };
        send(1, None);
        assert!(hearer.restore(&Line::main(&hub()), &mut send(2, Some(1))).is_err());
        assert_eq!(send(3, None), sealed(3, [7]));
    }
}
