//! One configured instance of a plugin, and the one way in which its hooks are called.

use std::os::fd::IntoRawFd;
use std::path::Path;

use berth_plugin_api::abi::{self, Str};

use super::callbacks::{Callbacks, MetricReading};
use super::library::broken;
use super::status::StatusPage;
use super::store::Extracted;
use super::unwinding::MayUnwind;
use super::{Hook, Kind, Library, schema};
use crate::config::{Document, PluginConfig};
use crate::failure::{Culprit, Fault};
use crate::logging::LogLevel;
use crate::metrics::{Durations, Operation};
use crate::problem::Problem;

/// What every instance of an application is made with.
#[derive(Clone, Copy)]
pub struct Environment<'a> {
    pub status_page: &'static StatusPage,
    pub document: &'a Document,
    pub seed: u64,
    pub is_live: bool,
    pub log_level: LogLevel,
    pub extended_metrics: bool,
    /// Opens the library of the instance in a slot.
    pub open: fn(&Extracted, usize) -> Result<Library, Problem>,
}

pub struct Instance {
    pub culprit: Culprit,
    pub library: Library,
    pub(super) callbacks: &'static Callbacks,
    status_page: &'static StatusPage,
    slot: usize,
    /// Absent until `create` has succeeded, and after `destroy`.
    state: Option<abi::Instance>,
    /// A bit for each hook that has answered UNUSED.
    unused: u32,
    /// By hook.
    operations: Vec<Operation>,
}

impl Library {
    /// Opens a library under the supervisor's watch, for a caller that makes no instance.
    pub fn load(extracted: &Extracted, status_page: &StatusPage) -> Result<Self, Problem> {
        let culprit = Culprit {
            kind: "plugin".into(),
            instance: extracted.source.clone(),
            plugin: extracted.source.clone(),
        };
        let slot = status_page.enroll(&culprit);
        let opened = status_page.during(slot, Hook::Load, || Self::open(extracted, slot));
        opened.map_err(|problem| extracted.refusal(problem))
    }
}

impl Instance {
    /// Loads the library, checks the config against its schema, and calls `create`.
    pub fn new(
        kind: Kind,
        config: &PluginConfig,
        extracted: &Extracted,
        environment: Environment,
    ) -> Result<Self, Vec<Problem>> {
        let Environment { status_page, document, .. } = environment;
        let refused = |problem| vec![config.locate(document, extracted.refusal(problem))];
        let culprit = Culprit {
            kind: kind.name().into(),
            instance: config.name.clone(),
            plugin: extracted.source.clone(),
        };
        let slot = status_page.enroll(&culprit);

        let library = status_page
            .during(slot, Hook::Load, || (environment.open)(extracted, slot))
            .map_err(refused)?;
        match (kind, library.description.kind) {
            (Kind::Policy | Kind::QueuePolicy, Kind::Interceptor) => {
                Err(Problem::new("it is an interceptor, not a policy")
                    .help("list it under [[interceptors]]"))
            }
            (Kind::Interceptor, Kind::Policy | Kind::QueuePolicy) => {
                Err(Problem::new("it is a policy, not an interceptor")
                    .help("list it under [policies.NAME]"))
            }
            _ => Ok(()),
        }
        .map_err(refused)?;
        let mistakes = schema::check(
            &library.description.config_schema,
            &config.config,
            document,
            &config.at.child("config"),
        );
        let mistakes = mistakes.map_err(|why| refused(broken(why)))?;
        if !mistakes.is_empty() {
            return Err(mistakes);
        }

        let mut instance = Self {
            culprit,
            library,
            callbacks: Callbacks::leak(kind, &config.name, config.config.clone()),
            status_page,
            slot,
            state: None,
            unused: 0,
            operations: Hook::NAMES
                .iter()
                .map(|_| Operation::new(environment.extended_metrics))
                .collect(),
        };
        instance.create(config, extracted, environment)?;
        Ok(instance)
    }

