//! The key of a changed row. Maps of changes compare keys more than they do anything else, so a short
//! one is kept in the map's own node and compared as numbers.

use std::cmp::Ordering;
use std::ops::Deref;

const INLINE_BYTES: usize = 46;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RowKey {
    /// The key's bytes, padded with zeros, and their number.
    Short([u8; INLINE_BYTES], u8),
    Long(Box<[u8]>),
}

impl From<&[u8]> for RowKey {
    fn from(key: &[u8]) -> Self {
        let mut bytes = [0; INLINE_BYTES];
        let Some(start) = bytes.get_mut(..key.len()) else { return Self::Long(key.into()) };
        start.copy_from_slice(key);
        Self::Short(bytes, key.len() as u8)
    }
}

impl From<Vec<u8>> for RowKey {
    fn from(key: Vec<u8>) -> Self {
        Self::from(&key[..])
    }
}

impl Deref for RowKey {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Short(bytes, length) => &bytes[..usize::from(*length)],
            Self::Long(bytes) => bytes,
        }
    }
}

impl Ord for RowKey {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let (Self::Short(one, length), Self::Short(another, other_length)) = (self, other) else {
            return self[..].cmp(other);
        };
        let compare_at = |at: usize| {
            let word = |bytes: &[u8]| bytes[at..].first_chunk().copied().map(u128::from_be_bytes);
            word(one).cmp(&word(another))
        };
        compare_at(0)
            .then_with(|| compare_at(16))
            .then_with(|| compare_at(INLINE_BYTES - 16))
            .then(length.cmp(other_length))
    }
}

impl PartialOrd for RowKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn keys_sort_as_their_bytes(
        shared in 0..50usize,
        ends in proptest::array::uniform2(proptest::collection::vec(0..2u8, 0..20)),
    ) {
        let [one, other] = ends.map(|end| [vec![7; shared], end].concat());
        let [first, second] = [&one, &other].map(|key| RowKey::from(&key[..]));
        proptest::prop_assert_eq!((first.cmp(&second), &first[..]), (one.cmp(&other), &one[..]));
    }
}
