//! Where each kind of resident is. An index by label finds the kinds that a selector can match, so no
//! rule looks at every resident.

use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::fast::{FixedState, RandomState};
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use crate::cluster::rules::{NAMESPACE_NAME, PodTerm, Selector};
use crate::cluster::{Cluster, Job, NodeId, Tags};

/// The address of the tags that the residents of a kind share.
type KindId = *const Tags;
/// The hash of a [`Trait`]. A collision only adds a kind that is then found not to match.
type Bucket = u64;

/// Something that residents can be looked up by.
#[derive(Hash)]
pub enum Trait<'a> {
    Label(&'a str, &'a str),
    Namespace(&'a str),
    Owner(&'a str),
    HostPort(u16),
    Any,
    /// It has a term that may select pods with this label, or any pod.
    SelectsLabel(&'a str, &'a str),
    SelectsAny,
}

impl Trait<'_> {
    fn bucket(&self) -> Bucket {
        FixedState::default().hash_one(self)
    }
}

/// Residents that no rule can tell apart.
pub struct Kind {
    pub tags: Rc<Tags>,
    /// How many are on each node that has any.
    pub nodes: IndexMap<NodeId, u32, RandomState>,
    buckets: Vec<Bucket>,
}

#[derive(Default)]
pub struct Census {
    kinds: HashMap<KindId, Kind>,
    index: HashMap<Bucket, HashSet<KindId>>,
    /// By node: its pods that request nothing.
    pub requestless: Vec<u32>,
}

/// Whether a term of `owner` selects `target`.
pub fn selects(term: &PodTerm, owner: &Tags, target: &Tags) -> bool {
    let of_namespace = |key: &str| match key {
        NAMESPACE_NAME => Some(&*target.namespace),
        _ => target
            .rules
            .as_ref()?
            .namespace_labels
            .iter()
            .find(|(known, _)| known == key)
            .map(|(_, value)| &**value),
    };
    let is_in_namespace = match &term.namespaces[..] {
        [] => owner.namespace == target.namespace,
        selectors => selectors.iter().any(|selector| selector.matches(of_namespace)),
    };
    is_in_namespace && term.selector.matches(|key| target.labels.get(key))
}

/// The same for a term of the request that is being placed. For those, kube-scheduler lets a selector
/// that matches a namespace without labels match every namespace.
pub fn newcomer_selects(term: &PodTerm, owner: &Tags, target: &Tags) -> bool {
    match term.namespaces.iter().any(|selector| selector.matches(|_| None)) {
        true => term.selector.matches(|key| target.labels.get(key)),
        false => selects(term, owner, target),
    }
}

impl Census {
    pub fn of(cluster: &Cluster) -> Self {
        let mut census = Self::default();
        let residents = cluster.ids().iter().flat_map(|node| cluster.residents(*node));
        residents.for_each(|resident| census.count(&resident.job, resident.node, true));
        census
    }

    pub fn count(&mut self, job: &Job, node: NodeId, is_added: bool) {
        let (node, step) = (&node, if is_added { 1 } else { -1 });
        if super::replicas::requests_nothing(&job.shape) {
            self.requestless.resize(self.requestless.len().max(*node as usize + 1), 0);
            self.requestless[*node as usize] =
                self.requestless[*node as usize].strict_add_signed(step);
        }
        let id = Rc::as_ptr(&job.tags);
        if !self.kinds.contains_key(&id) {
            self.add_kind(&job.tags);
        }
        let kind = self.kinds.get_mut(&id).expect("it was just added");
        let count = kind.nodes.entry(*node).or_default();
        *count = count.strict_add_signed(step);
        if *count == 0 && kind.nodes.swap_remove(node).is_some() && kind.nodes.is_empty() {
            for bucket in std::mem::take(&mut kind.buckets) {
                if self
                    .index
                    .get_mut(&bucket)
                    .is_some_and(|kinds| kinds.remove(&id) && kinds.is_empty())
                {
                    self.index.remove(&bucket);
                }
            }
            self.kinds.remove(&id);
        }
    }

