//! The plugins that are embedded in this binary. `build.rs` builds them and writes the list.

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Bundled {
    pub name: &'static str,
    pub file_name: &'static str,
    pub sha256: &'static str,
    pub bytes: &'static [u8],
}

pub static ALL: &[Bundled] = include!(concat!(env!("OUT_DIR"), "/bundled.rs"));

pub fn find(name: &str) -> Option<&'static Bundled> {
    ALL.iter().find(|plugin| plugin.name == name)
}
