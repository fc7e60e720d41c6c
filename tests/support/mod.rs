//! What the tests share.

pub mod api;
pub mod apiserver;
pub mod audit;
pub mod build;
pub mod copy;
pub mod kube;
pub mod model;
pub mod objects;
pub mod registry;
mod sandbox;
pub mod scenario;
pub mod tables;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use sandbox::{Ran, Running, Sandbox};

/// The root of the checkout.
pub fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

/// The `berth` under test. `BERTH_BINARY` names another, such as that of an earlier release.
pub fn binary() -> &'static str {
    static OTHER: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("BERTH_BINARY").ok());
    OTHER.as_deref().unwrap_or(env!("CARGO_BIN_EXE_berth"))
}

/// The directory of the public trace.
pub fn trace() -> PathBuf {
    std::env::var_os("BERTH_TRACE").expect("BERTH_TRACE names the trace's directory").into()
}

/// A log of the Parallel Workloads Archive.
pub fn batch_log(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("BERTH_LOGS").expect("BERTH_LOGS names the logs' directory"))
        .join(format!("{name}.swf.gz"))
}

/// Polls until there is a value. The deadline only keeps a broken test from hanging.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = look() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(90), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10).max(start.elapsed() / 20));
    }
}

/// The names in a directory, sorted. One that is not there has none.
pub fn entries(directory: impl AsRef<Path>) -> Vec<String> {
    let listed = std::fs::read_dir(directory).into_iter().flatten();
    let mut names: Vec<_> =
        listed.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}
