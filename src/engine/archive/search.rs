//! Finds entries, oldest first and a page at a time.

use super::entries::{self, VALUES};
use super::entry::{key_index, searchable};
use super::{Archive, Direction, Entry, number_at};
use crate::ledger::{Ledger, Span};
use crate::model::{Address, Invalid, MessageId, Milestone, Name, Timestamp, keywords, nearest};

/// Entries that are looked at in one step of the writer.
const PAGE: usize = 250;

keywords! {
    /// How far a message has come, as far as this node knows.
    pub enum Standing {
        InTransit = "in-transit",
        /// It has reached its queue, and is not known to have left it.
        Delivered = "delivered",
        Processed = "processed",
        Replied = "replied",
        DeadLettered = "dead-lettered",
    }
}

/// All that is given must hold.
#[derive(Clone, Default)]
pub struct Search {
    pub id: Option<MessageId>,
    pub values: Vec<(Name, String)>,
    pub key: Option<String>,
    pub sender: Option<Address>,
    pub to: Option<Address>,
    pub action: Option<String>,
    pub direction: Option<Direction>,
    /// It takes more than the archive to judge this one.
    pub state: Option<Standing>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// The last number that is meant.
    pub through: Option<u64>,
}

/// Entries by number, and where to go on.
type Page = (Vec<(u64, Entry)>, Option<u64>);

impl Search {
    /// The queue that is asked for, if a message that was found came there by an exchange or a move.
    pub fn queue_of(&self, entry: &Entry) -> Option<&Address> {
        self.to.as_ref().filter(|to| ![&entry.header.to, entry.header.addressed()].contains(to))
    }

    fn includes(&self, entry: &Entry) -> bool {
        let header = &entry.header;
        let was_queued_in = |to: &Address| {
            entry.events.iter().any(|event| match &event.what {
                _ if event.copy.as_ref() == Some(to) => true,
                Milestone::Queued(queue) | Milestone::Processed(queue, _) => {
                    *queue == to.name && *event.node.as_ref().unwrap_or(&header.to.node) == to.node
                }
                _ => false,
            })
        };
        self.values
            .iter()
            .all(|(name, value)| entry.values.contains(&(name.clone(), searchable(value))))
            && self.key.as_ref().is_none_or(|key| header.key.as_str() == key)
            && self.sender.as_ref().is_none_or(|sender| header.sender == *sender)
            && self
                .to
                .as_ref()
                .is_none_or(|to| header.to == *to || header.addressed() == to || was_queued_in(to))
            && self
                .action
                .as_ref()
                .is_none_or(|action| entry.action == Some(searchable(action.trim_matches('"'))))
            && self.direction.is_none_or(|direction| entry.direction == direction)
            && self.since.is_none_or(|since| entry.at >= since)
            && self.until.is_none_or(|until| entry.at <= until)
    }
}

impl Archive {
    /// With the number after which the search goes on, unless it is over.
    pub fn search(
        &mut self,
        ledger: &mut Ledger,
        search: &Search,
        after: u64,
    ) -> Result<Page, Invalid> {
        self.finish_round(ledger);
        search.values.iter().try_for_each(|(name, _)| self.check_index(ledger, name))?;
        let first = search.since.map_or(0, number_at).max(after.saturating_add(1));
        let last = search
            .until
            .map(|until| number_at(until).saturating_add(self.totals.lead))
            .into_iter()
            .chain(search.through)
            .min()
            .unwrap_or(u64::MAX);
        let key = search.key.clone().filter(|key| !key.is_empty()).map(|key| (key_index(), key));
        let (mut found, numbers): (Vec<_>, Vec<u64>) =
            match (search.id, search.values.first().cloned().or(key)) {
                (Some(id), _) => (
                    Vec::from_iter(
                        self.get(ledger, id).filter(|(number, _)| (first..=last).contains(number)),
                    ),
                    Vec::new(),
                ),
                (None, Some((name, value))) => {
                    let at = |number| (name.clone(), searchable(&value), number);
                    let numbers = ledger
                        .scan(&VALUES, Span::all().from(&at(first)).through(&at(last)), PAGE)
                        .into_iter()
                        .map(|((.., number), ())| number);
                    let numbers = Vec::from_iter(numbers);
                    (
                        numbers
                            .iter()
                            .filter_map(|&number| {
                                Some((number, self.entries.get(ledger, number)?.clone()))
                            })
                            .collect(),
                        numbers,
                    )
                }
                (None, None) => {
                    let page = entries::scan(ledger, first..=last, PAGE);
                    let numbers = page.iter().map(|(number, _)| *number).collect();
                    (page, numbers)
                }
            };
        found.retain(|(_, entry)| search.includes(entry));
        Ok((found, numbers.last().copied()))
    }

    /// A mistyped name must not pass for one with no matches.
    fn check_index(&self, ledger: &mut Ledger, name: &Name) -> Result<(), Invalid> {
        let names =
            Vec::from_iter(self.settings.iter().flat_map(|it| it.index.keys()).map(Name::as_str));
        if names.contains(&name.as_str()) || !ledger.scan(&VALUES, Span::prefix(name), 1).is_empty()
        {
            return Ok(());
        }
        let known = if names.is_empty() { "none".into() } else { names.join(", ") };
        Err(Invalid::new(format!(
            "the archive has no index `{name}`{}; its `index` has {known}",
            nearest(name.as_str(), names)
        )))
    }

    /// The first `most` messages that have this value in any index, or as their routing key.
    pub fn find_by_value(
        &mut self,
        ledger: &mut Ledger,
        value: &str,
        most: usize,
    ) -> Vec<MessageId> {
        let names = Vec::from_iter(
            self.settings.iter().flat_map(|it| it.index.keys().cloned()).chain([key_index()]),
        );
        let named = value.split_once('=').and_then(|(name, value)| {
            Some((names.iter().find(|it| it.as_str() == name)?.clone(), value))
        });
        let mut numbers = std::collections::BTreeSet::new();
        for (name, value) in named.into_iter().chain(names.iter().map(|name| (name.clone(), value)))
        {
            numbers.extend(
                ledger
                    .scan(&VALUES, Span::prefix(&(name, searchable(value))), most)
                    .into_iter()
                    .map(|((.., number), ())| number),
            );
        }
        numbers
            .into_iter()
            .filter_map(|number| Some(self.entries.get(ledger, number)?.id))
            .take(most)
            .collect()
    }
}
