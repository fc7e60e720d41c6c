//! Reads the tables that Berth writes, by their headers.

use std::collections::BTreeMap;

use super::{Sandbox, eventually};

pub type Row = BTreeMap<String, String>;

/// The policies of every imported or recorded config.
pub const CANDIDATES: [&str; 5] =
    ["kube-default", "most-allocated", "best-fit", "spread", "balance"];

impl Sandbox {
    /// A table that is not there has no rows.
    pub fn rows(&self, table: &str) -> Vec<Row> {
        let Ok(mut reader) = csv::Reader::from_path(self.path(table)) else { return Vec::new() };
        reader.deserialize().map(Result::unwrap).collect()
    }

    /// Waits until a table has a row that passes the test.
    #[track_caller]
    pub fn await_row(&self, table: &str, test: impl Fn(&Row) -> bool) -> Row {
        eventually(&format!("{table} has the row"), || self.rows(table).into_iter().find(&test))
    }

    /// Waits until the recording in `rec` has a value in this column for a pod of `default`.
    #[track_caller]
    pub fn await_recorded(&self, pod: &str, column: &str) -> Row {
        let name = format!("default/{pod}");
        eventually(&format!("{pod} has its `{column}`"), || {
            let mut rows = self.rows("rec/requests.csv").into_iter();
            rows.find(|row| row["name"] == name && !row[column].is_empty())
        })
    }

    /// The rows of `--placements`.
    #[track_caller]
    pub fn replay(&self, options: &str) -> Vec<Row> {
        self.berth(&format!("run --placements out.csv {options}")).ok();
        self.rows("out.csv")
    }

    /// Adds the other bundled policies to a directory's config, and returns the names of all.
    pub fn add_bundled_policies(&self, directory: &str) -> Vec<&'static str> {
        let (path, others) =
            (format!("{directory}/berth.toml"), ["fgd", "random", "multi-comparator"]);
        let mut config: toml::Table = self.read(&path).parse().unwrap();
        let tables = others.map(|name| (name.to_owned(), toml::toml! { plugin = name }.into()));
        config["policies"].as_table_mut().unwrap().extend(tables);
        self.write(&path, config.to_string());
        CANDIDATES.into_iter().chain(others).collect()
    }
}

/// The node of each pod's last such event. Pods of `default` go by their bare names.
pub fn nodes_of<'a>(rows: &'a [Row], event: &str) -> BTreeMap<&'a str, &'a str> {
    let events = rows.iter().filter(|row| row["event"] == event);
    events.map(|row| (row["request"].trim_start_matches("default/"), &*row["node"])).collect()
}

/// The pods that have such an event, sorted.
pub fn pods_with<'a>(rows: &'a [Row], event: &str) -> Vec<&'a str> {
    nodes_of(rows, event).into_keys().collect()
}

/// The time of a pod's first such event.
#[track_caller]
pub fn time_of(rows: &[Row], event: &str, pod: &str) -> f64 {
    let name = format!("default/{pod}");
    let row = rows.iter().find(|row| row["event"] == event && row["request"] == name);
    row.unwrap_or_else(|| panic!("{pod} is never {event}: {rows:?}"))["time"].parse().unwrap()
}
