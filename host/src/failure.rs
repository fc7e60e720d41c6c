//! The ways in which a command can fail, and the exit status of each.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::problem::Problem;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Failure {
    /// Bad usage, config or input, or a plugin that was refused at load.
    Refused(Vec<Problem>),
    /// A plugin failed while running.
    Plugin(Box<Fault>),
    /// A worker died in the code of no plugin, so any of its plugins may be the cause.
    Suspected {
        how: String,
        suspects: Vec<Culprit>,
    },
    /// Plugins failed in some of a command's applications, and its result says how.
    Plugins(String),
    Interrupted,
    Other(String),
}

impl Failure {
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Refused(_) => 2,
            Self::Plugin(_) | Self::Plugins(_) | Self::Suspected { .. } => 3,
            Self::Interrupted | Self::Other(_) => 1,
        }
    }

    /// Succeeds if there is no problem.
    pub fn unless_empty(problems: Vec<Problem>) -> Result {
        if problems.is_empty() { Ok(()) } else { Err(Self::Refused(problems)) }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(problems) => {
                f.write_str(&problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("; "))
            }
            Self::Plugin(fault) => fault.fmt(f),
            Self::Suspected { how, suspects } => {
                let suspects: Vec<_> = suspects.iter().map(Culprit::to_string).collect();
                write!(
                    f,
                    "the worker {how} in no plugin's code; suspect a stray write of {}",
                    suspects.join(", or ")
                )
            }
            Self::Interrupted => f.write_str("interrupted"),
            Self::Plugins(message) | Self::Other(message) => f.write_str(message),
        }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::Refused(vec![problem])
    }
}

impl From<Vec<Problem>> for Failure {
    fn from(problems: Vec<Problem>) -> Self {
        Self::Refused(problems)
    }
}

impl From<Box<Fault>> for Failure {
    fn from(fault: Box<Fault>) -> Self {
        Self::Plugin(fault)
    }
}

/// Turns any error into [`Failure::Other`], saying what we were doing.
pub trait Doing<T> {
    fn doing(self, what: impl Display) -> Result<T>;
}

impl<T, E: Display> Doing<T> for Result<T, E> {
    fn doing(self, what: impl Display) -> Result<T> {
        self.map_err(|error| Failure::Other(format!("cannot {what}: {error}")))
    }
}

/// Which instance of which plugin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Culprit {
    /// "policy" or "interceptor".
    pub kind: String,
    pub instance: String,
    /// As the config names it.
    pub plugin: String,
}

/// A plugin's failure in one of its hooks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    #[serde(flatten)]
    pub culprit: Culprit,
    pub hook: String,
    pub iteration: Option<u64>,
    pub request: Option<String>,
    /// A sentence without its subject, such as "panicked at src/lib.rs:9:5: oops".
    pub message: String,
    /// The policy that took over.
    pub fallback: Option<String>,
}

impl Fault {
    /// Stands for the hook of a fault that was in none.
    const NO_HOOK: &str = "none";

    /// A fault on a thread or in a signal handler of the instance's own.
    pub fn outside_hooks(culprit: Culprit, message: String) -> Self {
        let hook = Self::NO_HOOK.to_owned();
        Self { culprit, hook, iteration: None, request: None, message, fallback: None }
    }
}

impl Display for Culprit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}` (plugin {})", self.kind, self.instance, self.plugin)
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.hook {
            Self::NO_HOOK => write!(f, "{} failed on a thread of its own", self.culprit)?,
            hook => write!(f, "{} failed in `{hook}`", self.culprit)?,
        }
        if let Some(iteration) = self.iteration {
            write!(f, ", iteration {iteration}")?;
        }
        if let Some(request) = &self.request {
            write!(f, ", request `{request}`")?;
        }
        write!(f, ": {}", self.message)?;
        self.fallback.iter().try_for_each(|fallback| write!(f, "; `{fallback}` took over"))
    }
}
