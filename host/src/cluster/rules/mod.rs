//! Kubernetes's placement rules, as data. `constraints` applies them.

mod selector;
mod taint;
mod text;

use serde::{Deserialize, Serialize};

pub use selector::{NODE_NAME, Operator, Requirement, Selector};
pub use taint::{CORDON, Effect, Taint, Toleration};
pub use text::Preference;

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
/// A label that Berth gives each node with GPUs through DRA: `only`, or `too` if a device plugin
/// has them as well. A claim needs such a node, and a request for the plugin's resource does not.
pub const DRA_LABEL: &str = "berth/dra-gpus";
/// The label that every namespace has.
pub const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// The rules of a request that read one node's spec.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeRules {
    /// A pod names its partition and GPU model only by labels, and has built-in preferences.
    pub is_pod: bool,
    pub tolerations: Vec<Toleration>,
    /// A node must match one of each, unless that is empty.
    pub affinity: Vec<Selector>,
    pub volume_affinity: Vec<Selector>,
    /// Each with its weight.
    pub preferred: Vec<(i32, Selector)>,
    /// Why no node takes it, such as a scheduling gate.
    pub obstacle: Option<String>,
}

impl NodeRules {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }
}

/// The rules of a request that read other requests, and what theirs read of it.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PodRules {
    pub affinity: Vec<Preference<PodTerm>>,
    pub anti_affinity: Vec<Preference<PodTerm>>,
    pub spread: Vec<Preference<Spread>>,
    pub host_ports: Vec<HostPort>,
    /// What all the Services that select it ask for.
    pub service: Selector,
    /// Those of its namespace, without [`NAMESPACE_NAME`].
    pub namespace_labels: Vec<(String, String)>,
    /// It still holds its room and repels, but no longer counts in a spread.
    pub is_terminating: bool,
}

/// Some pods, and the node label whose values say what is near them.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PodTerm {
    pub selector: Selector,
    /// A namespace must match one of these. With none, it is that of the term's owner.
    pub namespaces: Vec<Selector>,
    pub topology_key: String,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Spread {
    pub selector: Selector,
    pub topology_key: String,
    pub max_skew: u32,
    pub min_domains: u32,
    /// Whether only nodes that the pod's node affinity allows count, and only those that it tolerates.
    pub honours_affinity: bool,
    pub honours_taints: bool,
}

impl Spread {
    pub fn over(topology_key: &str, max_skew: u32, selector: Selector) -> Self {
        let topology_key = topology_key.to_owned();
        Self {
            selector,
            topology_key,
            max_skew,
            min_domains: 1,
            honours_affinity: true,
            honours_taints: false,
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostPort {
    /// Empty for all of a node's addresses.
    pub address: String,
    pub protocol: String,
    pub port: u16,
}

impl HostPort {
    pub fn new(address: &str, protocol: &str, port: u16) -> Self {
        let address = if address == "0.0.0.0" { "" } else { address };
        let protocol = if protocol.is_empty() { "TCP" } else { protocol };
        Self { address: address.to_owned(), protocol: protocol.to_uppercase(), port }
    }

    pub fn clashes_with(&self, other: &Self) -> bool {
        (self.port, &self.protocol) == (other.port, &other.protocol)
            && (self.address == other.address
                || self.address.is_empty()
                || other.address.is_empty())
    }
}

/// Those of the terms that must hold.
pub fn required<T>(terms: &[Preference<T>]) -> impl Iterator<Item = &T> + Clone {
    terms.iter().filter(|term| term.weight.is_none()).map(|term| &term.rule)
}
