//! The one translation of Kubernetes's objects into the engine's terms. The live drivers, a
//! recording and an import all use it.

mod accounting;
pub mod facts;
pub mod gangs;
pub mod objects;
mod pool;
mod references;
mod rules;
pub mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub use references::{Reference, References};

use crate::cluster::rules::{
    DRA_LABEL, NAMESPACE_NAME, NodeRules, Operator, PodRules, Requirement, Selector,
};
use crate::cluster::{
    Amounts, CPU, Catalog, GPU, Labels, MAX_DEVICES, MAX_NAMED_RESOURCES, MEMORY, Mobility, NEVER,
    Names, NodeSpec, Request, Shape, Tags, Time, WHOLE_DEVICE,
};
use crate::config::{Config, LiveMode, Route};
use accounting::Resources;
use facts::{Change, NodeFacts, PodFacts};
use gangs::GangFacts;
use objects::LabelMap;
use pool::Pool;

/// The most terms that the node affinities of a pod's volumes may multiply out to.
const MAX_VOLUME_TERMS: usize = 64;
pub const INLINE_DISK: &str = "a disk that it names without a claim";

pub struct Translator {
    pub config: Rc<Config>,
    pub references: References,
    /// By name, to translate one again when its devices change.
    nodes: BTreeMap<String, NodeFacts>,
    next_id: u64,
    shapes: Pool<Rc<Shape>>,
    tags: Pool<Rc<Tags>>,
    node_rules: Pool<Rc<NodeRules>>,
}

pub struct Translated {
    pub request: Request,
    /// What Berth cannot model of it, and so why it must not move it.
    pub not_modelled: Option<&'static str>,
    /// The same, where not even a scheduler that sees the live cluster can place it.
    pub obstacle: Option<&'static str>,
}

fn labels<'a>(map: &'a LabelMap, more: Option<(&'a str, &'a str)>) -> Labels {
    map.iter().map(|(key, value)| (&**key, &**value)).chain(more).collect()
}

/// The terms that a node meets if it meets one of `these` and one of `those`. No term means any node.
pub fn both(these: &[Selector], those: &[Selector]) -> Vec<Selector> {
    match (these, those) {
        ([], terms) | (terms, []) => terms.to_vec(),
        _ if these == those => these.to_vec(),
        _ => these
            .iter()
            .flat_map(|this| those.iter().map(|that| Selector([&this.0[..], &that.0].concat())))
            .collect(),
    }
}

impl Translator {
    pub fn new(config: Rc<Config>) -> Self {
        let (references, nodes, shapes, tags, node_rules) = Default::default();
        Self { config, references, nodes, next_id: 0, shapes, tags, node_rules }
    }

    /// Takes in objects of another kind. Returns the nodes that must be translated again.
    pub fn take_in(&mut self, kind: &str, change: &Change<Reference>) -> Vec<NodeFacts> {
        let drivers = self.references.limited_drivers.len();
        let changed = self.references.apply(kind, change);
        match self.references.limited_drivers.len() == drivers {
            true => changed.iter().filter_map(|node| self.nodes.get(node).cloned()).collect(),
            false => self.nodes.values().cloned().collect(),
        }
    }

