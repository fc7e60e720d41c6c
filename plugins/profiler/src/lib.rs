mod signal;
mod stacks;

use std::fs::{File, Permissions};
use std::io::{BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use berth_plugin_api::prelude::*;
use inferno::flamegraph;
use pprof::{ProfilerGuard, ProfilerGuardBuilder};

/// Code in which a signal handler cannot safely unwind the stack.
const UNSAMPLED: &[&str] = if cfg!(all(target_os = "linux", target_arch = "x86_64")) {
    &["libgcc", "ld-linux"]
} else {
    &["libgcc", "libunwind", "ld-linux", "dyld", "vdso"]
};

/// Samples the application's CPU time, and writes a flame graph of host and plugins.
#[derive(Deserialize, JsonSchema)]
struct Profiler {
    /// The SVG file, relative to the config. `{application}` stands for the application's id.
    #[serde(default = "default_output")]
    output: String,
    /// Samples for each second of CPU time.
    #[serde(default = "default_frequency")]
    #[schemars(range(min = 1, max = 10_000))]
    frequency: u16,
    #[serde(skip)]
    config_dir: PathBuf,
    #[serde(skip)]
    sampling: Option<ProfilerGuard<'static>>,
}

fn default_output() -> String {
    "profile.svg".into()
}

/// The frequency is prime, so that sampling does not synchronise with periodic work.
fn default_frequency() -> u16 {
    997
}

impl Profiler {
    fn path(&self, context: &Context) -> PathBuf {
        self.config_dir.join(self.output.replace("{application}", context.application_id()))
    }

    fn begin(&self, path: &Path) -> Result<ProfilerGuard<'static>> {
        // Check the output path now, so that a mistake is not found only after the run.
        if path.exists() && !is_replaceable(path)? {
            return Err(Error::new("something other than an SVG file is there"));
        }
        tempfile::tempfile_in(path.parent().unwrap_or(path))?;
        let sampler =
            ProfilerGuardBuilder::default().frequency(self.frequency.into()).blocklist(UNSAMPLED);
        let sampling = match sampler.build() {
            Err(pprof::Error::Running) => Err(Error::new("another profiler is running")),
            built => Ok(built?),
        }?;
        signal::use_alternate_stack()?;
        Ok(sampling)
    }
}

/// Only an SVG or an empty file may be overwritten, so that a mistyped `output` cannot destroy an
/// input.
fn is_replaceable(path: &Path) -> Result<bool> {
    if !path.is_file() {
        return Ok(false);
    }
    let mut start = Vec::new();
    File::open(path)?.take(1024).read_to_end(&mut start)?;
    Ok(start.is_empty()
        || (start.starts_with(b"<?xml") && start.windows(4).any(|tag| tag == b"<svg")))
}

/// Returns the number of samples.
fn write_graph(sampling: ProfilerGuard, title: &str, path: &Path) -> Result<isize> {
    let samples = sampling.report().build_unresolved()?;
    drop(sampling);
    let mut lines = stacks::folded(&samples);
    if lines.is_empty() {
        lines.push("the run was too short for a sample 1".into());
    }
    let mut options = flamegraph::Options::default();
    (options.title, options.deterministic) = (title.into(), true);

    let readable = Permissions::from_mode(0o666);
    let file = tempfile::Builder::new()
        .permissions(readable)
        .tempfile_in(path.parent().unwrap_or(path))?;
    let mut writer = BufWriter::new(file.as_file());
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut writer)?;
    writer.flush()?;
    drop(writer);
    file.persist(path)?;
    Ok(samples.data.values().sum())
}

// Profiling is only an aid, so its errors are logged and never fail the run.
impl Interceptor for Profiler {
    fn start(&mut self, start: &Start) -> Result {
        self.config_dir = start.config_dir().to_owned();
        Ok(())
    }

    fn pre_application(&mut self, context: &Context) -> Result {
        let path = self.path(context);
        self.sampling = self
            .begin(&path)
            .map_err(|why| warn!("not profiling to {}: {why}", path.display()))
            .ok();
        Ok(())
    }

    fn post_application(&mut self, context: &Context) -> Result {
        let path = self.path(context);
        match self
            .sampling
            .take()
            .map(|sampling| write_graph(sampling, context.application_id(), &path))
        {
            Some(Ok(samples @ ..20)) => {
                warn!("wrote {} from only {samples} samples; profile a longer run", path.display())
            }
            Some(Ok(samples)) => info!("wrote {} from {samples} samples", path.display()),
            Some(Err(why)) => warn!("cannot write {}: {why}", path.display()),
            None => {}
        }
        Ok(())
    }
}

export_interceptor!(Profiler);
