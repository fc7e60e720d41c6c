use berth_plugin_api::prelude::*;

/// Starts jobs strictly by priority and arrival. One that does not fit blocks all behind it.
#[derive(Deserialize, JsonSchema)]
struct Fifo;

impl QueuePolicy for Fifo {
    fn rank(&self, _: &Job) -> f64 {
        0.0
    }

    fn backfill(&self, _: &Job) -> Backfill {
        Backfill::None
    }
}

export_queue_policy!(Fifo);
