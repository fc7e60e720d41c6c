//! Calls the hooks of an interceptor.

use std::marker::PhantomData;

use berth_plugin_api::abi::{self, Ptr, Slice, Str};

use super::policy::release_view;
use super::{Hook, Instance};
use crate::cluster::{ClusterView, Job, NodeId, Placement};
use crate::failure::Fault;

type Function = unsafe extern "C-unwind" fn(abi::Instance, Ptr<abi::Context>) -> abi::Status;

pub struct InterceptorInstance(pub Instance);

/// What an interceptor is told in any hook.
pub struct InterceptorContext<'a> {
    pub application_id: &'a str,
    pub iteration: u64,
    pub cluster: ClusterView<'a>,
}

/// What it is told beside that in a post hook. The default is what a pre hook gets.
#[derive(Default)]
pub struct Aftermath<'a> {
    /// An `OUTCOME_` constant of the ABI.
    pub outcome: u32,
    pub error: &'a str,
    pub events: Option<&'a Events<'a>>,
}

/// What an iteration did, in the ABI's types. All that it points to is borrowed for `'a`.
#[derive(Default)]
pub struct Events<'a> {
    decisions: Vec<abi::Decision>,
    releases: Vec<abi::Release>,
    node_changes: Vec<abi::NodeChange>,
    refusals: Vec<abi::Refusal>,
    borrowed: PhantomData<&'a Job>,
}

impl<'a> Events<'a> {
    /// `kind` and `flags` are the ABI's. `decider` is a policy's name and the hash of its plugin.
    pub fn add_decision(
        &mut self,
        (kind, flags): (u32, u32),
        job: &'a Job,
        node: Option<NodeId>,
        devices: &'a [u32],
        decider: [&'a str; 2],
    ) {
        let [policy, plugin_sha256] = decider.map(Str::new);
        self.decisions.push(abi::Decision {
            struct_size: size_of::<abi::Decision>(),
            kind,
            flags,
            node: node.unwrap_or(abi::NO_NODE),
            request: job.view().raw(),
            devices: Slice::new(devices),
            policy,
            plugin_sha256,
        });
    }

    pub fn add_release(&mut self, placement: &'a Placement, reason: u32) {
        self.releases.push(release_view(placement, reason));
    }

    /// `cause` is a `REFUSED_` constant of the ABI.
    pub fn add_refusal(&mut self, job: &'a Job, cause: u32, policy: &'a str) {
        let (struct_size, request, policy) =
            (size_of::<abi::Refusal>(), job.view().raw(), Str::new(policy));
        self.refusals.push(abi::Refusal { struct_size, cause, request, policy });
    }

    pub fn add_node_change(&mut self, change: abi::NodeChange) {
        self.node_changes.push(change);
    }
}

impl InterceptorInstance {
    #[inline]
    fn function(&self, hook: Hook) -> Option<Function> {
        let table = &self.0.library.interceptor;
        let function = match hook {
            Hook::PreApplication => table.pre_application,
            Hook::PreIteration => table.pre_iteration,
            Hook::PostIteration => table.post_iteration,
            Hook::PostApplication => table.post_application,
            _ => None,
        };
        self.0.wanted(hook, function)
    }

    /// False if it has no use for the hook, so that no context need be built for it.
    #[inline]
    pub fn wants(&self, hook: Hook) -> bool {
        self.function(hook).is_some()
    }

    pub fn call(
        &mut self,
        hook: Hook,
        context: &InterceptorContext,
        aftermath: &Aftermath,
    ) -> Result<(), Box<Fault>> {
        let Some(function) = self.function(hook) else { return Ok(()) };
        let no_events = Events::default();
        let events = aftermath.events.unwrap_or(&no_events);
        let (decisions, releases, node_changes, refusals) = (
            pointers(&events.decisions),
            pointers(&events.releases),
            pointers(&events.node_changes),
            pointers(&events.refusals),
        );
        let context = abi::Context {
            struct_size: size_of::<abi::Context>(),
            application_id: Str::new(context.application_id),
            iteration: context.iteration,
            cluster: context.cluster.raw(),
            decisions: Slice::new(&decisions),
            releases: Slice::new(&releases),
            node_changes: Slice::new(&node_changes),
            outcome: aftermath.outcome,
            error: Str::new(aftermath.error),
            refusals: Slice::new(&refusals),
        };
        // SAFETY: the instance is the plugin's own, and all that the context points to is borrowed.
        self.0.call(hook, |instance| unsafe { function(instance, Ptr(&context)) }).map(drop)
    }
}

/// Structs that can grow are passed as a list of pointers.
fn pointers<T>(items: &[T]) -> Vec<Ptr<T>> {
    items.iter().map(|item| Ptr(item)).collect()
}
