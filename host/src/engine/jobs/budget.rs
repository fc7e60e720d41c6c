//! Disruption budgets: how many of some running requests may be preempted.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use crate::cluster::rules::Selector;
use crate::cluster::{NodeId, Placement, Tags};

#[derive(Clone, PartialEq)]
pub struct Budget {
    pub selector: Selector,
    pub allowed: usize,
}

impl Budget {
    /// For a request of its namespace. Evicting what is on its way out disrupts nothing.
    pub fn covers(&self, tags: &Tags) -> bool {
        !tags.is_terminating() && self.selector.matches(|key| tags.labels.get(key))
    }
}

#[derive(Default)]
pub struct Budgets {
    pub by_namespace: HashMap<String, Vec<Budget>>,
    /// Then nothing may be preempted.
    pub are_unknown: bool,
    /// The ids of the requests that would not go if they were preempted.
    pub unevictable: HashSet<u64>,
}

/// How much of each budget has been taken: in all, or on one node.
#[derive(Default)]
pub struct Ledger<'a>(HashMap<(&'a str, usize, Option<NodeId>), usize>);

impl Budgets {
    /// Enters a victim, and tells whether its budgets allow that.
    pub fn take<'a>(
        &self,
        ledger: &mut Ledger<'a>,
        victim: &'a Placement,
        on: Option<NodeId>,
    ) -> bool {
        let tags = &victim.job.tags;
        let budgets = self.by_namespace.get(&*tags.namespace).into_iter().flatten().enumerate();
        budgets.filter(|(_, budget)| budget.covers(tags)).fold(
            true,
            |is_allowed, (index, budget)| {
                let taken = ledger.0.entry((&tags.namespace, index, on)).or_default();
                *taken += 1;
                is_allowed && *taken <= budget.allowed
            },
        )
    }

    pub fn first_unevictable<'a>(
        &self,
        mut victims: impl Iterator<Item = &'a Rc<Placement>>,
    ) -> Option<&'a Rc<Placement>> {
        victims.find(|victim| self.unevictable.contains(&victim.job.id))
    }

    /// The first of these victims that is one too many.
    pub fn first_beyond<'a>(
        &self,
        mut victims: impl Iterator<Item = &'a Rc<Placement>>,
    ) -> Option<&'a Rc<Placement>> {
        let mut ledger = (!self.by_namespace.is_empty()).then(Ledger::default)?;
        victims.find(|victim| !self.take(&mut ledger, victim, None))
    }
}
