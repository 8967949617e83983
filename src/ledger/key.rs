//! Keys whose bytes sort as their values do, and spans of them.

use std::collections::{BTreeMap, btree_map};

use serde_json::{Value, json};

use crate::model::{Address, MessageId, Name, NodeName, Position, StreamId, Timestamp};

pub trait Key: Sized {
    fn write(&self, bytes: &mut Vec<u8>);

    fn read(bytes: &mut &[u8]) -> Option<Self>;

    /// Gives the key as `store dump` shows it.
    fn to_json(&self) -> Value;

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(40);
        self.write(&mut bytes);
        bytes
    }
}

impl<const N: usize> Key for [u8; N] {
    fn write(&self, bytes: &mut Vec<u8>) {
        bytes.extend(self);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        bytes.split_off(..N)?.try_into().ok()
    }

    fn to_json(&self) -> Value {
        self.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into()
    }
}

/// Implements `Key` for a type by converting it to and from one that has it.
macro_rules! key_as {
    ($($type:ty: |$value:ident| $into:expr, |$inner:pat_param| $from:expr, $shown:expr;)+) => {$(
        impl Key for $type {
            fn write(&self, bytes: &mut Vec<u8>) {
                let $value = self;
                $into.write(bytes);
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                let $inner = Key::read(bytes)?;
                Some($from)
            }

            fn to_json(&self) -> Value {
                let $value = self;
                json!($shown)
            }
        }
    )+};
}

key_as! {
    u8: |number| [*number], |bytes| u8::from_be_bytes(bytes), number;
    u32: |number| number.to_be_bytes(), |bytes| u32::from_be_bytes(bytes), number;
    u64: |number| number.to_be_bytes(), |bytes| u64::from_be_bytes(bytes), number;
    Timestamp: |time| time.0, |millis| Timestamp(millis), time;
    StreamId: |stream| stream.0, |id| StreamId(id), stream.to_string();
    Position: |at| (at.stream, at.number), |(stream, number)| Position { stream, number }, (at.stream.to_string(), at.number);
    MessageId: |id| (id.position, id.tag), |(position, tag)| MessageId { position, tag }, id.to_string();
    Address: |to| (to.node.clone(), to.name.clone()), |(node, name)| Address { name, node }, to;
}

macro_rules! name_keys {
    ($($type:ty),+) => {$(
        impl Key for $type {
            fn write(&self, bytes: &mut Vec<u8>) {
                bytes.extend(self.as_str().as_bytes());
                bytes.push(0);
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                let end = memchr::memchr(0, bytes)?;
                str::from_utf8(&bytes.split_off(..=end)?[..end]).ok()?.parse().ok()
            }

            fn to_json(&self) -> Value {
                self.as_str().into()
            }
        }
    )+};
}

name_keys!(Name, NodeName, String);

impl Key for () {
    fn write(&self, _: &mut Vec<u8>) {}

    fn read(_: &mut &[u8]) -> Option<Self> {
        Some(())
    }

    fn to_json(&self) -> Value {
        Value::Null
    }
}

macro_rules! tuple_keys {
    ($(($($part:ident $index:tt),+))+) => {$(
        impl<$($part: Key),+> Key for ($($part,)+) {
            fn write(&self, bytes: &mut Vec<u8>) {
                $(self.$index.write(bytes);)+
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                Some(($($part::read(bytes)?,)+))
            }

            fn to_json(&self) -> Value {
                json!([$(self.$index.to_json()),+])
            }
        }
    )+};
}

tuple_keys!((A 0, B 1) (A 0, B 1, C 2));

/// The keys from `start` up to but not including `end`.
#[derive(Clone, Debug)]
pub struct Span {
    pub start: Vec<u8>,
    pub end: Vec<u8>,
}

/// Sorts after every key that starts with `prefix`: no key has so many 0xFF bytes in a row.
fn beyond(prefix: &impl Key) -> Vec<u8> {
    let mut end = prefix.to_bytes();
    end.extend([0xFF; 40]);
    end
}

impl Span {
    pub fn all() -> Self {
        Self::prefix(&())
    }

    /// The keys whose first parts are `prefix`.
    pub fn prefix(prefix: &impl Key) -> Self {
        Self { start: prefix.to_bytes(), end: beyond(prefix) }
    }

    pub fn from(self, first: &impl Key) -> Self {
        Self { start: first.to_bytes(), ..self }
    }

    pub fn through(self, last: &impl Key) -> Self {
        Self { end: beyond(last), ..self }
    }

    pub fn before(self, end: &impl Key) -> Self {
        Self { end: end.to_bytes(), ..self }
    }

    pub fn after(&self, key: &[u8]) -> Self {
        Self { start: [key, &[0]].concat(), end: self.end.clone() }
    }

    pub(super) fn of<'a, K: Ord + for<'k> From<&'k [u8]>, V>(
        &self,
        rows: &'a BTreeMap<K, V>,
    ) -> btree_map::Range<'a, K, V> {
        rows.range(K::from((&self.start).min(&self.end))..K::from(&self.end))
    }
}
