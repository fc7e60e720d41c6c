//! A weighted sum of scores, each scaled between its lowest and its highest. The loops read every
//! node for every request, so they work on floats, whose minimum and maximum are one instruction.

use multiversion::multiversion;

use super::rank::{NO_FIT, Rank, to_key};

/// So many nodes are worked on at a time, in registers.
pub const LANES: usize = 16;
pub type Block = [f64; LANES];

/// A key as a blend holds it. It is halved, so that no difference overflows. NaN loses every
/// comparison, so it stands for a node that is not left.
#[inline(always)]
pub fn half_key(is_left: bool, rank: Rank) -> f64 {
    if is_left { to_key(rank) / 2.0 } else { f64::NAN }
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn half_keys(left: &[u8], ranks: &[Rank]) -> Vec<Block> {
    let mut blocks = vec![[f64::NAN; LANES]; left.len().div_ceil(LANES)];
    for ((key, left), rank) in blocks.as_flattened_mut().iter_mut().zip(left).zip(ranks) {
        *key = half_key(*left != 0, *rank);
    }
    blocks
}

/// One member's first key for each node, and how that is scaled.
pub struct Addend<'a> {
    half_keys: &'a [Block],
    half_lowest: f64,
    /// The weight over half the range.
    factor: f64,
    weight: f64,
}

impl<'a> Addend<'a> {
    pub fn new(half_keys: &'a [Block], weight: f64) -> Self {
        let [lowest, highest] = extremes(half_keys);
        let half_lowest = lowest.into_iter().fold(f64::MAX, lower);
        let half_highest = highest.into_iter().fold(f64::MIN, higher);
        let half_range = if half_highest > half_lowest { half_highest - half_lowest } else { 1.0 };
        Self { half_keys, half_lowest, factor: (weight / half_range).min(f64::MAX), weight }
    }

    /// What it adds to the sum of the node at this position.
    pub fn at(&self, position: usize) -> f64 {
        self.scaled(self.half_keys.as_flattened()[position])
    }

    #[inline(always)]
    fn scaled(&self, half_key: f64) -> f64 {
        (half_key - self.half_lowest) * self.factor
    }
}

#[inline(always)]
fn lower(so_far: f64, value: f64) -> f64 {
    if value < so_far { value } else { so_far }
}

#[inline(always)]
fn higher(so_far: f64, value: f64) -> f64 {
    if value > so_far { value } else { so_far }
}

/// The lowest and the highest of each lane. With the lanes folded here too, the loop takes four
/// times as long.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
fn extremes(blocks: &[Block]) -> [Block; 2] {
    let (mut lowest, mut highest) = ([f64::MAX; LANES], [f64::MIN; LANES]);
    for block in blocks {
        lowest = std::array::from_fn(|lane| lower(lowest[lane], block[lane]));
        highest = std::array::from_fn(|lane| higher(highest[lane], block[lane]));
    }
    [lowest, highest]
}

#[inline(always)]
fn sums(addends: &[Addend], block: usize) -> Block {
    let mut sums = [0.0; LANES];
    for addend in addends {
        sums.iter_mut()
            .zip(&addend.half_keys[block])
            .for_each(|(sum, key)| *sum += addend.scaled(*key));
    }
    sums
}

/// Rounds to about 40 bits of the total weight. As floats, 0.1 + 0.2 beats 0.3. After this they tie,
/// and the tie goes to the earliest node.
fn rounding(addends: &[Addend]) -> impl Fn(f64) -> f64 + use<> {
    let offset =
        6144.0 * addends.iter().map(|addend| addend.weight).sum::<f64>().log2().ceil().exp2();
    move |sum| (sum + offset) - offset
}

/// The position of the first node with the highest sum, if any is left.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn first_best(addends: &[Addend]) -> Option<usize> {
    let (round, mut top, mut best) = (rounding(addends), f64::MIN, None);
    for block in 0..addends[0].half_keys.len() {
        let sums = sums(addends, block);
        if sums.iter().fold(false, |is_higher, sum| is_higher | (*sum > top)) {
            best = raise(&mut top, addends, block, &round).or(best);
        }
    }
    best
}

/// Raises `top` to the highest sum of a block. Returns the first node that has it, unless rounding
/// makes that a tie with the former.
#[cold]
#[inline(never)]
fn raise(
    top: &mut f64,
    addends: &[Addend],
    block: usize,
    round: &dyn Fn(f64) -> f64,
) -> Option<usize> {
    let (sums, former) = (sums(addends, block), round(*top));
    *top = sums.into_iter().fold(*top, higher);
    let lane = sums.iter().position(|sum| round(*sum) == round(*top));
    lane.filter(|_| round(*top) > former).map(|lane| block * LANES + lane)
}

/// Each node's sum as a rank, and then some `NO_FIT` to fill the last block.
pub fn ranks(addends: &[Addend]) -> Vec<Rank> {
    let round = rounding(addends);
    let sums = (0..addends[0].half_keys.len()).flat_map(|block| sums(addends, block));
    // The sum of a node that is left is finite and not negative, so its bits are its rank.
    sums.map(|sum| if sum.is_nan() { NO_FIT } else { round(sum).to_bits() as Rank }).collect()
}
