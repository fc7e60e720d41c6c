//! Finds out, as a worker dies, which plugin faulted. The evidence is the thread that faulted and
//! the innermost plugin library on its stack. The call that was running counts only if they agree.

use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::status::{Call, Crash, SLOTS, StatusPage};
use super::threads::{self, Owner};

/// The signals that a thread brings on itself. Any other says nothing about what it interrupted.
pub const FAULT_SIGNALS: [c_int; 7] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGABRT,
    libc::SIGTRAP,
    libc::SIGSYS,
];
const MOST_FRAMES: usize = 64;

/// With the worker's process id. A child that a plugin forks shares the page, and must not write it.
static PAGE: OnceLock<(&'static StatusPage, u32)> = OnceLock::new();
/// By slot: the address at which the instance's library is loaded, or 0 until it is.
static LIBRARIES: [AtomicUsize; SLOTS] = [const { AtomicUsize::new(0) }; SLOTS];

/// Call it from the thread that runs the hooks, before any plugin is loaded. A language runtime
/// that installs handlers later, as Go does, then passes on the faults that it cannot handle.
pub fn trace_crashes(page: &'static StatusPage) -> io::Result<()> {
    PAGE.get_or_init(|| (page, std::process::id()));
    threads::enter(Owner::RunningCall);
    // The first walk of a stack loads the unwinder, which a signal handler must not do.
    faulting_library();
    // SAFETY: zero is a valid `sigaction`, and both handlers only read the stack, write atomics and sleep.
    let has_failed = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_fault as extern "C" fn(c_int) as usize;
        action.sa_flags = libc::SA_ONSTACK;
        FAULT_SIGNALS.iter().any(|signal| libc::sigaction(*signal, &action, null_mut()) != 0)
            || libc::atexit(on_exit) != 0
    };
    if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn own_page() -> Option<&'static StatusPage> {
    PAGE.get().filter(|(_, process)| *process == std::process::id()).map(|(page, _)| *page)
}

/// Notes the library that holds `code` as that of the instance in `slot`.
pub(super) fn note_library(slot: usize, code: *const c_void, has_go_runtime: bool) {
    LIBRARIES[slot].store(library_at(code).unwrap_or(0), Relaxed);
    own_page().filter(|_| has_go_runtime).inspect(|page| page.note_go_runtime(slot));
}

/// The slot of the instance that the present thread works for.
pub(super) fn slot_of_this_thread() -> Option<usize> {
    match threads::owner() {
        Owner::RunningCall => own_page()?.running_call().map(Call::slot),
        Owner::Instance(slot) => Some(slot),
        Owner::Unknown => None,
    }
}

extern "C" fn on_fault(signal: c_int) {
    blame();
    // SAFETY: both may be called in a handler. The signal ends the process once this returns.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

pub(super) extern "C" fn on_exit() {
    // Between calls, the thread that runs the hooks is the host's, and ends the worker by right.
    if threads::owner() != Owner::RunningCall || slot_of_this_thread().is_some() {
        blame();
    }
}

/// A second thread that faults would end the process, so it waits a moment for the first to finish.
fn blame() {
    static BLAMING: AtomicUsize = AtomicUsize::new(0);
    BLAMING.fetch_add(1, SeqCst);
    note_culprit();
    BLAMING.fetch_sub(1, SeqCst);
    for _ in (0..500).take_while(|_| BLAMING.load(SeqCst) > 0) {
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn note_culprit() {
    let Some(page) = own_page().filter(|page| page.note_crash(Crash::Elsewhere)) else { return };
    // The thread's evidence is noted first, since walking a damaged stack can crash or hang.
    let owner = slot_of_this_thread();
    let is_in_call = owner.is_some() && threads::owner() == Owner::RunningCall;
    let crash = if is_in_call { Crash::InCall } else { Crash::Elsewhere };
    page.revise_crash(crash, |slot| Some(slot) == owner);

    let library_of = |slot: usize| LIBRARIES[slot].load(Relaxed);
    if let Some(library) = faulting_library()
        && !owner.is_some_and(|owner| [0, library].contains(&library_of(owner)))
    {
        page.revise_crash(Crash::Elsewhere, |slot| library_of(slot) == library);
    }
}

/// The innermost plugin library on this thread's stack.
fn faulting_library() -> Option<usize> {
    let mut frames = [null_mut(); MOST_FRAMES];
    // SAFETY: the buffer has the length that is given.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), MOST_FRAMES as c_int) };
    let is_plugin = |library: &usize| LIBRARIES.iter().any(|known| known.load(Relaxed) == *library);
    if LIBRARIES.iter().all(|library| library.load(Relaxed) == 0) {
        return None;
    }
    frames.iter().take(depth as usize).filter_map(|frame| library_at(*frame)).find(is_plugin)
}

fn library_at(address: *const c_void) -> Option<usize> {
    // SAFETY: zero is a valid `Dl_info`, and `dladdr` only looks the address up.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then_some(info.dli_fbase as usize)
    }
}
