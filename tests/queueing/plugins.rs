//! A queue policy as a plugin: each hook, each way to fail, and its place in a config.

use super::sandbox;
use crate::support::Sandbox;

const ONE: &str = "name,cpu; a,4";
/// Each needs the whole node.
const THREE: &str = "name,cpu,duration,estimate,priority; x,4,10,10,1; y,4,10,10,0; z,4,10,10,0";
const MINE: &str = "queue_policy = 'mine'\npolicies.mine.plugin = './libmine.so'";

fn with(nodes: &str, requests: &str, config: &str, options: &[&str]) -> Sandbox {
    let sandbox = sandbox(nodes, requests, &format!("{MINE}\n{config}"));
    sandbox.compile("libmine.so", "tests/fixtures/orderly.c", options);
    sandbox
}

#[test]
fn ranks_groups_and_holds_set_the_order() {
    let by_group = "-DCHANGED=if (event->kind == BERTH_JOB_STARTED) host->rank_group(host, &(BerthGroupRank){sizeof(BerthGroupRank), 2, 5, 5, 0})";
    for (options, expected) in [
        (&["-DRANK=ranks->rank[i] = job->id"][..], "0 x a, 10 z a, 20 y a"),
        (&["-DRANK=ranks->rank[i] = job->id; ranks->priority[i] = 0"], "0 z a, 10 y a, 20 x a"),
        (
            &["-DRANK=ranks->rank[i] = 0; ranks->group[i] = job->id", by_group],
            "0 x a, 10 z a, 20 y a",
        ),
        (
            &[
                "-DRANK=ranks->rank[i] = state * job->id",
                "-DCHANGED=if (event->kind == BERTH_JOB_FINISHED) { state = 1; host->rerank_all(host); }",
            ],
            "0 x a, 10 z a, 20 y a",
        ),
        (
            &[
                "-DRANK=ranks->rank[i] = state",
                "-DCHANGED=if (event->kind == BERTH_JOB_STARTED) { state = 1; host->rerank(host, (BerthU64Slice){(uint64_t[]){2, 2, 77}, 3}); }",
            ],
            "0 x a, 10 z a, 20 y a",
        ),
        (&["-DRANK=ranks->rank[i] = 0; host->rerank_all(host)"], "0 x a, 10 y a, 20 z a"),
        (&["-DREVIEW=verdict->hold = IS(\"y\")"], "0 x a, 10 z a, 20 unplaced y"),
        (
            &["-DREVIEW=verdict->hold = IS(\"y\") ? BERTH_HOLD_GROUP : 0"],
            "0 x a, 10 unplaced y, 10 unplaced z",
        ),
        (&["-DREVIEW=verdict->hold = 1; return BERTH_UNUSED"], "0 x a, 10 y a, 20 z a"),
    ] {
        assert_eq!(with(ONE, THREE, "", options).history(""), expected, "{options:?}");
    }
}

#[test]
fn backfill_follows_the_policys_order_and_its_guesses() {
    let requests =
        "name,cpu,duration,estimate; run,3,10,10; head,4,1,1; p,1,8,8; q,1,8,8; sly,1,2,99";
    for (options, expected) in [
        (&[][..], "0 p a"),
        (&["-DRANK=ranks->rank[i] = 0; ranks->backfill_rank[i] = job->id"], "0 q a"),
        (
            &["-DRANK=ranks->rank[i] = 0; ranks->guess[i] = IS(\"sly\") * 2 * SECOND"],
            "0 p a, 10 head a",
        ),
        (
            &[
                "-DRANK=ranks->rank[i] = 0; ranks->guess[i] = IS(\"sly\") * 2 * SECOND",
                "-DREVIEW=verdict->backfill = BERTH_BACKFILL_BY_GUESS",
            ],
            "0 p a, 8 sly a, 10 head a",
        ),
        (&["-DREVIEW=verdict->reservations = 0"], "0 p a, 8 q a"),
    ] {
        let history = with(ONE, requests, "", options).history("");
        assert!(history.starts_with(&format!("0 run a, {expected}")), "{options:?}: {history}");
    }
}

