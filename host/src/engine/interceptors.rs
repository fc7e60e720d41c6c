//! The interceptors. Each whose pre hook succeeded gets its post hook, whatever comes between.

use berth_plugin_api::abi;

use super::journal::Entry;
use super::policy::PolicyTable;
use crate::cluster::Time;
use crate::config::OnFailure;
use crate::failure::{Failure, Fault, Result};
use crate::plugin::{Aftermath, Events, Hook, Instance, InterceptorContext, InterceptorInstance};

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

struct Interceptor {
    instance: InterceptorInstance,
    on_failure: OnFailure,
    /// It enters no further span.
    is_disabled: bool,
    /// By span: whether it is owed the post hook.
    is_inside: [bool; 2],
}

#[derive(Default)]
pub struct Interceptors {
    chain: Vec<Interceptor>,
    /// The failures that only disabled an interceptor, or that came after the first.
    pub(super) faults: Vec<Fault>,
}

impl Interceptors {
    pub fn push(&mut self, instance: Instance, on_failure: OnFailure) {
        let instance = InterceptorInstance(instance);
        self.chain.push(Interceptor {
            instance,
            on_failure,
            is_disabled: false,
            is_inside: [false; 2],
        });
    }

    /// Runs the pre hooks in order, up to one that stops the application.
    pub(super) fn enter(&mut self, span: Span, context: &InterceptorContext) -> Result {
        let (hook, _) = span.hooks();
        for index in 0..self.chain.len() {
            if !self.chain[index].is_disabled {
                self.chain[index].is_inside[span as usize] =
                    self.call(index, hook, context, &Aftermath::default())?;
            }
        }
        Ok(())
    }

    /// Runs every post hook that is owed, in reverse, and returns the first error of all.
    pub(super) fn leave(
        &mut self,
        span: Span,
        context: &InterceptorContext,
        (journal, policies): (&[Entry], &PolicyTable),
        mut result: Result,
    ) -> Result {
        let (_, hook) = span.hooks();
        let is_read =
            span == Span::Iteration && self.chain.iter().any(|each| each.instance.wants(hook));
        let events = is_read.then(|| events(journal, policies, context.cluster.now()));
        for index in (0..self.chain.len()).rev() {
            if !std::mem::take(&mut self.chain[index].is_inside[span as usize]) {
                continue;
            }
            let (outcome, error) = match &result {
                Ok(()) => (abi::OUTCOME_OK, String::new()),
                Err(Failure::Interrupted) => (abi::OUTCOME_INTERRUPTED, String::new()),
                Err(failure) => (abi::OUTCOME_FAILED, failure.to_string()),
            };
            let aftermath = Aftermath { outcome, error: &error, events: events.as_ref() };
            match (self.call(index, hook, context, &aftermath), &result) {
                (Ok(_), _) => {}
                (Err(failure), Ok(())) => result = Err(failure),
                (Err(failure), Err(_)) => {
                    tracing::warn!("{failure}");
                    if let Failure::Plugin(fault) = failure {
                        self.faults.push(*fault);
                    }
                }
            }
        }
        result
    }

    /// Tells whether the hook succeeded. A failure is an error unless it only disables.
    #[inline]
    fn call(
        &mut self,
        index: usize,
        hook: Hook,
        context: &InterceptorContext,
        aftermath: &Aftermath,
    ) -> Result<bool> {
        let interceptor = &mut self.chain[index];
        if !interceptor.instance.wants(hook) {
            return Ok(true);
        }
        match (interceptor.instance.call(hook, context, aftermath), interceptor.on_failure) {
            (Ok(()), _) => Ok(true),
            (Err(fault), OnFailure::Stop) => Err(fault.into()),
            (Err(fault), OnFailure::Disable) => {
                tracing::warn!("{fault}; it is disabled");
                interceptor.is_disabled = true;
                self.faults.push(*fault);
                Ok(false)
            }
        }
    }

    pub fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.chain.iter().map(|each| &each.instance.0)
    }

    pub(super) fn instances_mut(&mut self) -> impl Iterator<Item = &mut Instance> {
        self.chain.iter_mut().map(|each| &mut each.instance.0)
    }
}

fn events<'a>(journal: &'a [Entry], policies: &'a PolicyTable, now: Time) -> Events<'a> {
    let mut events = Events::default();
    for entry in journal {
        match entry {
            Entry::Decided(decision) => {
                let id = decision.by.map(|by| by.policy);
                let decider = id.map_or(["", ""], |id| [&policies.names[id], &policies.hashes[id]]);
                events.add_decision(
                    decision.codes(),
                    &decision.job,
                    decision.node,
                    &decision.devices,
                    decider,
                );
            }
            Entry::Released(placement, reason) => events.add_release(placement, *reason as u32),
            Entry::Refused(job, cause, policy) => {
                events.add_refusal(job, *cause as u32, &policies.names[*policy])
            }
            // The ABI has no such events. The cluster shows the new amounts, and a release the eviction.
            Entry::Resized(_) | Entry::Preempted(..) => {}
            Entry::NodeChanged(change) => events.add_node_change(change.view(now)),
        }
    }
    events
}
