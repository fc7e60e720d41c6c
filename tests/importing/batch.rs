//! `berth import swf` and `berth import slurm`.

use super::files::utf16;
use crate::support::tables::{CANDIDATES, Row};
use crate::support::{Ran, Sandbox, entries, gzip};

const QUEUE_POLICIES: [&str; 4] = ["fifo", "easy", "fair-share", "forecast"];

/// Each row has a job's number, submit time, wait, run time, processors given and asked for,
/// estimate, status and user.
fn swf(header: &str, rows: &[[i32; 9]]) -> String {
    let rows = rows.iter().map(|[job, submit, wait, run, given, asked, estimate, status, user]| {
        format!("  {job} {submit} {wait} {run} {given} -1 -1 {asked} {estimate} -1 {status} {user} -1 -1 -1 -1 -1 -1\n")
    });
    format!("{header}\n{}", rows.collect::<String>())
}

fn import_swf(name: &str, log: impl AsRef<[u8]>) -> (Sandbox, Ran) {
    let sandbox = Sandbox::new();
    let ran = sandbox.write(name, log).berth(&format!("import swf {name} --to dir"));
    (sandbox, ran)
}

const NODES: &str = "\
NodeName=c1 Arch=x86_64 CoresPerSocket=4
   CPUAlloc=0 CPUEfctv=8 CPUTot=10 CPULoad=0.01
   Gres=(null)
   OS=Linux 5.14.0 #1 SMP Tue Jan 2 10:00:00 UTC 2024
   RealMemory=33024 AllocMem=0 FreeMem=N/A Sockets=2 Boards=1
   CoreSpecCount=2 CPUSpecList=0-1 MemSpecLimit=1024
   State=IDLE+CLOUD+POWERED_DOWN ThreadsPerCore=1
   Partitions=cpu,debug

NodeName=c2 CPUTot=16 RealMemory=32000
   State=MIXED
   Partitions=cpu

NodeName=g01 CPUTot=8 RealMemory=515000
   Gres=gpu:a100:4(S:0-1)
   State=ALLOCATED
   Partitions=gpu

NodeName=g02 CPUTot=8 RealMemory=515000
   Gres=gpu:a100:4(S:0-1)
   State=IDLE
   Partitions=gpu
   Comment=was Gres=gpu:8 State=DOWN
";

/// `@` in the jobs stands for the date and the hour, so `@05:00` is five minutes past.
fn import_slurm(jobs: &str, nodes: &str) -> (Sandbox, Ran) {
    let sandbox = Sandbox::new();
    sandbox.write("jobs.txt", jobs.replace('@', "2024-01-31T13:")).write("nodes.txt", nodes);
    let ran = sandbox.berth("import slurm --jobs jobs.txt --nodes nodes.txt --to dir");
    (sandbox, ran)
}

/// The named cells of each request, joined by spaces, with `-` for an empty one.
fn requests(sandbox: &Sandbox, columns: &str) -> Vec<String> {
    let shown = |row: &Row| {
        let cell = |name| row.get(name).filter(|cell| !cell.is_empty()).map_or("-", String::as_str);
        columns.split(' ').map(cell).collect::<Vec<_>>().join(" ")
    };
    sandbox.rows("dir/requests.csv").iter().map(shown).collect()
}

#[track_caller]
fn assert_config(sandbox: &Sandbox, placement_policies: &[&str], share_by: &str) {
    let config: toml::Table = sandbox.read("dir/berth.toml").parse().unwrap();
    let names: Vec<_> = config["policies"].as_table().unwrap().keys().collect();
    assert_eq!(names, [placement_policies, &QUEUE_POLICIES].concat());
    assert_eq!(config["default_policy"].as_str(), Some("best-fit"));
    assert_eq!(config["queue_policy"].as_str(), Some("easy"));
    assert_eq!(config["policies"]["fair-share"]["config"]["by"].as_str(), Some(share_by));
}

