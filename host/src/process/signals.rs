//! Ctrl-C and SIGTERM ask for an orderly end.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};

static STOP_REQUESTS: AtomicU32 = AtomicU32::new(0);

/// From now on a signal only counts, so that what we hold is cleaned up.
pub fn catch_stop_signals() {
    static CAUGHT: Once = Once::new();
    CAUGHT.call_once(|| {
        for signal in [SIGINT, SIGTERM] {
            let count = || _ = STOP_REQUESTS.fetch_add(1, Ordering::Relaxed);
            // SAFETY: the handler only adds to an atomic.
            unsafe { signal_hook::low_level::register(signal, count) }
                .expect("these can be caught");
        }
    });
}

pub fn stop_requests() -> u32 {
    STOP_REQUESTS.load(Ordering::Relaxed)
}

#[inline]
pub fn is_stopping() -> bool {
    stop_requests() > 0
}
