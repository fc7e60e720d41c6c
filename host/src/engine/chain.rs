//! The interceptors, and the rule that each one that was entered is left.

use berth_plugin_api::abi::{self, Ptr, Slice, Str};

use super::journal::Entry;
use super::policies::Policies;
use crate::cluster::ClusterView;
use crate::config::OnFailure;
use crate::failure::{Failure, Fault, Result};
use crate::plugin::{Hook, Instance, InterceptorInstance};

/// What interceptors wrap.
#[derive(Clone, Copy, PartialEq)]
pub enum Span {
    Application,
    Iteration,
}

impl Span {
    fn hooks(self) -> (Hook, Hook) {
        match self {
            Self::Application => (Hook::PreApplication, Hook::PostApplication),
            Self::Iteration => (Hook::PreIteration, Hook::PostIteration),
        }
    }
}

struct Link {
    interceptor: InterceptorInstance,
    on_failure: OnFailure,
    /// It enters no further span.
    is_disabled: bool,
    /// By span: whether it is owed the post hook.
    is_inside: [bool; 2],
}

/// What goes into a context.
pub struct Scene<'a> {
    pub application_id: &'a str,
    pub iteration: u64,
    pub cluster: ClusterView<'a>,
    pub journal: &'a [Entry],
    pub policies: &'a Policies,
}

#[derive(Default)]
pub struct Chain {
    links: Vec<Link>,
    /// The failures that only disabled an interceptor, or that came after the first.
    pub faults: Vec<Fault>,
}

impl Chain {
    pub fn push(&mut self, instance: Instance, on_failure: OnFailure) {
        self.links.push(Link {
            interceptor: InterceptorInstance(instance),
            on_failure,
            is_disabled: false,
            is_inside: [false; 2],
        });
    }

    /// Runs the pre hooks in order, up to one that stops the application.
    pub fn enter(&mut self, span: Span, scene: &Scene) -> Result {
        let (hook, _) = span.hooks();
        for index in 0..self.links.len() {
            if !self.links[index].is_disabled {
                self.links[index].is_inside[span as usize] =
                    self.call(index, hook, || context(scene, abi::OUTCOME_OK, ""))?;
            }
        }
        Ok(())
    }

    /// Runs every post hook that is owed, in reverse, and returns the first error of all.
    pub fn leave(&mut self, span: Span, scene: &Scene, mut outcome: Result) -> Result {
        let (_, hook) = span.hooks();
        let is_read =
            span == Span::Iteration && self.links.iter().any(|link| link.interceptor.wants(hook));
        let events = is_read.then(|| Events::of(scene));
        for index in (0..self.links.len()).rev() {
            if !std::mem::take(&mut self.links[index].is_inside[span as usize]) {
                continue;
            }
            let (code, error) = match &outcome {
                Ok(()) => (abi::OUTCOME_OK, String::new()),
                Err(Failure::Interrupted) => (abi::OUTCOME_INTERRUPTED, String::new()),
                Err(failure) => (abi::OUTCOME_FAILED, failure.to_string()),
            };
            let with_events = |context| {
                events
                    .as_ref()
                    .map_or(abi::Context { ..context }, |events| events.shown_in(context))
            };
            match (self.call(index, hook, || with_events(context(scene, code, &error))), &outcome) {
                (Ok(_), _) => {}
                (Err(failure), Ok(())) => outcome = Err(failure),
                (Err(failure), Err(_)) => {
                    tracing::warn!("{failure}");
                    if let Failure::Plugin(fault) = failure {
                        self.faults.push(*fault);
                    }
                }
            }
        }
        outcome
    }

    /// Tells whether the hook succeeded. A failure is an error unless it only disables.
    #[inline]
    fn call(
        &mut self,
        index: usize,
        hook: Hook,
        context: impl FnOnce() -> abi::Context,
    ) -> Result<bool> {
        let link = &mut self.links[index];
        if !link.interceptor.wants(hook) {
            return Ok(true);
        }
        match (link.interceptor.call(hook, &context()), link.on_failure) {
            (Ok(()), _) => Ok(true),
            (Err(fault), OnFailure::Stop) => Err(fault.into()),
            (Err(fault), OnFailure::Disable) => {
                tracing::warn!("{fault}; it is disabled");
                link.is_disabled = true;
                self.faults.push(*fault);
                Ok(false)
            }
        }
    }

    pub fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.links.iter().map(|link| &link.interceptor.0)
    }

    pub fn instances_mut(&mut self) -> impl Iterator<Item = &mut Instance> {
        self.links.iter_mut().map(|link| &mut link.interceptor.0)
    }
}

fn context(scene: &Scene, outcome: u32, error: &str) -> abi::Context {
    abi::Context {
        struct_size: size_of::<abi::Context>(),
        application_id: Str::new(scene.application_id),
        iteration: scene.iteration,
        cluster: scene.cluster.raw(),
        decisions: Slice::new(&[]),
        releases: Slice::new(&[]),
        node_changes: Slice::new(&[]),
        outcome,
        error: Str::new(error),
    }
}

/// The journal in the ABI's types.
struct Events {
    decisions: Listed<abi::Decision>,
    releases: Listed<abi::Release>,
    node_changes: Listed<abi::NodeChange>,
}

/// Structs that can grow are passed as a list of pointers.
struct Listed<T> {
    _items: Vec<T>,
    pointers: Vec<Ptr<T>>,
}

impl<T> Listed<T> {
    fn new(items: Vec<T>) -> Self {
        Self { pointers: items.iter().map(|item| Ptr(item)).collect(), _items: items }
    }
}

impl Events {
    fn of(scene: &Scene) -> Self {
        let (mut decisions, mut releases, mut node_changes) = (Vec::new(), Vec::new(), Vec::new());
        for entry in scene.journal {
            match entry {
                Entry::Decided(decision) => {
                    let policies = scene.policies;
                    let decider = decision.by.map(|by| by.policy);
                    decisions.push(decision.view(
                        decider.map_or(["", ""], |id| [policies.name(id), &policies.hashes[id]]),
                    ));
                }
                Entry::Released(placement, reason) => releases.push(reason.view(placement)),
                Entry::NodeChanged(change) => node_changes.push(change.view(scene.cluster.now())),
            }
        }
        Self {
            decisions: Listed::new(decisions),
            releases: Listed::new(releases),
            node_changes: Listed::new(node_changes),
        }
    }

    fn shown_in(&self, context: abi::Context) -> abi::Context {
        abi::Context {
            decisions: Slice::new(&self.decisions.pointers),
            releases: Slice::new(&self.releases.pointers),
            node_changes: Slice::new(&self.node_changes.pointers),
            ..context
        }
    }
}
