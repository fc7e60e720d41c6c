//! Where a pod's volumes let it go.

use serde::{Deserialize, Serialize};

use super::objects::{CSINode, Metadata, PersistentVolume, PersistentVolumeClaim, StorageClass};
use super::references::{Detail, Reference, References};
use super::rules::node_term;
use crate::cluster::rules::{NODE_NAME, Operator, Requirement, Selector, ZONE};

/// On a claim, it has the provisioner make a volume for that node.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// It stands for no limit, on a node that states none.
const ANY_NUMBER_OF_VOLUMES: i64 = 1_000_000;
const UNBOUND: &str = "a volume claim that is not bound";

/// The drivers that have taken over from those in Kubernetes itself.
const MIGRATED: [(&str, &str); 3] = [
    ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
];

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Volume {
    /// A node must match one, unless there is none.
    terms: Vec<Selector>,
    driver: String,
    /// The namespace and the name of the claim that it is for, or empty.
    claim: (String, String),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct VolumeClaim {
    volume: String,
    class: String,
    selected_node: Option<String>,
    has_selector: bool,
    is_for_one_pod: bool,
    is_being_deleted: bool,
    version: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Class {
    terms: Vec<Selector>,
    provisioner: String,
    waits_for_a_pod: bool,
}

/// A claim that a pod can use.
pub struct Claim<'a> {
    /// A node must match one, unless there is none.
    pub terms: Vec<Selector>,
    pub driver: &'a str,
    pub is_for_one_pod: bool,
    pub is_being_deleted: bool,
    /// Otherwise its volume is made once it names a node.
    pub is_bound: bool,
    pub selected_node: Option<&'a str>,
    /// Its `resourceVersion`.
    pub version: &'a str,
}

impl From<PersistentVolume> for Reference {
    fn from(PersistentVolume { metadata, spec }: PersistentVolume) -> Self {
        let required = spec.node_affinity.required.iter();
        let mut terms = Vec::from_iter(
            required.flat_map(|required| &required.node_selector_terms).map(node_term),
        );
        // An old volume says its zones by a label.
        let zones = [ZONE, "failure-domain.beta.kubernetes.io/zone"]
            .iter()
            .find_map(|key| metadata.labels.get(*key));
        if let Some(zones) = zones.filter(|_| terms.is_empty()) {
            let operator = Operator::In(zones.split("__").map(str::to_owned).collect());
            terms.push(Selector(vec![Requirement { key: ZONE.into(), operator }]));
        }
        let disks = [spec.aws_elastic_block_store, spec.azure_disk, spec.gce_persistent_disk];
        let migrated = disks.iter().zip(MIGRATED).find(|(disk, _)| disk.is_some());
        let driver = migrated.map_or(spec.csi.driver, |(_, (_, driver))| driver.into());
        let claim = (spec.claim_ref.namespace, spec.claim_ref.name);
        Self::of(metadata, Detail::Volume(Volume { terms, driver, claim }))
    }
}

impl From<PersistentVolumeClaim> for Reference {
    fn from(PersistentVolumeClaim { metadata, spec }: PersistentVolumeClaim) -> Self {
        let claim = VolumeClaim {
            volume: spec.volume_name,
            class: spec.storage_class_name,
            selected_node: metadata.annotations.get(SELECTED_NODE).cloned(),
            has_selector: spec.selector.is_some(),
            is_for_one_pod: spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod"),
            is_being_deleted: !metadata.deletion_timestamp.is_empty(),
            version: metadata.resource_version.clone(),
        };
        Self::of(metadata, Detail::VolumeClaim(claim))
    }
}

impl From<StorageClass> for Reference {
    fn from(class: StorageClass) -> Self {
        let terms = class.allowed_topologies.into_iter().map(|topology| {
            let labels = topology.match_label_expressions.into_iter();
            Selector(
                labels
                    .map(|label| Requirement {
                        key: label.key,
                        operator: Operator::In(label.values),
                    })
                    .collect(),
            )
        });
        let migrated = MIGRATED.into_iter().find(|(old, _)| *old == class.provisioner);
        let detail = Class {
            terms: terms.collect(),
            provisioner: migrated.map_or(class.provisioner, |(_, driver)| driver.into()),
            waits_for_a_pod: class.volume_binding_mode == "WaitForFirstConsumer",
        };
        Self::of(class.metadata, Detail::Class(detail))
    }
}

impl From<CSINode> for Reference {
    fn from(CSINode { metadata, spec }: CSINode) -> Self {
        let limits = spec.drivers.into_iter().filter_map(|driver| {
            Some((driver.name, driver.allocatable.count?.clamp(0, ANY_NUMBER_OF_VOLUMES)))
        });
        Self::of(
            Metadata { namespace: metadata.name.clone(), ..metadata },
            Detail::AttachLimits(limits.collect()),
        )
    }
}

/// Each volume of a driver with a limit takes one of this resource.
pub fn attachment_resource(driver: &str) -> String {
    format!("attachable-volumes-csi-{}", driver.to_lowercase())
}

impl Reference {
    /// For a volume: the namespace and the name of the claim that it is for.
    pub fn claim(&self) -> Option<(&str, &str)> {
        let Detail::Volume(Volume { claim: (namespace, name), .. }) = &self.detail else {
            return None;
        };
        (!name.is_empty()).then_some((namespace, name))
    }
}

impl References {
    /// What a node has of each attachment resource.
    pub fn attach_limits(&self, node: &str) -> impl Iterator<Item = (String, i64)> {
        let stated = match self.find::<CSINode>(node, node) {
            Some(Detail::AttachLimits(limits)) => &limits[..],
            _ => &[],
        };
        self.limited_drivers.iter().map(move |driver| {
            let limit = stated.iter().find(|(known, _)| known == driver);
            (attachment_resource(driver), limit.map_or(ANY_NUMBER_OF_VOLUMES, |(_, limit)| *limit))
        })
    }

    /// An error says what a pod with that claim has.
    pub fn claim(&self, namespace: &str, name: &str) -> Result<Claim<'_>, &'static str> {
        let Some(Detail::VolumeClaim(claim)) = self.find::<PersistentVolumeClaim>(namespace, name)
        else {
            return Err("a volume claim that Berth has not seen");
        };
        let (terms, driver) = match self.find::<PersistentVolume>("", &claim.volume) {
            _ if claim.volume.is_empty() => self.provisioning(claim)?,
            Some(Detail::Volume(Volume { claim: owner, .. }))
                if !owner.1.is_empty() && (&*owner.0, &*owner.1) != (namespace, name) =>
            {
                return Err(UNBOUND);
            }
            Some(Detail::Volume(volume)) => (volume.terms.clone(), &*volume.driver),
            _ => return Err("a volume that Berth has not seen"),
        };
        Ok(Claim {
            terms,
            driver,
            is_for_one_pod: claim.is_for_one_pod,
            is_being_deleted: claim.is_being_deleted,
            is_bound: !claim.volume.is_empty(),
            selected_node: claim.selected_node.as_deref(),
            version: &claim.version,
        })
    }

    /// Whether a claim names a volume, be that known or not.
    pub fn has_volume(&self, namespace: &str, name: &str) -> bool {
        matches!(self.find::<PersistentVolumeClaim>(namespace, name), Some(Detail::VolumeClaim(claim)) if !claim.volume.is_empty())
    }

    /// Where a volume can be made for the claim, and by which driver.
    fn provisioning(&self, claim: &VolumeClaim) -> Result<(Vec<Selector>, &str), &'static str> {
        let Some(Detail::Class(class @ Class { waits_for_a_pod: true, .. })) =
            self.find::<StorageClass>("", &claim.class)
        else {
            return Err(UNBOUND);
        };
        if claim.has_selector || class.provisioner == "kubernetes.io/no-provisioner" {
            return Err(STATIC);
        }
        let selected = claim
            .selected_node
            .as_ref()
            .map(|node| vec![Selector(vec![Requirement::equals(NODE_NAME, node)])]);
        Ok((selected.unwrap_or_else(|| class.terms.clone()), &class.provisioner))
    }
}

pub const STATIC: &str = "a claim that must be matched with a static volume";

impl Claim<'_> {
    /// Why a replay cannot move a pod that has it, though a scheduler can place that.
    pub(super) fn beyond_a_replay(&self, is_pending: bool) -> Option<&'static str> {
        match self.is_bound {
            _ if self.is_for_one_pod && is_pending => Some("a volume that only one pod can use"),
            true => None,
            false => Some(UNBOUND),
        }
    }
}
