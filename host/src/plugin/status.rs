//! Memory that a worker shares with its supervisor. The worker notes what it is doing, so that the
//! supervisor can name the plugin after a crash or a hang.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

use memmap2::MmapMut;

use super::Hook;
use crate::failure::{Culprit, Fault};

/// The number of instance slots, which is more than a config can ask for.
pub(super) const SLOTS: usize = 255;

/// Made only of atomics, so that any bytes are a valid value, whatever a dying worker left there.
#[repr(C)]
pub struct StatusPage {
    /// The slot, hook and number of the running call. The last byte is 0 between calls.
    call: AtomicU64,
    iteration: AtomicU64,
    done: AtomicU64,
    total: AtomicU64,
    enrolled: AtomicUsize,
    /// A [`Crash`], or 0 before any.
    crash: AtomicU8,
    /// By slot: 1 for each instance that a crash outside the running call is blamed on.
    blamed: [AtomicU8; SLOTS],
    /// By slot: 1 for each instance that has a Go runtime.
    has_go_runtime: [AtomicU8; SLOTS],
    request: Text<256>,
    instances: [[Text<256>; 3]; SLOTS],
}

#[repr(C)]
struct Text<const MAX: usize> {
    len: AtomicUsize,
    bytes: [AtomicU8; MAX],
}

impl<const MAX: usize> Text<MAX> {
    #[inline]
    fn set(&self, text: &str) {
        self.bytes.iter().zip(text.bytes()).for_each(|(cell, byte)| cell.store(byte, Relaxed));
        self.len.store(text.len(), Relaxed);
    }

    fn get(&self) -> String {
        let bytes: Vec<u8> =
            self.bytes.iter().take(self.len.load(Relaxed)).map(|cell| cell.load(Relaxed)).collect();
        String::from_utf8_lossy_owned(bytes)
    }
}

/// The kind of crash, as the worker recorded it before it died.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crash {
    /// The running call faulted.
    InCall = 1,
    /// An exception escaped from the running call.
    Exception,
    /// Something else faulted, so the running call is not the cause.
    Elsewhere,
}

pub struct StatusMapping(MmapMut);

/// One call into a plugin. No two calls of a worker compare equal.
#[derive(Clone, Copy, PartialEq)]
pub struct Call(u64);

impl Call {
    pub(super) fn slot(self) -> usize {
        usize::from(self.0 as u8) - 1
    }

    pub fn is_load(self) -> bool {
        (self.0 >> 8) as u8 == Hook::Load as u8
    }
}

impl StatusMapping {
    /// Maps a file that is empty, or already a status page.
    pub fn map(file: &File) -> io::Result<Self> {
        file.set_len(size_of::<StatusPage>() as u64)?;
        // SAFETY: the file has no name, so nothing truncates it, and it is only used through
        // atomics.
        unsafe { MmapMut::map_mut(file) }.map(Self)
    }

    /// A status page that no other process sees.
    pub fn private() -> io::Result<Self> {
        MmapMut::map_anon(size_of::<StatusPage>()).map(Self)
    }
}

