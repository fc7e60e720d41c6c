//! Input tables, as people save them and as they get them wrong.

use crate::support::{Sandbox, gzip};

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
        (
            "name|note|cpu\nr|\"big|1\ns||1\nt|5\"|1\n",
            "has swallowed the rows below it\n --> requests.csv:2",
        ),
        ("name,cpu,note\nr,1,\"big\ns,1,\n", "has swallowed the rows below it"),
        ("name,cpu,gpu\n\"r,1,0\ns,1,0\n", "a quote that is not closed"),
        ("name,cpu\nr,\"1,500\"\n", "is ambiguous; write 1500 or 1.500"),
        (
            "name,cpu,gpus\nr,1,1\n",
            "column `gpus` looks like a misspelling of `gpu`\n --> requests.csv:1",
        ),
        ("name,cpu,CPU_milli\nr,1,1\n", "are both `cpu`"),
        ("name,cpu,mem\nr,1,1Gi\n", "column `mem` looks like a misspelling of `memory`"),
        ("name,cpu\nr,1\ns,2\nTotal,3\n", "looks like a row of totals\n --> requests.csv:4"),
        ("name,cpu,arrival\nr,1,45365.395833\n", "a spreadsheet's day numbers"),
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

#[test]
fn a_file_as_people_save_it_gives_the_same_placements() {
    let expected = Sandbox::with(NODES, REQUESTS, POLICY).placements("");
    type Save = fn(&str) -> Vec<u8>;
    let ways: [(&str, Save); 12] = [
        ("byte order mark", |text| format!("\u{feff}{text}").into()),
        ("UTF-16", |text| {
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
        }),
        ("CRLF", |text| text.replace('\n', "\r\n").into()),
        ("CR", |text| text.replace('\n', "\r").into()),
        ("semicolons and decimal commas", |text| text.replace(',', ";").replace('.', ",").into()),
        ("tabs", |text| text.replace(',', "\t").into()),
        ("pipes, with one at the end", |text| text.replace(',', "|").replace('\n', "|\n").into()),
        ("spaces", |text| text.replace(',', " , ").into()),
        ("headers", |text| {
            text.replacen("name,cpu,memory,gpu,gpu_model", "Name, CPU ,Memory,GPU,GPU Model", 1)
                .into()
        }),
        ("empty rows", |text| text.replace('\n', "\n\n,,,,\n").into()),
        ("a title", |text| format!("Export of 3 May, by name\n\n{text}").into()),
        ("nan", |text| text.replace(",0,\n", ",0,nan\n").replace(",1,,", ",1,NaN,").into()),
    ];
    for (way, save) in ways {
        let sandbox = Sandbox::with("", "", POLICY);
        assert_eq!(
            sandbox
                .write("nodes.csv", save(NODES))
                .write("requests.csv", save(REQUESTS))
                .placements(""),
            expected,
            "{way}"
        );
    }
    let sandbox = Sandbox::with(NODES, "", POLICY);
    let config =
        sandbox.read("berth.toml").replace("requests.csv", "requests.csv.gz").replace('\n', "\r\n");
    assert_eq!(
        sandbox
            .write("berth.toml", format!("\u{feff}{config}"))
            .write("requests.csv.gz", gzip(REQUESTS))
            .placements(""),
        expected
    );
}

#[test]
fn timestamps_in_any_order_and_spelling_count_from_the_earliest() {
    let expected = ["0,placed,early,b,,p", "1036800,placed,late,b,,p"];
    for [late, early] in [
        ["2024-02-13T12:00:00+01:00", "2024-02-01T11:00:00Z"],
        ["13.02.2024 11:00", "01.02.2024 11:00"],
        ["02/13/2024 11:00", "02/01/2024 11:00"],
    ] {
        assert_eq!(
            Sandbox::with(
                NODES,
                &format!("name,cpu,arrival\nlate,1,{late}\nearly,1,{early}\n"),
                POLICY
            )
            .placements(""),
            expected,
            "{late}"
        );
    }
    let settled_later = "name,cpu,arrival\nearly,1,01/02/2024 11:00\nlate,1,13/02/2024 11:00\n";
    assert_eq!(Sandbox::with(NODES, settled_later, POLICY).placements(""), expected);
}

#[test]
fn columns_map_a_users_own_headers_and_units() {
    let requests = "JobID,ReqCPUS,ReqMem,GPUs,gpu_model,arrival,Elapsed (m),cpu\nr1,0.5,1024,0.46,T4,0,1.5,x\nr2,6,1.5Gi,0,,60,,x\nr3,4,1024,1,,75.5,0.5,x\n";
    let columns = "workload.columns = { name = 'jobid', cpu = 'ReqCPUS', memory = { from = 'ReqMem', unit = 'Mi' }, gpu = 'GPUs', duration = 'Elapsed (m)' }\n";
    let sandbox = Sandbox::with(NODES, requests, &format!("{columns}{POLICY}"));
    assert_eq!(sandbox.placements(""), Sandbox::with(NODES, REQUESTS, POLICY).placements(""));
    for (right, wrong, complaint) in [
        ("ReqCPUS", "ReqCPU", "no column `ReqCPU`"),
        ("cpu =", "cpus =", "no column `cpus`"),
        ("'Mi'", "'parsecs'", "unknown unit"),
    ] {
        sandbox
            .configure(&format!("{}{POLICY}", columns.replace(right, wrong)))
            .berth("check")
            .exits(2)
            .says(&[complaint, "berth.toml:3"]);
    }
}

#[test]
fn input_past_a_limit_or_not_text_is_refused() {
    let sandbox = Sandbox::with(NODES, "", POLICY);
    sandbox
        .write("requests.csv", b"name,cpu\nr,1\ncaf\xe9,1\n")
        .berth("check")
        .exits(2)
        .says(&["not UTF-8\n --> requests.csv:3"]);
    std::fs::File::create(sandbox.path("requests.csv")).unwrap().set_len(2 << 30).unwrap();
    sandbox.berth("check").exits(2).says(&["over the limit of 1024 MiB"]);
    sandbox
        .write("berth.toml", format!("a = {}", "[".repeat(100_000)))
        .berth("check")
        .exits(2)
        .says(&["berth.toml:1"]);
}
