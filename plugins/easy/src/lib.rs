use berth_plugin_api::prelude::*;

/// Starts jobs by priority and arrival. The first that does not fit gets a reservation, and later
/// ones start if they do not delay it.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Easy {
    /// How many of the jobs that wait for room get a reservation.
    #[schemars(range(min = 1, max = 64))]
    reservations: u32,
}

impl Default for Easy {
    fn default() -> Self {
        Self { reservations: 1 }
    }
}

impl QueuePolicy for Easy {
    fn rank(&self, _: &Job) -> f64 {
        0.0
    }

    fn reservations(&self, _: &Job) -> u32 {
        self.reservations
    }
}

export_queue_policy!(Easy);
