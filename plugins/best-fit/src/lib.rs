use berth_plugin_api::prelude::*;
use berth_weights::Weights;

/// Packs: prefers the node on which a request would leave the least free.
#[derive(Deserialize, JsonSchema)]
struct BestFit {
    /// How much each resource counts. A table replaces the defaults whole.
    #[serde(default)]
    #[schemars(extend("default" = { "cpu": 1, "memory": 1, "gpu": 1 }))]
    weights: Weights,
}

impl Policy for BestFit {
    #[inline(always)]
    fn score(&self, request: &Request, node: Node) -> Option<f64> {
        Some(-self.weights.left_free(request, node))
    }

    #[inline(always)]
    fn ceiling(&self, request: &Request, nodes: &NodeRange) -> Result<f64> {
        self.weights.ceiling(-1.0, request, nodes)
    }

    fn depends_on(&self) -> DependsOn {
        DependsOn::ShapeAndNode
    }
}

export_policy!(BestFit);
