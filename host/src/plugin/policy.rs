//! Calls the hooks of a policy.
//!
//! Each `unsafe` call here is sound for the same reason: the instance is the plugin's own, and every
//! pointer comes from a borrow that outlasts the call.

use std::sync::atomic::Ordering;

use berth_plugin_api::abi::{self, Out, Ptr, Slice};

use super::library::copy_text;
use super::unwinding::MayUnwind;
use super::{CallbackRequests, Hook, Instance, Library};
use crate::cluster::{
    ClusterView, Devices, Job, Mix, NodeId, Nodes, Placement, RequestView, ShapeFields,
};
use crate::failure::Fault;

type Result<T = ()> = std::result::Result<T, Box<Fault>>;
type EventHook<E> = unsafe extern "C" fn(abi::Instance, Ptr<abi::Cluster>, Ptr<E>) -> abi::Status;

const MAX_LABEL_KEYS: usize = 1024;

/// What a policy declared that its scores depend on.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Dependence {
    Anything,
    ShapeAndNode,
    Node,
}

/// An instance that places, orders, or does both. The hooks of the table that it lacks are null.
pub struct PolicyInstance {
    pub instance: Instance,
    pub dependence: Dependence,
    pub key_count: usize,
    pub fields: ShapeFields,
    /// Whether `score` is asked to fail if it reads what was not declared.
    pub is_strict: bool,
}

/// Where `score` writes: `key_count` keys and one refusal for each node.
pub struct ScoreOutput<'a> {
    pub keys: &'a mut [f64],
    pub refused: &'a mut [u8],
}

/// Ranges of nodes, as columns. The amounts are of CPU, memory and GPU.
pub struct Ranges<'a> {
    pub firsts: &'a [NodeId],
    pub least_free: &'a [[i64; 3]],
    pub most_free: &'a [[i64; 3]],
    pub best_for_empty_request: &'a [f64],
}

impl PolicyInstance {
    pub fn declare(mut instance: Instance) -> Result<Self> {
        let defaults = || abi::Declaration {
            struct_size: size_of::<abi::Declaration>(),
            depends_on: abi::DEPENDS_ON_ANYTHING,
            key_count: 1,
            label_keys: Slice::new(&[]),
            shape_fields: 0,
        };
        let (mut declared, mut label_keys) = (defaults(), Vec::new());
        if let Some(declare) = instance.wanted(Hook::Declare, instance.library.policy.declare) {
            // SAFETY: see the module's comment. The plugin keeps the keys valid until its next hook.
            // They are copied within its call, so that a bad pointer is blamed on it.
            let is_used = instance.call(Hook::Declare, |state| unsafe {
                let status = declare(state, Out(&mut declared));
                if status == abi::OK && declared.label_keys.len <= MAX_LABEL_KEYS {
                    let keys = declared.label_keys.as_slice();
                    label_keys.extend(keys.iter().map(|key| copy_text(*key)));
                }
                status
            })?;
            if !is_used {
                declared = defaults();
            }
        }
        if declared.label_keys.len > MAX_LABEL_KEYS {
            let count = declared.label_keys.len;
            let message =
                format!("declared {count} label keys, where {MAX_LABEL_KEYS} is the most");
            return Err(instance.fault(Hook::Declare, message));
        }
        if !(1..=abi::MAX_KEYS).contains(&declared.key_count) {
            let message = format!(
                "declared {} keys, where a score has 1 to {}",
                declared.key_count,
                abi::MAX_KEYS
            );
            return Err(instance.fault(Hook::Declare, message));
        }
        let dependence = match declared.depends_on {
            _ if declared.shape_fields & !ShapeFields::KNOWN_BITS != 0 => Dependence::Anything,
            abi::DEPENDS_ON_SHAPE_AND_NODE => Dependence::ShapeAndNode,
            abi::DEPENDS_ON_NODE => Dependence::Node,
            _ => Dependence::Anything,
        };
        let fields = ShapeFields { label_keys, bits: declared.shape_fields };
        Ok(Self {
            instance,
            dependence,
            key_count: declared.key_count as usize,
            fields,
            is_strict: false,
        })
    }