#[test]
fn an_swf_log_is_one_pool_of_cores() {
    let log = swf(
        "; Computer: a test\n; MaxNodes: 2\n; MaxProcs: 8\n",
        &[
            [1, 0, 0, 100, 4, 3, 200, 1, 7],
            [2, 5, 95, 300, 8, -1, 250, 0, 9],
            [3, 6, 0, 0, 1, 1, 60, 5, 7],
            [4, 7, 0, 10, -1, -1, 60, 1, 7],
            [5, 8, 0, 10, 9, 9, 60, 1, 7],
            [6, 9, -1, 10, 1, 1, -1, 1, -1],
            [6, 9, -1, 4, 1, 1, -1, 2, -1],
            [1, 4, 1, 10, 1, 1, 60, 1, 7],
        ],
    );
    for (name, bytes) in [
        ("log.swf", log.clone().into_bytes()),
        ("log.swf.gz", gzip(&log)),
        ("wide.swf", utf16(&log, u16::to_le_bytes)),
        ("latin.swf", [b"; Acknowledge: \xc5ke\n", log.as_bytes()].concat()),
    ] {
        let (sandbox, ran) = import_swf(name, bytes);
        ran.ok().prints(&[
            "wrote 1 node and 4 jobs to dir",
            "Left out: 1 job with no run time",
            "Left out: 1 job with no size",
            "Left out: 1 job larger than the machine",
            "Left out: 1 row for a part of a job",
            "Kept: 1 job with the run time clipped",
        ]);
        assert_eq!(entries(sandbox.path("dir")), ["berth.toml", "nodes.csv", "requests.csv"]);
        assert_eq!(sandbox.read("dir/nodes.csv"), "name,cpu\npool,8\n");
        assert_eq!(
            sandbox.read("dir/requests.csv"),
            "name,arrival,duration,estimate,cpu,user,recorded_on,recorded_wait\n\
             1,0,100,200,3,7,pool,0\n2,5,250,250,8,9,pool,95\n6,9,10,,1,,,\n1#2,4,10,60,1,7,pool,1\n"
        );
        assert_config(&sandbox, &["best-fit"], "user");
    }
}

#[test]
fn a_bare_swf_log_gets_only_the_columns_that_it_fills() {
    let (sandbox, ran) = import_swf("log.swf", swf("", &[[1, 0, 0, 10, 4, -1, -1, -1, -1]]));
    ran.ok().prints(&["no `MaxProcs`, so the node has 4 cores", "The log has no waits"]);
    assert_eq!(sandbox.read("dir/requests.csv"), "name,arrival,duration,cpu\n1,0,10,4\n");
}

#[test]
fn a_bad_swf_log_is_refused_with_its_place() {
    let good = swf("; MaxProcs: 8", &[[1, 0, 0, 77, 1, 1, 60, 1, 7]]);
    for (log, parts) in [
        (format!("{good}2 5 0").into_bytes(), &["log.swf:3", "3 fields, not 18"][..]),
        (
            good.replace("77", "nan").into(),
            &["log.swf:2", "field 4 (run time): `nan` is not a number"],
        ),
        (good.replace("77", "1e30").into(), &["log.swf:2", "is too large"]),
        (good.replace("77", "-1").into(), &["no job to replay", "1 job with no run time"]),
        (gzip(&good), &["log.swf", "end its name in .gz"]),
        (Vec::new(), &["no job to replay"]),
    ] {
        let (sandbox, ran) = import_swf("log.swf", log);
        ran.exits(2).says(parts);
        assert!(!sandbox.path("dir").exists());
    }
}

#[test]
fn an_import_of_a_log_overwrites_nothing() {
    let (sandbox, ran) = import_swf("log.swf", swf("", &[[1, 0, 0, 10, 4, 4, 60, 1, 7]]));
    ran.ok();
    sandbox.write("dir/nodes.csv", "mine");
    sandbox.berth("import swf log.swf --to dir").exits(2).says(&["dir is not empty"]);
    assert_eq!(sandbox.read("dir/nodes.csv"), "mine");
}

const JOBS: &str = "\
JobID|User|Account|Partition|State|Submit|Eligible|Start|End|Elapsed|Timelimit|NNodes|ReqTRES|AllocTRES|Priority|NodeList
1|al|bio|cpu,debug|COMPLETED|@00:00|@00:00|@00:30|@10:30|00:10:00|01:00:00|1|cpu=1,mem=4G|cpu=2,mem=4G,node=1|4294900002|c1
1.batch||bio||COMPLETED|@00:30|@00:30|@00:30|@10:30|00:10:00||1||cpu=2,mem=4G,node=1||c1
2|=bo|ml|gpu|TIMEOUT|@01:00|@04:00|@05:00|@15:09|00:10:09|00:10:00|2|gres/gpu:a100=8|cpu=16,gres/gpu:a100=8,gres/gpu=8,mem=128G,node=2|7|g[01-02]
3_1|al|bio|gpu|RUNNING|@02:00|@02:00|@20:00|Unknown|1-00:00:00|UNLIMITED|1|gres/gpu=1|cpu=1,gres/gpu:a100=1,gres/gpu=1,mem=502.93G,node=1|7|g02
3_[2-9%1]|al|bio|gpu|PENDING|@02:00|@02:00|Unknown|Unknown|00:00:00|UNLIMITED|1|cpu=1||7|None assigned
4|al|bio|cpu|CANCELLED by 5|@03:00|@03:00|@09:00|@09:00|00:00:00|Partition_Limit|1|cpu=1||7|None assigned
5|al|bio|cpu|FAILED|@04:00|@04:00|@04:00|@04:00|00:00:00|Partition_Limit|1|cpu=1|cpu=1,node=1|7|c2
";

