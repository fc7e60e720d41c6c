use berth_plugin_api::prelude::*;

/// The request label that lets a request onto spot nodes, when it is `true`.
const INTERRUPTIBLE: &str = "interruptible";

/// A filter that keeps work off spot nodes, unless it says that it can be interrupted.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct NoSpot {
    /// The node label whose value is `spot` on such a node.
    label: String,
}

impl Default for NoSpot {
    fn default() -> Self {
        Self { label: "capacity-type".into() }
    }
}

impl Policy for NoSpot {
    fn depends_on(&self) -> DependsOn {
        DependsOn::ShapeLabelsAndNode(vec![INTERRUPTIBLE.into()])
    }

    fn score(&self, request: &Request, node: Node) -> Option<f64> {
        let is_spot = node.label(&self.label) == Some("spot");
        (!is_spot || request.label(INTERRUPTIBLE) == Some("true")).then_some(0.0)
    }

    fn explain_refusal(&self, _: &Request, _: Node) -> Option<String> {
        Some(format!("it is a spot node, and the request lacks {INTERRUPTIBLE}=true"))
    }
}

export_policy!(NoSpot);
