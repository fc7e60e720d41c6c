//! What a plugin gives Berth: its tables of hooks.

use abi_stable::{
    StableAbi, declare_root_module_statics, library::RootModule, package_version_strings,
    sabi_types::VersionStrings,
};

use super::{
    Cluster, Context, Instance, Mix, NodeChange, Out, Placement, Ptr, QueuePolicy, Release,
    Request, Slice, Start, Status, Str,
};

/// The plugin fills in `policy`. If it fills in `queue_policy` too, one instance can do both.
pub const KIND_POLICY: u32 = 1;
/// The plugin fills in `interceptor`.
pub const KIND_INTERCEPTOR: u32 = 2;
/// Since 1.1. The plugin fills in `queue_policy`.
pub const KIND_QUEUE_POLICY: u32 = 3;

/// What `berth_plugin` returns. Its first three fields stay the same in every major version.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix))]
pub struct Plugin {
    pub struct_size: usize,
    /// The ABI version that the plugin was built with.
    pub abi_major: u32,
    pub abi_minor: u32,
    /// The lowest minor version of the host that it can work with.
    pub min_host_minor: u32,
    /// A KIND_ constant.
    pub kind: u32,
    /// Up to 64 letters, digits, '-' and '_'.
    pub name: Str,
    /// A semantic version, such as "1.4.0".
    pub version: Str,
    /// One line.
    pub description: Str,
    /// A JSON Schema for its config. Berth refuses a key that an object does not list, unless the
    /// object sets `additionalProperties`. Empty means that it takes no config.
    pub config_schema: Str,
    /// Optional. Makes an instance, whose state no other instance shares. `berth check` calls it
    /// too, so it should read and not write. After FAILED, no other hook is called.
    pub create: Option<unsafe extern "C" fn(start: Ptr<Start>, instance: *mut Instance) -> Status>,
    /// Optional. The last call on an instance. Stop its threads here.
    pub destroy: Option<unsafe extern "C" fn(instance: Instance) -> Status>,
    pub policy: Ptr<Policy>,
    #[sabi(last_prefix_field)]
    pub interceptor: Ptr<Interceptor>,
    /// Since 1.1.
    pub queue_policy: Ptr<QueuePolicy>,
}

impl RootModule for Plugin_Ref {
    declare_root_module_statics! {Plugin_Ref}
    const BASE_NAME: &'static str = "berth_plugin";
    const NAME: &'static str = "berth_plugin";
    const VERSION_STRINGS: VersionStrings = package_version_strings!();
}

/// Always right: Berth scores every node that fits, for every request.
pub const DEPENDS_ON_ANYTHING: u32 = 0;
/// A node's score depends only on the request's shape, that node with its residents, the mix, and
/// `largest`. Berth keeps scores for each shape, and shows `score` no more of the request.
pub const DEPENDS_ON_SHAPE_AND_NODE: u32 = 1;
/// The same without the shape. Berth keeps a sorted list, and shows `score` an empty request.
pub const DEPENDS_ON_NODE: u32 = 2;

/// Since 1.1. Fields of a request that can be declared to belong to its shape.
pub const SHAPE_PRIORITY: u64 = 1;
pub const SHAPE_QUEUE: u64 = 2;
pub const SHAPE_NAMESPACE: u64 = 4;
pub const SHAPE_USER: u64 = 8;

/// The most keys that a score can have.
pub const MAX_KEYS: u32 = 16;

/// What an instance says of its scores. Berth fills in the defaults first.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix))]
pub struct Declaration {
    pub struct_size: usize,
    /// A DEPENDS_ON_ constant; ANYTHING by default, and when Berth does not know the value.
    pub depends_on: u32,
    /// How many keys a score has; 1 by default. They are compared in order.
    pub key_count: u32,
    /// The keys of the request labels that belong to the shape, at most 1,024. Keep them valid
    /// until this instance's next hook starts.
    #[sabi(last_prefix_field)]
    pub label_keys: Slice<Str>,
    /// Since 1.1. SHAPE_ bits. If the host lacks this field, depend on ANYTHING. A bit that
    /// Berth does not know has that effect too.
    pub shape_fields: u64,
}

/// Nodes to score for one request. A request may take any number of batches, or none.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix))]
pub struct Batch {
    pub struct_size: usize,
    pub cluster: Ptr<Cluster>,
    pub request: Ptr<Request>,
    /// Node ids.
    pub nodes: Slice<u32>,
    /// 1 promises that `nodes` counts up by one from its first id, so that a loop can read the
    /// columns directly and be vectorised. 0 promises nothing.
    pub consecutive: u32,
    /// `fits[i]`: 1 to score `nodes[i]`, 0 to skip it.
    #[sabi(last_prefix_field)]
    pub fits: *const u8,
    /// Since 1.1. 1 only in a test of the policy's declaration. A plugin that can tell that it reads
    /// a field which it did not declare should then fail, and name the field. Others ignore it.
    pub strict: u64,
}

/// Where the scores of a batch go. For each node that fits, write its keys or refuse it.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix))]
pub struct Scores {
    pub struct_size: usize,
    /// As the policy declared it.
    pub key_count: usize,
    /// `keys[i * key_count + k]`. Higher wins. A tie goes to the lowest node id in a replay, and to
    /// the lowest `name_order` when live. A key that is left unwritten or is not finite is a fault.
    pub keys: *mut f64,
    /// `refused[i]`, 0 at first. Write 1 to keep the request off `nodes[i]`. That is no fault.
    #[sabi(last_prefix_field)]
    pub refused: *mut u8,
}