impl Deref for StatusMapping {
    type Target = StatusPage;
    #[inline]
    fn deref(&self) -> &StatusPage {
        // SAFETY: the map is page-aligned and as long as a `StatusPage`, of which any bytes are
        // valid.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

impl StatusPage {
    /// Gives an instance the slot under which its calls are noted.
    pub(super) fn enroll(&self, culprit: &Culprit) -> usize {
        let slot = self.enrolled.fetch_add(1, Relaxed) % SLOTS;
        let texts = [&culprit.kind, &culprit.instance, &culprit.plugin];
        self.instances[slot].iter().zip(texts).for_each(|(cell, text)| cell.set(text));
        slot
    }

    #[inline]
    pub(super) fn during<T>(&self, slot: usize, hook: Hook, call: impl FnOnce() -> T) -> T {
        let idle = ((self.call.load(Relaxed) >> 16) + 1) << 16;
        self.call.store(idle | (hook as u64) << 8 | (slot as u64 + 1), Relaxed);
        let guard = UnwindGuard(self);
        let result = call();
        std::mem::forget(guard);
        self.call.store(idle, Relaxed);
        result
    }

    /// Records a crash, and returns whether it is the first. Later ones are ignored, since they may
    /// be consequences of the first.
    pub(super) fn note_crash(&self, crash: Crash) -> bool {
        self.crash.compare_exchange(0, crash as u8, Relaxed, Relaxed).is_ok()
    }

    /// Corrects the note of the first crash.
    pub(super) fn revise_crash(&self, crash: Crash, is_blamed: impl Fn(usize) -> bool) {
        self.crash.store(crash as u8, Relaxed);
        (0..SLOTS).for_each(|slot| self.blamed[slot].store(is_blamed(slot).into(), Relaxed));
    }

    pub(super) fn note_go_runtime(&self, slot: usize) {
        self.has_go_runtime[slot].store(1, Relaxed);
    }

    /// For a worker that has exited. Go exits by a system call, which no handler sees, so an exit
    /// that left no note is a Go plugin's.
    pub fn blame_untraced_exit(&self) {
        let is_go = |slot: usize| self.has_go_runtime[slot].load(Relaxed) != 0;
        let is_in_its_call = self.running_call().is_some_and(|call| is_go(call.slot()));
        if self.crash().is_none() && !is_in_its_call && (0..SLOTS).any(is_go) {
            self.revise_crash(Crash::Elsewhere, is_go);
        }
    }

    pub fn crash(&self) -> Option<Crash> {
        let noted = self.crash.load(Relaxed);
        [Crash::InCall, Crash::Exception, Crash::Elsewhere]
            .into_iter()
            .find(|crash| *crash as u8 == noted)
    }

    /// The instances whose thread or code faulted outside the running call.
    pub fn blamed(&self) -> Vec<Culprit> {
        let slots = (0..SLOTS).filter(|slot| self.blamed[*slot].load(Relaxed) != 0);
        slots.map(|slot| self.culprit(slot)).collect()
    }

    pub fn running_call(&self) -> Option<Call> {
        Some(Call(self.call.load(Relaxed))).filter(|call| call.0 as u8 != 0)
    }

    /// Records the current iteration, which is 0 outside any iteration.
    pub fn set_iteration(&self, iteration: u64) {
        self.iteration.store(iteration, Relaxed);
    }

    /// Records the name of the request being handled, or an empty name if there is none.
    #[inline]
    pub fn set_request(&self, name: &str) {
        self.request.set(name);
    }

    pub fn set_progress(&self, done: u64, total: u64) {
        self.done.store(done, Relaxed);
        self.total.store(total, Relaxed);
    }

    pub fn progress(&self) -> (u64, u64) {
        (self.done.load(Relaxed), self.total.load(Relaxed))
    }

    /// Blames the instance that was in `call`.
    pub fn fault_of(&self, call: Call, message: String) -> Fault {
        let hook = Hook::NAMES.get(usize::from((call.0 >> 8) as u8)).unwrap_or(&"?");
        self.fault(self.culprit(call.slot()), hook, message)
    }

    pub(super) fn fault(&self, culprit: Culprit, hook: &str, message: String) -> Fault {
        let iteration = Some(self.iteration.load(Relaxed)).filter(|iteration| *iteration > 0);
        let request = Some(self.request.get()).filter(|name| !name.is_empty());
        Fault { culprit, hook: hook.to_owned(), iteration, request, message, fallback: None }
    }

    /// Lists every instance, for a crash that cannot be attributed to one call.
    pub fn suspects(&self) -> Vec<Culprit> {
        (0..self.enrolled.load(Relaxed).min(SLOTS)).map(|slot| self.culprit(slot)).collect()
    }

    fn culprit(&self, slot: usize) -> Culprit {
        let [kind, instance, plugin] = self.instances[slot].each_ref().map(Text::get);
        Culprit { kind, instance, plugin }
    }
}

/// Ends the worker if a plugin unwinds into the host, while its call is still the running one.
struct UnwindGuard<'a>(&'a StatusPage);

impl Drop for UnwindGuard<'_> {
    #[cold]
    fn drop(&mut self) {
        // A plugin has its own copy of Rust's runtime, so `panicking` is true only for a host
        // panic.
        if !std::thread::panicking() {
            self.0.note_crash(Crash::Exception);
            std::process::abort();
        }
    }
}