#[test]
fn slurm_jobs_keep_their_size_limit_and_history() {
    let (sandbox, ran) = import_slurm(JOBS, NODES);
    ran.ok().prints(&[
        "wrote 4 nodes and 4 jobs to dir",
        "Left out: 1 row for steps",
        "Left out: 9 jobs that never started",
        "Kept: 1 job cut short",
        "Kept: 2 jobs with no time limit",
    ]);
    assert_eq!(
        sandbox.read("dir/nodes.csv"),
        "name,cpu,memory,gpu,gpu_model,labels\n\
         c1,8,32000Mi,,,partition/cpu=true|partition/debug=true\n\
         c2,16,32000Mi,,,partition/cpu=true\n\
         g01,8,515000Mi,4,a100,partition/gpu=true\n\
         g02,8,515000Mi,4,a100,partition/gpu=true\n"
    );
    assert_eq!(
        requests(&sandbox, "name count distinct_nodes cpu memory gpu gpu_model node_affinity"),
        [
            "1 - - 2 4096Mi - - partition/cpu|partition/debug",
            "2 2 true 8 65536Mi 4 a100 partition/gpu",
            "3_1 - - 1 515000Mi 1 - partition/gpu",
            "5 - - 1 - - - partition/cpu",
        ]
    );
    assert_eq!(
        requests(
            &sandbox,
            "arrival duration estimate user namespace recorded_on recorded_wait cut_short priority"
        ),
        [
            "2024-01-31T13:00:00 600 3600 al bio c1 30 - -",
            "2024-01-31T13:04:00 609 600 bo ml g01|g02 60 - -",
            "2024-01-31T13:02:00 86400 - al bio g02 1080 still running -",
            "2024-01-31T13:04:00 0 - al bio c2 0 - -",
        ]
    );
    assert_config(&sandbox, &CANDIDATES, "namespace");
}

#[test]
fn every_form_of_a_slurm_export_gives_the_same_tables() {
    let tables = |(sandbox, ran): (Sandbox, Ran)| {
        ran.ok();
        ["nodes", "requests"].map(|it| sandbox.read(&format!("dir/{it}.csv")))
    };
    let each_line = |change: &dyn Fn(&str) -> String| String::from_iter(JOBS.lines().map(change));
    let (header, body) = JOBS.split_once('\n').unwrap();
    let named = |line: &str| {
        line.replacen('|', if line == header { "|JobName|" } else { "|a|b\nc|" }, 1) + "\n"
    };
    let expected = tables(import_slurm(JOBS, NODES));
    for jobs in [
        JOBS.replace('\n', "|\n"),
        each_line(&|line| line.rsplit('|').collect::<Vec<_>>().join("|") + "\n"),
        each_line(&named),
        format!("\u{feff}Jobs of January\n\n{}\n\n{body}||\n", header.to_uppercase())
            .replace('\n', "\r\n"),
        JOBS.repeat(2),
    ] {
        assert_eq!(tables(import_slurm(&jobs, NODES)), expected, "{jobs}");
    }
    let one_line_each = NODES.replace("\n   ", " ").replace("\n\n", "\n");
    assert_eq!(tables(import_slurm(JOBS, &one_line_each)), expected);
}