#[test]
fn a_replay_waits_for_the_wake_up_that_lifts_a_hold_but_not_for_ever() {
    let (ask, held) = (
        "-DCHANGED=host->wake_at(host, 100 * SECOND)",
        "-DREVIEW=verdict->hold = IS(\"y\") && !state; verdict->reason = berth_str(\"not yet\")",
    );
    let sandbox = with(ONE, THREE, "", &[ask, held, "-DWAKE=state = 1"]);
    assert_eq!(sandbox.history(""), "0 x a, 10 z a, 100 y a");
    sandbox.berth("explain y").ok().prints(&["At 0 s: held by `mine`: not yet"]);

    let sandbox =
        with(ONE, THREE, "", &[ask, held, "-DWAKE=host->wake_at(host, cluster->now + SECOND)"]);
    let summary = sandbox.berth("run --json").json();
    assert_eq!([&summary["unplaced"], &summary["span_seconds"]], [1.0, 20.0]);
}

#[test]
fn it_hears_of_each_job_and_puts_a_cost_on_victims() {
    let requests = "name,arrival,cpu,count,priority,duration,pinned_to; pin,0,1,,0,3,a; g,0,1,2,0,9,; x,1,1,,0,9,; top,2,1,,5,1,; huge,2,9,,0,1,";
    let sandbox = with(ONE, requests, "preemption = true", &["-DCOST=costs->cost[i] = IS(\"x\")"]);
    let heard = sandbox.berth("run").ok().logged("job").join(",").replace("mine ", "");
    let expected = "pin started 1 at 0,g arrived 2 at 0,g started 2 at 0,x arrived 1 at 1,x started 1 at 1,top arrived 1 at 2,\
        huge arrived 1 at 2,g evicted 2 at 2,top started 1 at 2,g arrived 2 at 2,pin finished 1 at 3,top finished 1 at 3,g started 2 at 3,\
        x finished 1 at 10,g finished 2 at 12,huge withdrawn 1 at 12";
    assert_eq!(heard, expected);
    assert!(with(ONE, requests, "preemption = true", &[]).history("").contains("2 evicted x"));
}

#[test]
fn a_failure_names_its_hook_and_a_fallback_takes_over() {
    let requests = "name,arrival,cpu,duration,priority; x,0,4,10,0; y,1,4,10,0; top,2,4,1,5";
    for (flaw, hook, message) in [
        ("-DRANK=ranks->rank[i] = IS(\"y\") ? NAN : 0", "rank", "gave job `y` the rank NaN"),
        ("-DRANK=", "rank", "gave job `x` no rank"),
        ("-DRANK=return BERTH_UNUSED", "rank", "`rank` is required"),
        ("-DREVIEW=if (IS(\"y\")) return BERTH_FAILED", "review", "without a message"),
        ("-DCOST=costs->cost[i] = INFINITY", "eviction_cost", "the cost inf"),
        (
            "-DCHANGED=if (event->kind == BERTH_JOB_STARTED) return BERTH_FAILED",
            "job_changed",
            "without a message",
        ),
        (
            "-DCHANGED=host->rank_group(host, &(BerthGroupRank){sizeof(BerthGroupRank), 7, NAN})",
            "job_changed",
            "gave group 7 the rank NaN",
        ),
    ] {
        with(ONE, requests, "preemption = true", &[flaw])
            .berth("run")
            .exits(3)
            .says(&["`mine`", hook, message]);
        let sandbox =
            with(ONE, requests, "preemption = true\npolicies.mine.fallback = 'easy'", &[flaw]);
        assert_eq!(sandbox.history(""), "0 x a, 2 evicted x, 2 top a, 3 x a, 13 y a", "{flaw}");
        let summary = sandbox.berth("run --json").json();
        assert_eq!(
            [
                &summary["faults"][0]["hook"],
                &summary["faults"][0]["fallback"],
                &summary["queue_policy"]
            ],
            [hook, "easy", "easy"]
        );
    }
}

