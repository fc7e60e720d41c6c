//! Input tables, as people save them and as they get them wrong.

use crate::support::Sandbox;

const NODES: &str = "name,cpu,memory,gpu,gpu_model\na,4.5,16Gi,2,T4\nb,8,16Gi,0,\n";
const REQUESTS: &str = "name,cpu,memory,gpu,gpu_model,arrival,duration\nr1,0.5,1Gi,0.46,T4,0,90\nr2,6,1.5Gi,0,,60,\nr3,4,1Gi,1,,75.5,30\n";
const POLICY: &str = "policies.p.plugin = 'best-fit'";

#[test]
fn a_bad_row_names_its_file_line_and_column() {
    for (requests, complaint) in [
        ("name,cpu\nr,1\n\n\nr,2\n", "duplicate name `r`: line 2 has it too\n --> requests.csv:5"),
        ("name,cpu\r\nr,1\r\ns,-2\r\n", "column 2 (`cpu`): `-2` is negative\n --> requests.csv:3"),
        (
            "name,gpu\nr,1.5\n",
            "column 2 (`gpu`): `1.5` is neither whole devices nor a share of one",
        ),
        ("name,memory\nr,512\n", "column 2 (`memory`): `512` has no unit"),
        ("name,cpu\nr,nan\n", "`nan` is not a number"),
        ("name,cpu\n,1\n", "column 1 (`name`): the cell is empty"),
        (
            "name,cpu,queue\nr,1,batch\n",
            "column 3 (`queue`): there is no queue `batch`\n --> requests.csv:2",
        ),
        ("name,cpu,policy\nr,1,q\n", "there is no policy `q`"),
        ("name,cpu,pinned_to\nr,1,c\n", "there is no node `c`"),
        ("name,cpu,labels\nr,1,team\n", "is not key=value pairs"),
        ("name,cpu,priority\nr,1,high\n", "is not a whole number"),
        ("name,cpu,duration\nr,1,long\n", "is not a duration"),
        (
            "name,cpu,arrival\nr,1,5\ns,1,2024-01-31 13:00\n",
            "is a timestamp, but earlier times are seconds",
        ),
        ("name,cpu,arrival\nr,1,01/02/2024 13:00\n", "the day or the month first"),
        ("name,cpu,creation_time,deletion_time\nr,1,9,3\n", "is before the arrival"),
        ("name,num_gpu,gpu_milli\nr,2,500\n", "must be 1000"),
        ("name,cpu\nr,1,2\n", "the row has 3 cells, but the header has 2"),
        ("name,cpu,gpu\n\"r,1,0\ns,1,0\n", "a quote that is not closed"),
        ("name,cpu\nr,\"1,500\"\n", "is ambiguous; write 1500 or 1.500"),
        (
            "name,cpu,gpus\nr,1,1\n",
            "column `gpus` looks like a misspelling of `gpu`\n --> requests.csv:1",
        ),
        ("name,cpu,CPU_milli\nr,1,1\n", "are both `cpu`"),
        ("name,cpu,mem\nr,1,1Gi\n", "column `mem` looks like a misspelling of `memory`"),
        ("job,cpu\nr,1\n", "there is no column `name`"),
        ("name,queue\nr,\n", "there is no resource column"),
        ("", "the file is empty\n --> requests.csv"),
    ] {
        Sandbox::with(NODES, requests, POLICY).berth("run").exits(2).says(&[complaint]);
    }
    Sandbox::with("name,gpu\nn,0.5\n", REQUESTS, POLICY)
        .berth("run")
        .exits(2)
        .says(&["not a whole number of devices\n --> nodes.csv:2"]);
    Sandbox::with("name,gpu\n", REQUESTS, POLICY)
        .berth("run")
        .exits(2)
        .says(&["there is no node under the header"]);
}

#[test]
fn a_file_of_bad_rows_gives_a_screenful() {
    let requests: String = (0..5000).map(|index| format!("r{index},x\n")).collect();
    let ran = Sandbox::with(NODES, &format!("name,cpu\n{requests}"), POLICY)
        .berth("check")
        .exits(2)
        .says(&["too many problems"]);
    assert_eq!(ran.stderr.matches("error:").count(), 21);
}

#[test]
fn an_unknown_column_is_named_once() {
    let ran = Sandbox::with(NODES, "qos,name,cpu\nLS,r,1\nBE,s,1\n", POLICY).berth("run").ok();
    assert_eq!(ran.stderr.matches("qos").count(), 1);
}

#[test]
fn the_column_names_of_the_public_trace_are_known() {
    let requests = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time\nr1,500,1024,1,460,T4|T4,0,90\nr2,6000,1536,0,0,,60,\nr3,4000,1024,1,1000,,75.5,105.5\n";
    let sandbox = Sandbox::with(
        "sn,cpu_milli,memory_mib,gpu,model\na,4500,16384,2,T4\nb,8000,16384,0,\n",
        requests,
        POLICY,
    );
    assert_eq!(sandbox.placements(""), Sandbox::with(NODES, REQUESTS, POLICY).placements(""));
}

#[test]
fn requests_that_no_node_can_ever_take_are_pointed_out() {
    let requests =
        "name,cpu,selector,gpu_model\nbig,99,,\nbigger,100,,\npicky,1,zone=1,\nfussy,1,,H100\n";
    let notes = [
        "enough cpu for `big` and 1 more",
        "the label `zone=1` for `picky`",
        "the GPU model `H100` for `fussy`",
    ];
    Sandbox::with(NODES, requests, POLICY).berth("check").ok().says(&notes);
}