/// Since 1.1. Ranges of nodes. Those of one range have the same capacity of every resource, GPU model
/// and partition, and differ in what they have free.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix))]
pub struct RangeBatch {
    pub struct_size: usize,
    /// These two show what they would in `score`.
    pub cluster: Ptr<Cluster>,
    pub request: Ptr<Request>,
    /// By range: the id of its first node.
    pub first_nodes: Slice<u32>,
    /// `least_free[3 * i + resource]`, for CPU, MEMORY and GPU: no node of the range has less free.
    pub least_free: *const i64,
    /// The same for the most.
    pub most_free: *const i64,
    /// By range: no node of it scores higher for a request that asks for nothing, which Berth has asked
    /// `score` about. It is infinite if that is not known.
    #[sabi(last_prefix_field)]
    pub best_for_empty_request: *const f64,
}

/// Since 1.1. Where the ceilings of a batch of ranges go.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix))]
pub struct Ceilings {
    pub struct_size: usize,
    /// By range: no node of it that the request fits on scores higher. It is infinite at first, and one
    /// that is not finite promises nothing.
    #[sabi(last_prefix_field)]
    pub ceiling: *mut f64,
}

/// The hooks of a policy. Only `score` is required.
///
/// A new instance gets `declare`, then `node_changed` for each node that has joined, then `placed`
/// for the work that is already there. From then on it hears of every change, whoever made it,
/// after the cluster shows it.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix))]
pub struct Policy {
    pub struct_size: usize,
    /// Scores nodes. It must change no state that a score depends on.
    pub score: Option<
        unsafe extern "C" fn(instance: Instance, batch: Ptr<Batch>, scores: Out<Scores>) -> Status,
    >,
    /// Called once, after `create`.
    pub declare:
        Option<unsafe extern "C" fn(instance: Instance, declaration: Out<Declaration>) -> Status>,
    /// Picks the GPUs on the winning node, for a request that needs some. `devices` holds Berth's
    /// own choice of `count` indices: the fullest that fit, lowest first. Overwrite any of them. A
    /// device that is missing, too full or named twice is a fault.
    pub choose_devices: Option<
        unsafe extern "C" fn(
            instance: Instance,
            cluster: Ptr<Cluster>,
            request: Ptr<Request>,
            node: u32,
            devices: *mut u32,
            count: usize,
        ) -> Status,
    >,
    /// Says in words why it refused the node. Keep the text valid until this instance's next
    /// hook starts.
    pub explain_refusal: Option<
        unsafe extern "C" fn(
            instance: Instance,
            cluster: Ptr<Cluster>,
            request: Ptr<Request>,
            node: u32,
            reason: *mut Str,
        ) -> Status,
    >,
    /// Work has landed on a node.
    pub placed: Option<
        unsafe extern "C" fn(
            instance: Instance,
            cluster: Ptr<Cluster>,
            placement: Ptr<Placement>,
        ) -> Status,
    >,
    /// Work has left a node.
    pub released: Option<
        unsafe extern "C" fn(
            instance: Instance,
            cluster: Ptr<Cluster>,
            release: Ptr<Release>,
        ) -> Status,
    >,
    /// A node has changed.
    pub node_changed: Option<
        unsafe extern "C" fn(
            instance: Instance,
            cluster: Ptr<Cluster>,
            change: Ptr<NodeChange>,
        ) -> Status,
    >,
    /// There is a new workload mix, and Berth drops every kept score. It comes before the first
    /// offer. A learned mix comes again whenever the number of arrivals has grown by half.
    pub mix_changed: Option<
        unsafe extern "C" fn(instance: Instance, cluster: Ptr<Cluster>, mix: Ptr<Mix>) -> Status,
    >,
    /// The time given to `wake_at` has come. It is called before the iteration's offers.
    #[sabi(last_prefix_field)]
    pub wake: Option<unsafe extern "C" fn(instance: Instance, cluster: Ptr<Cluster>) -> Status>,
    /// Since 1.1. Says how well each range could score at best, so that Berth can pass over the nodes
    /// that cannot win. It is used where a policy that depends on shape and node, with one key, decides
    /// alone on a large cluster. Like `score`, it must change no state. A ceiling that is too low gives
    /// a wrong node, and is a fault where Berth notices it.
    pub ceiling: Option<
        unsafe extern "C" fn(
            instance: Instance,
            batch: Ptr<RangeBatch>,
            ceilings: Out<Ceilings>,
        ) -> Status,
    >,
}

/// The hooks of an interceptor, all optional. Pre hooks run in the configured order, and post hooks
/// in reverse. A post hook is called exactly when its pre hook did not fail, whatever came between,
/// unless the process died.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix))]
pub struct Interceptor {
    pub struct_size: usize,
    pub pre_application:
        Option<unsafe extern "C" fn(instance: Instance, context: Ptr<Context>) -> Status>,
    pub pre_iteration:
        Option<unsafe extern "C" fn(instance: Instance, context: Ptr<Context>) -> Status>,
    pub post_iteration:
        Option<unsafe extern "C" fn(instance: Instance, context: Ptr<Context>) -> Status>,
    #[sabi(last_prefix_field)]
    pub post_application:
        Option<unsafe extern "C" fn(instance: Instance, context: Ptr<Context>) -> Status>,
}
