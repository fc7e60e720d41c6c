//! How a policy is made of others: `rank`, `blend`, `filters`, `fallback` and `required`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::policies::find;
use super::section::Section;
use crate::cluster::PolicyId;
use crate::problem::Problem;

/// The most members that a policy may have, where one counts as often as it is named.
const MAX_EXPANDED_MEMBERS: usize = 1000;
const MAX_WEIGHT: f64 = 1e9;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Composition {
    pub scoring: Scoring,
    /// Policies whose refusals count and whose scores do not.
    pub filters: Vec<PolicyId>,
    pub fallback: Option<PolicyId>,
    /// Without it, a filter is required and any other member is not.
    pub required: Option<bool>,
}

/// Where a policy's scores come from.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Scoring {
    #[default]
    Plugin,
    /// The first decides, and each next one breaks its ties.
    Rank(Vec<PolicyId>),
    /// A weighted sum.
    Blend(Vec<(PolicyId, f64)>),
}

impl Scoring {
    /// The key that states it.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Plugin => "plugin",
            Self::Rank(_) => "rank",
            Self::Blend(_) => "blend",
        }
    }

    pub fn members(&self) -> Vec<PolicyId> {
        match self {
            Self::Plugin => Vec::new(),
            Self::Rank(members) => members.clone(),
            Self::Blend(members) => members.iter().map(|(member, _)| *member).collect(),
        }
    }
}

impl Composition {
    /// Every policy that it names.
    fn references(&self) -> impl Iterator<Item = PolicyId> + use<> {
        self.scoring.members().into_iter().chain(self.filters.clone()).chain(self.fallback)
    }
}

/// By policy: whether it is among `roots`, or one of them needs it, directly or through others.
pub fn reachable<'a>(
    compositions: impl IntoIterator<Item = &'a Composition>,
    roots: impl IntoIterator<Item = PolicyId>,
) -> Vec<bool> {
    let compositions: Vec<_> = compositions.into_iter().collect();
    let (mut is_reached, mut pending) = (vec![false; compositions.len()], Vec::from_iter(roots));
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut is_reached[id], true) {
            pending.extend(compositions[id].references());
        }
    }
    is_reached
}

/// What a name in a composition can stand for.
pub(super) struct Names<'a> {
    pub policies: &'a [String],
    /// By policy.
    pub shadows: &'a [bool],
    pub interceptors: &'a [String],
}

/// Each table's composition, and the top-level `filters`. A name that would close a cycle is
/// reported and left out, so the result has none.
pub(super) fn read(
    root: &mut Section,
    tables: &mut [Section],
    names: &Names,
) -> (Vec<Composition>, Vec<PolicyId>) {
    let mut reader = Reader { names, compositions: vec![Composition::default(); tables.len()] };
    for (id, table) in tables.iter_mut().enumerate() {
        reader.compositions[id] = Composition {
            scoring: reader.scoring(id, table),
            filters: reader.list(Some(id), table, "filters").unwrap_or_default(),
            fallback: table.checked("fallback", |name: String| reader.fallback(id, &name)),
            required: table.get("required"),
        };
    }
    let filters = reader.list(None, root, "filters").unwrap_or_default();
    let mut sizes = vec![None; tables.len()];
    if let Some(id) =
        (0..tables.len()).find(|id| reader.size(*id, &mut sizes) > MAX_EXPANDED_MEMBERS)
    {
        tables[id].refuse_table(Problem::new(format!(
            "with the members of its members, `{}` has over {MAX_EXPANDED_MEMBERS}",
            names.policies[id]
        )));
        reader.compositions.fill(Composition::default());
    }
    (reader.compositions, filters)
}

struct Reader<'a> {
    names: &'a Names<'a>,
    /// Those of the tables that have yet to be read are empty.
    compositions: Vec<Composition>,
}

