use berth_plugin_api::prelude::*;

/// Both a policy and a queue policy. It logs what ABI 1.1 added.
#[derive(Deserialize, JsonSchema)]
struct Probe {}

impl Policy for Probe {
    fn depends_on(&self) -> DependsOn {
        DependsOn::ShapeFieldsAndNode(vec![ShapeField::User])
    }

    fn score(&self, _: &Request, node: Node) -> Option<f64> {
        Some(node.free().cpu as f64)
    }

    fn ceiling(&self, request: &Request, nodes: &NodeRange) -> Result<f64> {
        let most = nodes.most_free().cpu;
        if nodes.is_idle() {
            info!("probe range {} {most} {}", nodes.least_free(request).cpu, request.user());
        }
        Ok(most as f64)
    }

    fn placed(&mut self, host: &Host, placement: Placement) -> Result {
        let (request, node) = (placement.request(), host.cluster().node(placement.node_id()));
        info!(
            "probe placed {} {} {} {} {}",
            request.user(),
            request.estimate().unwrap_or_default().as_secs(),
            request.gang().map_or("none".into(), |gang| gang.size().to_string()),
            node.taints().next().map_or("", |taint| taint.key),
            node.annotations().get("note").unwrap_or_default()
        );
        Ok(())
    }
}

impl QueuePolicy for Probe {
    fn rank(&self, _: &Job) -> f64 {
        0.0
    }

    fn job_changed(&mut self, host: &Host, job: &Job, event: JobEvent) -> Result {
        info!(
            "probe job {} {event:?} {} {} {} {} at {}",
            job.name(),
            job.members().len(),
            job.demand().cpu,
            job.estimate().unwrap_or_default().as_secs(),
            job.priority(),
            host.now().seconds()
        );
        Ok(())
    }
}

export_policy_and_queue_policy!(Probe);