#[test]
fn a_crash_or_a_hang_is_contained_and_fails_the_conformance_suite() {
    for (flaw, message) in
        [("-DREVIEW=*(volatile int *)0 = 1", "SIGSEGV"), ("-DREVIEW=for (;;) state++", "review")]
    {
        let sandbox = with(ONE, THREE, "host.call_timeout = '500ms'", &[flaw]);
        sandbox.berth("run").exits(3).says(&["`mine`", "review", "`x`", message]);
    }
    let flaw = "-DRANK=ranks->rank[i] = 1.0 / job->estimate";
    with(ONE, THREE, "", &[flaw])
        .berth("plugin test ./libmine.so")
        .exits(3)
        .prints(&["FAIL", "the rank inf"]);
    with(ONE, THREE, "", &["-DNO_RANK"]).berth("run").exits(2).says(&["its `rank` hook is null"]);
}

#[test]
fn one_instance_can_both_order_and_place() {
    let sandbox =
        with("name,cpu; a,4; b,4", THREE, "", &["-DPLACES", "-DRANK=ranks->rank[i] = job->id"]);
    sandbox.configure(MINE);
    assert_eq!(sandbox.history(""), "0 x b, 0 z a, 10 y b");
    sandbox.berth("check").ok().prints(&["mine policy and queue policy"]);
    sandbox.berth("run --timings").ok().prints(&["mine.create 1 ", "mine.rank 1 ", "mine.score"]);
    sandbox.berth("plugin test ./libmine.so").ok();
}

#[test]
fn the_one_policy_that_places_is_the_default_and_each_is_compared_in_its_own_part() {
    let sandbox = sandbox(ONE, THREE, "");
    sandbox.configure("queue_policy = 'fifo'\npolicies.fifo.plugin = 'fifo'\npolicies.easy.plugin = 'easy'\npolicies.pack.plugin = 'best-fit'");
    sandbox.berth("run").ok().prints(&["pack under fifo"]);
    sandbox.berth("check").ok().prints(&["easy queue policy", "fifo orders the queue"]);
    sandbox.berth("compare").ok().prints(&[
        "\nfifo fifo 2.00",
        "\neasy easy 2.00",
        "\npack fifo 2.00",
    ]);
}

#[test]
fn a_policy_in_the_wrong_part_is_refused() {
    let (places, orders) = (
        "is a queue policy, and is named where one that places",
        "`pack` places, and is named where a queue policy",
    );
    for (config, command, message) in [
        ("", "run --policy easy", places),
        ("", "run --queue-policy pack", orders),
        ("queue_policy = 'pack'", "check", orders),
        ("queue_policy = 'easy'\npolicies.easy.fallback = 'pack'", "run", orders),
        ("filters = ['easy']", "run", places),
        ("policies.both.rank = ['pack', 'easy']", "check", places),
        ("queue_policy = 'eazy'", "run", "there is no policy `eazy`"),
        ("queue_policy = 'easy'", "serve", "no effect behind kube-scheduler"),
        ("preemption = true", "serve", "no effect behind kube-scheduler"),
    ] {
        sandbox(ONE, THREE, config).berth(command).exits(2).says(&[message]);
    }
}

#[test]
fn check_warns_of_a_queue_policy_that_the_scheduler_would_not_use() {
    let config = "kubernetes.mode = 'scheduler'\npolicies.p.plugin = 'best-fit'\npolicies.teams.plugin = 'fair-share'";
    Sandbox::small(config).berth("check").ok().says(&["queue_policy = \"teams\""]);
    let named = Sandbox::small(&format!("queue_policy = 'teams'\n{config}")).berth("check").ok();
    assert_eq!(named.stderr, "");
}

#[test]
fn an_interceptor_is_told_of_refusals() {
    let config = "interceptors = [{ name = 'w', plugin = WITNESS }]";
    let sandbox =
        with(ONE, "name,cpu; held,1; huge,9", config, &["-DREVIEW=verdict->hold = IS(\"held\")"]);
    let refusals = |options| sandbox.berth(&format!("run {options}")).ok().logged("refusal");
    assert_eq!(refusals(""), ["w held Hold mine", "w huge NoFit pack"]);
    assert_eq!(refusals("--queue-policy none"), ["w huge NoFit pack"]);
}
