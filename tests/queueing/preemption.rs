//! Who is evicted for whom.

use super::sandbox;

const TWO: &str = "name,cpu; a,4; b,4";
const HEADER: &str = "name,arrival,cpu,count,priority,duration,pinned_to";

#[test]
fn only_lower_priorities_go_and_none_that_could_be_spared() {
    for (why, rows, expected) in [
        (
            "the lowest goes",
            "x,0,4,,1,9,; y,0,4,,0,9,; top,1,4,,5,2,",
            "0 x a, 0 y b, 1 evicted y, 1 top b, 3 y b",
        ),
        ("equals stay", "x,0,4,2,5,9,; top,1,4,,5,2,", "0 x/0 a, 0 x/1 b, 9 top a"),
        ("pinned work stays", "x,0,4,,0,9,a; y,0,4,,0,9,b; top,1,4,,5,2,", "0 x a, 0 y b, 9 top a"),
        (
            "nothing goes in vain",
            "x,0,4,,0,9,; y,0,4,,0,9,b; top,1,4,2,5,2,",
            "0 y b, 0 x a, 9 top/0 a, 9 top/1 b",
        ),
        (
            "a gang goes whole",
            "g,0,4,2,0,9,; top,1,1,,5,2,",
            "0 g/0 a, 0 g/1 b, 1 evicted g/0, 1 evicted g/1, 1 top a, 3 g/0 a, 3 g/1 b",
        ),
        (
            "the small one is spared",
            "large,0,3,,1,9,; small,0,1,,0,9,; y,0,4,,9,9,b; top,1,3,,5,2,",
            "0 y b, 0 large a, 0 small a, 1 evicted large, 1 top a, 3 large a",
        ),
        (
            "a victim moves at once",
            "x,0,2,,0,9,; y,1,2,,9,9,b; top,2,4,,5,2,",
            "0 x a, 1 y b, 2 evicted x, 2 top a, 2 x b",
        ),
    ] {
        for policy in ["none", "easy", "fifo"] {
            let sandbox = sandbox(TWO, &format!("{HEADER}; {rows}"), "preemption = true");
            assert_eq!(
                sandbox.history(&format!("--queue-policy {policy}")),
                expected,
                "{why}, under {policy}"
            );
        }
    }
}

#[test]
fn it_is_off_by_default_and_is_explained_and_counted() {
    let requests = format!("{HEADER}; g,0,4,2,0,9,; top,1,1,,5,2,");
    assert!(!sandbox(TWO, &requests, "queue_policy = 'easy'").history("").contains("evicted"));
    let sandbox = sandbox(TWO, &requests, "preemption = true");
    sandbox.berth("explain g/1").ok().prints(&["At 1 s: preempted by `top`"]);
    sandbox.berth("run").ok().prints(&["jobs preempted 1", "evictions 2"]);
}

#[test]
fn nothing_is_evicted_from_a_node_that_the_policy_then_refuses() {
    let requests = format!("{HEADER}; x,0,4,,1,9,; y,0,4,,0,9,; top,1,4,,5,2,");
    let sandbox = sandbox(
        TWO,
        &requests,
        "preemption = true\nfilters = ['picky']\npolicies.picky.plugin = './libpicky.so'",
    );
    sandbox.faulty("libpicky.so", &["-DREFUSES=batch->request->priority == 5 && node == 1"]);
    assert_eq!(
        sandbox.history(""),
        "0 x a, 0 y b, 1 evicted x, 1 top a, 1 evicted y, 1 x b, 3 y a"
    );
    sandbox.faulty("libpicky.so", &["-DREFUSES=batch->request->priority == 5"]);
    assert_eq!(sandbox.history(""), "0 x a, 0 y b, 9 unplaced top");
}

#[test]
fn work_that_repels_a_job_is_evicted_though_it_is_on_another_node() {
    let nodes = "name,cpu,labels; a,1,zone=x; b,4,zone=x";
    let requests = "name,arrival,cpu,priority,duration,labels,pod_anti_affinity; x,0,1,0,9,app=x,; top,1,4,5,2,,app=x by zone";
    assert_eq!(
        sandbox(nodes, requests, "preemption = true").history(""),
        "0 x a, 1 evicted x, 1 top b, 3 x a"
    );
}
