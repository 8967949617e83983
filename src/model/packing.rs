//! How a body that is large or compressed is stored and travels: as a head, and parts behind it.

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::keywords;

/// The most of a body in its head, or in one part. It takes 16 s at 64 kbit/s.
pub const PART_BYTES: usize = 128 * 1024;
/// A body up to this size is handled whole at the edges. A larger one only ever streams.
pub const WHOLE_BYTES: usize = 8 << 20;

keywords! {
    #[derive(Default)]
    pub enum Compression {
        #[default]
        None = "none",
        Zstd = "zstd",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Packing {
    /// The length of the application's body.
    #[n(0)]
    pub bytes: u64,
    #[n(1)]
    pub compression: Compression,
    #[n(2)]
    pub chunks: Chunks,
    /// The digest of the parts as they travel. A seal covers it, and so them.
    #[n(3)]
    pub digest: Option<[u8; 32]>,
}

/// A body's parts in one node's store. Only their number travels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Chunks {
    #[n(0)]
    pub id: u64,
    #[n(1)]
    pub parts: u32,
    #[n(2)]
    pub bytes: u64,
}

/// How much of a body there is, or has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Part,
    Whole,
}
