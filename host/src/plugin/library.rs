//! Opens a library, and checks its table before any hook runs.

use std::error::Error;
use std::mem::{MaybeUninit, offset_of};
use std::path::Path;

use berth_plugin_api::abi;
#[cfg(test)]
use berth_plugin_api::export::{Identity, Table};
use libloading::os::unix::{RTLD_LOCAL, RTLD_NOW};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::binary::ENTRY;
use super::layout;
use super::store::Extracted;
use crate::config::Roles;
use crate::problem::Problem;

/// A longer message, reason or key from a plugin is cut here.
const MAX_TEXT_BYTES: usize = 64 << 10;
const MAX_SCHEMA_BYTES: usize = 4 << 20;

/// The sizes of the tables in the ABI that brought them, below which none is valid.
const FIRST_PLUGIN_SIZE: usize = offset_of!(abi::Plugin, interceptor) + size_of::<usize>();
const FIRST_POLICY_SIZE: usize = offset_of!(abi::Policy, wake) + size_of::<usize>();
const FIRST_INTERCEPTOR_SIZE: usize =
    offset_of!(abi::Interceptor, post_application) + size_of::<usize>();
const FIRST_QUEUE_POLICY_SIZE: usize = offset_of!(abi::QueuePolicy, wake) + size_of::<usize>();

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Policy,
    Interceptor,
    #[value(alias = "queue")]
    QueuePolicy,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Policy => "policy",
            Self::Interceptor => "interceptor",
            Self::QueuePolicy => "queue policy",
        }
    }

    /// As JSON and a manifest have it.
    pub fn key(self) -> &'static str {
        if self == Self::QueuePolicy { "queue-policy" } else { self.name() }
    }
}

/// What a plugin says of itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    pub name: String,
    pub version: semver::Version,
    pub kind: Kind,
    pub description: String,
    pub abi: String,
    pub config_schema: Value,
    /// Whether it has the hooks of a queue policy, as a policy can too.
    #[serde(default)]
    pub orders: bool,
}

impl Description {
    pub fn roles(&self) -> Roles {
        Roles { places: self.kind == Kind::Policy, orders: self.orders }
    }

    pub fn kinds(&self) -> &'static str {
        match self.kind {
            Kind::Policy if self.orders => "policy and queue policy",
            kind => kind.name(),
        }
    }
}

/// Our own copies of a library's tables, in which a hook that it is too old for is null.
pub struct Library {
    pub description: Description,
    /// Whether it was built on the Rust SDK.
    pub(super) is_rust: bool,
    pub(super) plugin: abi::Plugin,
    pub(super) policy: abi::Policy,
    pub(super) interceptor: abi::Interceptor,
    pub(super) queue_policy: abi::QueuePolicy,
}

impl Library {
    /// Runs the library's constructors and its entry, for the instance in `slot`.
    pub fn open(extracted: &Extracted, slot: usize) -> Result<Self, Problem> {
        let path = &extracted.library;
        // SAFETY: a plugin is trusted code, and only a worker, whose crash is contained, gets here.
        let library =
            unsafe { libloading::os::unix::Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) };
        let library = library
            .map_err(|error| explain_loader(&error.source().unwrap_or(&error).to_string(), path))?;
        // Never closed: its threads and thread-local destructors may outlive any instance.
        let library: &libloading::Library = Box::leak(Box::new(library.into()));

