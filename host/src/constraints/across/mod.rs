//! The rules that read other requests, and a request's preferences. Each gives sets of nodes, which
//! apply after the kept scores, since one placement can change them for many nodes.

mod affinity;
mod census;
mod grades;
mod levels;
mod ports;
mod preferences;
mod replicas;
mod spread;
mod topology;

use serde::{Deserialize, Serialize};

use super::{LASTING, Violation};
use crate::cluster::rules::{PodRules, required};
use crate::cluster::{Cluster, Job, NodeId, NodeSet, Placement};
use census::Census;
use grades::Grades;
use preferences::Preferences;
use topology::Topologies;

/// Which of a request's preferences count.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum SoftPreferences {
    /// Those that it states, and the built-in ones of a pod.
    #[default]
    Keep,
    Stated,
    Ignore,
}

impl SoftPreferences {
    pub const NAMES: [(&str, Self); 3] =
        [("keep", Self::Keep), ("stated", Self::Stated), ("ignore", Self::Ignore)];
}

#[derive(Default)]
pub struct AcrossNodes {
    preferences: SoftPreferences,
    /// Absent until a request with such rules comes, so that a workload without pays nothing.
    census: Option<Census>,
    topologies: Topologies,
    grades: Grades,
}

/// What the rules have to work with for one request.
struct Context<'a> {
    cluster: &'a Cluster,
    job: &'a Job,
    rules: &'a PodRules,
    census: &'a Census,
    topologies: &'a mut Topologies,
    grades: &'a mut Grades,
}

/// The nodes that one rule bars.
struct Bar {
    cause: &'static str,
    /// Completes "it ...". It is made only for an explanation.
    detail: Box<dyn Fn() -> String>,
    nodes: NodeSet,
}

/// What narrows the nodes for one request, beyond its shape.
pub struct Narrowing {
    bars: Vec<Bar>,
    pub barred: NodeSet,
    preferences: Preferences,
}

fn has_rules(job: &Job) -> bool {
    job.tags.rules.is_some() || job.shape.rules.is_some()
}

impl AcrossNodes {
    pub fn new(preferences: SoftPreferences) -> Self {
        Self { preferences, ..Self::default() }
    }

    /// Call it once the cluster shows that the placement has been made, or released.
    #[inline]
    pub fn note(&mut self, cluster: &Cluster, placement: &Placement) {
        match &mut self.census {
            Some(census) => census.count(placement, placement.is_resident()),
            None if has_rules(&placement.job) => self.census = Some(Census::of(cluster)),
            None => {}
        }
    }

    /// Whether two jobs of one shape can differ in where they may go.
    pub fn is_in_use(&self) -> bool {
        self.census.is_some()
    }

    /// `None` if nothing narrows the job's nodes. Without `has_bars`, only its preferences do.
    #[inline]
    pub fn narrowing(&mut self, cluster: &Cluster, job: &Job, has_bars: bool) -> Option<Narrowing> {
        let may_narrow = self.census.is_some() || has_rules(job) || cluster.has_soft_taints();
        may_narrow.then(|| self.work_out(cluster, job, has_bars))?
    }

    fn work_out(&mut self, cluster: &Cluster, job: &Job, has_bars: bool) -> Option<Narrowing> {
        let (no_rules, Self { census, topologies, grades, preferences }) =
            (PodRules::default(), self);
        let census = census.get_or_insert_with(|| Census::of(cluster));
        let rules = job.tags.rules.as_deref().unwrap_or(&no_rules);
        let context = &mut Context { cluster, job, rules, census, topologies, grades };
        let (mut bars, mut barred) = (Vec::new(), NodeSet::default());
        if has_bars {
            for add_bars in [ports::add_bars, spread::add_bars, affinity::add_bars] {
                add_bars(context, &mut bars);
            }
        }
        bars.iter().for_each(|bar| barred.add(&bar.nodes));
        let preferences = Preferences::of(context, *preferences);
        (!barred.is_empty() || !preferences.is_empty()).then_some(Narrowing {
            bars,
            barred,
            preferences,
        })
    }
}

impl Narrowing {
    /// Those of the nodes that no rule bars, and that suit the preferences best.
    pub fn best_of(&self, mut nodes: NodeSet) -> NodeSet {
        nodes.remove(&self.barred);
        self.preferences.best_of(nodes)
    }

    /// They sort after those of the rules about one node.
    pub fn violations(&self, node: NodeId) -> impl Iterator<Item = Violation> {
        let bars = self.bars.iter().enumerate().filter(move |(_, bar)| bar.nodes.contains(node));
        bars.map(|(position, bar)| Violation {
            cause: bar.cause.into(),
            detail: format!("it {}", (bar.detail)()),
            distance: LASTING / 2.0,
            order: (usize::MAX, position),
        })
    }
}

/// Whether it can lift a bar on `waiting` that `other` has been placed, or released.
pub fn may_unblock(waiting: &Job, other: &Placement) -> bool {
    let (has_left, other) = (!other.is_resident(), &*other.job);
    let repels = |owner: &Job, target: &Job| {
        let terms = owner.tags.rules.iter().flat_map(|rules| required(&rules.anti_affinity));
        terms.into_iter().any(|term| census::newcomer_selects(term, &owner.tags, &target.tags))
    };
    let is_counted = waiting.tags.rules.as_ref().is_some_and(|rules| {
        let has_ports = |rules: &PodRules| !rules.host_ports.is_empty();
        required(&rules.affinity)
            .any(|term| census::newcomer_selects(term, &waiting.tags, &other.tags))
            || required(&rules.spread)
                .any(|spread| spread.selector.matches(|key| other.tags.labels.get(key)))
            || (has_left && has_ports(rules) && other.tags.rules.as_deref().is_some_and(has_ports))
    });
    is_counted || (has_left && (repels(waiting, other) || repels(other, waiting)))
}