    #[inline]
    pub fn score(
        &mut self,
        cluster: &ClusterView,
        request: &RequestView,
        nodes: Nodes,
        fits: &[u8],
        out: ScoreOutput,
    ) -> Result {
        let count = nodes.len();
        assert!(
            nodes.are_in(cluster.cluster)
                && fits.len() == count
                && out.refused.len() == count
                && out.keys.len() == count * self.key_count
        );
        let batch = abi::Batch {
            struct_size: size_of::<abi::Batch>(),
            cluster: cluster.raw(),
            request: request.raw(),
            nodes: Slice::new(nodes.ids()),
            consecutive: nodes.is_consecutive().into(),
            fits: fits.as_ptr(),
            strict: self.is_strict.into(),
        };
        let mut scores = abi::Scores {
            struct_size: size_of::<abi::Scores>(),
            key_count: self.key_count,
            keys: out.keys.as_mut_ptr(),
            refused: out.refused.as_mut_ptr(),
        };
        let score = self.instance.library.policy.score.map(MayUnwind::may_unwind);
        let score = score.expect("the loader refuses a policy without it");
        // SAFETY: see the module's comment. The nodes and the lengths were checked above.
        let used = self
            .instance
            .call(Hook::Score, |state| unsafe { score(state, Ptr(&batch), Out(&mut scores)) })?;
        self.refuse_requests(Hook::Score)?;
        match used {
            true => Ok(()),
            false => Err(self
                .instance
                .fault(Hook::Score, "returned UNUSED, but `score` is required".into())),
        }
    }

    #[inline]
    fn refuse_requests(&self, hook: Hook) -> Result {
        self.take_requests().map_or(Ok(()), |_| {
            let name = hook.name();
            let message = format!(
                "asked for a wake-up, dropped scores or changed ranks, which `{name}` may not"
            );
            Err(self.instance.fault(hook, message))
        })
    }

    /// False once it is known that the policy gives no ceilings.
    #[inline]
    pub fn has_ceilings(&self) -> bool {
        (self.dependence, self.key_count) == (Dependence::ShapeAndNode, 1)
            && self.instance.wanted(Hook::Ceiling, self.instance.library.policy.ceiling).is_some()
    }

    /// Writes the ceiling of each range. Tells whether the policy has a use for the hook.
    #[inline]
    pub fn ceilings(
        &mut self,
        cluster: &ClusterView,
        request: &RequestView,
        ranges: &Ranges,
        out: &mut [f64],
    ) -> Result<bool> {
        let Ranges { firsts, least_free, most_free, best_for_empty_request } = *ranges;
        let Some(ceiling) =
            self.instance.wanted(Hook::Ceiling, self.instance.library.policy.ceiling)
        else {
            return Ok(false);
        };
        assert!(Nodes::listed(firsts).are_in(cluster.cluster));
        assert!(
            [least_free.len(), most_free.len(), best_for_empty_request.len(), out.len()]
                == [firsts.len(); 4]
        );
        let batch = abi::RangeBatch {
            struct_size: size_of::<abi::RangeBatch>(),
            cluster: cluster.raw(),
            request: request.raw(),
            first_nodes: Slice::new(firsts),
            least_free: least_free.as_flattened().as_ptr(),
            most_free: most_free.as_flattened().as_ptr(),
            best_for_empty_request: best_for_empty_request.as_ptr(),
        };
        out.fill(f64::INFINITY);
        let mut ceilings =
            abi::Ceilings { struct_size: size_of::<abi::Ceilings>(), ceiling: out.as_mut_ptr() };
        // SAFETY: see the module's comment. The nodes and the lengths were checked above.
        let is_used = self.instance.call(Hook::Ceiling, |state| unsafe {
            ceiling(state, Ptr(&batch), Out(&mut ceilings))
        })?;
        self.refuse_requests(Hook::Ceiling).map(|()| is_used)
    }

    /// Replaces the host's choice in `devices` with the policy's, once that has been checked.
    /// Tells whether the policy has a use for the hook.
    pub fn choose_devices(
        &mut self,
        cluster: &ClusterView,
        job: &Job,
        node: NodeId,
        devices: &mut Devices,
    ) -> Result<bool> {
        let hook = Hook::ChooseDevices;
        let Some(choose) = self.instance.wanted(hook, self.instance.library.policy.choose_devices)
        else {
            return Ok(false);
        };
        assert!((node as usize) < cluster.cluster.len());
        let mut chosen = devices.clone();
        // SAFETY: see the module's comment.
        let is_used = self.instance.call(hook, |state| unsafe {
            choose(state, cluster.raw(), job.view().raw(), node, chosen.as_mut_ptr(), chosen.len())
        })?;
        if is_used {
            chosen.sort_unstable();
            let checked = cluster.cluster.check_devices(&job.shape, node, &chosen);
            checked.map_err(|why| self.instance.fault(hook, why))?;
            *devices = chosen;
        }
        Ok(is_used)
    }

