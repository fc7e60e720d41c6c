//! Calls the hooks of an interceptor.

use berth_plugin_api::abi;

use super::{Hook, Instance};
use crate::failure::Fault;

type Function = unsafe extern "C-unwind" fn(abi::Instance, abi::Ptr<abi::Context>) -> abi::Status;

pub struct InterceptorInstance(pub Instance);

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

    /// Lets the caller skip building a context that nobody reads.
    #[inline]
    pub fn wants(&self, hook: Hook) -> bool {
        self.function(hook).is_some()
    }

    /// All that `context` points to must outlast the call.
    pub fn call(&mut self, hook: Hook, context: &abi::Context) -> Result<(), Box<Fault>> {
        let Some(function) = self.function(hook) else { return Ok(()) };
        // SAFETY: the instance is the plugin's own, and the context is borrowed for the call.
        self.0.call(hook, |instance| unsafe { function(instance, abi::Ptr(context)) }).map(drop)
    }
}
