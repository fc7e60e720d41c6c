//! The `weights` table that several bundled policies share.

use std::borrow::Cow;
use std::collections::BTreeMap;

use berth_plugin_api::prelude::*;
use schemars::{Schema, SchemaGenerator, json_schema};

/// More than a few rounded scores can be off by together.
pub const ROUNDING: f64 = 1e-11;

/// How much each resource counts. The weights sum to 1, so that scores have a known range.
#[derive(Deserialize)]
#[serde(try_from = "BTreeMap<String, f64>")]
pub struct Weights {
    pub cpu: f64,
    pub memory: f64,
    pub gpu: f64,
    /// By the NAME of `resource:NAME`.
    pub named: Vec<(String, f64)>,
}

impl Weights {
    pub fn equal(resources: &[&str]) -> Self {
        let table: BTreeMap<_, _> = resources.iter().map(|name| (name.to_string(), 1.0)).collect();
        table.try_into().expect("there is a resource")
    }

    /// What the request would leave free on the node: the weighted sum over resources, each as a
    /// share of the largest capacity that any node has of it.
    #[inline(always)]
    pub fn left_free(&self, request: &Request, node: Node) -> f64 {
        self.left_of(node.free(), request, node)
    }

    /// The ceiling of `scale` times [`Self::left_free`] in a range, for a policy that scores a request for
    /// nothing just so. A range says nothing of named resources, so with those there is none.
    #[inline(always)]
    pub fn ceiling(&self, scale: f64, request: &Request, nodes: &NodeRange) -> Result<f64> {
        let at_best = scale * self.left_at_best(scale > 0.0, request, nodes)?;
        // This one is close where nodes differ, and the other is exact where they tie.
        let taken = self.left_of(Amounts::default(), request, nodes.first());
        Ok(at_best.min(nodes.best_for_empty_request() + scale * taken + scale.abs() * ROUNDING))
    }

    /// The most, or else the least, that the request would leave free on any node of the range.
    #[inline(always)]
    pub fn left_at_best(&self, is_most: bool, request: &Request, nodes: &NodeRange) -> Result<f64> {
        Error::unused_unless(self.named.is_empty())?;
        let free = if is_most { nodes.most_free() } else { nodes.least_free(request) };
        Ok(self.left_of(free, request, nodes.first()))
    }

    /// What would be left if the node had so much `free`. It never falls as that rises.
    #[inline(always)]
    fn left_of(&self, free: Amounts, request: &Request, node: Node) -> f64 {
        let cluster = node.cluster();
        // Where no node has a resource, nothing is left of it either, and the term is 0.
        let term = |weight: f64, left: i64, largest: i64| {
            left as f64 * (weight / largest.max(1) as f64) * f64::from(largest > 0)
        };
        let (left, largest) = (free - request.demand(), cluster.largest());
        let mut sum = term(self.cpu, left.cpu, largest.cpu)
            + term(self.memory, left.memory, largest.memory)
            + term(self.gpu, left.gpu, largest.gpu);
        for (name, weight) in &self.named {
            if let Some(resource) = cluster.resource(name) {
                sum += term(
                    *weight,
                    node.free_of(resource) - request.demand_of(resource),
                    cluster.largest_of(resource),
                );
            }
        }
        round_score(sum)
    }
}

/// Rounds a score of about 0 to 1 to 40 bits. As floats, 0.1 + 0.2 beats 0.3; after this they tie,
/// and the tie goes to the earliest node.
#[inline(always)]
pub fn round_score(score: f64) -> f64 {
    (score + 6144.0) - 6144.0
}

impl TryFrom<BTreeMap<String, f64>> for Weights {
    type Error = &'static str;

    fn try_from(table: BTreeMap<String, f64>) -> Result<Self, Self::Error> {
        let total: f64 = table.values().sum();
        if !total.is_normal() {
            return Err("at least one weight must be above 0, and their sum finite");
        }
        let share = |key: &str| table.get(key).map_or(0.0, |weight| weight / total);
        let named = table
            .keys()
            .filter_map(|key| Some((key.strip_prefix("resource:")?.to_lowercase(), share(key))));
        Ok(Self {
            cpu: share("cpu"),
            memory: share("memory"),
            gpu: share("gpu"),
            named: named.collect(),
        })
    }
}

impl JsonSchema for Weights {
    fn schema_name() -> Cow<'static, str> {
        "Weights".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let weight = json_schema!({ "type": "number", "minimum": 0 });
        json_schema!({
            "type": "object",
            "properties": { "cpu": weight, "memory": weight, "gpu": weight },
            "patternProperties": { "^resource:.": { "title": "resource:NAME", "type": "number", "minimum": 0 } },
        })
    }
}

impl Default for Weights {
    fn default() -> Self {
        Self::equal(&["cpu", "memory", "gpu"])
    }
}
