//! What `berth explain` prints.

use std::fmt::{self, Display};

use super::Table;
use super::format::{count, counted, digits_to_tell_apart, significant};
use crate::engine::{Moment, Outcome, Refusal};
use crate::problem::printable;
use crate::replay::Explanation;
use crate::units::seconds_text;

/// So many nodes are named beside each rule. The JSON has them all.
const NAMED_NODES: usize = 3;

impl Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} asks for {}", printable(&self.request), printable(&self.asks_for))?;
        if self.is_as_recorded {
            writeln!(
                f,
                "This is as recorded: all work is where it really ran, and a policy only scores. --policy NAME has one place it."
            )?;
        }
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
        let kind = if policy.is_plugin { "plugin" } else { "a" };
        line(format!(
            "Policy `{}` ({kind} {}) is in charge, because {}.",
            policy.name, policy.plugin, policy.because
        ))?;
        if policy.is_sorted {
            line("It walks a sorted list, which can be older than these scores, start further on, or end early.".into())?;
        }

        let mut census = Table::new(
            [format!("of {}", counted(self.nodes as u64, "node")), String::new(), String::new()],
            3,
        );
        let less_preferred = Some(("suit its preferences less", &self.less_preferred))
            .filter(|(_, nodes)| !nodes.is_empty());
        let ruled_out = self.ruled_out_nodes.iter().map(|(cause, nodes)| (&**cause, nodes));
        for (cause, nodes) in ruled_out.chain(less_preferred) {
            let more = if nodes.len() > NAMED_NODES { ", ..." } else { "" };
            let names = nodes[..nodes.len().min(NAMED_NODES)].join(", ") + more;
            census.row([cause, &count(nodes.len() as u64), &names]);
        }
        for refusal in &self.refusals {
            let who =
                if policy.is_combined { &format!("`{}`", refusal.policy) } else { "the policy" };
            census.row([format!("refused by {who}"), count(refusal.nodes as u64)]);
        }
        census.row([
            "scored",
            &count(
                (self.nodes
                    - self.refused
                    - self.less_preferred.len()
                    - self.ruled_out.values().sum::<usize>()) as u64,
            ),
        ]);
        write!(f, "\n{census}")?;

        let refusals = self.refusals.iter().filter(|_| policy.is_combined);
        let reasons = refusals.filter_map(|Refusal { policy, example, reason, .. }| {
            Some(
                printable(&format!("`{policy}` says of {example}: {}", reason.as_ref()?))
                    .to_string(),
            )
        });
        let reasons: Vec<_> = reasons.collect();
        if !reasons.is_empty() {
            writeln!(f, "\n{}", reasons.join("\n"))?;
        }
        if !self.best.is_empty() {
            write!(f, "\n{}", self.scores())?;
            if !matches!(self.outcome, Outcome::Placed { .. }) && !policy.is_sorted {
                writeln!(
                    f,
                    "\nIt fits on {}, so no rule that Berth models holds it back.",
                    printable(&self.best[0].0)
                )?;
            }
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

impl Moment {
    /// The best nodes, with a column for each member's part in their scores.
    fn scores(&self) -> Table {
        let members =
            self.parts[0].iter().map(|part| match part.within == self.parts[0][0].within {
                true => part.policy.clone(),
                false => format!("{} in {}", part.policy, part.within),
            });
        let header: Vec<_> = ["node".into(), "score".into()]
            .into_iter()
            .chain(members)
            .chain([String::new()])
            .collect();
        let mut table = Table::new(header.clone(), header.len());
        let parts = self.parts.iter().flatten().map(|part| &part.keys);
        let all_keys = self.best.iter().map(|(_, keys)| keys).chain(parts).flatten();
        let digits = digits_to_tell_apart(&all_keys.copied().collect::<Vec<_>>());
        let text = |keys: &[f64]| {
            keys.iter().map(|key| significant(*key, digits)).collect::<Vec<_>>().join(", ")
        };
        for ((node, keys), parts) in self.best.iter().zip(&self.parts) {
            let is_chosen =
                matches!(&self.outcome, Outcome::Placed { node: chosen, .. } if chosen == node);
            let parts = parts.iter().map(|part| match part.adds {
                Some(adds) => format!("{} (adds {})", text(&part.keys), text(&[adds])),
                None => text(&part.keys),
            });
            let mark = if is_chosen { "chosen" } else { "" };
            table.row([node.clone(), text(keys)].into_iter().chain(parts).chain([mark.into()]));
        }
        table
    }
}
