//! Reads ahead in a table. A backlog is read key after key, and a round trip for each would set its pace.

use crate::ledger::{Row, Span, StoreError};

const MAX_ROWS: usize = 256;
const MAX_BYTES: usize = 1 << 20;

/// All the rows of a span, until the table next changes.
#[derive(Default)]
pub struct Window {
    span: Option<Span>,
    rows: Vec<Row>,
    hits: usize,
}

impl Window {
    pub fn get(
        &mut self,
        key: &[u8],
        read: impl FnOnce(&Span, usize) -> Result<Vec<Row>, StoreError>,
    ) -> Result<Option<Vec<u8>>, StoreError> {
        if !self.span.as_ref().is_some_and(|span| (&span.start[..]..&span.end[..]).contains(&key)) {
            // It grows only while it is of use.
            let largest = self.rows.iter().map(|(_, value)| value.len()).fold(1, usize::max);
            let limit = (2 * self.hits).min(MAX_BYTES / largest).clamp(1, MAX_ROWS);
            let mut span = Span { start: key.to_vec(), ..Span::all() };
            let rows = read(&span, limit)?;
            if let Some((last, _)) = rows.get(limit - 1) {
                span.end = span.after(last).start;
            }
            *self = Self { span: Some(span), rows, hits: 0 };
        }
        self.hits += 1;
        let place = self.rows.binary_search_by(|(found, _)| found[..].cmp(key));
        Ok(place.ok().map(|place| self.rows[place].1.clone()))
    }
}
