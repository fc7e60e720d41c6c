//! What `size` prints.

use std::fmt::{self, Display};

use super::format::{count, counted, figure, percent, seconds};
use super::{Table, caveats, wrapped};
use crate::replay::Sizing;

/// So many pools and nodes are named. The JSON has them all.
const SHOWN: usize = 30;

fn first_of(names: &[String]) -> String {
    let more = if names.len() > SHOWN { ", and more that `--json` lists" } else { "" };
    names[..SHOWN.min(names.len())].join(", ") + more
}

pub fn assumptions(sizing: &Sizing, is_limit_given: bool) -> Vec<String> {
    let how = match sizing.max_wait_seconds {
        Some(limit) if is_limit_given => format!("No job may wait longer than {}.", seconds(limit)),
        Some(limit) => format!("No job may wait longer than the longest does on the whole cluster, {}, and the mean wait may grow by a tenth. `--max-wait` sets another limit.", seconds(limit)),
        None => "Every request that can move is placed anew, with all its rules. Draining nodes one by one can pack less tightly, must keep to disruption budgets, and loses what pods have on a node's own disk.".into(),
    };
    let nodes = |number: usize| counted(number as u64, "node");
    let others = [
        (!sizing.with_bare_pods.is_empty()).then(|| {
            format!("Pods with no controller are moved by hand, since a drain would end them for good. They run on {}.", first_of(&sizing.with_bare_pods))
        }),
        Some("Requests count for what they ask, not for what they use. Nothing is kept spare for a failure, a rollout or growth.".into()),
        (sizing.kept > 0).then(|| format!("The control plane, nodes to which work is tied and the last of each zone stay: {}.", nodes(sizing.kept))),
        (sizing.unplaced > 0 && sizing.holds).then(|| {
            format!("What was pending and finds no node, or fits on none that is listed, is left out: {}.", counted(sizing.unplaced as u64, "request"))
        }),
        sizing.cost_a_month.map(|_| "A month has 730 hours, at the config's prices.".into()),
        (sizing.nodes_without_price > 0).then(|| format!("The money leaves out {} without a price. The search took their price to be the usual one for their size, so other nodes may be the better ones to keep.", nodes(sizing.nodes_without_price))),
    ];
    [how].into_iter().chain(others.into_iter().flatten()).chain(caveats(&sizing.coverage)).collect()
}

impl Sizing {
    fn answer(&self) -> String {
        let [nodes, needed, bound] =
            [self.nodes, self.needed, self.lower_bound].map(|it| count(it as u64));
        let way = format!("`{}`{}", self.policy, self.order.remark());
        let wait = seconds(self.longest_wait_seconds);
        if !self.holds {
            let is_late = Some(self.longest_wait_seconds) > self.max_wait_seconds;
            let lack = match &self.longest_waiter {
                _ if !self.missed.is_empty() => format!(
                    "no node is found for {}: {}",
                    counted(self.missed.len() as u64, "request"),
                    first_of(&self.missed)
                ),
                Some(name) if is_late => format!("{name} waits {wait}"),
                _ => "there are more evictions than under the default policy".into(),
            };
            return format!(
                "Even all {nodes} nodes do not hold the workload: under {way}, {lack}. `berth explain` says why. If that is for lack of room, `cluster.add` tries more nodes."
            );
        }
        let mut answer = match self.removable.len() {
            0 => format!("The workload needs all {nodes} nodes, under {way}."),
            spare => format!(
                "The workload needs {needed} of the {nodes} nodes, under {way}, so {} can go.",
                count(spare as u64)
            ),
        };
        if let Some((saving, cost)) =
            self.saving_a_month.zip(self.cost_a_month).filter(|(saving, _)| *saving > 0.0)
        {
            answer += &format!(
                " That saves {} a month, or {} of {}.",
                figure(saving),
                percent(saving / cost),
                figure(cost)
            );
        }
        answer += &format!(
            " A replay on those nodes has checked it, and no policy could do with fewer than {bound}."
        );
        if self.max_wait_seconds.is_some() {
            let [mean, before] =
                [self.mean_wait_seconds, self.mean_wait_before_seconds].map(seconds);
            answer += &format!(
                " The longest wait is then {wait}, and the mean {mean}, against {before} on all nodes."
            );
        }
        answer
    }
}

impl Display for Sizing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", wrapped(&self.answer()))?;
        let money = self.cost_a_month.map(|_| "saving a month");
        let mut table =
            Table::new(["pool", "nodes", "needed", "can go"].into_iter().chain(money), 1);
        for pool in &self.pools {
            let counts =
                [pool.nodes, pool.needed, pool.nodes - pool.needed].map(|it| count(it as u64));
            let saving = money.map(|_| pool.saving_a_month.map_or("-".into(), figure));
            table.row([pool.name.clone()].into_iter().chain(counts).chain(saving));
        }
        writeln!(f, "{}", table.first_rows(SHOWN))?;
        if !self.removable.is_empty() {
            writeln!(f, "{}\n", wrapped(&format!("These can go: {}.", first_of(&self.removable))))?;
        }
        self.assumptions.iter().try_for_each(|assumption| writeln!(f, "{}", wrapped(assumption)))
    }
}