#[test]
fn unequal_shares_and_heterogeneous_jobs_are_gangs_of_rows() {
    let jobs = "JobID|Submit|Start|Elapsed|AllocTRES|NodeList\n\
        1|@00:00|@00:01|00:01:00|cpu=5,mem=2G,node=2|c[1-2]\n\
        2|@00:00|@00:02|00:01:00|cpu=24,node=2|c[1-2]\n\
        3+0|@00:00|@00:03|00:01:00|cpu=1,node=1|c1\n\
        3+1|@00:00|@00:03|00:01:00|cpu=4,gres/gpu=2,node=2|g[01-02]\n\
        4+0|@00:00|@00:04|00:01:00|cpu=1,node=1|c1\n\
        4+1|@00:00|@00:04|00:01:00|cpu=2,node=2|c[1-2]\n";
    let (sandbox, ran) = import_slurm(jobs, NODES);
    ran.ok().prints(&["4 jobs", "no `Partition`"]);
    assert_eq!(
        requests(
            &sandbox,
            "name gang count distinct_nodes cpu memory gpu recorded_on recorded_wait"
        ),
        [
            "1/0 1 - true 2 1024Mi - c1 1",
            "1/1 1 - true 3 1024Mi - c2 1",
            "2/0 2 - true 8 - - c1 2",
            "2/1 2 - true 16 - - c2 2",
            "3+0 3 - true 1 - - c1 3",
            "3+1/0 3 - true 2 - 1 g01 3",
            "3+1/1 3 - true 2 - 1 g02 3",
            "4+0 4 - - 1 - - c1 4",
            "4+1/0 4 - - 1 - - c1 4",
            "4+1/1 4 - - 1 - - c2 4",
        ]
    );
}

#[test]
fn an_old_export_has_memory_for_each_cpu_or_node() {
    let jobs = "JobID|User|Submit|ElapsedRaw|TimelimitRaw|NNodes|ReqCPUS|ReqMem\n\
        7|al|@00:00|60|5|1|4|4000Mc\n7.batch||@00:00|60||1|4|4000Mc\n7.extern||@00:00|60||1|4|4000Mc\n\
        8|al|@00:00|60|5|2|4|64Gn\n9|al|@00:00|0|5|1|1|16384M\n";
    let (sandbox, ran) = import_slurm(jobs, NODES);
    ran.ok().prints(&["1 job that never started", "no job asks for a GPU", "no `as-recorded` row"]);
    assert_eq!(
        requests(&sandbox, "name count cpu memory duration estimate recorded_on"),
        ["7 - 4 16000Mi 60 300 -", "8 2 2 65536Mi 60 300 -"]
    );
    assert_config(&sandbox, &CANDIDATES, "user");
}

#[test]
fn each_run_of_a_requeued_job_counts_once() {
    let jobs = "JobID|State|Submit|Start|End|AllocCPUS|NodeList\n\
        7|REQUEUED|@00:00|@01:00|@02:00|1|c1\n7|COMPLETED|@02:00|@05:00|@09:00|1|c2\n\
        7|COMPLETED|@02:00|@05:00|@09:00|1|c2\n";
    let (sandbox, ran) = import_slurm(jobs, NODES);
    ran.ok().prints(&[
        "1 row for a run that another row has too",
        "1 job with the id of an earlier run",
    ]);
    assert_eq!(
        requests(&sandbox, "name duration recorded_on recorded_wait cut_short"),
        ["7 60 c1 60 requeued", "7#2 240 c2 180 -"]
    );
}

#[test]
fn the_nodes_of_today_need_not_be_those_of_the_log() {
    let nodes = "NodeName=dead CPUTot=8 RealMemory=1000 State=DOWN* Partitions=cpu\n\
        NodeName=spare CPUTot=8 RealMemory=1000 State=IDLE\n\
        NodeName=ill CPUTot=8 RealMemory=1000 State=IDLE+DRAIN Partitions=cpu Reason=disk [root]\n\
        NodeName=mix CPUTot=8 RealMemory=1000 Gres=gpu:a100:1,gpu:t4:1 State=IDLE Partitions=cpu\n";
    let jobs = "JobID|Partition|Submit|Start|Elapsed|AllocTRES|NodeList\n\
        1|cpu|@00:00|@00:01|00:01:00|cpu=1|ill\n\
        2|cpu|@00:00|@00:01|00:01:00|cpu=2|ill,gone\n\
        3|cpu|@00:00|@00:01|00:01:00|cpu=3|gone[1-3]\n\
        4|old|@00:00|@00:01|00:01:00|cpu=1|gone\n\
        5|old|@00:00|@00:01|00:01:00|cpu=1,gres/gpu:T4=1|mix\n";
    let (sandbox, ran) = import_slurm(jobs, nodes);
    ran.ok().prints(&[
        "wrote 2 nodes and 3 jobs",
        "Left out: 1 node down or drained",
        "Left out: 1 node in no partition",
        "Left out: 1 job that the listed nodes could never hold",
        "Left out: 1 job of a partition that no listed node is in",
        "Kept: 1 node now down or drained",
        "Kept: 1 job that ran on nodes that are not listed",
        "Kept: 1 job that ran on nodes now of another partition",
    ]);
    assert_eq!(
        requests(&sandbox, "name count gpu_model node_affinity recorded_on recorded_wait"),
        [
            "1 - - partition/cpu ill 1",
            "2 2 - partition/cpu - 1",
            "5 - a100+t4 partition/cpu|partition/old mix 1"
        ]
    );
    let real = sandbox.berth("run dir --policy as-recorded --json").json();
    assert_eq!([&real["unplaced"], &real["wait_seconds"]["waited"]], [0, 3]);
    assert!((real["jobs"]["bounded_slowdown"].as_f64().unwrap() - 61.0 / 60.0).abs() < 1e-9);
}

