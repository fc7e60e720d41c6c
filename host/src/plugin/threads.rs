//! Knows which instance each thread of a worker belongs to, and gives each a stack for signals.
//!
//! The stack lets a handler run after a stack overflow. Rust's own is too small to walk a stack on.

use std::cell::{Cell, OnceCell};
use std::ptr::null_mut;

use memmap2::MmapMut;

/// Pages are only paid for once a signal has used them.
const SIGNAL_STACK_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    /// The thread that runs the hooks works for each instance in turn.
    RunningCall,
    /// The instance in this slot started the thread, itself or through another thread.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux tells"))]
    Instance(usize),
    Unknown,
}

thread_local! {
    static OWNER: Cell<Owner> = const { Cell::new(Owner::Unknown) };
    static SIGNAL_STACK: OnceCell<Option<SignalStack>> = const { OnceCell::new() };
}

pub(super) fn owner() -> Owner {
    OWNER.get()
}

/// Call it at the start of a thread.
pub(super) fn enter(owner: Owner) {
    OWNER.set(owner);
    SIGNAL_STACK.with(|stack| _ = stack.get_or_init(SignalStack::install));
}

struct SignalStack {
    _memory: MmapMut,
}

impl SignalStack {
    /// Without memory for one, the thread only loses the report of a stack overflow.
    fn install() -> Option<Self> {
        let mut memory = MmapMut::map_anon(SIGNAL_STACK_BYTES).ok()?;
        let stack =
            libc::stack_t { ss_sp: memory.as_mut_ptr().cast(), ss_flags: 0, ss_size: memory.len() };
        // SAFETY: the memory stays mapped until `drop` has taken the stack out of use.
        unsafe { libc::sigaltstack(&stack, null_mut()) };
        Some(Self { _memory: memory })
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        let none = libc::stack_t {
            ss_sp: null_mut(),
            ss_flags: libc::SS_DISABLE,
            ss_size: SIGNAL_STACK_BYTES,
        };
        // SAFETY: this only disables the stack.
        unsafe { libc::sigaltstack(&none, null_mut()) };
    }
}

/// On Linux, a function of the executable takes the place of libc's for every library. That is the
/// only way to learn of a plugin's threads. Elsewhere a crash is blamed by its address alone.
#[cfg(target_os = "linux")]
mod interposed {
    use std::ffi::{c_int, c_void};
    use std::sync::LazyLock;

    use libc::{pthread_attr_t, pthread_t};

    use super::Owner;

    /// `pthread_exit` unwinds through a thread's routine.
    type Routine = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;
    type Create =
        unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, Routine, *mut c_void) -> c_int;

    static REAL_CREATE: LazyLock<Option<Create>> = LazyLock::new(|| {
        // SAFETY: the next definition of this name is libc's, which has this type. Null is `None`.
        unsafe {
            let found = libc::dlsym(libc::RTLD_NEXT, c"pthread_create".as_ptr());
            std::mem::transmute::<*mut c_void, Option<Create>>(found)
        }
    });

    #[derive(Clone, Copy)]
    struct Start {
        routine: Routine,
        argument: *mut c_void,
        owner: Owner,
    }

    /// # Safety
    /// As for libc's function of this name.
    #[unsafe(no_mangle)]
    unsafe extern "C" fn pthread_create(
        thread: *mut pthread_t,
        attributes: *const pthread_attr_t,
        routine: Routine,
        argument: *mut c_void,
    ) -> c_int {
        let Some(create) = *REAL_CREATE else { return libc::ENOSYS };
        let owner = crate::plugin::crash::slot_of_this_thread();
        let owner = owner.map_or(Owner::Unknown, Owner::Instance);
        let start = Box::into_raw(Box::new(Start { routine, argument, owner }));
        // SAFETY: the caller's promise. The new thread frees `start`, or else we do.
        unsafe {
            let status = create(thread, attributes, run, start.cast());
            if status != 0 {
                drop(Box::from_raw(start));
            }
            status
        }
    }

    /// Unlike `exit`, libc's function of this name runs no handler that could find the culprit.
    #[unsafe(no_mangle)]
    extern "C" fn _exit(status: c_int) -> ! {
        crate::plugin::crash::on_exit();
        loop {
            // SAFETY: this ends the process, as libc's function does.
            unsafe { libc::syscall(libc::SYS_exit_group, status) };
        }
    }

    #[unsafe(no_mangle)]
    extern "C" fn _Exit(status: c_int) -> ! {
        _exit(status)
    }

    /// # Safety
    /// `start` must be the box that `pthread_create` made for this thread.
    unsafe extern "C-unwind" fn run(start: *mut c_void) -> *mut c_void {
        // SAFETY: the caller's promise. The box is freed here, so `pthread_exit` skips no destructor.
        let Start { routine, argument, owner } = *unsafe { Box::from_raw(start.cast()) };
        super::enter(owner);
        // SAFETY: this is the call that the creator of the thread asked for.
        unsafe { routine(argument) }
    }
}
