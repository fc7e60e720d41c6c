//! What the disruption budgets have left. Their statuses show an eviction only after a while.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::Context;
use crate::cluster::{SECOND, Tags, Time};
use crate::engine::Budget;
use crate::kubernetes::translation::Reference;
use crate::kubernetes::translation::facts::Change;

/// An eviction that a budget's status has not come to show within this time never will be. The
/// disruption controller waits as long.
const LAG: Time = 120 * SECOND;

#[derive(Default)]
pub struct Budgets {
    /// By namespace, then by name.
    spendings: HashMap<String, HashMap<String, Spending>>,
    next_expiry: Option<Time>,
}

#[derive(Default)]
struct Spending {
    /// What its status last said.
    allowed: usize,
    /// When each eviction that its status does not show yet stops counting.
    unseen: Vec<Time>,
}

impl Budgets {
    pub fn is_due(&self, now: Time) -> bool {
        self.next_expiry.is_some_and(|time| time <= now)
    }

    /// For a victim with these tags.
    pub fn spend(&mut self, cx: &mut Context, tags: &Tags) {
        let until = cx.engine.now() + LAG;
        self.change(cx, tags, |unseen| unseen.push(until));
    }

    pub fn refund(&mut self, cx: &mut Context, tags: &Tags) {
        self.change(cx, tags, |unseen| _ = unseen.pop());
    }

    fn change(&mut self, cx: &mut Context, tags: &Tags, change: impl Fn(&mut Vec<Time>)) {
        for (name, selector, _) in cx.model.translator.references.budgets_of(&tags.namespace) {
            if selector.matches(|key| tags.labels.get(key)) {
                let spendings = self.spendings.entry(tags.namespace.to_string()).or_default();
                change(&mut spendings.entry(name.into()).or_default().unseen);
            }
        }
        self.show(cx, &tags.namespace);
    }

    /// Lets old spending lapse.
    pub fn pass_time(&mut self, cx: &mut Context) {
        if self.next_expiry.take_if(|time| *time <= cx.engine.now()).is_some() {
            let namespaces = Vec::from_iter(self.spendings.keys().cloned());
            namespaces.iter().for_each(|namespace| self.show(cx, namespace));
        }
    }

    pub fn follow(&mut self, cx: &mut Context, change: &Change<Reference>) {
        cx.engine.suspend_preemption(false);
        let namespaces: BTreeSet<_> = match change {
            Change::Listed(_, all) => {
                all.iter().map(|one| &one.scope).chain(self.spendings.keys()).cloned().collect()
            }
            Change::Applied(one) | Change::Deleted(one) => [one.scope.clone()].into(),
        };
        namespaces.iter().for_each(|namespace| self.show(cx, namespace));
    }

    /// Gives the engine the budgets of a namespace, less what has been spent of them.
    fn show(&mut self, cx: &mut Context, namespace: &str) {
        let (mut earlier, mut kept) =
            (self.spendings.remove(namespace).unwrap_or_default(), HashMap::default());
        let budgets = cx.model.translator.references.budgets_of(namespace).map(
            |(name, selector, allowed)| {
                let Spending { allowed: before, mut unseen } =
                    earlier.remove(name).unwrap_or_default();
                unseen.drain(..before.saturating_sub(allowed).min(unseen.len()));
                unseen.retain(|until| *until > cx.engine.now());
                self.next_expiry =
                    self.next_expiry.into_iter().chain(unseen.first().copied()).min();
                let budget = Budget {
                    selector: selector.clone(),
                    allowed: allowed.saturating_sub(unseen.len()),
                };
                kept.insert(name.to_owned(), Spending { allowed, unseen });
                budget
            },
        );
        let budgets = budgets.collect();
        cx.engine.set_budgets(namespace, budgets);
        self.spendings.extend((!kept.is_empty()).then(|| (namespace.to_owned(), kept)));
    }
}
