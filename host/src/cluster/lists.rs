//! Lists that a plugin can read in place.

use berth_plugin_api::abi;

/// A list of lists, with tables of pointers to them that stay right through every edit.
pub struct Lists<T> {
    lists: Vec<Vec<T>>,
    slices: Vec<abi::Slice<T>>,
    starts: Vec<*const T>,
}

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Self { lists: Vec::new(), slices: Vec::new(), starts: Vec::new() }
    }
}

impl<T> Lists<T> {
    pub fn push(&mut self, list: Vec<T>) {
        self.slices.push(abi::Slice::new(&list));
        self.starts.push(list.as_ptr());
        self.lists.push(list);
    }

    #[inline]
    pub fn edit<R>(&mut self, index: usize, edit: impl FnOnce(&mut Vec<T>) -> R) {
        let list = &mut self.lists[index];
        edit(list);
        self.slices[index] = abi::Slice::new(list);
        self.starts[index] = list.as_ptr();
    }

    /// Reads what an edit will write, and returns a number that depends on it.
    #[inline]
    pub fn prefetch(&self, index: usize) -> usize {
        self.lists[index].len() ^ self.slices[index].len ^ self.starts[index].addr()
    }

    pub fn slices(&self) -> *const abi::Slice<T> {
        self.slices.as_ptr()
    }

    pub fn starts(&self) -> *const *const T {
        self.starts.as_ptr()
    }
}

impl<T> std::ops::Index<usize> for Lists<T> {
    type Output = [T];
    #[inline]
    fn index(&self, index: usize) -> &[T] {
        &self.lists[index]
    }
}
