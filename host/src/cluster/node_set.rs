//! A set of nodes, as a bit for each.

use serde::{Deserialize, Serialize};

use super::NodeId;

/// It can be shorter than the cluster, and has none of the nodes past its end.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NodeSet(Vec<u64>);

impl NodeSet {
    /// The nodes whose byte is 1. Every other byte must be 0.
    pub fn from_marks(marks: &[u8]) -> Self {
        // The product gathers the lowest bit of each of eight bytes in its top byte.
        let gather = |eight: &[u8; 8]| {
            (u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
        };
        let word = |marks: &[u8; 64]| {
            u64::from_le_bytes(std::array::from_fn(|byte| gather(&marks.as_chunks().0[byte])))
        };
        let ((whole, rest), mut last) = (marks.as_chunks(), [0; 64]);
        last[..rest.len()].copy_from_slice(rest);
        Self(whole.iter().chain([&last]).map(word).collect())
    }

    /// Sets each node's byte to whether it is in the set.
    pub fn write_marks(&self, marks: &mut [u8]) {
        for (index, marks) in marks.chunks_mut(64).enumerate() {
            let all = Self::marks_of(self.0.get(index).copied().unwrap_or(0));
            marks.copy_from_slice(&all.as_flattened()[..marks.len()]);
        }
    }

    /// A byte of 0 or 1 for each bit of a word, in groups of eight.
    #[inline]
    pub fn marks_of(word: u64) -> [[u8; 8]; 8] {
        const LOWEST_BITS: u64 = 0x0101_0101_0101_0101;
        // Each byte keeps a bit of its own, which the sum carries to its top.
        let scatter = |bits: u8| {
            (((u64::from(bits) * LOWEST_BITS) & 0x8040_2010_0804_0201) + 0x7f * LOWEST_BITS) >> 7
                & LOWEST_BITS
        };
        word.to_le_bytes().map(|bits| scatter(bits).to_le_bytes())
    }

    #[inline]
    pub fn contains(&self, node: NodeId) -> bool {
        self.0.get(node as usize / 64).is_some_and(|word| word >> (node % 64) & 1 == 1)
    }

    #[inline]
    pub fn set(&mut self, node: NodeId, is_member: bool) {
        let index = node as usize / 64;
        if index >= self.0.len() {
            self.0.resize(index + 1, 0);
        }
        self.0[index] = self.0[index] & !(1 << (node % 64)) | u64::from(is_member) << (node % 64);
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn meets(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(own, other)| own & other != 0)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn keep(&mut self, other: &Self) {
        self.0.truncate(other.0.len());
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own &= other);
    }

    pub fn add(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own |= other);
    }

    pub fn remove(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own &= !other);
    }

    /// In ascending order.
    pub fn iter(&self) -> impl Iterator<Item = NodeId> {
        self.0.iter().zip((0..).step_by(64)).flat_map(|(&word, first)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|rest| *rest != 0).map(move |rest| first + rest.trailing_zeros())
        })
    }
}

impl FromIterator<NodeId> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> Self {
        let mut set = Self::default();
        nodes.into_iter().for_each(|node| set.set(node, true));
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_and_bits_agree() {
        for length in 0..200 {
            let mut random = fastrand::Rng::with_seed(length);
            let marks: Vec<u8> = (0..length).map(|_| random.u8(..2)).collect();
            let (set, mut written) = (NodeSet::from_marks(&marks), vec![7; marks.len()]);
            set.write_marks(&mut written);
            assert_eq!(written, marks);
            assert!(set.iter().eq((0..length as NodeId).filter(|node| marks[*node as usize] == 1)));
        }
    }
}
