//! Writing a row of one of Berth's own tables.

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