impl Reader<'_> {
    fn scoring(&self, id: PolicyId, table: &mut Section) -> Scoring {
        let stated: Vec<_> =
            ["plugin", "rank", "blend"].into_iter().filter(|key| table.states(key)).collect();
        if let [first, second, ..] = stated[..] {
            let problem = Problem::new(format!("cannot stand beside `{first}`"));
            table.refuse(second, problem.help("a policy has one of `plugin`, `rank` and `blend`"));
        }
        let (rank, blend) = (self.list(Some(id), table, "rank"), self.blend(id, table));
        match stated.first() {
            Some(&"rank") => Scoring::Rank(rank.unwrap_or_default()),
            Some(&"blend") => Scoring::Blend(blend),
            _ => Scoring::Plugin,
        }
    }

    /// A list of members of the policy `owner`, or else of the top level.
    fn list(
        &self,
        owner: Option<PolicyId>,
        table: &mut Section,
        key: &str,
    ) -> Option<Vec<PolicyId>> {
        let names = table.checked(key, |names: Vec<String>| match (key, &names[..]) {
            ("rank", []) => Err(Problem::new("must name at least one policy")),
            _ => Ok(names),
        })?;
        let members = names.iter().enumerate().filter_map(|(index, name)| {
            self.member(owner, name).map_err(|problem| table.refuse_entry(key, index, problem)).ok()
        });
        Some(members.collect())
    }

    fn blend(&self, id: PolicyId, table: &mut Section) -> Vec<(PolicyId, f64)> {
        let weights =
            table.checked("blend", |weights: Map<String, Value>| match weights.is_empty() {
                true => Err(Problem::new("must give at least one policy a weight")),
                false => Ok(weights),
            });
        let members = weights.iter().flatten().filter_map(|(name, weight)| {
            let weight = weight.as_f64().filter(|weight| *weight > 0.0 && *weight <= MAX_WEIGHT);
            let weight = weight.ok_or_else(|| {
                Problem::new(format!(
                    "the weight of `{name}` must be a number above 0 and at most 1e9"
                ))
                .help("for a policy whose scores should not count, use `filters`")
            });
            let member = self.member(Some(id), name).and_then(|member| Ok((member, weight?)));
            member.map_err(|problem| table.refuse_entry("blend", name, problem)).ok()
        });
        members.collect()
    }

    fn member(&self, owner: Option<PolicyId>, name: &str) -> Result<PolicyId, Problem> {
        let member = self.find(name, owner.is_some_and(|owner| self.names.shadows[owner]))?;
        match owner.filter(|owner| self.needs(member, *owner)) {
            Some(owner) if owner == member => {
                Err(Problem::new("it names itself, which is a cycle"))
            }
            Some(owner) => Err(Problem::new(format!(
                "`{name}` in turn needs `{}`, so they form a cycle",
                self.names.policies[owner]
            ))),
            None => Ok(member),
        }
    }

    fn fallback(&self, owner: PolicyId, name: &str) -> Result<PolicyId, Problem> {
        let fallback = self.find(name, false)?;
        match self.needs(fallback, owner) {
            true => Err(Problem::new("the fallbacks form a circle")
                .help("a cycle can also run through `rank`, `blend` or `filters`")),
            false => Ok(fallback),
        }
    }

    fn find(&self, name: &str, may_be_shadow: bool) -> Result<PolicyId, Problem> {
        if self.names.interceptors.iter().any(|interceptor| interceptor == name) {
            return Err(Problem::new(format!("`{name}` is an interceptor, not a policy"))
                .help("an interceptor only observes, so it can neither refuse nor score"));
        }
        let id = find(self.names.policies.iter().map(String::as_str), name)?;
        match self.names.shadows[id] && !may_be_shadow {
            true => Err(Problem::new(format!("policy `{name}` is a shadow, and decides nothing"))),
            false => Ok(id),
        }
    }

    fn needs(&self, policy: PolicyId, other: PolicyId) -> bool {
        reachable(&self.compositions, [policy])[other]
    }

    /// How many policies it has when every name is expanded. `known` holds those worked out so far.
    fn size(&self, id: PolicyId, known: &mut [Option<usize>]) -> usize {
        if let Some(size) = known[id] {
            return size;
        }
        let references = self.compositions[id].references();
        let size = references.fold(1, |size, other| self.size(other, known).saturating_add(size));
        *known[id].insert(size)
    }
}
