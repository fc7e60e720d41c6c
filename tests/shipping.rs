//! Bundles, and the store of installed plugins.

use std::fs;
use std::io::{Read, Write};

use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};
use tar::EntryType;

use crate::support::{Sandbox, build, entries, gzip};

#[test]
fn packing_the_same_files_gives_the_same_bytes() {
    let hashes = [["b.txt", "deep/a.txt"], ["deep/a.txt", "b.txt"]].map(|names| {
        let sandbox = Sandbox::new();
        names.iter().for_each(|name| _ = sandbox.write(&format!("data/{name}"), name));
        let ran = sandbox
            .write("libpuppet.so", fs::read(build::puppet()).unwrap())
            .berth("plugin pack libpuppet.so --data data")
            .ok();
        let ran = ran.prints(&["wrote puppet-0.2.0.berth", "2 data files"]);
        assert!(cfg!(not(target_env = "gnu")) || ran.stdout.contains("glibc 2."), "{}", ran.stdout);
        std::thread::sleep(std::time::Duration::from_millis(1100));
        build::sha256(sandbox.path("puppet-0.2.0.berth"))
    });
    assert_eq!(hashes[0], hashes[1]);
}

#[test]
fn a_broken_link_among_the_data_is_named_with_its_cause() {
    let sandbox = Sandbox::new();
    sandbox.faulty("libp.so", &[]).write("data/sound.txt", "");
    std::os::unix::fs::symlink("nowhere", sandbox.path("data/dangling")).unwrap();
    sandbox
        .berth("plugin pack libp.so --data data")
        .exits(2)
        .says(&["data/dangling", "No such file"]);
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn a_bundle_holds_a_library_for_each_target_and_its_companions() {
    let sandbox = Sandbox::small("policies.p.plugin = 'one.berth'");
    let options =
        ["-DSCORE=(int)node * from_a_dependency()", "-L.", "-ldependency", "-Wl,-rpath,$ORIGIN"];
    let mut foreign =
        fs::read(sandbox.dependency(1).faulty("libp.so", &options).path("libp.so")).unwrap();
    foreign[18] = 183;
    sandbox
        .write("arm/libp.so", foreign)
        .berth("plugin pack libp.so")
        .exits(2)
        .says(&["libdependency.so", "--lib"]);
    sandbox.berth("plugin pack arm/libp.so").exits(2).says(&["no library is for this machine"]);
    sandbox.berth("plugin pack libp.so arm/libp.so --lib libdependency.so -o one.berth").ok();
    sandbox.dependency(-1).berth("plugin pack libp.so --lib libdependency.so -o other.berth").ok();
    fs::remove_file(sandbox.path("libdependency.so")).unwrap();

    sandbox.berth("plugin inspect one.berth").ok().prints(&["target aarch64-linux, x86_64-linux"]);
    assert_eq!(sandbox.nodes_chosen(""), "b b a");
    assert_eq!(sandbox.configure("policies.p.plugin = 'other.berth'").nodes_chosen(""), "a a b");
    sandbox.configure(
        "default_policy = 'p'\npolicies.p.plugin = 'one.berth'\npolicies.q.plugin = 'other.berth'",
    );
    sandbox.berth("run").exits(2).says(&["ships a different library of that name"]);
}

#[test]
#[cfg(target_os = "linux")]
fn pack_names_a_dependency_that_it_leaves_out_and_refuses_one_at_an_absolute_path() {
    let sandbox = Sandbox::new();
    let (here, score) =
        (sandbox.dependency(1).path("").display().to_string(), "-DSCORE=from_a_dependency()");
    let absolute = format!("only by the absolute path {here}libdependency.so");
    let (run_path, by_path) = (format!("-Wl,-rpath,{here}"), format!("{here}libdependency.so"));
    for (link, more, why) in [
        (&[score, "-L.", "-ldependency", &run_path][..], "", &*absolute),
        (&[score, "-L.", "-ldependency", &run_path], "--lib libdependency.so", &absolute),
        (&[score, &by_path], "--lib libdependency.so", &absolute),
        (
            &[score, "-L.", "-ldependency"],
            "--lib libdependency.so",
            "would not look for libdependency.so",
        ),
    ] {
        let pack = format!("plugin pack libp.so {more}");
        sandbox
            .faulty("libp.so", link)
            .berth_with(("LD_LIBRARY_PATH", &here), &pack)
            .exits(2)
            .says(&[why, "$ORIGIN"]);
        assert!(!sandbox.path("faulty-1.0.0.berth").exists());
    }
    let packed = sandbox.berth_with(("LD_LIBRARY_PATH", &here), "plugin pack libp.so").ok();
    assert_eq!(
        packed
            .prints(&["needs libdependency.so, which is neither"])
            .stdout
            .matches("neither")
            .count(),
        1
    );
}

#[test]
fn versions_are_installed_chosen_listed_and_removed() {
    let sandbox = Sandbox::small("policies.p.plugin = 'faulty'");
    for (version, sign) in [("1.9.0", "-"), ("1.10.0", "+"), ("2.0.0-rc.1", "-")] {
        sandbox.faulty(
            "libp.so",
            &[&format!("-DVERSION=\"{version}\""), &format!("-DSCORE={sign}(double)node")],
        );
        sandbox
            .berth("plugin install libp.so")
            .ok()
            .prints(&[&format!("installed policy faulty@{version}")]);
    }
    sandbox.berth("plugin install libp.so").ok().prints(&["already installed"]);
    sandbox.berth("plugin list").ok().prints(&[
        "best-fit 0.2.0 bundled",
        &format!("faulty 2.0.0-rc.1 installed {}", build::sha256(sandbox.path("libp.so"))),
    ]);
    assert_eq!(sandbox.nodes_chosen(""), "b b a");
    assert_eq!(sandbox.configure("policies.p.plugin = 'faulty@1.9.0'").nodes_chosen(""), "a a b");

    sandbox
        .faulty("libp.so", &["-DVERSION=\"1.9.0\"", "-DSCORE=node"])
        .berth("plugin install libp.so")
        .exits(2)
        .says(&["another file is installed as faulty@1.9.0"]);
    sandbox.berth("plugin install libp.so --replace").ok();
    assert_eq!(sandbox.nodes_chosen(""), "b b a");

    sandbox.berth("plugin remove faulty").exits(2).says(&["several versions"]);
    sandbox.berth("plugin remove spread").exits(2).says(&["it is bundled"]);
    sandbox.berth("plugin remove faulty@1.9.0").ok();
    sandbox.berth("run").exits(2).says(&["that version is not installed", "1.10.0, 2.0.0-rc.1"]);
    sandbox
        .faulty("libp.so", &["-DNAME=\"spread\""])
        .berth("plugin install libp.so")
        .exits(2)
        .says(&["the name of a bundled plugin"]);
}

#[test]
fn install_fails_rather_than_fall_back_to_a_temporary_directory() {
    let sandbox = Sandbox::small("host.plugin_dir = 'own'\npolicies.p.plugin = 'faulty'");
    sandbox
        .write("home", "a file")
        .faulty("libp.so", &[])
        .berth("plugin install libp.so")
        .exits(1)
        .says(&["cannot change the store"]);
    sandbox.berth("plugin install libp.so --plugin-dir own").ok();
    sandbox.berth("run").ok();
}

#[test]
fn remove_and_prune_break_no_running_host_and_prune_keeps_what_is_installed() {
    let sandbox = Sandbox::small(
        "host.system_interceptors = []\npolicies.p = { plugin = 'puppet', config.mischief = { hook = 'placed', does.wait-for = 'gate' } }",
    );
    sandbox.write(
        "other.toml",
        sandbox.read("berth.toml").split("policies").next().unwrap().to_owned()
            + "policies.p.plugin = 'faulty'",
    );
    sandbox.faulty("libp.so", &[]).berth("plugin install libp.so").ok();
    sandbox.berth(&format!("plugin install {}", build::puppet())).ok();
    sandbox.berth("run other.toml").ok();

    let running = sandbox.start("run");
    sandbox.await_gate();
    sandbox.berth("plugin remove puppet").ok();
    sandbox.berth("plugin prune").ok().prints(&["removed 1 extracted plugin, and kept 1 in use"]);
    assert_eq!(entries(sandbox.store().join("cache")), [build::sha256(build::puppet())]);
    sandbox.open_gate();
    running.wait().ok();

    sandbox.berth("plugin prune").ok();
    assert_eq!(entries(sandbox.store().join("cache")), [""; 0]);
    sandbox.berth("run other.toml").ok();
}

/// A bundle of format 1, written as docs/shipping.md describes it and not by `pack`.
struct Handmade {
    format: u32,
    name: &'static str,
    target: String,
    /// Path, kind and content. The library is first.
    files: Vec<(String, EntryType, Vec<u8>)>,
    /// Replaces the first text with the second in the manifest.
    edit: [&'static str; 2],
}

impl Handmade {
    fn new(sandbox: &Sandbox) -> Self {
        let target = format!("{}-{}", std::env::consts::ARCH, std::env::consts::OS);
        let library = fs::read(sandbox.faulty("libp.so", &[]).path("libp.so")).unwrap();
        let files = vec![
            (format!("lib/{target}/libp.so"), EntryType::Regular, library),
            ("data/a.txt".into(), EntryType::Regular, b"hello".into()),
        ];
        Self { format: 1, name: "faulty", target, files, edit: ["", ""] }
    }

    fn bytes(&self) -> Vec<u8> {
        let Self { format, name, target, files, edit } = self;
        let mut manifest = format!(
            "format = {format}\nname = '{name}'\nversion = '1.0.0'\n[libraries]\n{target} = '{}'\n[files]\n",
            files[0].0
        );
        for (path, _, content) in files {
            manifest += &format!(
                "'{path}' = {{ size = {}, sha256 = '{}' }}\n",
                content.len(),
                hex::encode(Sha256::digest(content))
            );
        }
        let manifest = (
            "manifest.toml".to_owned(),
            EntryType::Regular,
            manifest.replace(edit[0], edit[1]).into_bytes(),
        );
        let mut archive =
            tar::Builder::new(GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        for (path, kind, content) in [&manifest].into_iter().chain(files) {
            let mut header = tar::Header::new_gnu();
            // Past the library's own check of paths.
            (&mut header.as_old_mut().name[..]).write_all(path.as_bytes()).unwrap();
            header.set_entry_type(*kind);
            header.set_size(content.len() as u64);
            header.set_cksum();
            archive.append(&header, &**content).unwrap();
        }
        archive.into_inner().unwrap().finish().unwrap()
    }
}

#[test]
fn a_bundle_and_a_store_of_the_documented_format_open() {
    let sandbox = Sandbox::small("policies.p.plugin = 'faulty@1.0.0'");
    sandbox.berth("plugin prune").ok();
    fs::create_dir(sandbox.store().join("installed")).unwrap();
    let bundle = Handmade {
        edit: ["[libraries]", "a_later_key = true\nplugin = 'its own'\n[libraries]"],
        ..Handmade::new(&sandbox)
    };
    fs::write(sandbox.store().join("installed/faulty@1.0.0"), bundle.bytes()).unwrap();
    sandbox.berth("run").ok();

    let data = sandbox
        .store()
        .join("cache")
        .join(hex::encode(Sha256::digest(bundle.bytes())))
        .join("data/a.txt");
    fs::remove_file(&data).and_then(|()| fs::write(&data, "jello")).unwrap();
    sandbox.berth("run").ok().says(&["a.txt is damaged"]);
    assert_eq!(fs::read_to_string(data).unwrap(), "hello");
}

#[test]
fn a_bad_bundle_is_refused_and_leaves_the_store_as_it_was() {
    type Spoil = fn(&mut Handmade);
    let cases: [(Spoil, &str); 12] = [
        (|bundle| bundle.edit = ["2cf24d", "000000"], "`data/a.txt` does not have the hash"),
        (|bundle| bundle.edit = ["size = 5,", "size = 4,"], "`data/a.txt` does not have the size"),
        (
            |bundle| bundle.edit = ["size = 5,", "size = 9999999999,"],
            "over the limit of 10000 files or 1024 MiB",
        ),
        (
            |bundle| bundle.edit = ["'data/a.txt'", "'data/b.txt'"],
            "`data/a.txt` is not in the manifest",
        ),
        (|bundle| bundle.files[1].0 = "data/../../../escaped".into(), "escapes"),
        (|bundle| bundle.files[1].0 = "/escaped".into(), "escapes"),
        (|bundle| bundle.files[1].1 = EntryType::Symlink, "`data/a.txt` is a link"),
        (|bundle| bundle.files[1].1 = EntryType::Link, "`data/a.txt` is a link"),
        (|bundle| bundle.files[0].2.truncate(3000), "the library is truncated"),
        (
            |bundle| {
                (bundle.target, bundle.files[0].0) =
                    ("riscv64-linux".into(), "lib/riscv64-linux/libp.so".into())
            },
            "no library for this machine",
        ),
        (|bundle| bundle.format = 2, "format 2, and this Berth reads format 1"),
        (|bundle| bundle.name = "../up", "is not a plugin name"),
    ];
    let sandbox = Sandbox::small("policies.p.plugin = 'spread'");
    sandbox.berth("run").ok();
    let before = sandbox.configure("policies.p.plugin = 'bad.berth'").store_contents();
    let whole = Handmade::new(&sandbox).bytes();
    let spoiled = cases.map(|(spoil, why)| {
        let mut bundle = Handmade::new(&sandbox);
        spoil(&mut bundle);
        (bundle.bytes(), why)
    });
    for (bytes, why) in
        spoiled.into_iter().chain([(whole[..whole.len() / 2].to_vec(), "truncated or damaged")])
    {
        for command in ["plugin install bad.berth", "run"] {
            sandbox.write("bad.berth", &bytes).berth(command).exits(2).says(&["bad.berth", why]);
            assert_eq!(
                (sandbox.store_contents(), entries(sandbox.path("tmp")).len()),
                (before.clone(), 0),
                "{why}"
            );
        }
    }
    let misnamed = Handmade { name: "other", ..Handmade::new(&sandbox) };
    sandbox
        .write("bad.berth", misnamed.bytes())
        .berth("plugin install bad.berth")
        .exits(2)
        .says(&["says other@1.0.0, but its library is faulty@1.0.0"]);
}

#[test]
fn a_pin_picks_its_version_among_those_that_are_installed() {
    let sandbox = Sandbox::small("");
    for version in ["0.1.0", "0.2.0"] {
        let library = format!("lib{version}.so");
        sandbox.faulty(&library, &[&format!("-DVERSION=\"{version}\"")]);
        sandbox.berth(&format!("plugin install {library}")).ok();
    }
    let check = |plugin: &str, pin: &str| {
        let config = format!("policies.p = {{ plugin = '{plugin}', sha256 = '{pin}' }}");
        sandbox.configure(&config).berth("check")
    };
    let pin = build::sha256(sandbox.path("lib0.1.0.so"));
    check("faulty", &pin).ok().prints(&["faulty@0.1.0"]);
    check("faulty@0.2.0", &pin).exits(2).says(&["not the pinned"]);
    check("faulty", &"0".repeat(64)).exits(2).says(&["no installed version has", "0.1.0, 0.2.0"]);
}

#[test]
fn a_bundle_can_be_a_gzip_of_several_members() {
    let sandbox = Sandbox::small("policies.p.plugin = 'split.berth'");
    sandbox.faulty("libp.so", &[]).berth("plugin pack libp.so -o p.berth").ok();
    let mut archive = Vec::new();
    let whole = std::fs::File::open(sandbox.path("p.berth")).unwrap();
    GzDecoder::new(whole).read_to_end(&mut archive).unwrap();
    for member_size in [600, archive.len() / 2] {
        let members = archive.chunks(member_size).flat_map(gzip);
        sandbox.write("split.berth", members.collect::<Vec<_>>()).berth("run").ok();
    }
}

#[test]
fn an_interceptor_from_a_bundle_is_named_without_the_version() {
    let sandbox = Sandbox::small(
        "policies.p.plugin = 'spread'\ninterceptors = [{ plugin = 'witness-0.1.0.berth' }]",
    );
    sandbox.berth(&format!("plugin pack {} -o witness-0.1.0.berth", build::witness())).ok();
    assert!(sandbox.berth("run --json").json()["operations"]["witness.pre_iteration"].is_object());
}
