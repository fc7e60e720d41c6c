//! A copy of part of the checkout with some edits, to build another version of the ABI from.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::checkout;

/// By path from the root.
pub struct Tree(BTreeMap<PathBuf, Vec<u8>>);

impl Tree {
    pub fn of(parts: &[&str]) -> Self {
        let files = parts
            .iter()
            .flat_map(|part| walkdir::WalkDir::new(checkout().join(part)))
            .map(|file| file.unwrap().into_path());
        Self(
            files
                .filter(|path| path.is_file())
                .map(|path| {
                    (path.strip_prefix(checkout()).unwrap().to_owned(), fs::read(path).unwrap())
                })
                .collect(),
        )
    }

    /// Replaces `old` in every file under `within`. At least one must have it.
    #[track_caller]
    pub fn replace(&mut self, within: &str, old: &str, new: &str) -> &mut Self {
        let mut found = false;
        for bytes in
            self.0.iter_mut().filter(|(path, _)| path.starts_with(within)).map(|(_, bytes)| bytes)
        {
            let text = String::from_utf8_lossy(bytes).into_owned();
            if text.contains(old) {
                (found, *bytes) = (true, text.replace(old, new).into_bytes());
            }
        }
        assert!(found, "nothing under {within} has `{old}`");
        self
    }

    #[track_caller]
    pub fn append(&mut self, within: &str, after: &str, addition: &str) -> &mut Self {
        self.replace(within, after, &format!("{after}{addition}"))
    }

    /// Adds a plugin crate in `name/`, on the tree's own SDK.
    pub fn add_plugin(&mut self, name: &str, source: &str) -> &mut Self {
        let manifest =
            fs::read_to_string(checkout().join("examples/plugins/roomiest/Cargo.toml")).unwrap();
        self.0.insert(
            Path::new(name).join("Cargo.toml"),
            manifest.replace("roomiest", name).replace("../../../", "../").into(),
        );
        self.0
            .insert(Path::new(name).join("src/lib.rs"), fs::read(checkout().join(source)).unwrap());
        self
    }

    /// Writes it to a place that lasts. Only what differs is touched, so cargo rebuilds no more.
    pub fn write(&self, name: &str) -> PathBuf {
        let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        // A module that has moved since the last run would be found twice.
        let earlier = walkdir::WalkDir::new(&root).into_iter();
        for file in earlier.filter_entry(|entry| entry.file_name() != "target").flatten() {
            let path = file.path().strip_prefix(&root).unwrap();
            if path.extension().is_some_and(|it| it == "rs") && !self.0.contains_key(path) {
                fs::remove_file(file.path()).unwrap();
            }
        }
        for (path, bytes) in self.0.iter().map(|(path, bytes)| (root.join(path), bytes)) {
            if fs::read(&path).ok().as_ref() != Some(bytes) {
                fs::create_dir_all(path.parent().unwrap())
                    .and_then(|()| fs::write(path, bytes))
                    .unwrap();
            }
        }
        root
    }
}
