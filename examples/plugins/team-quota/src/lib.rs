use std::collections::HashMap;

use berth_plugin_api::prelude::*;

/// A filter that keeps each team within its quota. A team is a namespace, which a pod cannot forge
/// as it can a label. A team that is not listed has no limit.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct TeamQuota {
    /// By namespace: the most GPUs that it may hold.
    gpus: HashMap<String, f64>,
    /// By namespace: the thousandths of a GPU that it holds.
    #[serde(skip)]
    held: HashMap<String, i64>,
}

impl TeamQuota {
    /// What the team holds and may hold, if the request would take it past that.
    fn excess(&self, request: &Request) -> Option<(f64, f64)> {
        let (team, wanted) = (request.namespace(), request.demand().gpu);
        let (quota, held) = (*self.gpus.get(team)?, self.held.get(team).copied().unwrap_or(0));
        (wanted > 0 && (held + wanted) as f64 / 1000.0 > quota)
            .then_some((held as f64 / 1000.0, quota))
    }

    fn count(&mut self, placement: Placement, sign: i64) -> Result {
        let request = placement.request();
        if self.gpus.contains_key(request.namespace()) {
            *self.held.entry(request.namespace().to_owned()).or_default() +=
                sign * request.demand().gpu;
        }
        Ok(())
    }
}

// It declares nothing in `depends_on`, since the namespace is no part of a request's shape.
impl Policy for TeamQuota {
    fn score(&self, request: &Request, _: Node) -> Option<f64> {
        self.excess(request).is_none().then_some(0.0)
    }

    fn explain_refusal(&self, request: &Request, _: Node) -> Option<String> {
        let (held, quota) = self.excess(request)?;
        Some(format!("team {} holds {held} of its {quota} GPUs", request.namespace()))
    }

    fn placed(&mut self, _: &Host, placement: Placement) -> Result {
        self.count(placement, 1)
    }

    fn released(&mut self, _: &Host, release: Release) -> Result {
        self.count(release.placement(), -1)
    }
}

export_policy!(TeamQuota);