        // SAFETY: the ABI gives the entry this type.
        let entry = unsafe { library.get::<unsafe extern "C-unwind" fn() -> *const abi::Plugin>(ENTRY) }.map_err(|_| {
            Problem::new(format!("it is a library, but not a Berth plugin: it does not export `{ENTRY}`"))
                .help("in Rust, add export_policy!, export_queue_policy! or export_interceptor!; in C, define it as berth.h declares it")
        })?;
        // SAFETY: the symbol, which every Go library exports, is only looked for.
        let has_go_runtime = unsafe { library.get::<*const ()>("crosscall2") }.is_ok();
        super::crash::note_library(slot, *entry as *const _, has_go_runtime);
        // SAFETY: as for opening it.
        let table = unsafe { entry() };
        if table.is_null() {
            return Err(broken(format!("`{ENTRY}` returned no table")));
        }
        // SAFETY: these two fields are there in every version.
        let (major, minor) = unsafe { ((*table).abi_major, (*table).abi_minor) };
        if major != abi::ABI_MAJOR {
            let message = format!(
                "it was built for ABI {major}.{minor}, and this Berth has ABI {}.{}",
                abi::ABI_MAJOR,
                abi::ABI_MINOR
            );
            return Err(Problem::new(message).help(format!(
                "get a build for ABI {}, or a Berth with ABI {major}",
                abi::ABI_MAJOR
            )));
        }
        let is_rust = layout::check(library, minor)?;
        // SAFETY: the plugin returned this table, and its major version is ours.
        let library = unsafe { Self::from_table(table, is_rust) }?;
        let is = format!("{}@{}", library.description.name, library.description.version);
        let Some(bundle) = &extracted.bundle else { return Ok(library) };
        for (claim, is) in [(&bundle.claims, &*is), (&bundle.kind, library.description.kind.key())]
        {
            if let Some(claim) = claim.as_ref().filter(|claim| *claim != is) {
                return Err(broken(format!("its manifest says {claim}, but its library is {is}")));
            }
        }
        Ok(library)
    }

    /// A plugin that is linked in.
    #[cfg(test)]
    pub fn linked(table: fn(Identity) -> Table) -> Self {
        let table = table(Identity { name: "linked", version: "1.0.0", min_host_minor: 0 });
        // SAFETY: our own SDK has built the table.
        unsafe { Self::from_table(table.leak(), true) }.expect("the table is valid")
    }

    /// Whether it was built for this minor version of the ABI, or a later one.
    pub fn knows_minor(&self, minor: u32) -> bool {
        self.plugin.abi_minor >= minor
    }

    /// # Safety
    /// `table` must be a plugin's table of our major version.
    unsafe fn from_table(table: *const abi::Plugin, is_rust: bool) -> Result<Self, Problem> {
        // SAFETY: the caller's promise.
        let plugin = unsafe { copy_table(table, FIRST_PLUGIN_SIZE, "plugin") }?;
        if plugin.min_host_minor > abi::ABI_MINOR {
            let message = format!(
                "it needs ABI {0}.{1} or later, and this Berth has {0}.{2}",
                abi::ABI_MAJOR,
                plugin.min_host_minor,
                abi::ABI_MINOR
            );
            return Err(
                Problem::new(message).help("upgrade Berth, or use an older version of the plugin")
            );
        }
        // SAFETY: a table's pointers are null or valid, and zero is a valid table of no hooks.
        let (kind, policy, interceptor) = unsafe {
            match plugin.kind {
                abi::KIND_POLICY => (
                    Kind::Policy,
                    copy_table(plugin.policy.0, FIRST_POLICY_SIZE, "policy")?,
                    std::mem::zeroed(),
                ),
                abi::KIND_INTERCEPTOR => (
                    Kind::Interceptor,
                    std::mem::zeroed(),
                    copy_table(plugin.interceptor.0, FIRST_INTERCEPTOR_SIZE, "interceptor")?,
                ),
                abi::KIND_QUEUE_POLICY => {
                    (Kind::QueuePolicy, std::mem::zeroed(), std::mem::zeroed())
                }
                other => {
                    return Err(Problem::new(format!(
                        "it is a plugin of kind {other}, which this Berth does not know"
                    ))
                    .help("upgrade Berth"));
                }
            }
        };
        let orders =
            kind == Kind::QueuePolicy || (kind == Kind::Policy && !plugin.queue_policy.0.is_null());
        // SAFETY: as above.
        let queue_policy = unsafe {
            match orders {
                true => copy_table(plugin.queue_policy.0, FIRST_QUEUE_POLICY_SIZE, "queue policy")?,
                false => std::mem::zeroed(),
            }
        };
        if orders && queue_policy.rank.is_none() {
            return Err(broken("its `rank` hook is null".into()));
        }
        if kind == Kind::Policy && policy.score.is_none() {
            return Err(broken("its `score` hook is null".into()));
        }
        if plugin.config_schema.len > MAX_SCHEMA_BYTES {
            let limit = MAX_SCHEMA_BYTES >> 20;
            return Err(broken(format!("its config schema is over the limit of {limit} MiB")));
        }
        // SAFETY: a table's text lives as long as the library.
        let ([name, version, description], schema) = unsafe {
            let texts = [plugin.name, plugin.version, plugin.description];
            let schema = String::from_utf8_lossy(plugin.config_schema.as_bytes());
            (texts.map(|text| copy_text(text)), schema)
        };
        if !super::store::is_plugin_name(&name) {
            return Err(broken(format!(
                "its name `{name}` is not 1 to 64 letters, digits, - and _"
            )));
        }
        let description = Description {
            name,
            version: version
                .parse()
                .map_err(|_| broken(format!("its version `{version}` is not like 1.4.0")))?,
            kind,
            description,
            abi: format!("{}.{}", plugin.abi_major, plugin.abi_minor),
            config_schema: super::schema::parse(&schema).map_err(broken)?,
            orders,
        };
        Ok(Self { description, is_rust, plugin, policy, interceptor, queue_policy })
    }
}

