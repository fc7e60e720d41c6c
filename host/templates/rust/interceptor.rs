use berth_plugin_api::prelude::*;

/// Counts the placements of large requests.
#[derive(Deserialize, JsonSchema)]
struct {{type}} {
    /// The fewest cores that make a request large.
    #[serde(default)]
    cores: f64,
    #[serde(skip)]
    placed: usize,
}

impl {{type}} {
    fn counts(&self, kind: DecisionKind, demand: Amounts) -> bool {
        kind == DecisionKind::Placed && demand.cores() >= self.cores
    }
}

impl Interceptor for {{type}} {
    fn post_iteration(&mut self, context: &Context) -> Result {
        for decision in context.decisions() {
            if !decision.is_shadow() && self.counts(decision.kind(), decision.request().demand()) {
                self.placed += 1;
            }
        }
        Ok(())
    }

    fn post_application(&mut self, _: &Context) -> Result {
        info!("{} large requests were placed", self.placed);
        Ok(())
    }
}

export_interceptor!({{type}});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_only_large_requests_that_were_placed() {
        let plugin = {{type}} { cores: 8.0, placed: 0 };
        let millicores = |cpu| Amounts { cpu, ..Amounts::default() };
        assert!(plugin.counts(DecisionKind::Placed, millicores(8000)));
        assert!(!plugin.counts(DecisionKind::Placed, millicores(7999)));
        assert!(!plugin.counts(DecisionKind::Unplaced, millicores(8000)));
    }
}
