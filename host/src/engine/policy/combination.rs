//! Works out which members decide for a policy, given those that have failed.

use crate::cluster::PolicyId;
use crate::config::{Composition, Scoring};

/// How the scores of members make up a policy's. Each has the id of the policy that it stands for.
#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Member(PolicyId),
    Rank(PolicyId, Vec<Term>),
    Blend(PolicyId, Vec<(Term, f64)>),
}

impl Term {
    pub fn policy(&self) -> PolicyId {
        match self {
            Self::Member(id) | Self::Rank(id, _) | Self::Blend(id, _) => *id,
        }
    }

    /// Adds its members that are not listed yet, those with the most say first.
    fn list_members(&self, members: &mut Vec<PolicyId>) {
        match self {
            Self::Member(id) => members.extend((!members.contains(id)).then_some(*id)),
            Self::Rank(_, terms) => terms.iter().for_each(|term| term.list_members(members)),
            Self::Blend(_, terms) => {
                let mut heaviest_first: Vec<_> = terms.iter().collect();
                heaviest_first.sort_by(|(_, a), (_, b)| b.total_cmp(a));
                heaviest_first.iter().for_each(|(term, _)| term.list_members(members));
            }
        }
    }

    pub fn has_blend(&self) -> bool {
        match self {
            Self::Member(_) => false,
            Self::Rank(_, terms) => terms.iter().any(Self::has_blend),
            Self::Blend(..) => true,
        }
    }
}

/// A policy as it stands at present.
#[derive(Clone, Debug, PartialEq)]
pub struct Combination {
    /// The policy itself, or the fallback that stands in for it.
    pub decider: PolicyId,
    /// The members of `term`, those with the most say first.
    pub scorers: Vec<PolicyId>,
    /// The other members whose refusals count, the top-level ones first.
    pub filters: Vec<PolicyId>,
    /// An error names a required policy that has failed. No request is placed until it is back.
    pub term: Result<Term, PolicyId>,
}

impl Combination {
    pub fn members(&self) -> impl Iterator<Item = PolicyId> + '_ {
        self.filters.iter().chain(&self.scorers).copied()
    }
}

pub struct Resolver<'a> {
    pub compositions: &'a [Composition],
    pub top_level_filters: &'a [PolicyId],
    /// With one, a member that is not required can be left out, and a policy can do without all.
    pub last_resort: Option<PolicyId>,
    pub is_working: &'a dyn Fn(PolicyId) -> bool,
}

/// What resolving has gathered beside the term.
#[derive(Default)]
struct Gathered {
    filters: Vec<PolicyId>,
    missing: Option<PolicyId>,
}

