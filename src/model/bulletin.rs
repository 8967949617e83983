//! What nodes pass on about keys. Each piece proves itself, so it does not matter who brings it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use minicbor::bytes::ByteVec;
use minicbor::{Decode, Encode};

use super::{Invalid, NodeName, Token};

/// Everything in it is DER.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Bulletin {
    /// A node's word on the certificates whose keys it holds.
    #[n(0)]
    Announcement {
        #[n(0)]
        node: NodeName,
        #[n(1)]
        edition: u64,
        /// The node's own, which signs, and then its applications' and their issuers'.
        #[n(2)]
        certificates: Vec<ByteVec>,
        #[n(3)]
        signature: ByteVec,
    },
    #[n(1)]
    Revocations {
        #[n(0)]
        list: ByteVec,
        /// The CAs between the list and a root.
        #[n(1)]
        issuers: Vec<ByteVec>,
    },
}

impl Bulletin {
    pub fn bytes(&self) -> usize {
        let (Self::Announcement { signature: one, certificates: many, .. }
        | Self::Revocations { list: one, issuers: many }) = self;
        many.iter().chain([one]).map(|der| der.len()).sum()
    }
}

/// A dump of the store shows it in base64, like a body.
impl serde::Serialize for Bulletin {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let (Self::Announcement { signature: one, certificates: many, .. }
        | Self::Revocations { list: one, issuers: many }) = self;
        serializer
            .collect_seq([one].into_iter().chain(many).map(|der| BASE64_STANDARD.encode(&der[..])))
    }
}

/// What a bulletin is about. Only the latest on each subject counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Revocations(Token),
    Node(NodeName),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Revocations(issuer) => write!(f, "list:{issuer}"),
            Self::Node(node) => node.fmt(f),
        }
    }
}

impl FromStr for Subject {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.strip_prefix("list:") {
            Some(issuer) => issuer.parse().map(Self::Revocations),
            None => text.parse().map(Self::Node),
        }
    }
}

/// A number of any size, in hexadecimal: a list's may have 20 bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edition {
    length: usize,
    digits: String,
}

impl Edition {
    pub fn of_big_endian(bytes: &[u8]) -> Self {
        Self::of_digits(&String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))))
    }

    fn of_digits(digits: &str) -> Self {
        let digits = digits.trim_start_matches('0').to_ascii_lowercase();
        Self { length: digits.len(), digits }
    }
}

impl From<u64> for Edition {
    fn from(number: u64) -> Self {
        Self::of_big_endian(&number.to_be_bytes())
    }
}

impl fmt::Display for Edition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:0>1}", self.digits)
    }
}

impl FromStr for Edition {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            true => Ok(Self::of_digits(text)),
            false => Err(Invalid::new("an edition is a hexadecimal number")),
        }
    }
}

/// One side's turn in bringing two neighbours' bulletins level.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sharing {
    /// The digest of the speaker's whole index.
    pub digest: Token,
    /// It changes with the speaker's keys, its topology and its bulletins.
    pub generation: Token,
    /// The index is sent in the answer to a request that has nothing but another digest.
    pub index: BTreeMap<Subject, Edition>,
    /// An answer lists here the subjects that did not fit.
    pub wanted: Vec<Subject>,
    pub bulletins: Vec<Bulletin>,
}