    fn add_kind(&mut self, tags: &Rc<Tags>) {
        let labels = tags.labels.iter().map(|(key, value)| Trait::Label(key, value));
        let traits = labels.chain([
            Trait::Namespace(&tags.namespace),
            Trait::Owner(&tags.owner),
            Trait::Any,
        ]);
        let mut buckets: Vec<_> = traits.map(|each| each.bucket()).collect();
        if let Some(rules) = &tags.rules {
            buckets.extend(rules.host_ports.iter().map(|port| Trait::HostPort(port.port).bucket()));
            for term in rules.affinity.iter().chain(&rules.anti_affinity) {
                let anchors = term.rule.selector.anchors().map(|(key, values)| {
                    values.iter().map(|value| Trait::SelectsLabel(key, value).bucket()).collect()
                });
                buckets.extend(self.narrowest(anchors).unwrap_or(vec![Trait::SelectsAny.bucket()]));
            }
        }
        buckets
            .iter()
            .for_each(|bucket| _ = self.index.entry(*bucket).or_default().insert(Rc::as_ptr(tags)));
        self.kinds.insert(
            Rc::as_ptr(tags),
            Kind { tags: Rc::clone(tags), nodes: IndexMap::default(), buckets },
        );
    }

    /// The choice of buckets that holds the fewest kinds.
    fn narrowest(&self, choices: impl Iterator<Item = Vec<Bucket>>) -> Option<Vec<Bucket>> {
        choices.min_by_key(|buckets| {
            buckets
                .iter()
                .filter_map(|bucket| self.index.get(bucket))
                .map(HashSet::len)
                .sum::<usize>()
        })
    }

    /// Each kind that is in any of the buckets, once.
    fn in_buckets(&self, buckets: impl IntoIterator<Item = Bucket>) -> impl Iterator<Item = &Kind> {
        let mut ids: Vec<_> =
            buckets.into_iter().filter_map(|bucket| self.index.get(&bucket)).flatten().collect();
        ids.sort_unstable();
        ids.dedup();
        ids.into_iter().map(|id| &self.kinds[id])
    }

    /// At least the kinds that match the selector, and that have the trait.
    pub fn candidates(
        &self,
        selector: &Selector,
        with: Trait,
    ) -> impl Iterator<Item = &Kind> + use<'_> {
        let anchors = selector.anchors().map(|(key, values)| {
            values.iter().map(|value| Trait::Label(key, value).bucket()).collect()
        });
        self.in_buckets(self.narrowest(anchors.chain([vec![with.bucket()]])).unwrap_or_default())
    }

    /// The kinds that a term of the newcomer `owner` selects.
    pub fn selected_by<'a>(
        &'a self,
        term: &'a PodTerm,
        owner: &'a Tags,
    ) -> impl Iterator<Item = &'a Kind> {
        let with = if term.namespaces.is_empty() {
            Trait::Namespace(&owner.namespace)
        } else {
            Trait::Any
        };
        self.candidates(&term.selector, with)
            .filter(|kind| newcomer_selects(term, owner, &kind.tags))
    }

    /// At least the kinds that have a term which selects `target`.
    pub fn may_select(&self, target: &Tags) -> impl Iterator<Item = &Kind> {
        let traits = target.labels.iter().map(|(key, value)| Trait::SelectsLabel(key, value));
        self.in_buckets(traits.chain([Trait::SelectsAny]).map(|each| each.bucket()))
    }
}

/// Each node that has some of these kinds, with how many of each.
pub fn residents<'a>(
    kinds: impl IntoIterator<Item = &'a Kind>,
) -> impl Iterator<Item = (NodeId, i64)> {
    kinds.into_iter().flat_map(|kind| &kind.nodes).map(|(node, count)| (*node, i64::from(*count)))
}
