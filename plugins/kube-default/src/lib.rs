use berth_plugin_api::prelude::*;
use berth_weights::{Weights, round_score};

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

impl Policy for KubeDefault {
    #[inline(always)]
    fn score(&self, request: &Request, node: Node) -> Option<f64> {
        let (capacity, free, demand) = (node.capacity(), node.free(), request.demand());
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
        // The standard deviation of two shares is half their difference.
        let balance = 1.0 - cpu.zip(memory).map_or(0.0, |(cpu, memory)| (cpu - memory).abs() / 2.0);
        Some(100.0 * round_score(fit + self.balanced_weight * balance))
    }

    fn depends_on(&self) -> DependsOn {
        DependsOn::ShapeAndNode
    }
}

export_policy!(KubeDefault);
