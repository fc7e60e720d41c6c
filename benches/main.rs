//! The benchmark suite. `cargo bench` runs all of it, and `cargo bench -- NAME...` some parts.
//!
//! It drives the real binary on generated inputs, and asserts no time: the figures are for reading.

#[path = "../tests/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;

mod boundary;
mod commands;
mod crowded;
mod dump;
mod import;
mod inputs;
mod live;
mod measure;
mod queues;
mod replay;
mod scheduler;
mod untidy;

const PARTS: [(&str, fn()); 19] = [
    ("study", replay::study),
    ("scale", replay::scale),
    ("cache", replay::cache),
    ("untidy", untidy::cliffs),
    ("unique", untidy::growth),
    ("scan", replay::scan),
    ("combining", replay::combining),
    ("queue", replay::queue),
    ("crowded", crowded::queues),
    ("logs", queues::logs),
    ("boundary", boundary::loaded_against_linked),
    ("commands", commands::growth),
    ("push", commands::push),
    ("limits", commands::refusals),
    ("import", import::large_dump),
    ("size", import::size),
    ("shadows", live::beside_broken_shadows),
    ("live", live::beside_kube_scheduler),
    ("scheduler", scheduler::beside_kube_scheduler),
];

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let names = PARTS.map(|(name, _)| name);
    if let Some(unknown) = wanted.iter().find(|word| !names.contains(&word.as_str())) {
        eprintln!("there is no part `{unknown}`; there are {}", names.join(", "));
        std::process::exit(2);
    }
    for (name, run) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            println!("\n{name}");
            run();
        }
    }
}
