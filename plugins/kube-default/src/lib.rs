use berth_plugin_api::prelude::*;
use berth_weights::{ROUNDING, Weights, round_score};

/// kube-scheduler's default resource scores: least allocated, plus balanced allocation.
#[derive(Deserialize, JsonSchema)]
struct KubeDefault {
    /// The scoring strategy of NodeResourcesFit.
    #[serde(default)]
    #[schemars(extend("default" = "least-allocated"))]
    strategy: Strategy,
    /// How much each resource counts in that strategy. A table replaces the defaults whole.
    #[serde(default = "cpu_and_memory")]
    #[schemars(extend("default" = { "cpu": 1, "memory": 1 }))]
    weights: Weights,
    /// How much the balance of CPU and memory counts, where the strategy counts 1.
    #[serde(default = "one")]
    #[schemars(range(min = 0, max = 100))]
    balanced_weight: f64,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Strategy {
    #[default]
    LeastAllocated,
    MostAllocated,
}

fn cpu_and_memory() -> Weights {
    Weights::equal(&["cpu", "memory"])
}

fn one() -> f64 {
    1.0
}

/// The share that would be in use, unless the node has none of the resource.
#[inline(always)]
fn allocated(capacity: i64, free: i64, demand: i64) -> Option<f64> {
    (capacity > 0).then(|| ((capacity - free + demand) as f64 / capacity as f64).min(1.0))
}

#[inline(always)]
fn imbalance_of(shares: Option<(f64, f64)>) -> f64 {
    shares.map_or(0.0, |(cpu, memory)| (cpu - memory).abs())
}

impl KubeDefault {
    /// The strategy's score, if the node had so much `free`, and the shares of CPU and memory.
    #[inline(always)]
    fn fit(&self, request: &Request, node: Node, free: Amounts) -> (f64, Option<(f64, f64)>) {
        let (capacity, demand) = (node.capacity(), request.demand());
        let cpu = allocated(capacity.cpu, free.cpu, demand.cpu);
        let memory = allocated(capacity.memory, free.memory, demand.memory);
        // Other resources count only for a request that asks for them.
        let gpu = allocated(capacity.gpu, free.gpu, demand.gpu).filter(|_| demand.gpu > 0);

        let (mut sum, mut counted) = (0.0, 0.0);
        let mut count = |weight: f64, share: Option<f64>| {
            sum += weight * share.unwrap_or(0.0);
            counted += if share.is_some() { weight } else { 0.0 };
        };
        count(self.weights.cpu, cpu);
        count(self.weights.memory, memory);
        count(self.weights.gpu, gpu);
        for (name, weight) in &self.weights.named {
            let asked =
                node.cluster().resource(name).filter(|resource| request.demand_of(*resource) > 0);
            count(
                *weight,
                asked.and_then(|id| {
                    allocated(node.capacity_of(id), node.free_of(id), request.demand_of(id))
                }),
            );
        }
        let fit = match self.strategy {
            _ if counted == 0.0 => 0.0,
            Strategy::LeastAllocated => 1.0 - sum / counted,
            Strategy::MostAllocated => sum / counted,
        };
        (fit, cpu.zip(memory))
    }

    /// `imbalance` is the difference of the two shares, and their standard deviation is half that.
    #[inline(always)]
    fn total(&self, fit: f64, imbalance: f64) -> f64 {
        100.0 * round_score(fit + self.balanced_weight * (1.0 - imbalance / 2.0))
    }
}

impl Policy for KubeDefault {
    #[inline(always)]
    fn score(&self, request: &Request, node: Node) -> Option<f64> {
        let (fit, shares) = self.fit(request, node, node.free());
        Some(self.total(fit, imbalance_of(shares)))
    }

    #[inline(always)]
    fn ceiling(&self, request: &Request, nodes: &NodeRange) -> Result<f64> {
        Error::unused_unless(self.weights.named.is_empty())?;
        let (fullest, most) = self.fit(request, nodes.first(), nodes.least_free(request));
        let (emptiest, least) = self.fit(request, nodes.first(), nodes.most_free());
        let imbalance =
            least.zip(most).map_or(0.0, |(least, most)| (least.0 - most.1).max(least.1 - most.0));
        let apart = self.total(fullest.max(emptiest), imbalance.max(0.0));
        if self.balanced_weight / 2.0 > self.weights.cpu.min(self.weights.memory) {
            return Ok(apart);
        }
        // Balance cannot make up for what the strategy loses, so no node beats the strategy's own corner.
        let (fit, shares) = match self.strategy {
            Strategy::LeastAllocated => (emptiest, least),
            Strategy::MostAllocated => (fullest, most),
        };
        Ok(apart.min(self.total(fit + ROUNDING, imbalance_of(shares))))
    }

    fn depends_on(&self) -> DependsOn {
        DependsOn::ShapeAndNode
    }
}

export_policy!(KubeDefault);
