//! Ctrl-C and SIGTERM ask for an orderly end, which has a time limit.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Once, OnceLock};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};

/// A worker that has not ended so long after it was asked to is killed.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(25);
/// By then the process ends whatever it waits for. Kubernetes allows 30 seconds by default.
const EXIT_TIMEOUT: Duration = Duration::from_secs(28);

static STOP_REQUESTS: AtomicU32 = AtomicU32::new(0);
static ASKED_TO_STOP_AT: OnceLock<Instant> = OnceLock::new();

/// From now on a signal only counts, so that what we hold is cleaned up.
pub fn catch_stop_signals() {
    static CAUGHT: Once = Once::new();
    CAUGHT.call_once(|| {
        for signal in [SIGINT, SIGTERM] {
            // SAFETY: the handler only uses an atomic, `sigaction` and `alarm`.
            unsafe { signal_hook::low_level::register(signal, on_stop_signal) }
                .expect("these can be caught");
        }
    });
}

fn on_stop_signal() {
    extern "C" fn give_up(_: libc::c_int) {
        signal_hook::low_level::exit(1)
    }
    if STOP_REQUESTS.fetch_add(1, Ordering::Relaxed) == 0 {
        // A container's first process ignores a signal that has no handler.
        // SAFETY: zero is a valid `sigaction`, and these calls are allowed in a handler.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = give_up as extern "C" fn(libc::c_int) as usize;
            action.sa_flags = libc::SA_ONSTACK;
            libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut());
            libc::alarm(EXIT_TIMEOUT.as_secs() as u32);
        }
    }
}

/// In a worker: its supervisor has asked it to stop.
pub(super) fn request_stop() {
    ASKED_TO_STOP_AT.get_or_init(Instant::now);
    STOP_REQUESTS.fetch_max(1, Ordering::Relaxed);
}

/// In a worker: how long ago that was.
pub fn stopping_for() -> Option<Duration> {
    ASKED_TO_STOP_AT.get().map(Instant::elapsed)
}

pub fn stop_requests() -> u32 {
    STOP_REQUESTS.load(Ordering::Relaxed)
}

#[inline]
pub fn is_stopping() -> bool {
    stop_requests() > 0
}
