//! One batch through `best-fit` as a loaded library, and through the same source linked in.

#[path = "../plugins/best-fit/src/lib.rs"]
mod best_fit;

use std::ptr::null_mut;
use std::time::Instant;

use berth_plugin_api::abi::{self, Out, Ptr, Slice, Str};

use crate::measure::{quantile, show};
use crate::support::Sandbox;

/// As many as the host sends at once.
const NODES: usize = 1024;
const CALLS: u32 = 1000;

type Entry = unsafe extern "C" fn() -> *const abi::Plugin;

unsafe extern "C" {
    /// What `best_fit` exports.
    fn berth_plugin() -> *const abi::Plugin;
}

pub fn loaded_against_linked() {
    // The very file that the binary carries.
    let sandbox = Sandbox::small("policies.p.plugin = 'best-fit'");
    sandbox.berth("check").ok();
    let file_name = libloading::library_filename("best_fit");
    let files = walkdir::WalkDir::new(sandbox.store()).into_iter().flatten();
    let path = files.into_iter().find(|file| file.file_name() == file_name).unwrap().into_path();
    // SAFETY: it is our own plugin, which exports this function, and it is never closed.
    let loaded: Entry = unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(&path).unwrap()));
        *library.get("berth_plugin").unwrap()
    };

    let batch = batch();
    let (mut keys, mut refused) = (vec![0.0; NODES], vec![0; NODES]);
    let mut scores = abi::Scores {
        struct_size: size_of::<abi::Scores>(),
        key_count: 1,
        keys: keys.as_mut_ptr(),
        refused: refused.as_mut_ptr(),
    };
    let timers = [loaded, berth_plugin].map(timer);
    let rounds: Vec<_> =
        (0..501).map(|_| timers.each_ref().map(|time| time(&batch, &mut scores))).collect();
    assert!(keys.iter().all(|key| *key < 0.0), "every node has a score");
    let median = |of: fn(&[f64; 2]) -> f64| quantile(rounds.iter().map(of).collect(), 0.5);
    show("1,024 nodes, linked", format!("{:.0} ns", median(|round| round[1])));
    show(
        "  loaded",
        format!("{:.0} ns; {:.3}x", median(|round| round[0]), median(|round| round[0] / round[1])),
    );
}

/// Makes an instance, and returns what measures its nanoseconds for a batch.
fn timer(entry: Entry) -> impl Fn(&abi::Batch, &mut abi::Scores) -> f64 {
    let mut instance = abi::Instance(null_mut());
    // SAFETY: the ABI's own order of calls. The SDK skips null callbacks, and zero is an empty text.
    let score = unsafe {
        let (plugin, host) = (&*entry(), leak(std::mem::zeroed()));
        let start = abi::Start {
            struct_size: size_of::<abi::Start>(),
            host,
            config_json: Str::new("{}"),
            ..std::mem::zeroed()
        };
        assert_eq!(plugin.create.unwrap()(Ptr(&start), &mut instance), abi::OK);
        (*plugin.policy.0).score.unwrap()
    };
    move |batch, scores| {
        let start = Instant::now();
        for _ in 0..CALLS {
            // SAFETY: the batch and the scores are whole, and of the same length.
            assert_eq!(unsafe { score(instance, Ptr(batch), Out(scores)) }, abi::OK);
        }
        start.elapsed().as_nanos() as f64 / f64::from(CALLS)
    }
}

fn leak<T>(value: T) -> Ptr<T> {
    Ptr(Box::leak(Box::new(value)))
}

/// With only the columns that `best-fit` reads.
fn batch() -> abi::Batch {
    static LARGEST: [i64; 3] = [128_000, 1 << 40, 8000];
    static NAMES: [Str; 3] = [Str::new("cpu"), Str::new("memory"), Str::new("gpu")];
    let mut random = fastrand::Rng::with_seed(1);
    let columns = LARGEST.map(|largest| {
        Vec::from_iter((0..NODES).map(|_| random.i64(largest / 2..largest))).leak().as_ptr()
    });
    let columns = leak(columns).0.cast();
    // SAFETY: these hold integers and raw pointers, for all of which zero is a value.
    let (cluster, request) = unsafe { (std::mem::zeroed(), std::mem::zeroed()) };
    abi::Batch {
        struct_size: size_of::<abi::Batch>(),
        strict: 0,
        cluster: leak(abi::Cluster {
            struct_size: size_of::<abi::Cluster>(),
            node_count: NODES,
            resource_names: Slice::new(&NAMES),
            largest: LARGEST.as_ptr(),
            capacity: columns,
            free: columns,
            ..cluster
        }),
        request: leak(abi::Request {
            struct_size: size_of::<abi::Request>(),
            demand: Slice::new(&[4000, 16 << 30, 1000]),
            ..request
        }),
        nodes: Slice::new(Vec::from_iter(0..NODES as u32).leak()),
        consecutive: 1,
        fits: vec![1; NODES].leak().as_ptr(),
    }
}
