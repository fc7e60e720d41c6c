//! Puts nodes and pods in the engine's terms.

use std::rc::{Rc, Weak};

use foldhash::HashMap;

use super::accounting::Resources;
use super::facts::{LabelMap, NodeFacts, PodFacts};
use crate::cluster::{
    Amounts, CPU, Catalog, Cluster, GPU, Labels, MAX_DEVICES, MAX_NAMED_RESOURCES, MEMORY, Names,
    NodeSpec, Request, Shape, Tags, Time, WHOLE_DEVICE,
};
use crate::config::Config;

pub struct Translator<'a> {
    pub config: &'a Config,
    next_id: u64,
    shapes: Pool<Shape>,
    tags: Pool<Tags>,
    /// How often a pod named a queue or a policy that it cannot have.
    pub unknown_annotations: u64,
    pub logs_unknown_annotations: bool,
}

pub fn labels(map: &LabelMap) -> Labels {
    map.iter().map(|(key, value)| (&**key, &**value)).collect()
}

impl<'a> Translator<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self {
            config,
            next_id: 0,
            shapes: Pool::default(),
            tags: Pool::default(),
            unknown_annotations: 0,
            logs_unknown_annotations: true,
        }
    }

    /// Only nodes add names to the catalog. Anyone may create a pod, and ids are never freed.
    pub fn node(&self, catalog: &mut Catalog, facts: &NodeFacts) -> NodeSpec {
        let settings = &self.config.kubernetes;
        for name in facts.allocatable.keys().filter(|name| **name != settings.gpu_resource) {
            if catalog.resources.len() <= GPU + MAX_NAMED_RESOURCES {
                catalog.resources.intern(&name.to_lowercase());
            }
        }
        let label = |key: Option<&String>| {
            key.and_then(|key| facts.labels.get(key)).map_or("", String::as_str)
        };
        NodeSpec {
            name: facts.name.as_str().into(),
            capacity: self.amounts(&catalog.resources, &facts.allocatable),
            model: catalog.models.intern(label(Some(&settings.gpu_model_label))),
            partition: catalog.partitions.intern(label(settings.partition_label.as_ref())),
            labels: labels(&facts.labels),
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

    pub fn request(&mut self, cluster: &Cluster, facts: &PodFacts, now: Time) -> Request {
        let (config, catalog) = (self.config, &cluster.catalog);
        let selected = |key: Option<&String>, names: &Names| names.find(facts.selector.get(key?)?);
        let shape = Shape {
            demand: self.amounts(&catalog.resources, &facts.requests),
            models: selected(Some(&config.kubernetes.gpu_model_label), &catalog.models)
                .into_iter()
                .collect(),
            selector: labels(&facts.selector),
            partition: selected(config.kubernetes.partition_label.as_ref(), &catalog.partitions)
                .unwrap_or(0),
        };
        let route = config.routing.for_pod(
            &facts.namespace,
            facts.queue.as_deref(),
            facts.policy.as_deref(),
        );
        if self.logs_unknown_annotations && facts.node.is_none() && route.is_overruled {
            self.unknown_annotations += 1;
            tracing::warn!(
                "pod {} names a queue or policy that is unknown or not `selectable`; the name is ignored",
                facts.full_name()
            );
        }
        let tags = Tags {
            labels: labels(&facts.labels),
            queue: route.queue.unwrap_or_default().into(),
            namespace: facts.namespace.as_str().into(),
            owner: facts.owner.as_str().into(),
            policy: route.own_policy.or_else(|| config.routing.policy_of(route.queue?)),
            names_policy: route.own_policy.is_some(),
        };
        self.next_id += 1;
        let (shape, tags) = (self.shapes.share(shape), self.tags.share(tags));
        Request {
            id: self.next_id,
            name: facts.full_name().into(),
            shape,
            tags,
            priority: facts.priority,
            arrival: now,
            duration: None,
            pinned_to: None,
        }
    }
}

/// Lets replicas share one copy of a value, and keeps none alive itself.
#[derive(Default)]
struct Pool<T> {
    by_hash: HashMap<u64, Weak<T>>,
}

impl<T: std::hash::Hash + Eq> Pool<T> {
    fn share(&mut self, value: T) -> Rc<T> {
        if self.by_hash.len() == self.by_hash.capacity() {
            self.by_hash.retain(|_, kept| kept.strong_count() > 0);
            // So that the next sweep is as far away as this one was long.
            self.by_hash.reserve(self.by_hash.len());
        }
        let kept = self
            .by_hash
            .entry(std::hash::BuildHasher::hash_one(self.by_hash.hasher(), &value))
            .or_default();
        kept.upgrade().filter(|kept| **kept == value).unwrap_or_else(|| {
            let shared = Rc::new(value);
            *kept = Rc::downgrade(&shared);
            shared
        })
    }
}