#[test]
fn an_ambiguous_slurm_row_is_named_and_not_read() {
    let jobs = "JobID|JobName|User|Constraints|Submit|Elapsed|ReqCPUS\n\
        1|x|al|ib|@00:00|00:01:00|1\n2|x|al|a100|v100|@00:00|00:01:00|1\n";
    let (sandbox, ran) = import_slurm(jobs, NODES);
    ran.ok().prints(&["Left out: 1 row in which a `|`", "jobs.txt:3: the row is ambiguous"]);
    assert_eq!(requests(&sandbox, "name user"), ["1 al"]);
}

#[test]
fn a_bad_slurm_export_is_refused_with_its_place() {
    let with_jobs = |from: &str, to: &str| (JOBS.replace(from, to), NODES.to_owned());
    let with_nodes = |from: &str, to: &str| (JOBS.to_owned(), NODES.replace(from, to));
    let clusters = "JobID|Cluster|Submit|Elapsed|NCPUS\n1|a|@00:00|01:00|1\n1|b|@00:00|01:00|1";
    for ((jobs, nodes), parts) in [
        (with_jobs("|", " "), &["jobs.txt", "no header with `JobID`", "sacct -a -X"][..]),
        (with_jobs("Submit", "Sent"), &["jobs.txt:1", "lacks `Submit`"]),
        (
            with_jobs("00:10:09", "soon"),
            &["jobs.txt:4", "column 10 (`Elapsed`): `soon` is not a duration"],
        ),
        (with_jobs("g[01-02]", "g[01-"), &["jobs.txt:4", "is not a list of hosts"]),
        (with_jobs("|7|c2", ""), &["jobs.txt:8", "the header has 16 cells, but the row has 14"]),
        (with_jobs("node=2", "node=99M"), &["jobs.txt:4", "more than 10,000,000"]),
        ((clusters.into(), NODES.into()), &["jobs.txt:3", "a second cluster, `b`"]),
        (with_nodes("NodeName", "Name"), &["nodes.txt", "no line starts with `NodeName=`"]),
        (with_nodes("=33024", "=lots"), &["nodes.txt:5", "RealMemory: `lots`"]),
        (with_nodes("CPUTot=16", ""), &["nodes.txt:10", "has no `CPUTot`"]),
        (with_nodes("=c2", "=c1"), &["nodes.txt:10", "line 1 has the node `c1` too"]),
    ] {
        let (sandbox, ran) = import_slurm(&jobs, &nodes);
        ran.exits(2).says(parts);
        assert!(!sandbox.path("dir").exists());
    }
}

#[test]
fn an_imported_log_replays_under_each_policy_beside_what_was_recorded() {
    let (sandbox, _) = import_slurm(JOBS, NODES);
    let compared = sandbox.berth("compare dir --json").json();
    let rows = compared["policies"].as_array().unwrap();
    assert_eq!(rows.len(), 1 + CANDIDATES.len() + QUEUE_POLICIES.len());
    assert!(rows.iter().all(|row| row["unplaced"]["mean"] == 0.0), "{compared}");
    let rows = sandbox.replay("dir");
    let members =
        rows.iter().filter(|row| row["event"] == "placed" && row["request"].contains('/'));
    let nodes = Vec::from_iter(members.map(|row| &*row["node"]));
    assert!(nodes.len() > 1 && nodes[0] != nodes[1], "{rows:?}");
}
