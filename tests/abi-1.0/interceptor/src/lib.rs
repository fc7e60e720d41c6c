use berth_plugin_api::prelude::*;

/// Uses every hook of an interceptor, and logs every field that it is shown.
#[derive(Deserialize, JsonSchema)]
struct Probe;

fn report(context: &Context) -> Result {
    info!(
        "probe context {} {} {} {}",
        context.application_id(),
        context.iteration(),
        context.now().micros(),
        u8::from(context.outcome() != Outcome::Ok)
    );
    for decision in context.decisions() {
        let (name, policy) = (decision.request().name(), decision.policy().unwrap_or_default());
        let hash = decision.plugin_sha256().unwrap_or_default();
        info!(
            "probe decision {} {name} {} {} {policy} {}",
            decision.kind() as u32,
            decision.node_id().unwrap_or(u32::MAX),
            decision.devices()[0],
            hash.len()
        );
    }
    context.releases().for_each(|release| info!("probe release {}", release.reason() as u32));
    context.node_changes().for_each(|change| info!("probe change {}", change.state() as u32));
    Ok(())
}

impl Interceptor for Probe {
    fn pre_application(&mut self, context: &Context) -> Result {
        report(context)
    }

    fn pre_iteration(&mut self, context: &Context) -> Result {
        report(context)
    }

    fn post_iteration(&mut self, context: &Context) -> Result {
        report(context)
    }

    fn post_application(&mut self, context: &Context) -> Result {
        report(context)
    }
}

export_interceptor!(Probe);
