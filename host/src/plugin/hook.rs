//! Each way in which the host runs a plugin's code.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hook {
    /// Opening the library, which runs its constructors and its entry.
    Load,
    Create,
    Declare,
    Score,
    Ceiling,
    ChooseDevices,
    ExplainRefusal,
    Placed,
    Released,
    NodeChanged,
    MixChanged,
    Wake,
    Rank,
    Review,
    EvictionCost,
    JobChanged,
    QueueWake,
    PreApplication,
    PreIteration,
    PostIteration,
    PostApplication,
    Destroy,
}

impl Hook {
    /// By discriminant.
    pub const NAMES: [&str; 22] = [
        "load",
        "create",
        "declare",
        "score",
        "ceiling",
        "choose_devices",
        "explain_refusal",
        "placed",
        "released",
        "node_changed",
        "mix_changed",
        "wake",
        "rank",
        "review",
        "eviction_cost",
        "job_changed",
        "queue_wake",
        "pre_application",
        "pre_iteration",
        "post_iteration",
        "post_application",
        "destroy",
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}
