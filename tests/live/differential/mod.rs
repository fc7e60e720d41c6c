//! Berth and the real kube-scheduler judge the same random pods, and must agree on every node. As the
//! scheduler, Berth must bind each pod to one of the best, or to none if there is none.
//!
//! A seed makes one cluster and its pending pods. `BERTH_SEED` runs only that seed.

mod cluster;
mod corners;
mod dice;
mod dump;
mod extender;
mod oracle;
mod pods;
mod rules;
mod selectors;

use std::collections::BTreeSet;
use std::sync::mpsc;

use dump::{Dump, Imported};
use oracle::Oracle;
use rules::Rules;

const CLUSTERS: u64 = 50;
const PODS_PER_CLUSTER: usize = 24;

/// The nodes that a pod may run on, and those of them that suit its preferences best.
#[derive(Clone, Debug, Default, PartialEq)]
struct Verdict {
    feasible: BTreeSet<String>,
    best: BTreeSet<String>,
}

/// A pending pod, as NAMESPACE/NAME, and what kube-scheduler made of it.
struct Case {
    pod: String,
    expected: Verdict,
    /// Where Berth as the scheduler has bound it.
    bound_to: Option<String>,
}

#[test]
#[ignore = "needs Kubernetes"]
fn feasible_and_best_nodes_equal_those_of_kube_scheduler() {
    let only = std::env::var("BERTH_SEED").ok().map(|seed| seed.parse::<u64>().unwrap());
    let seeds = only.map_or(0..CLUSTERS, |seed| seed..seed + 1);
    let (mut rules, mut verdicts, mut mismatches) = (Rules::new(), Vec::new(), 0);

    std::thread::scope(|scope| {
        // kube-scheduler works on the next cluster while Berth judges this one.
        let (sender, judged) = mpsc::channel();
        scope.spawn(move || {
            let oracle = Oracle::up();
            seeds.map(|seed| (seed, oracle.judge(seed))).try_for_each(|next| sender.send(next)).ok()
        });
        for (seed, (dump, cases)) in judged {
            let imported = dump.import();
            for case in cases {
                if !agrees(seed, &dump, &imported, &case) {
                    mismatches += 1;
                } else if only.is_none() {
                    rules.credit(&dump, &case);
                }
                verdicts.push(case.expected);
            }
        }
    });

    let cases = verdicts.len();
    let nowhere = verdicts.iter().filter(|verdict| verdict.feasible.is_empty()).count();
    let preferring = verdicts.iter().filter(|verdict| verdict.best != verdict.feasible).count();
    println!("{cases} cases: {nowhere} fit nowhere, and preferences mattered in {preferring}");
    if only.is_none() {
        assert!(cases >= 1000 && nowhere < cases / 3 && preferring > cases / 4);
        let stale = rules.never_mattered();
        assert!(stale.is_empty(), "{mismatches} mismatches, and these never mattered: {stale:#?}");
    }
    assert_eq!(mismatches, 0, "Berth and kube-scheduler disagree");
}

/// If Berth's verdict differs, prints both and keeps the dump.
fn agrees(seed: u64, dump: &Dump, imported: &Imported, case: &Case) -> bool {
    let Case { pod, expected, bound_to } = case;
    let got = imported.explain(pod);
    let binds_alike =
        bound_to.as_ref().map_or(expected.feasible.is_empty(), |node| expected.best.contains(node));
    if got != *expected || !binds_alike {
        println!(
            "MISMATCH for {pod} with BERTH_SEED={seed}\n  kube-scheduler: {expected:?}\n  \
             Berth:          {got:?}, bound to {bound_to:?}\n  dump: {}\n  spec: {}",
            dump.keep(seed).display(),
            dump.named(pod)["spec"]
        );
    }
    got == *expected && binds_alike
}
