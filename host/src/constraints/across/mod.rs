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

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{LASTING, Violation};
use crate::cluster::rules::{PodRules, required};
use crate::cluster::{Cluster, Job, NodeId, NodeSet, Placement};
use census::Census;
use grades::Grades;
use preferences::Preferences;
use topology::Topologies;
pub use topology::Topology;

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
    /// Whether work with a required anti-affinity has ever been placed.
    has_repellers: bool,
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
#[derive(Default)]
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
        let rules = placement.job.tags.rules.as_ref();
        self.has_repellers |=
            rules.is_some_and(|rules| required(&rules.anti_affinity).next().is_some());
        match &mut self.census {
            Some(census) => census.count(&placement.job, placement.node, placement.is_resident()),
            None if has_rules(&placement.job) => self.census = Some(Census::of(cluster)),
            None => {}
        }
    }

    /// Counts work as if it had come to a node, or left it. The caller must undo that.
    pub(super) fn pretend(&mut self, cluster: &Cluster, job: &Job, node: NodeId, has_come: bool) {
        self.census.get_or_insert_with(|| Census::of(cluster)).count(job, node, has_come);
    }

    pub fn has_repellers(&self) -> bool {
        self.has_repellers
    }

    /// Whether a rule about other requests can bar a node for the job.
    pub fn can_bar(&self, job: &Job) -> bool {
        self.has_repellers
            || job.tags.rules.as_ref().is_some_and(|rules| {
                let mut terms = required(&rules.affinity).chain(required(&rules.anti_affinity));
                terms.next().is_some()
                    || required(&rules.spread).next().is_some()
                    || !rules.host_ports.is_empty()
            })
    }

    /// The nodes that those rules bar.
    pub fn barred(&mut self, cluster: &Cluster, job: &Job) -> NodeSet {
        let narrowing =
            self.can_bar(job).then(|| self.work_out(cluster, job, true, SoftPreferences::Ignore));
        narrowing.flatten().map_or_default(|narrowing| narrowing.barred)
    }

    pub fn topology(&mut self, cluster: &Cluster, key: &str) -> Rc<Topology> {
        self.topologies.of(cluster, key)
    }

    /// Whether two jobs of one shape can differ in where they may go.
    pub fn is_in_use(&self) -> bool {
        self.census.is_some()
    }

    /// `None` if nothing narrows the job's nodes. Without `has_bars`, only its preferences do.
    #[inline]
    pub fn narrowing(&mut self, cluster: &Cluster, job: &Job, has_bars: bool) -> Option<Narrowing> {
        let may_narrow = self.census.is_some() || has_rules(job) || cluster.has_soft_taints();
        may_narrow.then(|| self.work_out(cluster, job, has_bars, self.preferences))?
    }

    fn work_out(
        &mut self,
        cluster: &Cluster,
        job: &Job,
        has_bars: bool,
        preferences: SoftPreferences,
    ) -> Option<Narrowing> {
        let (no_rules, Self { census, topologies, grades, .. }) = (PodRules::default(), self);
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
        let preferences = Preferences::of(context, preferences);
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
