//! Labels, stored so that a plugin can read them in place.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use berth_plugin_api::abi;

/// Pairs of key and value, sorted by key.
#[derive(Default)]
pub struct Labels {
    /// Every key and value, end to end. Neither is a box, since moving a box would invalidate the
    /// pointers into it.
    text: String,
    views: Vec<abi::Label>,
}

impl Labels {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut rest = &*self.text;
        self.views.iter().map(move |label| {
            let (key, value);
            (key, rest) = rest.split_at(label.key.len);
            (value, rest) = rest.split_at(label.value.len);
            (key, value)
        })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        // The views point into `text`, so an address tells where in it a part starts.
        let part =
            |view: abi::Str| &self.text[view.ptr.addr() - self.text.as_ptr().addr()..][..view.len];
        let position = self.views.binary_search_by(|label| part(label.key).cmp(key)).ok()?;
        Some(part(self.views[position].value))
    }

    pub fn is_empty(&self) -> bool {
        self.views.is_empty()
    }

    pub fn contains_all(&self, required: &Self) -> bool {
        required.iter().all(|(key, value)| self.get(key) == Some(value))
    }

    /// Only the pairs with these keys.
    pub fn select(&self, keys: &[String]) -> Self {
        if keys.is_empty() {
            return Self::default();
        }
        self.iter().filter(|(key, _)| keys.iter().any(|wanted| wanted == key)).collect()
    }

    pub(super) fn view(&self) -> abi::Slice<abi::Label> {
        abi::Slice::new(&self.views)
    }
}

/// Of two pairs with one key, the later is kept.
impl<'a> FromIterator<(&'a str, &'a str)> for Labels {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        let pairs: BTreeMap<&str, &str> = pairs.into_iter().collect();
        let text =
            pairs.iter().flat_map(|(key, value)| [*key, *value]).collect::<Vec<_>>().concat();
        let mut rest = &*text;
        let mut take = |part: &str| {
            let taken;
            (taken, rest) = rest.split_at(part.len());
            abi::Str::new(taken)
        };
        let views =
            pairs.iter().map(|(key, value)| abi::Label { key: take(key), value: take(value) });
        Self { views: views.collect(), text }
    }
}

impl Clone for Labels {
    fn clone(&self) -> Self {
        self.iter().collect()
    }
}

impl PartialEq for Labels {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Labels {}

impl Hash for Labels {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.iter().for_each(|pair| pair.hash(state));
    }
}
