//! Scores as integers that sort, and the loops over them that must vectorise.

use multiversion::multiversion;

use super::Choice;
use crate::cluster::NodeId;

/// One key of a score. A node has a row of them, and the highest row wins.
pub type Rank = i64;
/// These two are below every score, so the best rank of all says why there is no node.
pub const NO_FIT: Rank = Rank::MIN;
pub const REFUSED: Rank = Rank::MIN + 1;
/// It is above every score, so the best rank of all also says whether a key was bad.
pub const NOT_FINITE: Rank = Rank::MAX;

/// That of an infinite key, for a best score that is not known.
pub const UNKNOWN: Rank = f64::INFINITY.to_bits() as Rank;

pub fn choice(best: Rank, node: NodeId) -> Choice {
    match best {
        NO_FIT => Choice::NoFit,
        REFUSED => Choice::Refused,
        _ => Choice::Node(node),
    }
}

/// Reverses the order of negative floats' bits, so that all compare as integers. Applying it twice
/// gives the bits back.
#[inline(always)]
fn flip_negative(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

#[inline(always)]
pub fn to_key(rank: Rank) -> f64 {
    f64::from_bits(flip_negative(rank) as u64)
}

/// Ranks are in the order of the keys. They are integers because only their maximum vectorises.
#[inline(always)]
pub fn to_rank(fits: u8, refused: u8, key: f64) -> Rank {
    // Adding zero makes -0 equal to 0.
    let bits = (key + 0.0).to_bits() as i64;
    let rank = if key.is_finite() { flip_negative(bits) } else { NOT_FINITE };
    let rank = if refused != 0 { REFUSED } else { rank };
    if fits != 0 { rank } else { NO_FIT }
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn to_ranks(fits: &[u8], refused: &[u8], keys: &[f64], ranks: &mut [Rank]) -> Rank {
    let mut top = NO_FIT;
    for (((rank, &fits), &refused), &key) in ranks.iter_mut().zip(fits).zip(refused).zip(keys) {
        *rank = to_rank(fits, refused, key);
        top = top.max(*rank);
    }
    top
}

pub fn to_rows(fits: &[u8], refused: &[u8], keys: &[f64], rows: &mut [Rank], width: usize) -> Rank {
    let mut top = NO_FIT;
    let nodes = rows.chunks_exact_mut(width).zip(keys.chunks_exact(width));
    for (((row, keys), &fits), &refused) in nodes.zip(fits).zip(refused) {
        row.iter_mut().zip(keys).for_each(|(rank, &key)| *rank = to_rank(fits, refused, key));
        top = top.max(if row.contains(&NOT_FINITE) { NOT_FINITE } else { row[0] });
    }
    top
}

/// The position of the first rank that equals `wanted`, of which there must be one.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn first_position(ranks: &[Rank], wanted: Rank) -> usize {
    const STEP: usize = 32;
    // A loop that can stop at any element is not vectorised, so look at a step at a time.
    let has_it =
        |step: &[Rank; STEP]| step.iter().fold(false, |found, rank| found | (*rank == wanted));
    let (steps, _) = ranks.as_chunks();
    let start = STEP * steps.iter().position(has_it).unwrap_or(steps.len());
    start + ranks[start..].iter().position(|rank| *rank == wanted).expect("it is there")
}

/// Clears the mask wherever the rank is no score.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn keep_scored(mask: &mut [u8], ranks: &[Rank]) {
    mask.iter_mut().zip(ranks).for_each(|(kept, rank)| *kept &= u8::from(*rank > REFUSED));
}

/// Clears the mask wherever the rank is not `wanted`.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn keep_equal(mask: &mut [u8], ranks: &[Rank], wanted: Rank) {
    mask.iter_mut().zip(ranks).for_each(|(kept, rank)| *kept &= u8::from(*rank == wanted));
}

/// The highest of the ranks that the mask keeps.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn highest_kept(mask: &[u8], ranks: &[Rank]) -> Rank {
    let kept = mask.iter().zip(ranks).map(|(kept, rank)| if *kept != 0 { *rank } else { NO_FIT });
    kept.fold(NO_FIT, Rank::max)
}
