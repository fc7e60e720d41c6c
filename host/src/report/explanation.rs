//! What `berth explain` prints.

use std::fmt::{self, Display};

use super::Table;
use super::format::{count, counted, digits_to_tell_apart, significant};
use crate::engine::{Moment, Outcome};
use crate::problem::printable;
use crate::replay::Explanation;
use crate::units::seconds_text;

impl Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} asks for {}", printable(&self.request), printable(&self.asks_for))?;
        self.moments.iter().try_for_each(|moment| write!(f, "\n{moment}"))
    }
}

impl Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |text: String| writeln!(f, "{}", printable(&text));
        let mut time = String::new();
        seconds_text(self.time_micros, &mut time);
        let outcome = match &self.outcome {
            Outcome::Placed { node, devices } if devices.is_empty() => format!("placed on {node}"),
            Outcome::Placed { node, devices } => {
                format!("placed on {node}, GPU devices {devices:?}")
            }
            Outcome::Waits => "got no node, and waits".into(),
            Outcome::Unplaced => "unplaced".into(),
        };
        line(format!("At {time} s, iteration {}: {outcome}", self.iteration))?;
        let Some(policy) = &self.policy else {
            return line("It is pinned to its node, so there is no policy and no fit check. It waits only while that node is away.".into());
        };
        line(format!(
            "Policy `{}` (plugin {}) is in charge, because {}.",
            policy.name, policy.plugin, policy.because
        ))?;
        if policy.is_sorted {
            line("It walks a sorted list, which can be older than these scores, start further on, or end early.".into())?;
        }

        let mut census =
            Table::new([format!("of {}", counted(self.nodes as u64, "node")), String::new()], 1);
        self.ruled_out
            .iter()
            .for_each(|(constraint, nodes)| census.row([constraint, &count(*nodes as u64)]));
        if self.refused > 0 {
            census.row(["refused by the policy", &count(self.refused as u64)]);
        }
        census.row([
            "scored",
            &count((self.nodes - self.refused - self.ruled_out.values().sum::<usize>()) as u64),
        ]);
        write!(f, "\n{census}")?;

        let mut best = Table::new(["node", "score", ""], 3);
        let all_keys: Vec<f64> = self.best.iter().flat_map(|(_, keys)| keys).copied().collect();
        let digits = digits_to_tell_apart(&all_keys);
        for (node, keys) in &self.best {
            let is_chosen =
                matches!(&self.outcome, Outcome::Placed { node: chosen, .. } if chosen == node);
            let keys: Vec<_> = keys.iter().map(|key| significant(*key, digits)).collect();
            best.row([&**node, &keys.join(", "), if is_chosen { "chosen" } else { "" }]);
        }
        if !best.is_empty() {
            write!(f, "\n{best}")?;
        }
        self.nearest_miss.iter().try_for_each(|(node, reasons)| {
            writeln!(
                f,
                "\n{}",
                printable(&format!("The nearest miss is {node}: {}.", reasons.join("; ")))
            )
        })
    }
}
