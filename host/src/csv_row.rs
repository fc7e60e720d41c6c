//! Writing a row of one of Berth's own tables.

use std::fmt::Display;

use crate::cluster::Time;
use crate::units::seconds_text;

/// One row, on one line. Some cells are free text, such as an owner's name, so none keeps a control
/// character or a start that a spreadsheet would run.
pub fn line(cells: impl Iterator<Item = String>) -> String {
    let cells = cells.map(|cell| match cell.parse::<i32>() {
        Ok(_) => cell,
        Err(_) => cell
            .replace(char::is_control, "")
            .trim_start_matches(['=', '+', '-', '@', ' '])
            .to_owned(),
    });
    let mut writer = csv::WriterBuilder::new().buffer_capacity(512).from_writer(Vec::new());
    writer.write_record(cells).expect("memory can be written");
    String::from_utf8(writer.into_inner().expect("memory can be written"))
        .expect("the cells are text")
}

/// A cell with a duration, which is empty without one.
pub fn seconds(time: Option<Time>) -> String {
    let mut text = String::new();
    time.into_iter().for_each(|time| seconds_text(time, &mut text));
    text
}

/// A cell with a list, none of whose parts may have a `|`.
pub fn joined(parts: impl IntoIterator<Item = impl Display>) -> String {
    parts.into_iter().map(|part| part.to_string()).collect::<Vec<_>>().join("|")
}