    fn create(
        &mut self,
        config: &PluginConfig,
        extracted: &Extracted,
        environment: Environment,
    ) -> Result<(), Vec<Problem>> {
        let document = environment.document;
        let config_json = config.config.to_string();
        let config_dir = as_text(&document.file.absolute_directory);
        let data_dir = extracted.bundle.as_ref().map(|bundle| as_text(&bundle.data_dir));
        let data_dir = data_dir.unwrap_or_default();
        let start = abi::Start {
            struct_size: size_of::<abi::Start>(),
            host: self.callbacks.table(),
            instance_name: Str::new(&config.name),
            config_json: Str::new(&config_json),
            config_dir: Str::new(&config_dir),
            data_dir: Str::new(&data_dir),
            seed: environment.seed,
            mode: if environment.is_live { abi::MODE_LIVE } else { abi::MODE_REPLAY },
            log_level: environment.log_level as u32,
        };
        let mut state = abi::Instance(std::ptr::null_mut());
        let status =
            self.library.plugin.create.map(MayUnwind::may_unwind).map_or(abi::OK, |create| {
                // SAFETY: both pointers outlast the call.
                self.watched(Hook::Create, || unsafe { create(abi::Ptr(&start), &mut state) })
            });
        if status == abi::UNUSED && state.0.is_null() && self.library.is_rust {
            let problem = Problem::new(
                "its `start` returned `Error::unused`, and made no instance",
            )
            .help("return Ok(()) there, or rebuild it with the SDK that `berth plugin new` writes");
            return Err(vec![config.locate(document, extracted.refusal(problem))]);
        }
        let rejections = self.callbacks.take_rejections();
        let succeeded = matches!(status, abi::OK | abi::UNUSED);
        self.state = succeeded.then_some(state);
        if !succeeded && rejections.is_empty() {
            return Err(vec![
                config.locate(document, Problem::new(self.failed(Hook::Create, status))),
            ]);
        }
        let located = rejections.into_iter().map(|(pointer, why)| {
            let at = config.at.child("config").join(&pointer);
            document.at_value(&at, Problem::new(format!("`{at}`: {why}")))
        });
        Some(located.collect::<Vec<_>>())
            .filter(|problems| !problems.is_empty())
            .map_or(Ok(()), Err)
    }

    pub fn name(&self) -> &str {
        &self.culprit.instance
    }

    /// The hook, unless it is null or the instance has no use for it.
    #[inline]
    pub(super) fn wanted<F: MayUnwind>(
        &self,
        hook: Hook,
        function: Option<F>,
    ) -> Option<F::Unwinding> {
        function.filter(|_| self.unused & (1 << hook as u32) == 0).map(F::may_unwind)
    }

    /// Runs one hook, and tells whether the instance had a use for it.
    #[inline]
    pub(super) fn call(
        &mut self,
        hook: Hook,
        function: impl FnOnce(abi::Instance) -> abi::Status,
    ) -> Result<bool, Box<Fault>> {
        let state = self.state.expect("no hook is called after `destroy`");
        match self.watched(hook, || function(state)) {
            abi::OK => Ok(true),
            abi::UNUSED => {
                self.unused |= 1 << hook as u32;
                Ok(false)
            }
            status => Err(self.failed(hook, status)),
        }
    }

    #[inline]
    fn watched(&mut self, hook: Hook, function: impl FnOnce() -> abi::Status) -> abi::Status {
        let operation = &mut self.operations[hook as usize];
        self.callbacks.clear_failure_report();
        let started = operation.start();
        let status = self.status_page.during(self.slot, hook, function);
        if status != abi::UNUSED {
            operation.stop(started);
        }
        status
    }

    #[cold]
    fn failed(&self, hook: Hook, status: abi::Status) -> Box<Fault> {
        let failure_report = self.callbacks.take_failure_report();
        let rejected =
            failure_report.config.first().map(|(pointer, why)| format!("config {pointer}: {why}"));
        self.fault(
            hook,
            failure_report
                .message
                .or(rejected)
                .unwrap_or_else(|| format!("returned status {status} without a message")),
        )
    }

    /// Blames this instance, in the present iteration and request.
    #[cold]
    pub fn fault(&self, hook: Hook, message: String) -> Box<Fault> {
        Box::new(self.status_page.fault(self.culprit.clone(), hook.name(), message))
    }

    /// The last call. A second does nothing.
    pub fn destroy(&mut self) -> Result<(), Box<Fault>> {
        let destroy = self.library.plugin.destroy.map(MayUnwind::may_unwind);
        let Some(destroy) = destroy.filter(|_| self.state.is_some()) else { return Ok(()) };
        // SAFETY: this is the instance that `create` made, and it is forgotten below.
        let result = self.call(Hook::Destroy, |state| unsafe { destroy(state) }).map(drop);
        self.state = None;
        result
    }

    /// The durations of each hook that has run.
    pub fn durations(&self) -> impl Iterator<Item = (&'static str, Durations)> {
        let ran = Hook::NAMES
            .into_iter()
            .zip(&self.operations)
            .filter(|(_, operation)| operation.count() > 0);
        ran.map(|(name, operation)| (name, operation.read()))
    }

    pub fn metrics(&self) -> Vec<MetricReading> {
        self.callbacks.metrics.lock().clone()
    }
}

/// The ABI's text is UTF-8, and a path on Linux need not be. There a descriptor that stays open
/// gives such a directory a second name that is.
fn as_text(directory: &Path) -> String {
    let by_descriptor = || {
        let descriptor = std::fs::File::open(directory).ok()?.into_raw_fd();
        Some(format!("/proc/{}/fd/{descriptor}", std::process::id()))
    };
    let text = directory.to_str().map(str::to_owned).or_else(by_descriptor);
    text.unwrap_or_else(|| directory.display().to_string())
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Err(fault) = self.destroy() {
            tracing::warn!("{fault}");
        }
    }
}
