//! Names the frames of sampled stacks.

use std::collections::HashMap;
use std::ffi::{CStr, c_void};

use pprof::UnresolvedReport;

/// One line for each stack, as a flame graph takes it: its frames from the root, then its count.
///
/// Where a stack enters another library, that library's name is a frame too. So a plugin is named
/// even when all its own functions were inlined into the SDK's loop.
pub fn folded(samples: &UnresolvedReport) -> Vec<String> {
    let mut known: HashMap<*mut c_void, Frame> = HashMap::new();
    let lines = samples.data.iter().map(|(stack, count)| {
        let addresses: Vec<_> = stack.frames.iter().map(|frame| frame.ip()).collect();
        addresses
            .iter()
            .for_each(|&address| _ = known.entry(address).or_insert_with(|| Frame::at(address)));
        let frames: Vec<_> = addresses.iter().map(|address| &known[address]).collect();
        // The innermost frames are the sampler's own, and then the signal's trampoline.
        let sampler = frames.iter().take_while(|frame| frame.library == frames[0].library).count();
        let (mut names, mut library) = (Vec::new(), None);
        for frame in frames.iter().skip(sampler + 1).rev().filter(|frame| !frame.library.is_empty())
        {
            if library.replace(&frame.library) != Some(&frame.library) {
                names.push(format!("[{}]", frame.library));
            }
            names.extend(frame.functions.iter().rev().cloned());
        }
        format!("{} {count}", names.join("\0").replace(';', ",").replace('\0', ";"))
    });
    lines.collect()
}

struct Frame {
    library: String,
    /// More than one where debug information shows inlining. The innermost is first.
    functions: Vec<String>,
}

impl Frame {
    fn at(address: *mut c_void) -> Self {
        let mut functions = Vec::new();
        backtrace::resolve(address, |symbol| {
            functions.extend(symbol.name().map(|name| format!("{name:#}")))
        });
        Self { library: library_at(address).unwrap_or_default(), functions }
    }
}

fn library_at(address: *mut c_void) -> Option<String> {
    // SAFETY: zero is a valid `Dl_info`, and the name lives as long as its library, which stays
    // loaded.
    let path = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null())
            .then(|| CStr::from_ptr(info.dli_fname))?
    };
    path.to_string_lossy().rsplit('/').next().map(str::to_owned)
}