pub(super) fn broken(what: String) -> Problem {
    Problem::new(what).help("the plugin's author must mend this")
}

/// Copies as much of a table as both sides know into a zeroed one.
///
/// # Safety
/// `table` must be null, or start with its own size and be that long. Zero must be a valid `T`.
unsafe fn copy_table<T>(table: *const T, least: usize, what: &str) -> Result<T, Problem> {
    if table.is_null() {
        return Err(broken(format!("its {what} table is null")));
    }
    // SAFETY: the caller's promise.
    let size = unsafe { table.cast::<usize>().read() };
    if size < least || size % size_of::<usize>() != 0 {
        let message = format!(
            "its layout differs from the ABI: its {what} table has {size} bytes, and must have at least {least}"
        );
        return Err(Problem::new(message)
            .help("set `struct_size` with sizeof, and rebuild it with an unchanged header"));
    }
    let mut copy = MaybeUninit::<T>::zeroed();
    // SAFETY: neither is shorter than what is copied, and the rest is a valid zero.
    unsafe {
        table
            .cast::<u8>()
            .copy_to_nonoverlapping(copy.as_mut_ptr().cast(), size.min(size_of::<T>()));
        Ok(copy.assume_init())
    }
}

/// A plugin in C may get UTF-8, or a length, wrong.
///
/// # Safety
/// The bytes must be readable.
pub(super) unsafe fn copy_text(text: abi::Str) -> String {
    let text = abi::Str { len: text.len.min(MAX_TEXT_BYTES), ..text };
    // SAFETY: the caller's promise.
    String::from_utf8_lossy(unsafe { text.as_bytes() }).into_owned()
}

/// Puts the dynamic loader's complaint in the user's terms.
fn explain_loader(complaint: &str, path: &Path) -> Problem {
    let complaint = complaint
        .replace(&format!(" (required by {})", path.display()), "")
        .replace(&format!("{}: ", path.display()), "");
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| complaint.contains(phrase));
    let (cause, fix) = if says(&["version `GLIBC_"]) {
        (
            "it needs a newer glibc than this machine has",
            "build it on a system as old as this one; `berth plugin pack` reports the glibc that it needs",
        )
    } else if says(&["cannot open shared object file", "Library not loaded"]) {
        (
            "a library that it depends on is missing",
            "install that library, or link the plugin with the run path $ORIGIN and ship both with `berth plugin pack --lib`, under exactly that file name",
        )
    } else if says(&["undefined symbol", "symbol not found", "Symbol not found"]) {
        (
            "it uses a symbol that nothing defines",
            "link it against the library that has the symbol; -Wl,--no-undefined finds these at build time",
        )
    } else {
        ("the system cannot load it", "build it again for this machine")
    };
    Problem::new(format!("{cause} ({complaint})")).help(fix)
}
