//! Why a worker ended without a result, and who is to blame.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use crate::failure::{Culprit, Failure, Fault};
use crate::plugin::{Crash, FAULT_SIGNALS, StatusPage};
use crate::problem::Problem;

/// The exit status of a panic of the host itself.
const PANICKED: i32 = 101;

pub struct Death {
    pub failure: Failure,
    /// The instances that are certainly to blame.
    pub culprits: Vec<Culprit>,
}

impl Death {
    /// An end that no plugin is known to have caused.
    pub(super) fn blameless(what: impl std::fmt::Display) -> Self {
        Self { failure: Failure::Other(format!("the worker {what}")), culprits: Vec::new() }
    }

    /// The fault of the call that was running.
    pub(super) fn in_call(fault: Fault, is_load: bool) -> Self {
        let culprits = vec![fault.culprit.clone()];
        if !is_load {
            return Self { failure: Box::new(fault).into(), culprits };
        }
        let (plugin, how) = (fault.culprit.plugin, fault.message);
        let problem =
            Problem::new(format!("cannot load `{plugin}`: its constructor or entry {how}"))
                .help("the plugin's author must mend this; --in-process runs it under a debugger");
        Self { failure: problem.into(), culprits }
    }

    /// Weighs how a worker ended against what it left on its page.
    pub(super) fn of(status: Option<ExitStatus>, page: &StatusPage) -> Self {
        let (code, signal) = status.map_or((None, None), |status| (status.code(), status.signal()));
        if code.is_some_and(|code| code != PANICKED) {
            page.blame_untraced_exit();
        }
        let crash = page.crash();
        let how = match (code, signal) {
            _ if crash == Some(Crash::Exception) => "let an exception escape; catch it in the hook and call `host->fail`, or find it with `catch throw` in gdb and --in-process".to_owned(),
            (Some(code), _) => format!("exited with status {code}"),
            (_, Some(libc::SIGKILL)) if crash.is_some() => "crashed, and then hung".to_owned(),
            (_, Some(signal)) => format!("crashed with {}", describe_signal(signal)),
            _ => "ended".to_owned(),
        };
        let is_from_outside =
            crash.is_none() && signal.is_some_and(|signal| !FAULT_SIGNALS.contains(&signal));
        let is_sent_to_stop =
            [libc::SIGKILL, libc::SIGTERM, libc::SIGINT, libc::SIGHUP].map(Some).contains(&signal);
        let culprits = page.blamed();
        match page.running_call().filter(|_| crash != Some(Crash::Elsewhere)) {
            Some(call) => {
                let mut death = Self::in_call(page.fault_of(call, how), call.is_load());
                death.culprits.retain(|_| !is_from_outside);
                death
            }
            None if !culprits.is_empty() => {
                let fault = Fault::outside_hooks(culprits[0].clone(), how);
                Self { failure: Box::new(fault).into(), culprits }
            }
            None if (is_from_outside && is_sent_to_stop)
                || code == Some(PANICKED)
                || page.suspects().is_empty() =>
            {
                Self::blameless(how)
            }
            None => {
                Self { failure: Failure::Suspected { how, suspects: page.suspects() }, culprits }
            }
        }
    }
}

fn describe_signal(signal: i32) -> String {
    let name = signal_hook::low_level::signal_name(signal)
        .map_or_else(|| format!("signal {signal}"), str::to_owned);
    match signal {
        libc::SIGSEGV | libc::SIGBUS => {
            format!("{name} (a segmentation fault: bad memory access or stack overflow)")
        }
        libc::SIGABRT => format!("{name} (abort)"),
        libc::SIGKILL => format!("{name} (killed from outside, perhaps for lack of memory)"),
        _ => name,
    }
}
