//! When a link is dialled: spans of the day, on some days of the week, in a time zone.

use std::time::Duration;

use jiff::civil::{Date, Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, ToSpan};
use serde::Deserialize;

use crate::model::{Invalid, Timestamp, nearest};

const DAY: SignedDuration = SignedDuration::from_hours(24);
const DAY_NAMES: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// It may run past midnight. Its days are those on which it begins.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Hours {
    /// An empty list means every day.
    days: Vec<Weekday>,
    /// Both count from midnight, by the clock on the wall.
    start: SignedDuration,
    end: SignedDuration,
}

impl TryFrom<String> for Hours {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let (days, times) = text.split_at(text.find(|it: char| it.is_ascii_digit()).unwrap_or(0));
        let since_midnight = |time: &str| match time.trim() {
            "24:00" => Some(DAY),
            time => Some(time.parse::<Time>().ok()?.duration_since(Time::MIN)),
        };
        let span = times
            .split_once('-')
            .and_then(|(start, end)| since_midnight(start).zip(since_midnight(end)))
            .filter(|(start, end)| start != end);
        let (start, end) = span.ok_or_else(|| {
            let examples = r#""22:00-06:00" or "Mon-Fri 08:00-18:00""#;
            Invalid::new(format!("{text:?} is not a span of the day such as {examples}"))
        })?;
        Ok(Self { days: weekdays(days)?, start, end: if end > start { end } else { end + DAY } })
    }
}

/// Such as `Mon-Wed, Sat`.
fn weekdays(text: &str) -> Result<Vec<Weekday>, Invalid> {
    let day = |name: &str| {
        let lower = name.trim().to_lowercase();
        let mut days = DAY_NAMES.iter().zip(Weekday::Monday.cycle_forward());
        let found = days.find(|(whole, _)| lower.len() >= 3 && whole.starts_with(&lower));
        found.map(|(_, day)| day).ok_or_else(|| {
            Invalid::new(format!("{name:?} is none of Mon, Tue, Wed, Thu, Fri, Sat and Sun"))
        })
    };
    let mut days = Vec::new();
    for range in text.split(',').map(str::trim).filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first = day(first)?;
        let last = day(last)?;
        days.extend(first.cycle_forward().take_while(|day| *day != last).chain([last]));
    }
    Ok(days)
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Zone(TimeZone);

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl TryFrom<String> for Zone {
    type Error = Invalid;

    fn try_from(name: String) -> Result<Self, Invalid> {
        TimeZone::get(&name).map(Self).map_err(|_| {
            let known = Vec::from_iter(jiff::tz::db().available());
            let hint = nearest(&name, known.iter().map(|known| known.as_str()));
            Invalid::new(format!("{name:?} is not a time zone such as Europe/Oslo{hint}"))
        })
    }
}

#[derive(Debug, PartialEq)]
pub enum Opening {
    OpenFor(Duration),
    ClosedFor(Duration),
}

fn instant(time: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(time.0.cast_signed()).unwrap_or(jiff::Timestamp::MAX)
}

impl Hours {
    fn on(&self, day: Date, Zone(zone): &Zone) -> Option<(jiff::Timestamp, jiff::Timestamp)> {
        let at = |time| zone.to_timestamp(day.at(0, 0, 0, 0).checked_add(time).ok()?).ok();
        let applies = self.days.is_empty() || self.days.contains(&day.weekday());
        at(self.start).zip(at(self.end)).filter(|_| applies)
    }
}

impl Opening {
    pub fn closed_for(&self) -> Option<Duration> {
        if let Self::ClosedFor(wait) = self { Some(*wait) } else { None }
    }
}

pub fn opening(hours: &[Hours], zone: &Zone, now: Timestamp) -> Opening {
    if hours.is_empty() {
        return Opening::OpenFor(Duration::MAX);
    }
    let now = instant(now);
    let today = zone.0.to_datetime(now).date();
    let days = (-1..=7).filter_map(|offset: i8| today.checked_add(offset.days()).ok());
    let spans = days.flat_map(|day| hours.iter().filter_map(move |hours| hours.on(day, zone)));
    let mut spans = Vec::from_iter(spans.filter(|(_, end)| *end > now));
    spans.sort();
    let until = |time: jiff::Timestamp| now.duration_until(time).unsigned_abs();
    match spans.first() {
        None => Opening::OpenFor(Duration::MAX),
        Some((start, _)) if *start > now => Opening::ClosedFor(until(*start)),
        Some(_) => {
            let join = |open: jiff::Timestamp, (start, end): (_, jiff::Timestamp)| {
                if start <= open { end.max(open) } else { open }
            };
            Opening::OpenFor(until(spans.into_iter().fold(now, join)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Opening::{ClosedFor, OpenFor};
    use super::*;

    fn at(time: &str) -> Timestamp {
        Timestamp(time.parse::<jiff::Timestamp>().unwrap().as_millisecond().cast_unsigned())
    }

    #[test]
    fn hours_follow_their_zone_and_their_days() {
        let oslo = Zone::try_from("Europe/Oslo".to_owned()).unwrap();
        let hours = Duration::from_hours;
        for (spans, now, expected) in [
            ("22:00-06:00", "2026-01-15T20:00Z", ClosedFor(hours(1))),
            ("22:00-06:00", "2026-07-15T20:00Z", OpenFor(hours(8))),
            // The night on which summer time begins is an hour short.
            ("22:00-06:00", "2026-03-28T21:00Z", OpenFor(hours(7))),
            // Friday's night runs into Saturday, and Saturday has none.
            ("Mon-Fri 22:00-06:00", "2026-01-17T04:00Z", OpenFor(hours(1))),
            ("Mon-Fri 22:00-06:00", "2026-01-17T05:00Z", ClosedFor(hours(64))),
            ("sat, SUNDAY 00:00-24:00", "2026-01-16T23:00Z", OpenFor(hours(48))),
            ("Fri-Mon 08:00-09:00", "2026-01-19T08:00Z", ClosedFor(hours(95))),
            ("Thu 08:00-09:00", "2026-01-15T08:00Z", ClosedFor(hours(167))),
            ("08:00-12:00;10:00-14:00", "2026-01-15T08:00Z", OpenFor(hours(5))),
        ] {
            let read = Vec::from_iter(spans.split(';').map(|it| it.to_owned().try_into().unwrap()));
            assert_eq!(opening(&read, &oslo, at(now)), expected, "{spans} at {now}");
        }
    }
}
