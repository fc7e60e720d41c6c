//! The other objects that a node's devices and a pod's rules depend on.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::facts::{Change, DeviceClaim, PodFacts};
use super::objects::{
    CSINode, ClaimSpec, ClaimStatus, LabelMap, Metadata, Namespace, Object, PodDisruptionBudget,
    PodGroup, ResourceClaim, ResourceClaimTemplate, ResourceSlice, Service, VolcanoPodGroup,
};
use super::rules::label_selector;
use super::volumes::{Class, Volume, VolumeClaim};
use crate::cluster::MAX_DEVICES;
use crate::cluster::rules::{NAMESPACE_NAME, Requirement, Selector};

#[derive(Clone, Serialize, Deserialize)]
pub struct Reference {
    /// Its namespace, or for a slice or a CSINode its node.
    pub scope: String,
    pub name: String,
    pub(super) detail: Detail,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Detail {
    /// Those of a namespace, or the selector of a Service.
    Labels(LabelMap),
    Volume(Volume),
    VolumeClaim(VolumeClaim),
    Class(Class),
    /// By driver: how many volumes a node can attach.
    AttachLimits(Vec<(String, i64)>),
    Budget(Selector, usize),
    Slice {
        pool: String,
        generation: i64,
        gpus: i64,
        model: Option<String>,
    },
    DeviceClaim {
        gpus: i64,
        is_usual: bool,
        consumers: Vec<String>,
    },
    /// How many pods of a PodGroup must start together.
    Group(Option<usize>),
}

impl Reference {
    pub(super) fn of(metadata: Metadata, detail: Detail) -> Self {
        Self { scope: metadata.namespace, name: metadata.name, detail }
    }
}

/// Vendors name both their driver and its class of whole GPUs so, as in `gpu.nvidia.com`.
fn is_gpu(name: &str) -> bool {
    name == "gpu" || name.starts_with("gpu.")
}

impl From<Namespace> for Reference {
    fn from(Namespace { mut metadata }: Namespace) -> Self {
        metadata.labels.remove(NAMESPACE_NAME);
        let labels = std::mem::take(&mut metadata.labels);
        Self::of(metadata, Detail::Labels(labels))
    }
}

impl From<PodGroup> for Reference {
    fn from(group: PodGroup) -> Self {
        Self::of(group.metadata, Detail::Group(super::gangs::checked_size(group.spec.min_member)))
    }
}

impl From<Service> for Reference {
    fn from(service: Service) -> Self {
        Self::of(service.metadata, Detail::Labels(service.spec.selector))
    }
}

impl From<VolcanoPodGroup> for Reference {
    fn from(VolcanoPodGroup { metadata, spec }: VolcanoPodGroup) -> Self {
        PodGroup { metadata, spec }.into()
    }
}

impl From<PodDisruptionBudget> for Reference {
    fn from(PodDisruptionBudget { metadata, spec, status }: PodDisruptionBudget) -> Self {
        let allowed = status.disruptions_allowed.max(0) as usize;
        Self::of(metadata, Detail::Budget(label_selector(spec.selector.as_ref()), allowed))
    }
}

impl From<ResourceSlice> for Reference {
    fn from(ResourceSlice { metadata, spec }: ResourceSlice) -> Self {
        let text = |attributes: &BTreeMap<String, super::objects::Attribute>, name: &str| {
            attributes.get(name)?.string.clone()
        };
        // NVIDIA's driver lists MIG devices beside whole ones.
        let devices = spec.devices.iter().map(|device| &device.attributes);
        let gpus = devices.filter(|device| {
            is_gpu(&spec.driver) && text(device, "type").is_none_or(|kind| kind == "gpu")
        });
        let model =
            gpus.clone().find_map(|device| text(device, "productName").or(text(device, "model")));
        let detail = Detail::Slice {
            gpus: gpus.count() as i64,
            model,
            pool: spec.pool.name,
            generation: spec.pool.generation,
        };
        Self { scope: spec.node_name, name: metadata.name, detail }
    }
}

/// The usual claim is one for a number of GPUs, with no further condition.
fn device_claim(spec: ClaimSpec, status: ClaimStatus) -> Detail {
    let counts = spec.devices.requests.iter().map(|request| {
        let request = request.exactly.as_ref()?;
        let is_plain = request.selectors.is_empty()
            && !request.admin_access
            && request.allocation_mode != "All";
        (is_plain && is_gpu(&request.device_class_name))
            .then(|| request.count.unwrap_or(1).clamp(0, MAX_DEVICES))
    });
    let asked = counts.sum::<Option<i64>>().filter(|_| spec.devices.constraints.is_empty());
    let is_for_mig = spec
        .devices
        .requests
        .iter()
        .flat_map(|request| &request.exactly)
        .any(|request| request.device_class_name.starts_with("mig."));
    let allocated = status
        .allocation
        .devices
        .results
        .iter()
        .filter(|device| is_gpu(&device.driver) && !device.admin_access && !is_for_mig);
    Detail::DeviceClaim {
        gpus: asked.unwrap_or(allocated.count() as i64),
        is_usual: asked.is_some(),
        consumers: status.reserved_for.into_iter().map(|consumer| consumer.name).collect(),
    }
}

impl From<ResourceClaim> for Reference {
    fn from(claim: ResourceClaim) -> Self {
        Self::of(claim.metadata, device_claim(claim.spec, claim.status))
    }
}

impl From<ResourceClaimTemplate> for Reference {
    fn from(template: ResourceClaimTemplate) -> Self {
        Self::of(template.metadata, device_claim(template.spec.spec, ClaimStatus::default()))
    }
}

/// By scope, then by name.
type Objects = BTreeMap<String, BTreeMap<String, Detail>>;

#[derive(Default)]
pub struct References {
    /// By the plural of their kind.
    kinds: BTreeMap<String, Objects>,
    pub unread: BTreeSet<String>,
    /// The CSI drivers that some node has had a limit for.
    pub(super) limited_drivers: BTreeSet<String>,
}

impl References {
    /// Returns the nodes whose devices or attach limits may have changed.
    pub fn apply(&mut self, kind: &str, change: &Change<Reference>) -> BTreeSet<String> {
        let (objects, mut scopes) =
            (self.kinds.entry(kind.to_owned()).or_default(), BTreeSet::new());
        let added = match change {
            Change::Listed(_, all) => {
                self.unread.remove(kind);
                scopes.extend(std::mem::take(objects).into_keys());
                &all[..]
            }
            Change::Applied(one) => std::slice::from_ref(&**one),
            Change::Deleted(one) => {
                if objects
                    .get_mut(&one.scope)
                    .is_some_and(|named| named.remove(&one.name).is_some() && named.is_empty())
                {
                    objects.remove(&one.scope);
                }
                scopes.insert(one.scope.clone());
                &[]
            }
        };
        for Reference { scope, name, detail } in added.iter().cloned() {
            if let Detail::AttachLimits(limits) = &detail {
                self.limited_drivers.extend(limits.iter().map(|(driver, _)| driver.clone()));
            }
            scopes.insert(scope.clone());
            objects.entry(scope).or_default().insert(name, detail);
        }
        scopes.retain(|_| kind == ResourceSlice::KEY || kind == CSINode::KEY);
        scopes
    }

