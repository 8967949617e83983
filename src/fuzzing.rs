//! What `tests/fuzz` feeds to the parsers that are our own. None of it may panic.

use bytes::Bytes;

use crate::envelope::bundle::BundleReader;
use crate::envelope::channel::Frame;
use crate::envelope::hop::{Hop, Operation};
use crate::envelope::queue::Asked;
use crate::envelope::transfer;
use crate::model::{Condition, Criterion, MAX_DURATION, Parts, Payload};
use crate::recording::Capture;
use crate::replay::fixture::import;
use crate::soap::inspect::{inspect, inspect_start};
use crate::soap::package::Envelope;
use crate::soap::xml::{Element, Writer, canonicalise};

/// The strict reader, and C14N, whose output must be its own canonical form.
pub fn xml(bytes: &[u8]) {
    let canonical = |text: &str| {
        Element::parse(text)
            .map(|root| Writer::document(|xml| canonicalise(&root, xml, &mut |_, _| false)))
    };
    if let Ok(Ok(once)) = str::from_utf8(bytes).map(canonical)
        && let Ok(twice) = canonical(&once)
            .inspect_err(|error| assert!(error.to_string().contains("limit"), "{error}"))
    {
        assert_eq!(once, twice);
    }
}

/// Our envelopes, bare or in a capture. A hop that was read must be read the same once written.
pub fn envelopes(bytes: &[u8]) {
    let body = Bytes::copy_from_slice(bytes);
    let _ = transfer::read(Parts {
        header: body.clone(),
        payload: Some(Bytes::new()),
        ..Parts::default()
    });
    let payload = Capture::parse(body.clone())
        .map_or(Payload { body, ..Payload::default() }, |capture| capture.payload);
    let _ = (inspect(&payload), inspect_start(&payload), Frame::read_request(&payload));
    let _ = Envelope::read(&payload, |envelope| Ok(Asked::read(envelope)?));
    if let Ok(hop) = Hop::read(&payload) {
        assert_eq!(Hop::read(&hop.write_compact()).as_ref(), Ok(&hop));
        if let Operation::Forward(batch) = hop.operation {
            batch.items.into_iter().for_each(|item| drop(transfer::read(item.cargo)));
        }
    }
}

pub fn bundles(bytes: &[u8]) {
    let _ = BundleReader::open(bytes).and_then(|(reader, _)| reader.check());
}

pub fn fixtures(bytes: &[u8]) {
    if let Ok(capture) = Capture::parse(Bytes::copy_from_slice(bytes)) {
        let paths =
            Vec::from_iter(["header:*/*", "body:*", "body:*/@id"].into_iter().flat_map(str::parse));
        let _ = crate::replay::fixture::compare::difference(
            &capture.payload,
            &Payload::default(),
            &paths,
        );
        let _ = Capture::parse(capture.to_bytes().into());
    }
    let _ = import::read(bytes.to_vec());
    if let (Ok(Ok(condition)), Ok(home)) =
        (str::from_utf8(bytes).map(str::parse::<Condition>), "a".parse())
    {
        let _ = Criterion::of(&condition, &home, MAX_DURATION);
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    #[test]
    fn seeded_mutations_of_real_inputs_break_no_parser() {
        let mut rng = fastrand::Rng::with_seed(1);
        for folder in [
            "fixtures/traffic",
            "fixtures/envelopes",
            "fixtures/scenarios/wire",
            "tests/fuzz/seeds",
        ] {
            for file in
                std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap()
            {
                let mut bytes = std::fs::read(file.unwrap().path()).unwrap();
                for _ in 0..20 {
                    [super::xml, super::envelopes, super::bundles, super::fixtures]
                        .into_iter()
                        .for_each(|parse| parse(&bytes));
                    let at = rng.usize(..bytes.len());
                    bytes[at] = rng.choice(*b"<>\"=:-0\r\n\0\xFF").unwrap();
                }
            }
        }
    }
}
