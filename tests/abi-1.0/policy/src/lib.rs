use berth_plugin_api::prelude::*;

/// Uses every hook and callback of a policy, and logs every field that it is shown.
#[derive(Deserialize, JsonSchema)]
struct Probe {
    word: String,
    number: f64,
    #[serde(skip)]
    placements: Counter,
}

impl Policy for Probe {
    fn start(&mut self, start: &Start) -> Result {
        info!(
            "probe start {} {} {} seed={} live={}",
            start.instance_name(),
            self.word,
            self.number,
            start.seed(),
            u8::from(start.is_live())
        );
        self.placements = start.counter("placements");
        start.wake_at_start();
        Ok(())
    }

    fn depends_on(&self) -> DependsOn {
        DependsOn::ShapeLabelsAndNode(vec!["team".into()])
    }

    fn score(&self, request: &Request, node: Node) -> Option<f64> {
        (request.label("team") == Some("red") && node.name() != "c").then_some(0.0)
    }

    fn tie_breakers(&self) -> usize {
        1
    }

    fn break_ties(&self, _: &Request, node: Node, keys: &mut [f64]) {
        keys[0] = node.free().cpu as f64;
    }

    fn choose_devices(&self, _: &Request, _: Node, devices: &mut [u32]) -> Result {
        devices[0] = 1;
        Ok(())
    }

    fn explain_refusal(&self, _: &Request, _: Node) -> Option<String> {
        Some("not that one".into())
    }

    fn placed(&mut self, host: &Host, placement: Placement) -> Result {
        let (request, cluster) = (placement.request(), host.cluster());
        let (node, fpga) = (
            cluster.node(placement.node_id()),
            cluster.resource("fpga").expect("the test has one"),
        );
        let Amounts { cpu, memory, gpu } = request.demand();
        let (model, selector) = (
            cluster.model_name(request.model_ids()[0]),
            request.selector().get("zone").unwrap_or_default(),
        );
        info!(
            "probe demand {cpu} {memory} {gpu} {} {model} {selector} {}",
            request.demand_of(fpga),
            cluster.partition_name(request.partition_id())
        );
        info!(
            "probe request {} {} {} {} {} {} {}",
            request.id(),
            request.name(),
            request.queue(),
            request.priority(),
            request.arrival().micros(),
            request.namespace(),
            request.owner()
        );
        info!(
            "probe node {} {} {} {} {} {}",
            node.name(),
            node.name_order(),
            node.model(),
            node.partition(),
            node.label("zone").unwrap_or_default(),
            node.residents().len()
        );
        info!(
            "probe room {} {} {} {} {}",
            node.capacity().cpu,
            node.free().memory,
            node.free_of(fpga),
            node.device_free()[1],
            cluster.largest().cpu
        );
        info!(
            "probe placed {} {} {} {}",
            placement.devices()[0],
            placement.since().micros(),
            host.now().micros(),
            cluster.node_count()
        );
        self.placements.add(1.0);
        host.drop_scores([placement.node_id()]);
        Ok(())
    }

    fn released(&mut self, _: &Host, release: Release) -> Result {
        info!(
            "probe released {} {}",
            release.placement().request().name(),
            release.reason() as u32
        );
        Ok(())
    }

    fn node_changed(&mut self, _: &Host, change: NodeChange) -> Result {
        info!(
            "probe changed {} {} {} {}",
            change.node_id(),
            change.previous_state() as u32,
            change.state() as u32,
            change.time().micros()
        );
        Ok(())
    }

    fn mix_changed(&mut self, _: &Host, mix: Mix) -> Result {
        mix.shapes().for_each(|(shape, count)| info!("probe mix {} {count}", shape.demand().cpu));
        Ok(())
    }

    fn wake(&mut self, host: &Host) -> Result {
        info!("probe wake {}", host.now().micros());
        host.drop_all_scores();
        Ok(())
    }
}

export_policy!(Probe);
