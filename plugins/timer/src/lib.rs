use std::time::Instant;

use berth_plugin_api::prelude::*;

/// Logs the wall-clock time of the application, and at debug level that of each iteration.
#[derive(Deserialize, JsonSchema)]
struct Timer {
    #[serde(skip, default = "Instant::now")]
    application_start: Instant,
    #[serde(skip, default = "Instant::now")]
    iteration_start: Instant,
}

impl Interceptor for Timer {
    fn pre_application(&mut self, context: &Context) -> Result {
        debug!("{} starts", context.application_id());
        self.application_start = Instant::now();
        Ok(())
    }

    fn pre_iteration(&mut self, _: &Context) -> Result {
        Error::unused_unless(tracing::enabled!(tracing::Level::DEBUG))?;
        self.iteration_start = Instant::now();
        Ok(())
    }

    fn post_iteration(&mut self, context: &Context) -> Result {
        Error::unused_unless(tracing::enabled!(tracing::Level::DEBUG))?;
        debug!("iteration {} took {:.1?}", context.iteration(), self.iteration_start.elapsed());
        Ok(())
    }

    fn post_application(&mut self, context: &Context) -> Result {
        let ending = match context.outcome() {
            Outcome::Ok => "finished",
            Outcome::Interrupted => "was interrupted",
            _ => "failed",
        };
        let (application, elapsed) = (context.application_id(), self.application_start.elapsed());
        info!("{application} {ending} after {} iterations in {elapsed:.1?}", context.iteration());
        Ok(())
    }
}

export_interceptor!(Timer);
