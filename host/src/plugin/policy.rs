//! Calls the hooks of a policy.
//!
//! Each `unsafe` call here is sound for the same reason: the instance is the plugin's own, and every
//! pointer comes from a borrow that outlasts the call.

use berth_plugin_api::abi::{self, Out, Ptr, Slice};

use super::library::copy_text;
use super::{Hook, Instance, Wishes};
use crate::cluster::{ClusterView, Job, NodeId, Nodes, Placement};
use crate::failure::Fault;

type Result<T = ()> = std::result::Result<T, Box<Fault>>;
type EventHook<E> = unsafe extern "C" fn(abi::Instance, Ptr<abi::Cluster>, Ptr<E>) -> abi::Status;

/// What a policy declared that its scores depend on.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Dependence {
    Anything,
    ShapeAndNode,
    Node,
}

pub struct PolicyInstance {
    pub instance: Instance,
    pub dependence: Dependence,
    pub key_count: usize,
    /// The request labels that belong to its shapes.
    pub label_keys: Vec<String>,
}

/// Where `score` writes: `key_count` keys and one refusal for each node.
pub struct ScoreOutput<'a> {
    pub keys: &'a mut [f64],
    pub refused: &'a mut [u8],
}

impl PolicyInstance {
    pub fn declare(mut instance: Instance) -> Result<Self> {
        let mut declared = abi::Declaration {
            struct_size: size_of::<abi::Declaration>(),
            depends_on: abi::DEPENDS_ON_ANYTHING,
            key_count: 1,
            label_keys: Slice::new(&[]),
        };
        if let Some(declare) = instance.library.policy.declare {
            // SAFETY: see the module's comment.
            instance.call(Hook::Declare, |state| unsafe { declare(state, Out(&mut declared)) })?;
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
            abi::DEPENDS_ON_SHAPE_AND_NODE => Dependence::ShapeAndNode,
            abi::DEPENDS_ON_NODE => Dependence::Node,
            _ => Dependence::Anything,
        };
        // SAFETY: the plugin keeps the keys valid until its next hook.
        let label_keys =
            unsafe { declared.label_keys.as_slice().iter().map(|key| copy_text(*key)).collect() };
        Ok(Self { instance, dependence, key_count: declared.key_count as usize, label_keys })
    }

    #[inline]
    pub fn score(
        &mut self,
        cluster: &ClusterView,
        request: &abi::Request,
        nodes: Nodes,
        fits: &[u8],
        out: ScoreOutput,
    ) -> Result {
        let count = nodes.ids.len();
        assert!(
            fits.len() == count
                && out.refused.len() == count
                && out.keys.len() == count * self.key_count
        );
        let batch = abi::Batch {
            struct_size: size_of::<abi::Batch>(),
            cluster: cluster.raw(),
            request: Ptr(request),
            nodes: Slice::new(nodes.ids),
            consecutive: nodes.consecutive.into(),
            fits: fits.as_ptr(),
        };
        let mut scores = abi::Scores {
            struct_size: size_of::<abi::Scores>(),
            key_count: self.key_count,
            keys: out.keys.as_mut_ptr(),
            refused: out.refused.as_mut_ptr(),
        };
        let score =
            self.instance.library.policy.score.expect("the loader refuses a policy without it");
        // SAFETY: see the module's comment. The lengths were checked above.
        let used = self
            .instance
            .call(Hook::Score, |state| unsafe { score(state, Ptr(&batch), Out(&mut scores)) })?;
        match (used, self.take_wishes()) {
            (true, None) => Ok(()),
            (true, Some(_)) => Err(self.instance.fault(
                Hook::Score,
                "asked for a wake-up or dropped scores, which `score` may not".into(),
            )),
            (false, _) => Err(self
                .instance
                .fault(Hook::Score, "returned UNUSED, but `score` is required".into())),
        }
    }

    /// Lets the policy overwrite `devices`, and tells whether it has such a hook.
    pub fn choose_devices(
        &mut self,
        cluster: &ClusterView,
        job: &Job,
        node: NodeId,
        devices: &mut [u32],
    ) -> Result<bool> {
        let Some(choose) =
            self.instance.wanted(Hook::ChooseDevices, self.instance.library.policy.choose_devices)
        else {
            return Ok(false);
        };
        // SAFETY: see the module's comment.
        self.instance.call(Hook::ChooseDevices, |state| unsafe {
            choose(state, cluster.raw(), Ptr(job.view()), node, devices.as_mut_ptr(), devices.len())
        })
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
        let mut reason = abi::Str::new("");
        // SAFETY: see the module's comment.
        self.instance.call(Hook::ExplainRefusal, |state| unsafe {
            explain(state, cluster.raw(), Ptr(job.view()), node, &mut reason)
        })?;
        // SAFETY: the plugin keeps the text valid until its next hook.
        Ok(Some(unsafe { copy_text(reason) }).filter(|reason| !reason.is_empty()))
    }

    pub fn placed(&mut self, cluster: &ClusterView, placement: &Placement) -> Result {
        self.tell(Hook::Placed, self.instance.library.policy.placed, cluster, placement.view())
            .map(drop)
    }

    pub fn released(&mut self, cluster: &ClusterView, release: &abi::Release) -> Result {
        self.tell(Hook::Released, self.instance.library.policy.released, cluster, Ptr(release))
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
    pub fn mix_changed(&mut self, cluster: &ClusterView, mix: &abi::Mix) -> Result<bool> {
        self.tell(Hook::MixChanged, self.instance.library.policy.mix_changed, cluster, Ptr(mix))
    }

    pub fn wake(&mut self, cluster: &ClusterView) -> Result {
        let Some(wake) = self.instance.wanted(Hook::Wake, self.instance.library.policy.wake) else {
            return Ok(());
        };
        // SAFETY: see the module's comment.
        self.instance.call(Hook::Wake, |state| unsafe { wake(state, cluster.raw()) }).map(drop)
    }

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
    pub fn take_wishes(&self) -> Option<Wishes> {
        self.instance.callbacks.take_wishes()
    }
}