    pub fn explain_refusal(
        &mut self,
        cluster: &ClusterView,
        job: &Job,
        node: NodeId,
    ) -> Result<Option<String>> {
        let Some(explain) = self
            .instance
            .wanted(Hook::ExplainRefusal, self.instance.library.policy.explain_refusal)
        else {
            return Ok(None);
        };
        assert!((node as usize) < cluster.cluster.len());
        let mut words = String::new();
        // SAFETY: see the module's comment. The plugin keeps the text valid until its next hook.
        // It is copied within its call, so that a bad pointer is blamed on it.
        self.instance.call(Hook::ExplainRefusal, |state| unsafe {
            let mut reason = abi::Str::new("");
            let status = explain(state, cluster.raw(), job.view().raw(), node, &mut reason);
            if status == abi::OK {
                words = copy_text(reason);
            }
            status
        })?;
        Ok(Some(words).filter(|words| !words.is_empty()))
    }

    pub fn placed(&mut self, cluster: &ClusterView, placement: &Placement) -> Result {
        self.tell(Hook::Placed, self.instance.library.policy.placed, cluster, placement.view())
            .map(drop)
    }

    /// `reason` is a `RELEASE_` constant of the ABI.
    pub fn released(
        &mut self,
        cluster: &ClusterView,
        placement: &Placement,
        reason: u32,
    ) -> Result {
        let release = release_view(placement, reason);
        self.tell(Hook::Released, self.instance.library.policy.released, cluster, Ptr(&release))
            .map(drop)
    }

    pub fn node_changed(&mut self, cluster: &ClusterView, change: &abi::NodeChange) -> Result {
        self.tell(
            Hook::NodeChanged,
            self.instance.library.policy.node_changed,
            cluster,
            Ptr(change),
        )
        .map(drop)
    }

    /// False once it is known that the policy does not read the mix.
    pub fn wants_mix(&self) -> bool {
        self.instance.wanted(Hook::MixChanged, self.instance.library.policy.mix_changed).is_some()
    }

    /// Tells whether the policy read it.
    pub fn mix_changed(&mut self, cluster: &ClusterView, mix: &Mix) -> Result<bool> {
        let function = self.instance.library.policy.mix_changed;
        mix.with_view(|mix| self.tell(Hook::MixChanged, function, cluster, Ptr(mix)))
    }

    pub fn wake(&mut self, cluster: &ClusterView) -> Result {
        let Library { policy, queue_policy, .. } = &self.instance.library;
        for (hook, wake) in [(Hook::Wake, policy.wake), (Hook::QueueWake, queue_policy.wake)] {
            if let Some(wake) = self.instance.wanted(hook, wake) {
                // SAFETY: see the module's comment.
                self.instance.call(hook, |state| unsafe { wake(state, cluster.raw()) })?;
            }
        }
        Ok(())
    }

    /// Whether one of its threads has asked for a wake-up.
    #[inline]
    pub fn wants_wake(&self) -> bool {
        self.instance.callbacks.wants_wake.load(Ordering::Relaxed)
    }

    /// The same, for a caller that is about to wake it.
    #[inline]
    pub fn take_wish_to_wake(&self) -> bool {
        self.wants_wake() && self.instance.callbacks.wants_wake.swap(false, Ordering::Acquire)
    }

    /// Only the functions above call it, each with a pointer to what it has borrowed.
    #[inline]
    fn tell<E>(
        &mut self,
        hook: Hook,
        function: Option<EventHook<E>>,
        cluster: &ClusterView,
        event: Ptr<E>,
    ) -> Result<bool> {
        let Some(function) = self.instance.wanted(hook, function) else { return Ok(false) };
        // SAFETY: see the module's comment.
        self.instance.call(hook, |state| unsafe { function(state, cluster.raw(), event) })
    }

    /// What the policy has asked for since the last look.
    #[inline]
    pub fn take_requests(&self) -> Option<CallbackRequests> {
        self.instance.callbacks.take_requests()
    }
}

pub(super) fn release_view(placement: &Placement, reason: u32) -> abi::Release {
    abi::Release { struct_size: size_of::<abi::Release>(), reason, placement: placement.view() }
}
