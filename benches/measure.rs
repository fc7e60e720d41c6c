//! Times whole processes, and prints figures.

use std::fmt::{self, Display};
use std::process::Stdio;
use std::time::Instant;

use wait4::Wait4;

use crate::support::Sandbox;

/// What a run of `berth` took, with its worker.
#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    pub cpu_seconds: f64,
    /// The peak of its largest process.
    pub mib: f64,
}

impl Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3} s, {:.3} CPU s, {:.0} MiB", self.seconds, self.cpu_seconds, self.mib)
    }
}

/// One run, which must end with `status`.
pub fn once(sandbox: &Sandbox, arguments: &str, status: i32) -> Cost {
    let mut command = sandbox.command(crate::support::binary());
    command.args(arguments.split_whitespace()).stdout(Stdio::null()).stderr(Stdio::null());
    let start = Instant::now();
    let ended = command.spawn().and_then(Wait4::wait4).unwrap();
    let seconds = start.elapsed().as_secs_f64();
    if ended.status.code() != Some(status) {
        panic!("`berth {arguments}`: {}\n{}", ended.status, sandbox.berth(arguments).stderr);
    }
    let usage = ended.rusage;
    let cpu_seconds = (usage.utime + usage.stime).as_secs_f64();
    Cost { seconds, cpu_seconds, mib: usage.maxrss as f64 / f64::from(1 << 20) }
}

/// The median run of each command. They take turns, so that noise falls on all alike.
pub fn medians<const N: usize>(rounds: usize, commands: [(&Sandbox, &str); N]) -> [Cost; N] {
    let runs: Vec<_> = (0..rounds)
        .map(|_| commands.map(|(sandbox, arguments)| once(sandbox, arguments, 0)))
        .collect();
    std::array::from_fn(|index| {
        let mut costs: Vec<_> = runs.iter().map(|round| round[index]).collect();
        costs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        costs[rounds / 2]
    })
}

pub fn quantile(mut values: Vec<f64>, rank: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(rank * (values.len() - 1) as f64).round() as usize]
}

pub fn show(what: impl Display, figure: impl Display) {
    println!("  {:<62} {figure}", what.to_string());
}
