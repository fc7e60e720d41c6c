//! Makes the sampler's signal safe for other language runtimes in the process.

use std::io;
use std::ptr::{null, null_mut};

/// Has the handler of SIGPROF run on each thread's alternate signal stack. pprof leaves it on the
/// stack that was interrupted, and a goroutine's stack is too small for it.
pub fn use_alternate_stack() -> io::Result<()> {
    // SAFETY: zero is a valid `sigaction`, and the handler that is read is put back unchanged.
    let has_failed = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPROF, null(), &mut action) != 0 || {
            action.sa_flags |= libc::SA_ONSTACK;
            libc::sigaction(libc::SIGPROF, &action, null_mut()) != 0
        }
    };
    if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}
