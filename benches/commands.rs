//! The other commands at two sizes, and input past the limits.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use crate::inputs::Workload;
use crate::measure::{Cost, medians, once, show};
use crate::support::registry::Registry;
use crate::support::{Sandbox, build};

fn show_growth(what: &str, [usual, tenfold]: [Cost; 2]) {
    show(what, usual);
    show("  ten times the size", format!("{tenfold}; {:.1}x", tenfold.seconds / usual.seconds));
}

pub fn growth() {
    let tiny = Sandbox::small("policies.p.plugin = 'best-fit'");
    show("run, 3 requests, warm store", medians(51, [(&tiny, "run")])[0]);

    let [usual, tenfold] =
        [1, 10].map(|times| Workload::new(1_200 * times, 10_000 * times).write(""));
    let compare = |what: &str, [usual, tenfold]: [&Sandbox; 2], command: &str| {
        let [usual, tenfold] = medians(3, [(usual, command), (tenfold, command)]);
        show_growth(what, [usual, tenfold]);
    };
    for sandbox in [&usual, &tenfold] {
        let config = sandbox.read("berth.toml");
        sandbox.write("four.toml", config.split_once("policies.kube-default").unwrap().0);
    }
    for command in [
        "check",
        "explain job-9999",
        "run --policy kube-default",
        "run --policy multi-comparator",
        "run --policy random",
    ] {
        compare(&format!("{command}, 1,200 nodes, 10,000 requests"), [&usual, &tenfold], command);
    }
    compare("compare of four policies, the same", [&usual, &tenfold], "compare four.toml");
    compare("compare --report", [&usual, &tenfold], "compare four.toml --report r.html");
    let sweep = "compare four.toml --sweep workload.arrival_scale=1,0.9,0.8";
    compare("compare --sweep of three values", [&usual, &tenfold], sweep);
    let [usual, tenfold] = [1, 10].map(|times| {
        Workload { has_users: true, ..Workload::new(1_200 * times, 10_000 * times) }.write("")
    });
    compare("run --by, with a group for each ten requests", [&usual, &tenfold], "run --by user");

    let [usual, tenfold] =
        [500_000, 5_000_000].map(|requests| Workload::new(1_000, requests).write(""));
    compare("check, 500,000 rows", [&usual, &tenfold], "check");

    let [usual, tenfold] = [4, 40].map(|mib| {
        let sandbox = bundle(mib);
        let installs = (0..3).map(|_| {
            fs::remove_dir_all(sandbox.store()).ok();
            once(&sandbox, "plugin install p.berth", 0)
        });
        installs.min_by(|a, b| a.seconds.total_cmp(&b.seconds)).unwrap()
    });
    show_growth("plugin install, 4 MiB", [usual, tenfold]);
}

pub fn push() {
    let [usual, tenfold] = [4, 40].map(|mib| {
        let sandbox = bundle(mib);
        let registry = Registry::start(&sandbox, serde_json::json!({}));
        once(&sandbox, &format!("plugin push p.berth oci://{}/p:1", registry.host), 0)
    });
    show_growth("plugin push, 4 MiB", [usual, tenfold]);
}

/// With `p.berth`, whose data does not compress.
fn bundle(mib: usize) -> Sandbox {
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(1));
    let mut block = vec![0; 1 << 20];
    for index in 0..mib {
        random.fill(&mut block);
        sandbox.write(&format!("data/{index}"), &block);
    }
    sandbox.berth(&format!("plugin pack {} --data data --output p.berth", build::puppet())).ok();
    sandbox
}

pub fn refusals() {
    let refuse = |what: &str, name: &str, write: &dyn Fn(File)| {
        let sandbox = Sandbox::small("policies.p.plugin = 'best-fit'");
        write(File::create(sandbox.path(name)).unwrap());
        show(what, once(&sandbox, "check", 2));
    };
    let lines = |header: &'static str, count: usize| {
        move |file| {
            let mut file = BufWriter::new(file);
            writeln!(file, "{header}").unwrap();
            (0..count).for_each(|index| writeln!(file, "n{index},1").unwrap());
        }
    };
    refuse("a config of 4 GiB", "berth.toml", &|file| file.set_len(4 << 30).unwrap());
    refuse("a table of 4 GiB", "requests.csv", &|file| file.set_len(4 << 30).unwrap());
    refuse("2 million nodes", "nodes.csv", &lines("name,cpu", 2_000_000));
    refuse("11 million requests", "requests.csv", &lines("name,cpu", 11_000_000));
}
