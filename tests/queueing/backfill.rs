//! Reservations, and who may start ahead of one.

use super::sandbox;
use crate::support::Sandbox;

const TWO: &str = "name,cpu; a,4; b,4";
const HEADER: &str = "name,arrival,cpu,count,duration,estimate";

fn history(nodes: &str, rows: &str, policy: &str) -> String {
    sandbox(nodes, &format!("{HEADER}; {rows}"), "").history(&format!("--queue-policy {policy}"))
}

#[test]
fn a_later_job_starts_only_if_it_does_not_delay_the_head() {
    let pool = "name,cpu; p,10";
    let rows =
        "run,0,6,,100,100; head,1,8,,10,10; short,2,2,,50,98; long,3,3,,5,200; spare,4,2,,500,500";
    assert_eq!(
        history(pool, rows, "easy"),
        "0 run p, 2 short p, 4 spare p, 100 head p, 110 long p"
    );
    assert_eq!(
        history(pool, rows, "fifo"),
        "0 run p, 100 head p, 100 short p, 110 long p, 110 spare p"
    );
    assert_eq!(
        history(pool, rows, "none"),
        "0 run p, 2 short p, 4 spare p, 100 head p, 110 long p"
    );
}

#[test]
fn each_kind_of_running_work_counts_as_it_should() {
    for (why, rows, expected) in [
        (
            "nothing is reserved behind work that never ends",
            "x,0,3,,,never; y,0,3,,,never; head,1,4,,10,10; p,2,1,,5,",
            "0 x a, 0 y b, 2 p a, 7 unplaced head",
        ),
        (
            "but beside it",
            "x,0,3,,,never; y,0,3,,50,50; head,1,4,,10,10; p,2,1,2,99,99",
            "0 x a, 0 y b, 50 head b, 60 p/0 a, 60 p/1 b",
        ),
        (
            "work past its estimate ends at an unknown time",
            "x,0,3,,100,10; y,0,4,,,never; head,1,4,,10,10; early,2,1,,5,5; late,20,1,,5,5",
            "0 x a, 0 y b, 2 early a, 100 head a, 110 late a",
        ),
        (
            "a job that can never fit blocks nobody",
            "huge,0,4,3,1,1; wide,0,5,,1,1; p,1,4,,5,",
            "1 p a, 6 unplaced huge/0, 6 unplaced huge/1, 6 unplaced huge/2, 6 unplaced wide",
        ),
    ] {
        assert_eq!(history(TWO, rows, "easy"), expected, "{why}");
    }
}

#[test]
fn without_estimates_the_head_holds_only_the_node_that_it_needs() {
    let rows = "x,0,3,,100,; y,0,2,,50,; z,0,2,,20,; head,1,4,,10,; p,2,1,,5,; q,21,1,,5,";
    // First `a` is nearest, with one job to wait for. Once `z` has ended, `b` is as near, and `a` stays held.
    assert_eq!(history(TWO, rows, "easy"), "0 x a, 0 y b, 0 z b, 20 p b, 21 q b, 50 head b");
}

#[test]
fn a_service_never_ends_unless_it_has_an_estimate() {
    let requests = "name,arrival,cpu,duration,owner,estimate; web,0,3,,ReplicaSet/web,; db,0,3,,StatefulSet/db,ESTIMATE; head,1,4,1,,; p,2,1,5,,; q,2,1,5,,";
    let started = |estimate| {
        sandbox(TWO, &requests.replace("ESTIMATE", estimate), "queue_policy = 'easy'").history("")
    };
    assert!(started("").contains("2 p a, 2 q b"));
    assert!(started("1h").contains("2 p a, 7 q a"));
}

#[test]
fn a_reservation_keeps_what_its_rules_need() {
    let nodes = "name,cpu,labels; a,4,zone=x; b,1,zone=x; c,1,zone=y";
    for (columns, head, other) in [
        ("labels,pod_anti_affinity", ",app=noisy by zone", "app=noisy,"),
        ("labels,pod_anti_affinity", "app=head,", ",app=head by zone"),
    ] {
        let requests = format!(
            "name,arrival,cpu,duration,estimate,{columns}; run,0,4,10,10,,; head,1,4,5,5,{head}; other,2,1,99,99,{other}"
        );
        assert_eq!(
            sandbox(nodes, &requests, "queue_policy = 'easy'").history(""),
            "0 run a, 2 other c, 10 head a"
        );
    }
}

#[test]
fn a_reservation_avoids_the_nodes_that_a_filter_refuses() {
    let nodes = "name,cpu,labels; spot,4,capacity=spot; sure,4,";
    let requests = format!("{HEADER}; run,0,3,,10,10; head,1,4,,5,5; long,2,1,,99,99");
    let config =
        "queue_policy = 'easy'\nfilters = ['picky']\npolicies.picky.plugin = './libpicky.so'";
    let sandbox = sandbox(nodes, &requests, config);
    sandbox.faulty(
        "libpicky.so",
        &["-DREFUSES=node == 0", "-DDECLARES=BERTH_DEPENDS_ON_SHAPE_AND_NODE"],
    );
    assert_eq!(sandbox.history(""), "0 run sure, 10 head sure, 15 long sure");
}

