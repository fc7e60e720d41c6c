//! Calling back into Berth.

use crate::{Cluster, Time, abi};

/// The callback table of one instance, which Berth keeps until the process ends.
#[derive(Clone, Copy)]
pub(crate) struct Callbacks(pub(crate) abi::Ptr<abi::Host>);

/// Calls one callback, or gives `None` if the host left it out.
macro_rules! call_back {
    ($callbacks:expr, $name:ident($($argument:expr),*)) => {{
        let host = $callbacks.0;
        // SAFETY: the table outlives the plugin, and the host copies the arguments before it
        // returns. Only types that are not `Send` reach the callbacks that have a thread rule.
        unsafe { (*host.0).$name.map(|callback| callback(host, $($argument),*)) }
    }};
}
pub(crate) use call_back;

/// What a policy can see and ask for in the hooks that may change its state.
pub struct Host<'a> {
    pub(crate) callbacks: Callbacks,
    pub(crate) cluster: Cluster<'a>,
}

impl<'a> Host<'a> {
    /// The cluster as it is now.
    pub fn cluster(&self) -> &Cluster<'a> {
        &self.cluster
    }

    /// The application's clock.
    pub fn now(&self) -> Time {
        self.cluster.now()
    }

    /// Asks for [`Policy::wake`](crate::Policy::wake) at `time`, replacing any earlier request. A
    /// time that is not in the future starts no iteration, and is served in the next one.
    pub fn wake_at(&self, time: Time) {
        call_back!(self.callbacks, wake_at(time.micros()));
    }

    /// Drops the cached scores of these nodes. Call it when the policy's state changes their
    /// scores.
    pub fn drop_scores(&self, nodes: impl IntoIterator<Item = u32>) {
        let ids: Vec<u32> = nodes.into_iter().collect();
        let ids = abi::Slice::new(&ids);
        call_back!(self.callbacks, drop_scores(ids));
    }

    /// Drops the cached scores of every node.
    pub fn drop_all_scores(&self) {
        call_back!(self.callbacks, drop_all_scores());
    }
}
