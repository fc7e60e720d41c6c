//! What 0.1.0 wrote opens whole. The files in `released/0.1.0` are its own, and never change: a
//! recording with its replay, and `examples/plugins/gpu-links` as a bundle and as it was installed.

use std::path::PathBuf;

use crate::support::{Sandbox, checkout};

fn released(file: &str) -> PathBuf {
    checkout().join("tests/released/0.1.0").join(file)
}

#[test]
fn a_recording_replays_to_the_same_bytes() {
    let (sandbox, recording) = (Sandbox::new(), released("recording"));
    sandbox.placements(&format!("{} --policy best-fit", recording.display()));
    assert_eq!(
        sandbox.read("out.csv"),
        std::fs::read_to_string(released("placements.csv")).unwrap()
    );
    sandbox
        .berth(&format!("compare {}", recording.display()))
        .ok()
        .prints(&["7 requests on 3 nodes"]);
}

#[test]
fn a_plugin_that_was_installed_under_a_name_that_is_now_bundled_keeps_it() {
    let sandbox = Sandbox::small("host.plugin_dir = 'apps'\npolicies.p.plugin = 'forecast'");
    sandbox.faulty("libmine.so", &["-DNAME=\"forecast\""]).berth("plugin pack libmine.so").ok();
    let bundle = std::fs::read(sandbox.path("forecast-1.0.0.berth")).unwrap();
    sandbox.write("apps/berth/installed/forecast@1.0.0", bundle);
    assert_eq!(sandbox.placements("").len(), 3);
    sandbox.berth("plugin remove forecast --plugin-dir apps").ok();
    sandbox.berth("run").exits(2).says(&["is a queue policy"]);
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn a_bundle_and_an_installed_plugin_load() {
    for plugin in [released("gpu-links.berth").to_str().unwrap(), "gpu-links"] {
        let sandbox =
            Sandbox::small(&format!("host.plugin_dir = 'apps'\npolicies.p.plugin = '{plugin}'"));
        let installed = std::fs::read(released("installed/gpu-links@1.0.0")).unwrap();
        sandbox.write("apps/berth/installed/gpu-links@1.0.0", installed);
        sandbox.berth("check").ok().prints(&["gpu-links@1.0.0"]);
        assert_eq!(sandbox.placements("").len(), 3);
    }
}

#[test]
fn a_bundle_is_inspected_from_its_manifest_alone() {
    let ran =
        Sandbox::new().berth(&format!("plugin inspect {}", released("gpu-links.berth").display()));
    ran.ok().prints(&["name gpu-links\nversion 1.0.0\ntarget x86_64-linux", "With --load"]);
}

/// 0.1.0 ignores the keys that it does not know, so it opens what differs from its own only by those.
#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn a_new_bundle_is_the_old_one_with_one_more_table() {
    let sandbox = Sandbox::new();
    let unpack = |bundle: PathBuf, to: &str| {
        let archive = flate2::read::GzDecoder::new(std::fs::File::open(bundle).unwrap());
        tar::Archive::new(archive).unpack(sandbox.path(to)).unwrap();
        sandbox.read(&format!("{to}/manifest.toml")).parse::<toml::Table>().unwrap()
    };
    let old = unpack(released("gpu-links.berth"), "old");
    let library = old["libraries"]["x86_64-linux"].as_str().unwrap();
    sandbox.berth(&format!("plugin pack old/{library} --vendor Acme -o new.berth")).ok();
    let mut new = unpack(sandbox.path("new.berth"), "new");
    assert_eq!(new.remove("plugin").unwrap()["abi"].as_str(), Some("1.0"));
    assert_eq!(new, old);
    sandbox
        .berth(&format!("plugin inspect {} --load", released("gpu-links.berth").display()))
        .ok()
        .prints(&["kind policy", "ABI 1.0"]);
}
