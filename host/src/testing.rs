//! What the table tests share.

use crate::config::{Config, ConfigFile};

pub fn config(text: &str) -> Config {
    let (config, problems) =
        Config::parse(ConfigFile::new("berth.toml".into(), text.into())).expect("it is TOML");
    assert!(problems.is_empty(), "{problems:?}");
    config
}
