use berth_plugin_api::prelude::*;

/// Prefers the node with the most free CPU.
#[derive(Deserialize, JsonSchema)]
struct Roomiest {
    /// Cores to keep free on every node.
    #[serde(default)]
    reserve: f64,
}

impl Policy for Roomiest {
    fn score(&self, request: &Request, node: Node) -> Option<f64> {
        let left = node.free().cores() - request.demand().cores();
        (left >= self.reserve).then_some(left)
    }

    fn depends_on(&self) -> DependsOn {
        DependsOn::ShapeAndNode
    }
}

export_policy!(Roomiest);
