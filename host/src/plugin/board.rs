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

/// Above what a config can ask for.
const SLOTS: usize = 255;

/// Made only of atomics, so that any bytes are a valid value, whatever a dying worker left there.
#[repr(C)]
pub struct Page {
    /// The slot, hook and number of the running call. The last byte is 0 between calls.
    call: AtomicU64,
    iteration: AtomicU64,
    done: AtomicU64,
    total: AtomicU64,
    enrolled: AtomicUsize,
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
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

pub struct Board(MmapMut);

/// One call into a plugin. No two calls of a worker compare equal.
#[derive(Clone, Copy, PartialEq)]
pub struct Call(u64);

impl Call {
    fn slot(self) -> usize {
        usize::from(self.0 as u8) - 1
    }

    pub fn is_load(self) -> bool {
        (self.0 >> 8) as u8 == Hook::Load as u8
    }
}

impl Board {
    /// Maps a file that is empty, or already a board.
    pub fn map(file: &File) -> io::Result<Self> {
        file.set_len(size_of::<Page>() as u64)?;
        // SAFETY: the file has no name, so nothing truncates it, and it is only used through atomics.
        unsafe { MmapMut::map_mut(file) }.map(Self)
    }

    /// A board that no other process sees.
    pub fn private() -> io::Result<Self> {
        MmapMut::map_anon(size_of::<Page>()).map(Self)
    }
}

impl Deref for Board {
    type Target = Page;
    #[inline]
    fn deref(&self) -> &Page {
        // SAFETY: the map is page-aligned and as long as a `Page`, of which any bytes are valid.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

impl Page {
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
        let result = call();
        self.call.store(idle, Relaxed);
        result
    }

    pub fn running_call(&self) -> Option<Call> {
        Some(Call(self.call.load(Relaxed))).filter(|call| call.0 as u8 != 0)
    }

    /// 0 outside any iteration.
    pub fn set_iteration(&self, iteration: u64) {
        self.iteration.store(iteration, Relaxed);
    }

    /// Empty when no request is being handled.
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

    /// Every instance, for a crash that no call explains.
    pub fn suspects(&self) -> Vec<Culprit> {
        (0..self.enrolled.load(Relaxed).min(SLOTS)).map(|slot| self.culprit(slot)).collect()
    }

    fn culprit(&self, slot: usize) -> Culprit {
        let [kind, instance, plugin] = self.instances[slot].each_ref().map(Text::get);
        Culprit { kind, instance, plugin }
    }
}
