//! A directory with its own store and temporary directory, in which to run `berth`.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::{build, eventually};

const INPUTS: &str = "cluster.nodes = 'nodes.csv'\nworkload.requests = 'requests.csv'\n";

pub struct Sandbox {
    _directory: TempDir,
    root: PathBuf,
}

impl Sandbox {
    pub fn new() -> Self {
        let directory = tempfile::Builder::new().prefix("berth-test-").tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        fs::create_dir(root.join("tmp")).unwrap();
        Self { _directory: directory, root }
    }

    /// With two tables, and a config that names them and goes on with `config`.
    pub fn with(nodes: &str, requests: &str, config: &str) -> Self {
        let sandbox = Self::new();
        sandbox.write("nodes.csv", nodes).write("requests.csv", requests).configure(config);
        sandbox
    }

    /// Two nodes, and three requests that come a second apart.
    pub fn small(config: &str) -> Self {
        Self::with(
            "name,cpu,gpu\na,4,2\nb,8,2\n",
            "name,cpu,gpu,arrival\nr1,1,1,0\nr2,1,1,1\nr3,1,1,2\n",
            config,
        )
    }

    /// Writes `berth.toml`, in which `config` starts on line 3. PUPPET, WITNESS and CURIOUS are the fixtures.
    pub fn configure(&self, config: &str) -> &Self {
        self.write("berth.toml", format!("{INPUTS}{}", with_fixtures(config)))
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.join(name)
    }

    /// Berth's own directory in the applications directory.
    pub fn store(&self) -> PathBuf {
        self.applications().join("berth")
    }

    pub fn applications(&self) -> PathBuf {
        self.path(if cfg!(target_os = "macos") {
            "home/Library/Application Support"
        } else {
            "home/.local/share"
        })
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.root)
            .env("HOME", self.path("home"))
            .env("TMPDIR", self.path("tmp"));
        for inherited in [
            "XDG_DATA_HOME",
            "BERTH_LOG",
            "BERTH_LOG_FORMAT",
            "BERTH_KEY_PASSWORD",
            "CARGO_TARGET_DIR",
            "DOCKER_CONFIG",
            "KUBECONFIG",
            "KUBERNETES_SERVICE_HOST",
        ] {
            command.env_remove(inherited);
        }
        command
    }

    /// Starts `berth` with arguments that are split at spaces.
    pub fn start(&self, arguments: &str) -> Running {
        Running::start(self.command(crate::support::binary()).args(arguments.split_whitespace()))
    }

    pub fn berth(&self, arguments: &str) -> Ran {
        self.start(arguments).wait()
    }

    /// The same with a variable in its environment.
    pub fn berth_with(&self, (name, value): (&str, &str), arguments: &str) -> Ran {
        let mut command = self.command(crate::support::binary());
        Running::start(command.env(name, value).args(arguments.split_whitespace())).wait()
    }

    /// Every file and directory of the store, with its size.
    pub fn store_contents(&self) -> Vec<(PathBuf, u64)> {
        let all = walkdir::WalkDir::new(self.store()).sort_by_file_name().into_iter().flatten();
        all.map(|entry| (entry.path().to_owned(), entry.metadata().unwrap().len())).collect()
    }

    /// The rows of `--placements`, without the header.
    #[track_caller]
    pub fn placements(&self, options: &str) -> Vec<String> {
        self.berth(&format!("run --placements out.csv {options}")).ok();
        self.read("out.csv").lines().skip(1).map(str::to_owned).collect()
    }

    /// The node of each placement, joined by spaces.
    #[track_caller]
    pub fn nodes_chosen(&self, options: &str) -> String {
        let rows = self.placements(options);
        let placed = rows
            .iter()
            .map(|row| row.split(',').collect::<Vec<_>>())
            .filter(|cells| cells[1] == "placed");
        placed.map(|cells| cells[3]).collect::<Vec<_>>().join(" ")
    }

    /// Waits until a fixture has reached its `wait-for = "gate"`, and returns its worker.
    pub fn await_gate(&self) -> Pid {
        let reached = || fs::read_to_string(self.path("gate.reached")).ok()?.parse().ok();
        let worker = Pid::from_raw(eventually("the gate is reached", reached)).unwrap();
        fs::remove_file(self.path("gate.reached")).unwrap();
        worker
    }

    pub fn open_gate(&self) {
        self.write("gate", "");
    }
}

pub fn with_fixtures(config: &str) -> String {
    let fixtures = [
        ("PUPPET", build::puppet as fn() -> String),
        ("WITNESS", build::witness),
        ("CURIOUS", build::curious),
    ];
    let used = fixtures.iter().filter(|(mark, _)| config.contains(mark));
    used.fold(config.to_owned(), |config, (mark, path)| {
        config.replace(mark, &format!("'{}'", path()))
    })
}

/// A process in a group of its own, which ends with this value.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let append = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(append(&stdout))
            .stderr(append(&stderr))
            .process_group(0)
            .spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")),
            stdout,
            stderr,
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// As a terminal does.
    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(self.pid(), signal).unwrap();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy_owned(fs::read(&self.stderr).unwrap())
    }

    pub fn wait(mut self) -> Ran {
        let status = self.child.wait().unwrap().code();
        Ran { status, stdout: fs::read_to_string(&self.stdout).unwrap(), stderr: self.log() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            self.signal_group(Signal::KILL);
            self.child.wait().unwrap();
        }
    }
}

pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that stderr holds each of these.
    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        assert_holds(&self.stderr, parts);
        self
    }

    /// Asserts that stdout holds each of these.
    #[track_caller]
    pub fn prints(self, parts: &[&str]) -> Self {
        assert_holds(&self.stdout, parts);
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok().stdout).unwrap()
    }

    /// Each plugin's log line whose message starts with `word`, as "INSTANCE REST".
    pub fn logged(&self, word: &str) -> Vec<String> {
        let lines =
            self.stderr.lines().filter_map(|line| line.split_once(": [")?.1.split_once("] "));
        lines
            .filter_map(|(instance, message)| {
                Some(format!("{instance}{}", message.strip_prefix(word)?))
            })
            .collect()
    }
}

/// Any run of spaces matches any other, so that the width of a column does not matter.
#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    let squeezed = |text: &str| {
        text.split(' ')
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join(" ")
            .replace("\n ", "\n")
    };
    for part in parts {
        assert!(squeezed(text).contains(&squeezed(part)), "no `{part}` in:\n{text}");
    }
}
