//! Parses the time columns, which must hold either seconds throughout or timestamps throughout.

use super::header::Field;
use super::table::Row;
use super::timestamp::{DateOrder, Timestamps};
use crate::cluster::{Request, SECOND, Time};
use crate::units::{self, Complaint, DecimalMark};

/// One clock reads both the requests and the node events, since they must use the same format.
#[derive(Default)]
pub struct Clock {
    has_seconds: bool,
    earliest_timestamp: Option<Time>,
    timestamps: Timestamps,
    has_sought_order: bool,
}

impl Clock {
    pub fn read(&mut self, row: &Row, field: Option<&Field>) -> Option<Time> {
        row.parse(field, |text, bare, mark| match self.timestamp(text, row, field)? {
            Some(_) if self.has_seconds => {
                Err("is a timestamp, but earlier times are seconds or empty".into())
            }
            Some(time) => {
                self.earliest_timestamp =
                    Some(self.earliest_timestamp.map_or(time, |earliest| earliest.min(time)));
                Ok(time)
            }
            None => self.seconds(text, bare, mark),
        })
    }

    fn timestamp(
        &mut self,
        text: &str,
        row: &Row,
        field: Option<&Field>,
    ) -> Result<Option<Time>, Complaint> {
        let mut timestamp = self.timestamps.read(text);
        if timestamp.is_none()
            && text.contains(['/', '-'])
            && !DateOrder::that_read(text).is_empty()
        {
            // One unambiguous date, such as 31/01/2024, fixes the day and month order of the whole
            // column.
            if !std::mem::replace(&mut self.has_sought_order, true) {
                self.timestamps.order = row
                    .find_in_column(field, |cell| {
                        <[_; 1]>::try_from(DateOrder::that_read(cell)).ok()
                    })
                    .map(|[order]| order);
            }
            timestamp =
                Some(self.timestamps.read(text).ok_or(
                    "could have the day or the month first; write it as 2024-01-31 13:00:00",
                )?);
        }
        Ok(timestamp.map(|timestamp| timestamp.as_microsecond()))
    }

    fn seconds(
        &mut self,
        text: &str,
        bare: Option<f64>,
        mark: DecimalMark,
    ) -> Result<Time, Complaint> {
        if self.earliest_timestamp.is_some() {
            return Err("is no timestamp, but earlier times are".into());
        }
        let seconds =
            units::duration(text, bare, mark).map_err(|why| match why.starts_with("is not a") {
                true => "is neither seconds nor a timestamp such as 2024-01-31 13:00:00".to_owned(),
                false => why,
            })?;
        self.has_seconds = true;
        Ok(seconds)
    }

    /// Like `read`, but an empty cell means second 0.
    pub fn read_or_zero(&mut self, row: &Row, field: Option<&Field>) -> Time {
        if field.is_some() && row.cell(field).is_empty() {
            match self.earliest_timestamp {
                Some(_) => row.complain(field, "is empty, but earlier times are timestamps"),
                None => self.has_seconds = true,
            }
        }
        self.read(row, field).unwrap_or(0)
    }

    pub fn origin(&self) -> Time {
        self.earliest_timestamp.unwrap_or(0)
    }
}

/// A spreadsheet keeps a date as days since 1900, and exports that number if the format is lost.
pub fn look_like_spreadsheet_dates(requests: &[Request]) -> bool {
    const YEARS_2010_TO_2040: std::ops::Range<Time> = 40_179 * SECOND..51_136 * SECOND;
    let arrivals = || requests.iter().map(|request| request.arrival);
    arrivals().all(|arrival| YEARS_2010_TO_2040.contains(&arrival))
        && arrivals().any(|arrival| arrival % 1000 != 0)
}
