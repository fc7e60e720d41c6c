//! Which nodes changed since a reader last looked, so that only they are scored again.

use super::NodeId;

/// Marks an entry whose node has changed again since.
const SUPERSEDED: NodeId = NodeId::MAX;

/// How far a reader has got. The default has seen nothing.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Cursor(Option<u64>);

#[derive(Default)]
pub struct ChangeLog {
    /// How many entries have been dropped from the front.
    dropped: u64,
    entries: Vec<NodeId>,
    /// The position of each node's latest entry, counting dropped ones.
    latest: Vec<Option<u64>>,
}

impl ChangeLog {
    pub(super) fn add_node(&mut self) {
        self.latest.push(None);
    }

    pub fn record(&mut self, node: NodeId) {
        let position = self.count();
        let earlier = self.latest[node as usize].replace(position);
        if let Some(index) = earlier.and_then(|earlier| earlier.checked_sub(self.dropped)) {
            self.entries[index as usize] = SUPERSEDED;
        }
        self.entries.push(node);
        // A reader that is further behind than this is better off scoring every node.
        let kept = 2 * self.latest.len() + 1024;
        if self.entries.len() >= 2 * kept {
            self.entries.drain(..kept);
            self.dropped += kept as u64;
        }
    }

    /// Reads what `record` will write, and returns a number that depends on it.
    #[inline]
    pub(super) fn prefetch(&self, node: usize) -> usize {
        self.latest[node].unwrap_or(0) as usize
    }

    /// Leaves every reader behind, after a change that any score may depend on.
    pub(super) fn record_all(&mut self) {
        self.dropped = self.count() + 1;
        self.entries.clear();
    }

    /// How many changes there have been.
    #[inline]
    pub fn count(&self) -> u64 {
        self.dropped + self.entries.len() as u64
    }

    /// That of a reader who has seen everything.
    pub fn cursor(&self) -> Cursor {
        Cursor(Some(self.count()))
    }

    /// Fills `changed` with the nodes that changed since `cursor`, each once, and moves the cursor
    /// to the end. Returns false if any node may have changed.
    pub fn read(&self, cursor: &mut Cursor, changed: &mut Vec<NodeId>) -> bool {
        let start = cursor.0.replace(self.count()).and_then(|seen| seen.checked_sub(self.dropped));
        let Some(start) = start else { return false };
        changed.clear();
        changed.extend_from_slice(&self.entries[start as usize..]);
        let count = keep_unless(changed, SUPERSEDED);
        changed.truncate(count);
        true
    }
}

/// Moves every id but `unwanted` to the front, and counts them. Unlike `retain` it has no branch,
/// since the unwanted come in no pattern.
#[inline]
pub fn keep_unless(ids: &mut [u32], unwanted: u32) -> usize {
    let mut count = 0;
    for position in 0..ids.len() {
        let id = ids[position];
        ids[count] = id;
        count += usize::from(id != unwanted);
    }
    count
}
