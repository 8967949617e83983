//! The shared vocabulary: names, ids, time, messages and what travels between nodes.
//! It touches nothing outside itself.

mod binding;
mod bulletin;
mod capability;
mod channel;
mod condition;
mod criterion;
mod end;
mod far_binding;
mod header_kind;
mod id;
mod item;
mod key;
mod lane;
mod message;
mod name;
mod node_report;
mod options;
mod overlap;
mod packing;
mod pattern;
mod priority;
mod proof;
mod protection;
mod query;
mod queue;
mod reason;
mod refusal;
mod reply_queue;
mod report;
mod run;
mod time;
mod transfer;
mod update;

pub use binding::{Binding, ExchangeKind, Match, Trail, Unmatched};
pub use bulletin::{Bulletin, Edition, Sharing, Subject};
pub use capability::Capabilities;
pub use channel::{Bookmark, Post, Start};
pub use condition::{Condition, Event, Manner, Meaning, Outcome};
pub use criterion::{Criterion, Flaw, Leaf, Path, Rule};
pub use end::{End, Ends, Mark, Stretch, Ticket};
pub use far_binding::{BindingAnswer, BindingOperation, BindingRequest};
pub use header_kind::HeaderKind;
pub use id::{MessageId, Position, SequenceId, StreamId, Token};
pub use item::{Batch, Cargo, Declined, Form, Item, Label, LinkState, Parts, Receipt, Status};
pub use key::{HeaderKey, KeyMeaning, Properties};
pub use key::{MAX_LABEL_BYTES, check_header_value};
pub use lane::Lane;
pub use message::{
    AUTHORIZATION, Answer, Draft, Header, MENDS, Message, News, Notice, Payload, REPEAT, ReplyKind,
    Role,
};
pub use name::{Address, Name, NodeName, Target, nearest};
pub use node_report::NodeReport;
pub use options::Options;
pub use overlap::Overlap;
pub use packing::{Chunks, Compression, Extent, PART_BYTES, Packing, WHOLE_BYTES};
pub use pattern::{AddressPattern, Pattern, words};
pub use priority::Priority;
pub use proof::{Ending, SignedStatements, Statement};
pub use protection::{Algorithm, Policy, Principal, Protection, ReplyPolicy, Responders, Seal};
pub use query::Query;
pub use queue::{Declaration, ExchangeStatus, Lease, QueueStatus};
pub use reason::{Cause, QUOTATION, Reason, Stage, without_quotation};
pub use refusal::{Blame, Invalid, Refusal};
pub use reply_queue::{Closing, ReplyQueue, ReplyQueueSource};
pub use report::{Happening, Report, Watch, Watched};
pub use run::{Member, Run};
pub use time::{Backoff, MAX_DURATION, Timestamp, duration_text, optional_text, parse_duration};
pub use transfer::{
    Acknowledgement, Behind, Confirmed, Content, Freight, Gaps, ItemKind, StreamProgress, Transfer,
    Whole,
};
pub use update::{CopyId, Feedback, Milestone, Repeat, Sending, Update};

/// Gives a field-less enum one spelling for files, URLs, XML, JSON and the store.
macro_rules! keywords {
    ($(#[$meta:meta])* pub enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            pub(crate) const WORDS: &'static [&'static str] = &[$($word),+];

            pub(crate) fn as_str(&self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        $crate::model::stored_as_text!($name, |word| word.as_str());

        impl std::str::FromStr for $name {
            type Err = $crate::model::Invalid;

            fn from_str(word: &str) -> Result<Self, Self::Err> {
                match word {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($crate::model::Invalid::new(format!(
                        "{word:?} is not one of: {}",
                        Self::WORDS.join(", ")
                    ))),
                }
            }
        }
    };
}
pub(crate) use keywords;

/// Serialises a type as the text that `Display` writes and `FromStr` reads.
macro_rules! serde_as_text {
    ($name:ty) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str($crate::model::Parse(std::marker::PhantomData))
            }
        }
    };
}
pub(crate) use serde_as_text;

/// Stores a type as a text that `FromStr` reads.
macro_rules! stored_as_text {
    ($name:ty, |$value:ident| $text:expr) => {
        impl<C> minicbor::Encode<C> for $name {
            fn encode<W: minicbor::encode::Write>(
                &self,
                encoder: &mut minicbor::Encoder<W>,
                _: &mut C,
            ) -> Result<(), minicbor::encode::Error<W::Error>> {
                let $value = self;
                encoder.str($text)?.ok()
            }
        }

        impl<C> minicbor::Decode<'_, C> for $name {
            fn decode(
                decoder: &mut minicbor::Decoder<'_>,
                _: &mut C,
            ) -> Result<Self, minicbor::decode::Error> {
                decoder.str()?.parse().map_err(minicbor::decode::Error::message)
            }
        }
    };
}
pub(crate) use stored_as_text;

/// Reads a value from its text, with no copy of that text.
pub struct Parse<T>(pub std::marker::PhantomData<T>);

impl<T: std::str::FromStr<Err: std::fmt::Display>> serde::de::Visitor<'_> for Parse<T> {
    type Value = T;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

/// For a field that is stored compactly, and shown in JSON as its text.
pub fn serde_text<S: serde::Serializer>(
    value: &impl std::fmt::Display,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

keywords! {
    /// How wrapped bytes are written inside an envelope.
    #[derive(Default)]
    pub enum Encoding {
        /// The payload travels as base64, so that the whole message is plain XML.
        Text = "text",
        /// The payload travels as an MTOM/XOP attachment.
        #[default]
        Binary = "binary",
    }
}

keywords! {
    /// What a queue's messages outlive.
    #[derive(Default)]
    pub enum QueueKind {
        /// The queue stays on disk until it is deleted.
        #[default]
        Durable = "durable",
        /// Lost when the node stops; the queue itself stays.
        InMemory = "in-memory",
        /// On disk, until nobody has read from the queue for its idle time.
        Temporary = "temporary",
    }
}

/// An operator's order to a queue or a link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Switch {
    Pause,
    Resume,
}

keywords! {
    /// A version of WS-ReliableMessaging.
    pub enum RmVersion {
        /// This is the edition of February 2005.
        V10 = "1.0",
        V11 = "1.1",
    }
}
