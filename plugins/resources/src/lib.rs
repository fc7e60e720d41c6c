use std::fmt::{self, Display};

use berth_plugin_api::prelude::*;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

/// Logs the CPU time, page faults and peak memory of the application, and at debug level those of
/// each iteration.
#[derive(Deserialize, JsonSchema)]
struct Resources {
    #[serde(skip)]
    before_application: Usage,
    #[serde(skip)]
    before_iteration: Usage,
}

/// The resource usage of the whole worker process, including its plugins' threads.
#[derive(Clone, Copy, Default)]
struct Usage {
    user_micros: i64,
    system_micros: i64,
    minor_faults: i64,
    major_faults: i64,
    peak_bytes: i64,
}

impl Usage {
    fn now() -> Result<Self> {
        const BYTES_PER_RSS_UNIT: i64 = if cfg!(target_os = "macos") { 1 } else { 1024 };
        let usage = getrusage(UsageWho::RUSAGE_SELF)?;
        Ok(Self {
            user_micros: usage.user_time().num_microseconds(),
            system_micros: usage.system_time().num_microseconds(),
            minor_faults: usage.minor_page_faults(),
            major_faults: usage.major_page_faults(),
            peak_bytes: usage.max_rss() * BYTES_PER_RSS_UNIT,
        })
    }

    /// The usage since `earlier`. A peak cannot be subtracted, so it stays that of the whole
    /// process.
    fn since(self, earlier: Self) -> Self {
        Self {
            user_micros: self.user_micros - earlier.user_micros,
            system_micros: self.system_micros - earlier.system_micros,
            minor_faults: self.minor_faults - earlier.minor_faults,
            major_faults: self.major_faults - earlier.major_faults,
            peak_bytes: self.peak_bytes,
        }
    }
}

impl Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [user, system] =
            [self.user_micros, self.system_micros].map(|micros| micros as f64 / 1e3);
        let (minor, major, peak) =
            (self.minor_faults, self.major_faults, self.peak_bytes as f64 / f64::from(1 << 20));
        write!(
            f,
            "user {user:.3} ms, system {system:.3} ms, page faults {minor} minor {major} major, peak memory {peak:.1} MiB"
        )
    }
}

impl Interceptor for Resources {
    fn pre_application(&mut self, _: &Context) -> Result {
        self.before_application = Usage::now()?;
        Ok(())
    }

    fn pre_iteration(&mut self, _: &Context) -> Result {
        Error::unused_unless(tracing::enabled!(tracing::Level::DEBUG))?;
        self.before_iteration = Usage::now()?;
        Ok(())
    }

    fn post_iteration(&mut self, context: &Context) -> Result {
        Error::unused_unless(tracing::enabled!(tracing::Level::DEBUG))?;
        debug!("iteration {}: {}", context.iteration(), Usage::now()?.since(self.before_iteration));
        Ok(())
    }

    fn post_application(&mut self, _: &Context) -> Result {
        info!("application: {}", Usage::now()?.since(self.before_application));
        Ok(())
    }
}

export_interceptor!(Resources);