    /// One that no request or gang has had.
    pub fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }

    pub fn forget_node(&mut self, name: &str) {
        self.nodes.remove(name);
    }

    /// Only nodes add names to the catalog. Anyone may create a pod, and ids are never freed.
    pub fn node(&mut self, catalog: &mut Catalog, facts: &NodeFacts) -> NodeSpec {
        self.nodes.insert(facts.name.clone(), facts.clone());
        let settings = &self.config.kubernetes;
        let mut allocatable = Resources::clone(&facts.allocatable);
        allocatable.extend(self.references.attach_limits(&facts.name));
        for name in allocatable.keys().filter(|name| **name != settings.gpu_resource) {
            if catalog.resources.len() <= GPU + MAX_NAMED_RESOURCES {
                catalog.resources.intern(&name.to_lowercase());
            }
        }
        let label = |key: &String| facts.labels.get(key).map(String::as_str);
        let (mut capacity, (claimable, claimable_model)) =
            (self.amounts(&catalog.resources, &allocatable), self.references.gpus_of(&facts.name));
        let dra_label = (claimable > 0)
            .then_some((DRA_LABEL, if capacity.of(GPU) > 0 { "too" } else { "only" }));
        capacity.add(GPU, (claimable.min(MAX_DEVICES) * WHOLE_DEVICE - capacity.of(GPU)).max(0));
        NodeSpec {
            name: facts.name.as_str().into(),
            capacity,
            model: catalog.models.intern(
                settings
                    .gpu_model_labels
                    .iter()
                    .find_map(label)
                    .or(claimable_model)
                    .unwrap_or_default(),
            ),
            partition: catalog
                .partitions
                .intern(settings.partition_label.as_ref().and_then(label).unwrap_or_default()),
            labels: labels(&facts.labels, dra_label),
            taints: facts.taints.clone(),
            annotations: settings
                .node_annotations
                .iter()
                .filter_map(|key| Some((&**key, &**facts.annotations.get(key)?)))
                .collect(),
        }
    }

    fn amounts(&self, known: &Names, resources: &Resources) -> Amounts {
        let mut amounts = Amounts::default();
        for (name, &amount) in resources {
            match &**name {
                "cpu" => amounts.add(CPU, amount),
                "memory" => amounts.add(MEMORY, amount),
                _ if *name == self.config.kubernetes.gpu_resource => {
                    amounts.add(GPU, amount.min(MAX_DEVICES) * WHOLE_DEVICE)
                }
                _ => known
                    .find(&name.to_lowercase())
                    .into_iter()
                    .filter(|id| *id as usize > GPU)
                    .for_each(|id| amounts.add(id as usize, amount)),
            }
        }
        amounts
    }

    pub fn route(&self, pod: &PodFacts) -> Route<'_> {
        self.config.routing.for_pod(&pod.namespace, pod.queue.as_deref(), pod.policy.as_deref())
    }

    /// The gang that a pod declares, under a name that is unique in the cluster. One pod is none.
    pub fn gang(&self, pod: &PodFacts) -> Option<GangFacts> {
        let gang = pod.gang.as_ref().filter(|_| !pod.is_daemon())?;
        let size = gang.size.or_else(|| self.references.size_of_group(&pod.namespace, &gang.name));
        let gang = GangFacts {
            name: format!("{}/{}", pod.namespace, gang.name),
            size,
            within: gang.within.clone(),
        };
        Some(gang).filter(|gang| gang.size != Some(1) || !gang.within.is_empty())
    }

    pub fn request(&mut self, catalog: &Catalog, facts: &PodFacts, now: Time) -> Translated {
        let ((shape, obstacle, beyond_a_replay), (tags, unseen)) =
            (self.shape(catalog, facts), self.tags(facts));
        let is_mortal = self.config.kubernetes.mode == LiveMode::Scheduler && !facts.is_daemon();
        let request = Request {
            id: self.new_id(),
            name: facts.full_name().into(),
            estimate: facts.time_limit.unwrap_or(if tags.is_service() { NEVER } else { 0 }),
            shape: self.shapes.share(shape),
            tags: self.tags.share(tags),
            priority: facts.priority,
            never_preempts: facts.never_preempts,
            mobility: if is_mortal { Mobility::EndsOnEviction } else { Mobility::Fixed },
            arrival: now,
            ..Request::default()
        };
        let obstacle = obstacle.or(unseen);
        Translated { request, obstacle, not_modelled: obstacle.or(beyond_a_replay) }
    }

    /// With what keeps any scheduler from placing it, and what keeps only a replay from that.
    fn shape(
        &mut self,
        catalog: &Catalog,
        facts: &PodFacts,
    ) -> (Shape, Option<&'static str>, Option<&'static str>) {
        let (settings, mut rules) = (&self.config.kubernetes, facts.node_rules.clone());
        let mut demand = self.amounts(&catalog.resources, &facts.requests);
        let (mut not_modelled, mut beyond_a_replay) =
            (facts.has_inline_disk.then_some(INLINE_DISK), None);
        for claim in BTreeSet::from_iter(&facts.volume_claims) {
            match self.references.claim(&facts.namespace, claim) {
                Ok(claim) => {
                    beyond_a_replay =
                        beyond_a_replay.or(claim.beyond_a_replay(facts.node.is_none()));
                    let attachments =
                        catalog.resources.find(&volumes::attachment_resource(claim.driver));
                    attachments.into_iter().for_each(|resource| demand.add(resource as usize, 1));
                    match both(&rules.volume_affinity, &claim.terms) {
                        terms if terms.len() <= MAX_VOLUME_TERMS => rules.volume_affinity = terms,
                        _ => not_modelled = Some("volumes with too many node affinity terms"),
                    }
                }
                Err(why) => not_modelled = Some(why),
            }
        }

        let mut needs = |operator| {
            rules.affinity = both(
                &rules.affinity,
                &[Selector(vec![Requirement { key: DRA_LABEL.into(), operator }])],
            )
        };
        if demand.of(GPU) > 0 && self.references.has_slices() {
            needs(Operator::NotIn(vec!["only".into()]));
        }
        let claims =
            facts.device_claims.iter().map(|claim| self.references.claimed_gpus(facts, claim));
        let claimed = claims.map(|(gpus, why)| {
            not_modelled = not_modelled.or(why);
            gpus
        });
        if let claimed @ 1.. = claimed.sum::<i64>().min(MAX_DEVICES) {
            demand.add(GPU, claimed * WHOLE_DEVICE);
            needs(Operator::Exists);
        }

        let is_unknown = |name: &&String| {
            **name != settings.gpu_resource
                && catalog.resources.find(&name.to_lowercase()).is_none()
        };
        let lacking =
            facts.requests.keys().find(is_unknown).map(|name| format!("no node has {name}"));
        rules.obstacle =
            if facts.is_gated { Some("it has a scheduling gate".into()) } else { lacking };
        let selected = |key: &String, names: &Names| names.find(facts.selector.get(key)?);
        let shape = Shape {
            demand,
            models: settings
                .gpu_model_labels
                .iter()
                .find_map(|key| selected(key, &catalog.models))
                .into_iter()
                .collect(),
            selector: labels(&facts.selector, None),
            partition: settings
                .partition_label
                .as_ref()
                .and_then(|key| selected(key, &catalog.partitions))
                .unwrap_or(0),
            rules: Some(self.node_rules.share(rules)),
        };
        (shape, not_modelled, beyond_a_replay)
    }

    fn tags(&self, facts: &PodFacts) -> (Tags, Option<&'static str>) {
        let (route, namespace) = (self.route(facts), self.references.labels_of(&facts.namespace));
        let rules = PodRules {
            service: self.references.service_selector(facts),
            namespace_labels: namespace
                .into_iter()
                .flatten()
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            ..facts.pod_rules.clone()
        };
        let selectors = rules
            .affinity
            .iter()
            .chain(&rules.anti_affinity)
            .flat_map(|term| &term.rule.namespaces);
        let reads_namespaces = selectors
            .flat_map(|selector| &selector.0)
            .any(|requirement| requirement.key != NAMESPACE_NAME);
        let tags = Tags {
            labels: labels(&facts.labels, None),
            queue: route.queue.unwrap_or_default().into(),
            namespace: facts.namespace.as_str().into(),
            owner: facts.owner.as_str().into(),
            user: Default::default(),
            policy: route.own_policy.or_else(|| self.config.routing.policy_of(route.queue?)),
            names_policy: route.own_policy.is_some(),
            rules: (rules != PodRules::default()).then(|| Rc::new(rules)),
        };
        (
            tags,
            (reads_namespaces && namespace.is_none())
                .then_some("a selector of namespaces that Berth has not seen"),
        )
    }
}
