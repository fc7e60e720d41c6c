use berth_plugin_api::prelude::*;

/// Starts the job with the shortest estimate first.
#[derive(Deserialize, JsonSchema)]
struct {{type}} {}

impl QueuePolicy for {{type}} {
    /// The highest goes first. Berth reserves for the head, and backfills behind it.
    fn rank(&self, job: &Job) -> f64 {
        -job.estimate().map_or(f64::MAX, |time| time.as_secs_f64())
    }
}

export_queue_policy!({{type}});

#[cfg(test)]
mod tests {
    use berth_plugin_api::testing::{QueueBench, TestRequest, json};

    use super::*;

    #[test]
    fn the_shortest_goes_first_and_one_without_an_estimate_last() -> Result {
        let mut bench = QueueBench::<{{type}}>::new(json!({}))?;
        bench.submit(TestRequest::new("unknown"))?;
        bench.submit(TestRequest::new("long").estimate_seconds(3600.0))?;
        bench.submit(TestRequest::new("short").estimate_seconds(60.0))?;
        assert_eq!(bench.order()?, ["short", "long", "unknown"]);
        Ok(())
    }
}
