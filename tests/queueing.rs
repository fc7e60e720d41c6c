//! Gangs, reservations, backfill and preemption, and the queue policies that steer them.

mod audit;
mod backfill;
mod fair_share;
mod gangs;
mod loads;
mod plugins;
mod preemption;
mod properties;
mod scenario;

use crate::support::Sandbox;

const POLICIES: &str = "
    default_policy = 'pack'
    policies.pack.plugin = 'best-fit'
    policies.fifo.plugin = 'fifo'
    policies.easy.plugin = 'easy'
    policies.forecast.plugin = 'forecast'";

/// The tables' rows are joined by `;`.
fn sandbox(nodes: &str, requests: &str, config: &str) -> Sandbox {
    let table =
        |rows: &str| rows.split(';').map(|row| format!("{}\n", row.trim())).collect::<String>();
    Sandbox::with(&table(nodes), &table(requests), &format!("{config}\n{POLICIES}"))
}

impl Sandbox {
    /// All but the finishes, such as "0 a n1, 5 evicted a, 9 unplaced b".
    #[track_caller]
    fn history(&self, options: &str) -> String {
        let rows = self.replay(options);
        let events = rows.iter().filter_map(|row| match &*row["event"] {
            "placed" => Some(format!("{} {} {}", row["time"], row["request"], row["node"])),
            "finished" => None,
            event => Some(format!("{} {event} {}", row["time"], row["request"])),
        });
        events.collect::<Vec<_>>().join(", ")
    }
}
