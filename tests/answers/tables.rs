//! Tables of other programs.

use super::{PACK, sandbox};
use crate::support::Sandbox;

const NODE: &str = "name,cpu,memory,gpu; n,8,32Gi,2";

#[test]
fn foreign_columns_can_be_mapped_ignored_or_missing() {
    for (what, requests, columns, placed) in [
        ("no names", "arrival,duration,num_gpus; 0,5,1; 0,5,3", "", "1"),
        ("no header", "x,2; y,9", "name = 1, cpu = 2", "x"),
        ("a header twice", "name,t,cpu; x,5,1", "arrival = 't', duration = 't'", "x"),
        (
            "another meaning",
            "name,cpu,queue,Priority; x,1,37,4294900002",
            "queue = false, priority = false",
            "x",
        ),
        ("wide brackets", "name,memory（GiB）; x,1; y,33", "", "x"),
    ] {
        let sandbox =
            sandbox(NODE, requests, &format!("workload.columns = {{ {columns} }}\n{PACK}"));
        let rows = sandbox.berth("run --placements -").ok().stdout;
        let names = rows.lines().filter_map(|row| row.split_once(",placed,")?.1.split(',').next());
        assert_eq!(Vec::from_iter(names), [placed], "{what}");
    }
}

#[test]
fn what_cannot_be_read_as_it_is_says_what_to_do() {
    for (requests, columns, advice) in [
        ("name,mem; x,16384M", "memory = { from = 'mem', unit = 'Mi' }", "berth import slurm"),
        ("name,cpu,Priority; x,1,4294900002", "", "priority = false"),
        ("1,2; 2,9", "", "map the columns by position"),
    ] {
        let config = format!("workload.columns = {{ {columns} }}\n{PACK}");
        sandbox(NODE, requests, &config).berth("check").exits(2).says(&["requests.csv", advice]);
    }
}

#[test]
fn an_export_of_slurm_can_have_been_through_a_spreadsheet() {
    let sandbox = Sandbox::new();
    sandbox.write("nodes.txt", "NodeName=n1 CPUTot=8 RealMemory=64000 Partitions=p State=IDLE\n");
    let import = |name: &str, jobs: &str| {
        sandbox.write("jobs.txt", jobs);
        sandbox.berth(&format!("import slurm --jobs jobs.txt --nodes nodes.txt --to {name}"))
    };
    import(
        "plain",
        "JobID|Submit|Elapsed|AllocTRES\n7|2024-01-31T13:00:00|00:10:00|cpu=2,mem=4G\n",
    )
    .ok();
    for (name, jobs) in [
        (
            "commas",
            "JobID,Submit,Elapsed,AllocTRES\r\n7,2024/01/31 13:00,00:10:00,\"cpu=2,mem=4G\"\r\n",
        ),
        (
            "semicolons",
            "Jobs\n\nJobID;Submit;Elapsed;AllocTRES\n7;31.01.2024 13:00;00:10:00;cpu=2,mem=4G",
        ),
        (
            "quotes",
            "\"JobID\"|\"Submit\"|\"Elapsed\"|\"AllocTRES\"\n\"7\"|\"2024-01-31T13:00:00\"|\"00:10:00\"|\"cpu=2,mem=4G\"\n",
        ),
    ] {
        import(name, jobs).ok();
        assert_eq!(
            sandbox.read(&format!("{name}/requests.csv")),
            sandbox.read("plain/requests.csv")
        );
    }
    for end in ["\n", "\r\n"] {
        let jobs =
            ["JobID;Submit;Elapsed;AllocTRES", "", "", "7;soon;00:10:00;cpu=2", ""].join(end);
        import("bad", &jobs).exits(2).says(&["jobs.txt:4", "`soon`"]);
    }
}
