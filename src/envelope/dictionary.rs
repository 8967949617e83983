//! Compresses one of our own envelopes by a fixed dictionary. No context lasts from one to the next,
//! so the size of one says nothing about the text of another.

use std::cell::RefCell;

use bytes::Bytes;
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe;

use crate::model::Invalid;

/// The dictionary is part of the protocol, and can never change: every node must have the same one.
const DICTIONARY: &[u8] = include_bytes!("../../schemas/dictionary.txt");
/// No XML starts so.
const MAGIC: [u8; 4] = zstd_safe::MAGICNUMBER.to_le_bytes();

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> =
        Compressor::with_dictionary(1, DICTIONARY).expect("any bytes are a dictionary").into();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> =
        Decompressor::with_dictionary(DICTIONARY).expect("any bytes are a dictionary").into();
}

/// An envelope of over `most_bytes` stays as it is.
pub fn compress(envelope: String, most_bytes: usize) -> Bytes {
    if envelope.len() > most_bytes {
        return envelope.into();
    }
    let frame = COMPRESSOR.with_borrow_mut(|compressor| compressor.compress(envelope.as_bytes()));
    frame.expect("it has room for the worst case").into()
}

/// Gives an envelope as XML. One that is not compressed is returned as it is.
pub fn decompress(envelope: &Bytes, most_bytes: usize) -> Result<Bytes, Invalid> {
    if !envelope.starts_with(&MAGIC) {
        return Ok(envelope.clone());
    }
    let size = zstd_safe::get_frame_content_size(envelope).ok().flatten();
    let size = size.filter(|size| *size <= most_bytes as u64).ok_or_else(|| {
        Invalid::new(format!(
            "a compressed envelope must state a size of at most {most_bytes} bytes"
        ))
    })?;
    let text = DECOMPRESSOR.with_borrow_mut(|it| it.decompress(envelope, size as usize));
    text.map(Bytes::from)
        .map_err(|error| Invalid::new(format!("a compressed envelope is damaged: {error}")))
}

/// The length of the compressed envelope with which these bytes start, if they do.
pub fn frame_length(bytes: &[u8]) -> Option<usize> {
    bytes.starts_with(&MAGIC).then(|| zstd_safe::find_frame_compressed_size(bytes).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_dictionary_never_changes() {
        assert_eq!(crc32fast::hash(DICTIONARY), 0xb7e61f20);
    }

    #[test]
    fn a_small_frame_cannot_stand_for_a_huge_envelope() {
        let frame = compress(" ".repeat(10_000), 10_000);
        assert!(frame.len() < 100 && decompress(&frame, 9_999).is_err());
        assert_eq!(decompress(&frame, 10_000).unwrap().len(), 10_000);
        assert!(decompress(&frame.slice(..frame.len() - 1), 10_000).is_err());
    }
}
