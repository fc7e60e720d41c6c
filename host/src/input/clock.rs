//! Points in time, which are seconds throughout or timestamps throughout.

use super::header::Field;
use super::table::Row;
use crate::cluster::Time;
use crate::units;

/// Shared by the requests and the node events, since they must agree.
#[derive(Default)]
pub struct Clock {
    has_seconds: bool,
    earliest_timestamp: Option<Time>,
}

impl Clock {
    pub fn read(&mut self, row: &Row, field: Option<&Field>) -> Option<Time> {
        row.parse(field, |text, bare, mark| match units::timestamp(text) {
            Some(_) if self.has_seconds => {
                Err("is a timestamp, but earlier times are seconds or empty".into())
            }
            Some(timestamp) => {
                let time = timestamp?;
                self.earliest_timestamp =
                    Some(self.earliest_timestamp.map_or(time, |earliest| earliest.min(time)));
                Ok(time)
            }
            None if self.earliest_timestamp.is_some() => {
                Err("is no timestamp, but earlier times are".into())
            }
            None => {
                let seconds = units::duration(text, bare, mark).map_err(|why| {
                    match why.starts_with("is not a") {
                        true => "is neither seconds nor a timestamp such as 2024-01-31 13:00:00"
                            .to_owned(),
                        false => why,
                    }
                })?;
                self.has_seconds = true;
                Ok(seconds)
            }
        })
    }

    /// As `read`, where an empty cell means second 0.
    pub fn read_or_zero(&mut self, row: &Row, field: Option<&Field>) -> Time {
        if row.cell(field).is_empty() {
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