    pub(super) fn within<K: Object>(&self, scope: &str) -> Option<&BTreeMap<String, Detail>> {
        self.kinds.get(K::KEY)?.get(scope)
    }

    pub(super) fn find<K: Object>(&self, scope: &str, name: &str) -> Option<&Detail> {
        self.within::<K>(scope)?.get(name)
    }

    pub fn has_slices(&self) -> bool {
        self.kinds.get(ResourceSlice::PLURAL).is_some_and(|slices| !slices.is_empty())
    }

    /// How many GPUs a node has through DRA, and their model. Only a pool's latest slices count.
    pub fn gpus_of(&self, node: &str) -> (i64, Option<&str>) {
        let slices =
            self.within::<ResourceSlice>(node).into_iter().flat_map(BTreeMap::values).filter_map(
                |slice| match slice {
                    Detail::Slice { pool, generation, gpus: gpus @ 1.., model } => {
                        Some((pool, *generation, *gpus, model.as_deref()))
                    }
                    _ => None,
                },
            );
        let latest = slices.clone().filter(|(pool, generation, ..)| {
            !slices.clone().any(|other| other.0 == *pool && other.1 > *generation)
        });
        latest.fold((0, None), |(sum, first), (.., gpus, model)| (sum + gpus, first.or(model)))
    }

    pub fn labels_of(&self, namespace: &str) -> Option<&LabelMap> {
        if let Detail::Labels(labels) = self.find::<Namespace>("", namespace)? {
            Some(labels)
        } else {
            None
        }
    }

    pub fn size_of_group(&self, namespace: &str, name: &str) -> Option<usize> {
        let group = self
            .find::<PodGroup>(namespace, name)
            .or(self.find::<VolcanoPodGroup>(namespace, name));
        if let Detail::Group(size) = group? { *size } else { None }
    }

    /// What all the Services that select a pod ask for.
    pub fn service_selector(&self, pod: &PodFacts) -> Selector {
        let mut merged = BTreeMap::new();
        for service in self.within::<Service>(&pod.namespace).into_iter().flat_map(BTreeMap::values)
        {
            if let Detail::Labels(selector) = service
                && selector.iter().all(|(key, value)| pod.labels.get(key) == Some(value))
            {
                merged.extend(selector);
            }
        }
        Selector(merged.into_iter().map(|(key, value)| Requirement::equals(key, value)).collect())
    }

    /// The name of each disruption budget of a namespace, with its selector and what it allows.
    pub fn budgets_of(&self, namespace: &str) -> impl Iterator<Item = (&str, &Selector, usize)> {
        self.within::<PodDisruptionBudget>(namespace).into_iter().flatten().filter_map(
            |(name, detail)| match detail {
                Detail::Budget(selector, allowed) => Some((&**name, selector, *allowed)),
                _ => None,
            },
        )
    }

    /// The GPUs that a claim counts for this pod, and why Berth cannot move it, if it cannot.
    pub fn claimed_gpus(
        &self,
        pod: &PodFacts,
        DeviceClaim { claim, template }: &DeviceClaim,
    ) -> (i64, Option<&'static str>) {
        let found = self
            .find::<ResourceClaim>(&pod.namespace, claim)
            .or(self.find::<ResourceClaimTemplate>(&pod.namespace, template));
        match found {
            Some(Detail::DeviceClaim { gpus, consumers, .. })
                if consumers.iter().any(|name| *name != pod.name) =>
            {
                (
                    if consumers[0] == pod.name { *gpus } else { 0 },
                    Some("a device claim that several pods share"),
                )
            }
            Some(Detail::DeviceClaim { gpus, is_usual, .. }) => {
                (*gpus, (!is_usual).then_some("a device claim for more than a number of GPUs"))
            }
            _ => (0, Some("a device claim that Berth has not seen")),
        }
    }
}
