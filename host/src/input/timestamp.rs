//! Dates and times as people write them.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

const DATES: [&str; 9] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
];
const TIMES: [&str; 6] =
    [" %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S%.f %z", ""];

/// Whether the day or the month comes first in a date such as `01/02/2024`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl DateOrder {
    fn dates(self) -> [&'static str; 2] {
        match self {
            Self::DayFirst => ["%d/%m/%Y", "%d-%m-%Y"],
            Self::MonthFirst => ["%m/%d/%Y", "%m-%d-%Y"],
        }
    }

    /// Each order in which the text is a date.
    pub fn that_read(text: &str) -> Vec<Self> {
        [Self::DayFirst, Self::MonthFirst]
            .into_iter()
            .filter(|order| find_format(&order.dates(), text).is_some())
            .collect()
    }
}

/// Reads timestamps, in UTC unless they name a zone.
#[derive(Default)]
pub struct Timestamps {
    /// While this is `None`, a date such as `01/02/2024` is not accepted.
    pub order: Option<DateOrder>,
    /// The format that matched last. It is tried first, since a file keeps to one format and the
    /// search is slow.
    last_format: Option<String>,
}

impl Timestamps {
    pub fn read(&mut self, text: &str) -> Option<Timestamp> {
        // ISO 8601 would read `20240131` as a date, but a bare number means seconds here.
        if text.len() < 6 || text.matches(['-', '/', '.', ' ']).count() < 2 {
            return None;
        }
        let local =
            text.strip_suffix("UTC").or(text.strip_suffix("GMT")).map_or(text, str::trim_end);
        self.last_format
            .as_ref()
            .and_then(|format| parse_with_format(format, local))
            .or_else(|| iso(local))
            .or_else(|| {
                self.last_format =
                    find_format(&DATES, local).or_else(|| find_format(&self.order?.dates(), local));
                let rfc2822 =
                    || jiff::fmt::rfc2822::parse(text).ok().map(|zoned| zoned.timestamp());
                self.last_format
                    .as_ref()
                    .map_or_else(rfc2822, |format| parse_with_format(format, local))
            })
    }
}

fn in_utc(civil: DateTime) -> Option<Timestamp> {
    TimeZone::UTC.to_timestamp(civil).ok()
}

fn iso(text: &str) -> Option<Timestamp> {
    let zoned = || {
        text.contains('[')
            .then(|| text.parse::<ZonedDateTime>().map(|zoned| zoned.timestamp()).ok())
    };
    text.parse().ok().or_else(|| zoned().unwrap_or_else(|| in_utc(text.parse().ok()?)))
}

fn parse_with_format(format: &str, text: &str) -> Option<Timestamp> {
    // A two-digit year is refused, since it could be a day.
    let parts =
        jiff::fmt::strtime::parse(format, text).ok().filter(|parts| parts.year() > Some(1000))?;
    parts.to_timestamp().ok().or_else(|| in_utc(parts.to_datetime().ok()?))
}

fn find_format(dates: &[&str], text: &str) -> Option<String> {
    dates
        .iter()
        .flat_map(|date| TIMES.map(|time| format!("{date}{time}")))
        .find(|format| parse_with_format(format, text).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings() {
        let mut timestamps = Timestamps::default();
        for text in [
            "2024-01-31T13:00:00Z",
            "2024-01-31 13:00",
            "2024-01-31T14:00:00+01:00",
            "2024-01-31 14:00:00 +0100",
            "2024-01-31 13:00:00 UTC",
            "2024/01/31 13:00:00",
            "31.01.2024 13:00",
            "Jan 31, 2024 1:00 PM",
            "Wed, 31 Jan 2024 13:00:00 GMT",
        ] {
            assert_eq!(
                timestamps.read(text).map(Timestamp::as_second),
                Some(1_706_706_000),
                "{text}"
            );
        }
        assert_eq!(
            [timestamps.read("20240131"), timestamps.read("01/02/2024 13:00")],
            [None, None]
        );
        assert_eq!(DateOrder::that_read("01/02/2024 13:00").len(), 2);
        assert_eq!(DateOrder::that_read("31/01/2024 13:00"), [DateOrder::DayFirst]);
    }
}