#[test]
fn more_reservations_protect_more_jobs() {
    let rows = format!(
        "{HEADER}; run,0,6,,100,100; first,1,6,,10,10; second,2,10,,10,10; long,3,2,,500,500"
    );
    let history = |count| {
        let config = format!(
            "queue_policy = 'q'\npolicies.q = {{ plugin = 'easy', config.reservations = {count} }}"
        );
        sandbox("name,cpu; p,10", &rows, &config).history("")
    };
    assert_eq!(history(1), "0 run p, 3 long p, 100 first p, 503 second p");
    assert_eq!(history(2), "0 run p, 100 first p, 110 second p, 120 long p");
}

#[test]
fn explain_says_why_a_job_waited() {
    let rows =
        format!("{HEADER}; run,0,6,,80,100; head,1,8,,10,10; long,2,3,,5,200; huge,3,11,,1,1");
    let sandbox = sandbox("name,cpu; p,10", &rows, "queue_policy = 'easy'");
    for (question, answer) in [
        ("head", "At 1 s: it has reserved p for a start at 100 s"),
        (
            "long",
            "At 2 s: behind `head`, which has reserved for a start at 100 s; it fits, but would delay a reservation",
        ),
        ("long --queue-policy fifo", "it fits, but the order is strict"),
        ("huge", "At 3 s: it would not fit even after all work that can end"),
        ("head --queue-policy none", "it has 4 cores free, and the request needs 8 cores"),
    ] {
        let ran = sandbox.berth(&format!("explain {question}")).ok().prints(&[answer]);
        assert!(!ran.stdout.contains("no rule that Berth models holds it back"));
    }
    let waits = &sandbox.berth("explain head --json").json()["waits"];
    assert_eq!([&waits[0]["time_micros"], &waits[0]["start_micros"]], [1_000_000, 100_000_000]);
}

#[test]
fn a_job_that_waits_for_other_nodes_starves_no_wide_job() {
    let narrow = (0..40).map(|job| format!("n{job},{},2,,1,25,25,cpu", 10 * job));
    let requests = format!(
        "name,arrival,cpu,gpu,count,duration,estimate,partition; run,0,1,1,,9000,9000,gpu; next,1,1,1,,1,1,gpu; wide,12,4,,2,5,5,cpu; {}",
        Vec::from_iter(narrow).join(";")
    );
    let config = "policies.deep = { plugin = 'easy', config.reservations = 2 }";
    let nodes = "name,cpu,gpu,partition; g,4,1,gpu; a,4,,cpu; b,4,,cpu";
    for policy in ["easy", "deep"] {
        let history =
            sandbox(nodes, &requests, config).history(&format!("--queue-policy {policy}"));
        assert!(history.contains(", 35 wide/0 "), "{policy}: {history}");
    }
}

#[test]
fn explain_says_what_keeps_a_gang_from_ever_fitting() {
    let requests = "name,cpu,count,within,gang,gang_size; x,4,2,rack,,; y,1,,,team,3";
    let sandbox =
        sandbox("name,cpu,labels; a,4,rack=1; b,4,rack=2", requests, "queue_policy = 'easy'");
    sandbox
        .berth("explain x")
        .ok()
        .prints(&["it would not fit within one `rack` even after all work that can end"]);
    sandbox.berth("explain y").ok().prints(&["At 0 s: its gang has 1 of its 3 members"]);
    assert!(!sandbox.berth("run").ok().stdout.contains("No request waited"));
}

#[test]
fn a_job_that_waits_for_one_rack_is_not_tried_again_when_work_ends_elsewhere() {
    let nodes = "name,cpu,labels\na,4,rack=1\nb,4,rack=2\n";
    let elsewhere = (1..50).map(|time| format!("s{time},2,rack=2,{time},1.5,0\n"));
    let requests = format!(
        "name,cpu,selector,arrival,duration,priority\nfirst,4,rack=1,0,100,9\nnext,4,rack=1,1,5,5\n{}",
        String::from_iter(elsewhere)
    );
    let sandbox =
        Sandbox::with(nodes, &requests, "preemption = true\npolicies.p.plugin = 'best-fit'");
    assert!(sandbox.placements("").contains(&"100,placed,next,a,,p".into()));
    let decisions = &sandbox.berth("run --json").json()["operations"]["p.decision"]["count"];
    assert!(decisions.as_u64().unwrap() <= 52, "{decisions}");
}

#[test]
fn a_job_that_would_delay_a_reservation_starts_once_a_node_beyond_its_reach_has_room() {
    let nodes = "name,cpu,labels\na,4,rack=1\nb,4,rack=2\n";
    let requests = "name,cpu,selector,arrival,duration,estimate\n\
        x,2,rack=1,0,100,100\ny,4,rack=2,0,10,200\nhead,4,rack=1,1,5,5\nlong,2,,2,500,500\n";
    let config = "queue_policy = 'q'\npolicies = { p.plugin = 'best-fit', q.plugin = 'easy' }";
    let rows = Sandbox::with(nodes, requests, config).placements("");
    for row in ["10,placed,long,b,,p", "100,placed,head,a,,p"] {
        assert!(rows.contains(&row.into()), "{rows:?}");
    }
}
