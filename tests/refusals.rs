//! Each library that cannot be loaded gets status 2, with the file, the cause and the fix.

use std::fs;

use crate::support::{Sandbox, build, entries};

/// Every command that loads `libbad.so` refuses it, and says each of `parts`.
#[track_caller]
fn assert_refused(make: impl FnOnce(&Sandbox), parts: &[&str]) {
    let sandbox = Sandbox::small("host.call_timeout = '2s'\npolicies.p.plugin = 'libbad.so'");
    make(&sandbox);
    for command in [
        "check",
        "run",
        "plugin inspect libbad.so",
        "plugin test libbad.so",
        "plugin install libbad.so",
    ] {
        let ran = sandbox.berth(command).exits(2).says(&["libbad.so", "help:"]).says(parts);
        assert_eq!(ran.stdout, "");
    }
    assert_eq!(
        [entries(sandbox.store().join("installed")), entries(sandbox.path("tmp"))],
        [[""; 0]; 2]
    );
}

fn edited(edit: impl FnOnce(&mut Vec<u8>)) -> impl FnOnce(&Sandbox) {
    |sandbox| {
        let mut bytes =
            fs::read(sandbox.faulty("libbad.so", &["-DCREATE=sleep(0)"]).path("libbad.so"))
                .unwrap();
        edit(&mut bytes);
        sandbox.write("libbad.so", bytes);
    }
}

fn compiled(options: &[&str]) -> impl FnOnce(&Sandbox) {
    |sandbox| _ = sandbox.faulty("libbad.so", options)
}

#[test]
fn a_file_that_is_no_whole_library() {
    assert_refused(|_| (), &["No such file", "check the path"]);
    assert_refused(edited(Vec::clear), &["the file is empty", "build it again"]);
    assert_refused(
        edited(|bytes| *bytes = b"version https://git-lfs.github.com/spec/v1\n".into()),
        &["a text file", "name the built"],
    );
    assert_refused(edited(|bytes| *bytes = vec![0xfe; 100]), &["not a shared library"]);
    for length in [10, 100, 5000] {
        assert_refused(edited(|bytes| bytes.truncate(length)), &["truncated", "build it again"]);
    }
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn a_library_for_another_system() {
    const ELF_MACHINE: usize = 18;
    assert_refused(
        edited(|bytes| bytes[ELF_MACHINE] = 183),
        &["built for aarch64-linux, and this machine is x86_64-linux", "get a build for"],
    );
    let mach_o_dylib =
        [0xfeed_facf_u32, 0x0100_000c, 0, 6, 0, 0, 0, 0].map(u32::to_le_bytes).concat();
    assert_refused(edited(|bytes| *bytes = mach_o_dylib), &["built for aarch64-macos"]);
    let newer_glibc = edited(|bytes| {
        let at = bytes.windows(11).position(|name| name == b"GLIBC_2.2.5").unwrap();
        bytes[at..at + 11].copy_from_slice(b"GLIBC_2.999");
    });
    assert_refused(
        newer_glibc,
        &["needs a newer glibc", "GLIBC_2.999", "build it on a system as old"],
    );
}

#[test]
fn a_library_that_lacks_something() {
    assert_refused(compiled(&["-DNO_ENTRY"]), &["not a Berth plugin", "export_policy!"]);
    assert_refused(
        compiled(&["-DSCORE=from_a_dependency()"]),
        &["a symbol that nothing defines", "from_a_dependency", "link it against"],
    );
    let dependent = |sandbox: &Sandbox| {
        _ = sandbox
            .dependency(1)
            .faulty("libbad.so", &["-DSCORE=from_a_dependency()", "-L.", "-ldependency"])
    };
    assert_refused(dependent, &["depends on is missing", "libdependency.so", "pack --lib"]);
}

#[test]
fn a_table_that_this_host_cannot_use() {
    assert_refused(
        compiled(&["-DMAJOR=2"]),
        &["built for ABI 2.0, and this Berth has ABI 1.1", "get a build for ABI 1"],
    );
    assert_refused(compiled(&["-DNEEDS_MINOR=3"]), &["needs ABI 1.3 or later", "upgrade Berth"]);
    assert_refused(compiled(&["-DKIND=7"]), &["kind 7", "upgrade Berth"]);
    assert_refused(compiled(&["-DSIZE=16"]), &["its policy table has 16 bytes"]);
    assert_refused(compiled(&["-DNAME=\"../x\""]), &["its name `../x`"]);
    assert_refused(compiled(&["-DVERSION=\"one\""]), &["its version `one`"]);
    assert_refused(compiled(&["-DSCHEMA=\"{\""]), &["its config schema is not JSON"]);
}

#[test]
fn a_constructor_that_does_not_return() {
    assert_refused(
        compiled(&["-DCONSTRUCTOR=*(volatile int *)8 = 1"]),
        &["its constructor or entry crashed with SIGSEGV"],
    );
    assert_refused(
        compiled(&["-DCONSTRUCTOR=exit(0)"]),
        &["its constructor or entry exited with status 0"],
    );
    let sandbox = Sandbox::small("host.call_timeout = 0.3\npolicies.p.plugin = 'libbad.so'");
    sandbox
        .faulty("libbad.so", &["-DCONSTRUCTOR=for (;;) sleep(1)"])
        .berth("run")
        .exits(2)
        .says(&["libbad.so", "did not return"]);
}

#[test]
fn a_plugin_of_the_other_kind() {
    Sandbox::small("policies.p.plugin = WITNESS").berth("run").exits(2).says(&[
        "libwitness",
        "an interceptor, not a policy",
        "[[interceptors]]",
        "berth.toml:3",
    ]);
    Sandbox::small("policies.p.plugin = 'spread'\ninterceptors = [{ plugin = 'spread' }]")
        .berth("run")
        .exits(2)
        .says(&["a policy, not an interceptor"]);
}

#[test]
fn a_pin_is_checked_before_any_code_runs() {
    let sandbox = Sandbox::small("");
    sandbox.faulty("libp.so", &["-DCONSTRUCTOR=system(\"touch ran\")"]);
    let pinned = |pin: &str| {
        sandbox
            .configure(&format!("policies.p = {{ plugin = 'libp.so', sha256 = '{pin}' }}"))
            .berth("run")
    };
    let real = build::sha256(sandbox.path("libp.so"));
    pinned(&"0".repeat(64)).exits(2).says(&[&format!("its SHA-256 is {real}, not the pinned 000")]);
    pinned("mistyped").exits(2);
    assert!(!sandbox.path("ran").exists());
    pinned(&real.to_uppercase()).ok();
    assert!(sandbox.path("ran").exists());
}