impl Resolver<'_> {
    pub fn resolve(&self, policy: PolicyId) -> Combination {
        let mut gathered = Gathered::default();
        self.top_level_filters.iter().for_each(|filter| self.add_filter(*filter, &mut gathered));
        let term = self.term(policy, false, &mut gathered);
        let term = term.or_else(|| self.term(self.last_resort?, false, &mut gathered));
        let term = gathered.missing.map_or(term.ok_or(policy), Err);

        let (mut scorers, mut filters) = (Vec::new(), gathered.filters);
        term.iter().for_each(|term| term.list_members(&mut scorers));
        filters.retain(|filter| term.is_ok() && !scorers.contains(filter));
        Combination { decider: term.as_ref().map_or(policy, Term::policy), scorers, filters, term }
    }

    /// The policy itself while it works, and else the fallback that takes its place.
    pub fn stand_in(&self, policy: PolicyId) -> Option<PolicyId> {
        self.term(policy, false, &mut Gathered::default()).map(|term| term.policy())
    }

    /// What stands for a policy: its own members, or else its fallback. Its filters hold either way.
    /// `is_required` is what holds unless the policy says otherwise.
    fn term(&self, id: PolicyId, is_required: bool, gathered: &mut Gathered) -> Option<Term> {
        let composition = &self.compositions[id];
        let is_required = composition.required.unwrap_or(is_required);
        composition.filters.iter().for_each(|filter| self.add_filter(*filter, gathered));

        let members = composition.scoring.members();
        let terms: Vec<_> =
            members.iter().map(|id| self.term(*id, is_required, gathered)).collect();
        let is_whole = terms.iter().any(Option::is_some)
            && members
                .iter()
                .zip(&terms)
                .all(|(id, term)| term.is_some() || self.can_spare(*id, is_required));
        let own = match &composition.scoring {
            Scoring::Plugin => (self.is_working)(id).then_some(Term::Member(id)),
            _ if !is_whole => None,
            Scoring::Rank(_) => Some(Term::Rank(id, terms.into_iter().flatten().collect())),
            Scoring::Blend(weights) => {
                let weighted = terms.into_iter().zip(weights);
                let weighted = weighted.filter_map(|(term, (_, weight))| Some((term?, *weight)));
                Some(Term::Blend(id, weighted.collect()))
            }
        };
        let term = own.or_else(|| self.term(composition.fallback?, is_required, gathered));
        if term.is_none() && composition.required == Some(true) {
            gathered.missing.get_or_insert(id);
        }
        term
    }

    fn add_filter(&self, id: PolicyId, gathered: &mut Gathered) {
        match self.term(id, true, gathered) {
            Some(term) => term.list_members(&mut gathered.filters),
            None if self.can_spare(id, true) => {}
            None => _ = gathered.missing.get_or_insert(self.failed_within(id)),
        }
    }

    /// The instance to mend, for a policy that does not work.
    fn failed_within(&self, id: PolicyId) -> PolicyId {
        let mut members = self.compositions[id].scoring.members().into_iter();
        members
            .find(|member| self.stand_in(*member).is_none())
            .map_or(id, |member| self.failed_within(member))
    }

    fn can_spare(&self, id: PolicyId, is_required_by_default: bool) -> bool {
        self.last_resort.is_some()
            && !self.compositions[id].required.unwrap_or(is_required_by_default)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::config;

    const POLICIES: &str = "
        filters = ['quota']
        [policies]
        quota.plugin = 'x'
        soft = { plugin = 'x', required = false }
        guard = { plugin = 'x', fallback = 'spare-guard' }
        spare-guard.plugin = 'x'
        safe.plugin = 'x'
        pack = { plugin = 'x', filters = ['soft', 'guard'], fallback = 'safe' }
        cheap.plugin = 'x'
        vital = { plugin = 'x', required = true }
        thrifty.rank = ['cheap', 'pack']
        mixed = { blend = { cheap = 1, vital = 3 } }
        backed = { rank = ['cheap'], fallback = 'safe' }
        both = { rank = ['cheap', 'safe'] }
        strict = { plugin = 'x', filters = ['both'] }
        twice = { rank = ['cheap', 'thrifty'], filters = ['quota'] }";

    #[test]
    fn a_failed_member_is_replaced_left_out_or_waited_for() {
        let mut config = config(POLICIES);
        config.add_last_resort();
        let compositions: Vec<_> =
            config.policies.iter().map(|each| each.composition.clone()).collect();
        let name = |id: PolicyId| config.policies[id].name();
        for (policy, failed, live, in_a_replay) in [
            ("pack", "", "pack: pack / quota soft guard", None),
            ("pack", "pack", "safe: safe / quota soft guard", None),
            (
                "pack",
                "pack safe",
                "kube-default: kube-default / quota soft guard",
                Some("waits for pack"),
            ),
            ("pack", "guard", "pack: pack / quota soft spare-guard", None),
            ("pack", "guard spare-guard", "waits for guard", None),
            ("pack", "soft", "pack: pack / quota guard", Some("waits for soft")),
            ("cheap", "quota", "waits for quota", None),
            ("thrifty", "", "thrifty: cheap pack / quota soft guard", None),
            ("thrifty", "pack", "thrifty: cheap safe / quota soft guard", None),
            ("thrifty", "cheap", "thrifty: pack / quota soft guard", Some("waits for thrifty")),
            (
                "thrifty",
                "pack safe",
                "thrifty: cheap / quota soft guard",
                Some("waits for thrifty"),
            ),
            ("mixed", "", "mixed: vital cheap / quota", None),
            ("mixed", "vital", "waits for vital", None),
            ("vital", "vital", "waits for vital", None),
            ("backed", "cheap", "safe: safe / quota", None),
            ("strict", "", "strict: strict / quota cheap safe", None),
            ("strict", "safe", "waits for safe", None),
            ("twice", "", "twice: cheap pack / quota soft guard", None),
        ] {
            for (last_resort, expected) in
                [(config.last_resort, live), (None, in_a_replay.unwrap_or(live))]
            {
                let resolver = Resolver {
                    compositions: &compositions,
                    top_level_filters: &config.filters,
                    last_resort,
                    is_working: &|id| !failed.split(' ').any(|failed| failed == name(id)),
                };
                let found = resolver.resolve(config.policy_named(policy).unwrap());
                let [scorers, filters] = [&found.scorers, &found.filters]
                    .map(|ids| ids.iter().map(|id| name(*id)).collect::<Vec<_>>().join(" "));
                let found = match found.term {
                    Ok(_) => format!("{}: {scorers} / {filters}", name(found.decider)),
                    Err(missing) => format!("waits for {}", name(missing)),
                };
                assert_eq!(found, expected, "{policy} without `{failed}`, {last_resort:?}");
            }
        }
    }
}
