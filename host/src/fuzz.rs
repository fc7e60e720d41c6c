//! Feeds Berth's own parsers good input with seeded damage. None may panic or overflow, and what an
//! import writes must be readable. `BERTH_FUZZ_SECONDS` makes each test go on for so long.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::config::{Config, ConfigFile};
use crate::import::{self, Imported};
use crate::input::Reader;
use crate::plugin::registry::Reference;
use crate::plugin::{Binary, Linkage};

const ROUNDS: u64 = 300;
/// What parsers tend to trip on.
const SPLINTERS: &str = "0 -1 00 1e308 1e-320 nan inf 4294967296 9007199254740993 9223372036854775807 \
    18446744073709551616 é 日 \u{feff} \0 \r \n \t \" ' , ; | : . - + _ = ! ( ) [ ] / @ # * % Ki Ei m never prefer by";

fn damage(bytes: &mut Vec<u8>, random: &mut Rng) {
    let splinters = Vec::from_iter(SPLINTERS.split(' '));
    let start = random.usize(..=bytes.len());
    let end = bytes.len().min(start + random.usize(..8));
    let word = bytes[start..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
    let splinter = Vec::from(splinters[random.usize(..splinters.len())]);
    let elsewhere = bytes[random.usize(..=bytes.len())..].iter().take(random.usize(..40));
    let (range, new) = match random.u8(..6) {
        0 => (start..end, Vec::new()),
        1 => (start..start, splinter),
        2 => (start..end, elsewhere.copied().collect()),
        3 => (start..end, (start..end).map(|_| random.u8(..)).collect()),
        _ => (start..start + word, splinter),
    };
    bytes.splice(range, new);
}

/// Has `parse` read a directory with these files, again and again, one of them damaged. It tells
/// whether it accepts them.
fn fuzz(files: &[(&str, &[u8])], parse: impl Fn(&Path) -> bool) {
    let seconds = std::env::var("BERTH_FUZZ_SECONDS").map_or(0, |text| text.parse().unwrap());
    let (end, directory) =
        (Instant::now() + Duration::from_secs(seconds), tempfile::tempdir().unwrap());
    let write = |name, bytes: &[u8]| fs::write(directory.path().join(name), bytes).unwrap();
    files.iter().for_each(|(name, bytes)| write(name, bytes));
    assert!(parse(directory.path()), "the files are refused as they are");
    for seed in (0..).take_while(|seed| *seed < ROUNDS || Instant::now() < end) {
        let mut random = Rng::with_seed(seed);
        let (name, whole) = &files[random.usize(..files.len())];
        let mut bytes = whole.to_vec();
        (0..random.u8(1..4)).for_each(|_| damage(&mut bytes, &mut random));
        write(name, &bytes);
        let outcome = catch_unwind(AssertUnwindSafe(|| parse(directory.path())));
        assert!(outcome.is_ok(), "seed {seed}, {name}:\n{:.4000}", String::from_utf8_lossy(&bytes));
        write(name, whole);
    }
}

/// What is wrong with the directory's config, or else with its tables.
fn problems_in(directory: &Path) -> Vec<String> {
    let path = directory.join("berth.toml");
    let text = String::from_utf8_lossy_owned(fs::read(&path).unwrap());
    let problems = match Config::parse(ConfigFile::new(path, text)) {
        Ok((config, problems)) if problems.is_empty() => {
            let mut reader = Reader::new(&config);
            reader.inputs();
            reader.problems
        }
        Ok((_, problems)) | Err(problems) => problems,
    };
    problems.iter().map(ToString::to_string).collect()
}

fn assert_readable(imported: Imported, directory: &Path) {
    let directory = directory.join("imported");
    fs::create_dir_all(&directory).unwrap();
    imported.files.iter().for_each(|(name, text)| fs::write(directory.join(name), text).unwrap());
    assert_eq!(problems_in(&directory), [""; 0]);
}

#[test]
fn tables_and_their_config() {
    let config = "cluster = { nodes = 'n.csv', events = 'e.csv', add = { like = 'a', count = 2 }, remove = 'zone=y' }
        workload = { requests = 'r.csv', columns = { memory = { from = 'RAM', unit = 'Mi' } } }
        host.call_timeout = '1h 30m'
        policies.p = { plugin = 'best-fit@1.0.0', sha256 = '0000000000000000000000000000000000000000000000000000000000000000' }";
    let nodes = "name;cpu;memory (GiB);gpu;labels;taints;price;resource:disk\n\
        a;1.024,5;256;8;zone=x|rack=1;spot=yes:NoSchedule;0,43;100Gi\nb;500m;16;0;zone=y;;1;4\n";
    let requests = "name,cpu,RAM,gpu,arrival,duration,estimate,count,priority,tolerations,node_affinity,pod_anti_affinity,topology_spread,host_ports\n\
        r,2,512,0.5,2024-01-31T13:00:00Z,1-12:00:00,90m,2,-3,spot=yes:NoSchedule|*,\"zone in (x,y),!spot|prefer 50: rack>0\",app=db by zone from [team=a],app=web by zone max_skew=2 min_domains=1,80|53/UDP|10.0.0.1:443\n\
        s,100m,1Gi,2,31.01.2024 13:05,12.5,never,1,0,,,,,\n";
    let events = "time,node,event,timeout\n\"Jan 31, 2024 1:10 PM\",a,drain,01:30:00\n01/31/2024 14:00,b,lost,\n";
    let files = [("berth.toml", config), ("n.csv", nodes), ("r.csv", requests), ("e.csv", events)];
    fuzz(&files.map(|(name, text)| (name, text.as_bytes())), |directory| {
        problems_in(directory).is_empty()
    });
}

#[test]
fn exports_of_slurm() {
    let jobs = "JobID|User|Partition|State|Submit|Start|End|Elapsed|Timelimit|NNodes|ReqMem|AllocTRES|NodeList\n\
        7_3|ann|p|COMPLETED|2024-01-31T13:00:00|2024-01-31T13:01:00|2024-01-31T13:11:00|00:10:00|1-00:00:00|2|4000Mc|cpu=6,mem=4G,gres/gpu:a100=2,node=2|n[01-02]\n\
        8+1|bob|p,q|RUNNING|2024-01-31T13:02:00|2024-01-31T13:02:00|Unknown|05:00|UNLIMITED|1|64Gn|cpu=1|n02\n\
        8+0|bob|q|REQUEUED|2024-01-31T13:02:00|2024-01-31T13:03:00|2024-01-31T13:04:00|00:01:00|30|1||cpu=1|n01\n";
    let nodes = "NodeName=n01 CPUTot=8 RealMemory=128000 MemSpecLimit=100 Gres=gpu:a100:2(S:0-1) Partitions=p,q State=IDLE\n\n\
        NodeName=n02 CPUEfctv=8\n   RealMemory=128000 Gres=gpu:a100:4,gpu:t4:1\n   Partitions=p State=MIXED+DRAIN\n";
    fuzz(&[("jobs", jobs.as_bytes()), ("nodes", nodes.as_bytes())], |directory| {
        let imported = import::slurm(&directory.join("jobs"), &directory.join("nodes"));
        imported.map(|imported| assert_readable(imported, directory)).is_ok()
    });
}

#[test]
fn logs_in_the_standard_workload_format() {
    let log = "; MaxProcs: 100\n; MaxNodes: 50\n\
        1 0 164 97225 56 -1 -1 56 210000 -1 1 1 1 -1 -1 -1 -1 -1\n\
        2 327952 0 9382.5 80 -1 -1 -1 14400 -1 2 2 2 -1 -1 -1 -1 -1\n";
    fuzz(&[("log", log.as_bytes())], |directory| {
        import::swf(&directory.join("log"))
            .map(|imported| assert_readable(imported, directory))
            .is_ok()
    });
}

#[test]
fn references_and_libraries() {
    let reference = format!("oci://localhost:5000/acme/mine:1.0@sha256:{}", "0".repeat(64));
    let bundle =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/released/0.1.0/gpu-links.berth");
    let mut archive =
        tar::Archive::new(flate2::read::GzDecoder::new(fs::File::open(bundle).unwrap()));
    let mut entries = archive.entries().unwrap().flatten();
    let mut entry = entries.find(|it| it.path_bytes().ends_with(b".so")).unwrap();
    let mut library = Vec::new();
    std::io::copy(&mut entry, &mut library).unwrap();
    // A library's headers are in its first bytes, so those get a file of their own.
    let (head, rest) = library.split_at(2048);
    fuzz(&[("reference", reference.as_bytes()), ("head", head), ("rest", rest)], |directory| {
        let read = |name| fs::read(directory.join(name)).unwrap();
        if let Ok(reference) = Reference::parse(&String::from_utf8_lossy(&read("reference"))) {
            let text = reference.to_string();
            assert_eq!(Reference::parse(&text).map(|it| it.to_string()).ok(), Some(text));
        }
        let library = [read("head"), read("rest")].concat();
        Binary::examine(&library).map(|_| Linkage::of(&library)).is_ok()
    });
}
