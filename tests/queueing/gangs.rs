//! A gang starts whole or not at all.

use super::sandbox;

const RACKS: &str = "name,cpu,labels; a1,4,rack=a; a2,2,rack=a; b1,4,rack=b; b2,4,rack=b; c,4,";

#[test]
fn a_gang_starts_at_one_instant_where_its_layout_allows() {
    for (requests, expected) in [
        (
            "name,cpu,count; g,4,5",
            "0 unplaced g/0, 0 unplaced g/1, 0 unplaced g/2, 0 unplaced g/3, 0 unplaced g/4",
        ),
        ("name,cpu,count; one,4,1", "0 one a1"),
        ("name,cpu,count,within; g,4,2,rack", "0 g/0 b1, 0 g/1 b2"),
        ("name,cpu,count,distinct_nodes; g,1,2,true", "0 g/0 a2, 0 g/1 a1"),
        ("name,cpu,gang,arrival; x,4,g,0; y,1,,1; z,4,g,5", "1 y a2, 5 x a1, 5 z b1"),
        ("name,cpu,within,selector; lone,1,zone,", "0 unplaced lone"),
        ("name,cpu,gang,gang_size; x,1,g,3; y,1,g,3", "0 unplaced x, 0 unplaced y"),
        // The policy would put `large` on the one node that `picky` can have.
        (
            "name,cpu,gang,node_affinity; large,4,g,; picky,3,g,metadata.name=a1",
            "0 large b1, 0 picky a1",
        ),
        (
            "name,cpu,gang,labels,pod_affinity; worker,4,g,,app=lead by rack; lead,1,g,app=lead,",
            "0 lead a2, 0 worker a1",
        ),
        (
            "name,cpu,count,duration,arrival; first,4,3,10,0; second,4,2,10,1; small,4,1,5,2",
            "0 first/0 a1, 0 first/1 b1, 0 first/2 b2, 2 small c, 10 second/0 a1, 10 second/1 b1",
        ),
        (
            "name,cpu,gang,leaves_after,duration; x,4,g,3,; y,9,g,,; z,1,,,8",
            "0 z a2, 3 unplaced y, 3 unplaced x",
        ),
    ] {
        assert_eq!(sandbox(RACKS, requests, "").history(""), expected, "{requests}");
    }
}

#[test]
fn a_gang_that_loses_a_node_is_evicted_whole_and_starts_anew() {
    for requests in
        ["name,cpu,count,duration; g,4,2,10", "name,cpu,count,duration,running_on; g,4,2,10,a1|b1"]
    {
        let sandbox = sandbox(RACKS, requests, "cluster.events = 'events.csv'");
        sandbox.write("events.csv", "time,node,event\n4,b1,lost\n");
        assert_eq!(
            sandbox.history(""),
            "0 g/0 a1, 0 g/1 b1, 4 evicted g/1, 4 evicted g/0, 4 g/0 a1, 4 g/1 b2"
        );
        sandbox
            .berth("explain g")
            .ok()
            .prints(&["a gang of 2", "At 4 s: evicted, since b1 left service"]);
        assert_eq!(sandbox.berth("run --json").json()["jobs"]["bounded_slowdown"], 1.4);
    }
}

#[test]
fn fill_mode_shuffles_and_draws_gangs_whole() {
    let config =
        "workload = { mode = 'fill', shuffle = true, fill_to = 3, requests = 'requests.csv' }";
    let sandbox = sandbox(RACKS, "name,cpu,count,within; g,1,3,rack; x,1,,", "");
    sandbox.write(
        "berth.toml",
        format!("cluster.nodes = 'nodes.csv'\n{config}\npolicies.p.plugin = 'spread'"),
    );
    let rows = sandbox.replay("");
    let jobs = Vec::from_iter(rows.chunk_by(|a, b| a["time"] == b["time"]));
    for job in jobs.iter().filter(|job| job[0]["request"].starts_with('g')) {
        assert_eq!(job.len(), 3);
        assert!(job.iter().all(|row| row["event"] == job[0]["event"]
            && row["node"].get(..1) == job[0]["node"].get(..1)));
    }
    assert!(
        rows.iter().any(|row| row["request"] == "g/1#2")
            && rows.iter().any(|row| row["event"] == "unplaced")
    );
    sandbox.berth("run --queue-policy p").exits(2).says(&["nothing waits or leaves in fill mode"]);
}

#[test]
fn a_bad_gang_column_is_named_with_its_line() {
    for (requests, message) in [
        ("name,cpu,count; g,1,0", "must be from 1 to 100000"),
        ("name,cpu,count; g,1,2; g/1,1,", "duplicate name `g/1`"),
        ("name,cpu,gang,within; x,1,g,rack; y,1,g,zone", "differs from `rack`"),
        ("name,cpu,count,within; g,1,2,rack=a", "the key of one node label"),
        ("name,cpu,count,recorded_on; g,1,3,a1|b1", "names 2 nodes for 3 members"),
        ("name,cpu,estimate; g,1,soon", "soon"),
    ] {
        sandbox(RACKS, requests, "").berth("run").exits(2).says(&["requests.csv", message]);
    }
}

#[test]
fn results_count_a_gang_as_one_job_of_its_whole_size() {
    let requests = "name,cpu,count,duration,recorded_on,recorded_wait; first,4,4,20,a1|b1|b2|c,0; second,4,2,20,a1|c,60";
    let sandbox = sandbox(RACKS, requests, "");
    let summary = sandbox.berth("run --json").json();
    let (jobs, waits) = (&summary["jobs"], &summary["wait_seconds"]);
    assert_eq!([&jobs["count"], &summary["requests"], &summary["by_size"][0]["jobs"]], [2, 6, 2]);
    assert_eq!(
        [&waits["mean"], &waits["max"], &jobs["bounded_slowdown"], &jobs["widest_wait_seconds"]],
        [10.0, 20.0, 1.5, 0.0]
    );
    let compared = sandbox.berth("compare --report report.html").ok();
    compared.prints(&["as-recorded - 2.50 60", "pack - 1.50 20", "fifo fifo 1.50 20"]);
    assert!(sandbox.read("report.html").contains("widest 1% wait"));
}
