//! What `berth explain` prints.

use std::fmt::{self, Display};

use super::Table;
use super::format::{count, counted, digits_to_tell_apart, significant};
use crate::cluster::Time;
use crate::engine::{Moment, Outcome, Refusal, Wait, WaitCause};
use crate::problem::printable;
use crate::replay::Explanation;
use crate::units::seconds_text;

/// So many nodes are named beside each rule. The JSON has them all.
const NAMED_NODES: usize = 3;
/// So many causes of a wait are shown from its start, and as many from its end.
const SHOWN_WAITS: usize = 8;

impl Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} asks for {}", printable(&self.request), printable(&self.asks_for))?;
        self.gang
            .iter()
            .try_for_each(|gang| writeln!(f, "It is a member of {}.", printable(gang)))?;
        if self.is_as_recorded {
            writeln!(
                f,
                "This is as recorded: all work is where it really ran, and a policy only scores. --policy NAME has one place it."
            )?;
        }
        if !self.waits.is_empty() {
            writeln!(f, "\nWhy its job waited:")?;
        }
        let hidden = SHOWN_WAITS..self.waits.len().saturating_sub(SHOWN_WAITS);
        for (position, wait) in self.waits.iter().enumerate() {
            match position {
                _ if !hidden.contains(&position) => {
                    writeln!(f, "  {}", printable(&wait.to_string()))?
                }
                SHOWN_WAITS => {
                    writeln!(f, "  ... {} more, which --json has", count(hidden.len() as u64))?
                }
                _ => {}
            }
        }
        self.moments.iter().try_for_each(|moment| write!(f, "\n{moment}"))
    }
}

fn instant(micros: Time) -> String {
    let mut text = String::new();
    seconds_text(micros, &mut text);
    text + " s"
}

impl Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let when = |start: &Option<Time>| {
            start.map_or("until work of unknown length ends".into(), |start| {
                format!("for a start at {}", instant(start))
            })
        };
        write!(f, "At {}: ", instant(self.time_micros))?;
        match &self.cause {
            WaitCause::Held { policy, reason } if reason.is_empty() => {
                write!(f, "held by `{policy}`")
            }
            WaitCause::Held { policy, reason } => write!(f, "held by `{policy}`: {reason}"),
            WaitCause::Reserved { start_micros, nodes } => {
                write!(f, "it has reserved {} {}", some_names(nodes), when(start_micros))
            }
            WaitCause::Behind { job, start_micros, fits, is_strict } => {
                let why = match (fits, is_strict) {
                    (false, _) => "there is no room for it either",
                    (true, true) => "it fits, but the order is strict",
                    (true, false) => "it fits, but would delay a reservation",
                };
                write!(f, "behind `{job}`, which has reserved {}; {why}", when(start_micros))
            }
            WaitCause::NoRoom => {
                write!(f, "there is no room for all of it, and nothing is reserved")
            }
            WaitCause::NeverFits { within } => {
                let within = within.as_ref().map(|key| format!(" within one `{key}`"));
                let within = within.unwrap_or_default();
                write!(
                    f,
                    "it would not fit{within} even after all work that can end, so it reserves nothing"
                )
            }
            WaitCause::NeverOffered { reason } => f.write_str(reason),
            WaitCause::Refused => {
                write!(f, "its policy or a filter refused the nodes that have room")
            }
            WaitCause::Preempted { by } => write!(f, "preempted by `{by}`"),
            WaitCause::Evicted { node } => write!(f, "evicted, since {node} left service"),
        }
    }
}

fn some_names(nodes: &[String]) -> String {
    nodes[..nodes.len().min(NAMED_NODES)].join(", ")
        + if nodes.len() > NAMED_NODES { ", ..." } else { "" }
}

impl Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |text: String| writeln!(f, "{}", printable(&text));
        let time = instant(self.time_micros);
        let outcome = match &self.outcome {
            Outcome::Placed { node, devices } if devices.is_empty() => format!("placed on {node}"),
            Outcome::Placed { node, devices } => {
                format!("placed on {node}, GPU devices {devices:?}")
            }
            Outcome::Waits => "got no node, and waits".into(),
            Outcome::Unplaced => "unplaced".into(),
        };
        line(format!("At {time}, iteration {}: {outcome}", self.iteration))?;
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
            census.row([cause, &count(nodes.len() as u64), &some_names(nodes)]);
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
            if !matches!(self.outcome, Outcome::Placed { .. })
                && !policy.is_sorted
                && !self.has_job_queue
            {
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
