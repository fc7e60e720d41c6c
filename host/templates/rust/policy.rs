use berth_plugin_api::prelude::*;

/// Prefers the node with the most free CPU.
#[derive(Deserialize, JsonSchema)]
struct {{type}} {
    /// Cores to keep free on every node.
    #[serde(default)]
    reserve: f64,
}

impl Policy for {{type}} {
    /// Called for each node that the request fits on. The highest score wins, and `None` refuses.
    fn score(&self, request: &Request, node: Node) -> Option<f64> {
        let left = node.free().cores() - request.demand().cores();
        (left >= self.reserve).then_some(left)
    }

    /// The score follows from the request's shape and the node, so Berth can keep it. If you come to read
    /// more, such as the priority or a label of the request, say so here. The tests tell you when.
    fn depends_on(&self) -> DependsOn {
        DependsOn::ShapeAndNode
    }
}

export_policy!({{type}});

#[cfg(test)]
mod tests {
    use berth_plugin_api::testing::{Bench, TestNode, TestRequest, json};

    use super::*;

    #[test]
    fn takes_the_roomiest_node_and_keeps_the_reserve() -> Result {
        let mut bench = Bench::<{{type}}>::new(json!({ "reserve": 2 }))?;
        bench.add(TestNode::new("small").cores(6.0))?;
        bench.add(TestNode::new("big").cores(8.0))?;

        let request = TestRequest::new("job").cores(4.0);
        assert_eq!(bench.place(&request)?, Some("big"));
        assert_eq!(bench.place(&request)?, Some("small"));
        assert_eq!(bench.place(&request)?, None);
        Ok(())
    }
}
