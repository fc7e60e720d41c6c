//! What a share of a device, and the room that is left on one, are really worth.
//!
//! Packing shares into the fewest devices is a cutting-stock problem. Its dual gives each size of
//! share a price: 0.8 costs a whole device if nothing is small enough to join it, and 0.45 may cost
//! a half. Room is worth the dearest shares that can be packed into it. We solve a smoothed
//! version, in which each way of filling a device has a weight that rises steeply with the sum of
//! its prices, and scale the prices until those ways use each size as often as the workload does.

use std::collections::BTreeMap;

use berth_plugin_api::prelude::*;

const DEVICE: usize = WHOLE_DEVICE as usize;
/// More sizes than this are rounded up to coarser steps, which bounds the work.
const MOST_SIZES: usize = 50;
const ROUNDS: usize = 100;
const FINAL_STEEPNESS: f64 = 100.0;
/// The mix is only a sample, so this part of the value of free room is simply its size.
const FACE_VALUE_WEIGHT: f64 = 0.2;
/// Room on a partly used device is worth this much less, so that such devices are filled first.
const PARTLY_USED_DISCOUNT: f64 = 0.035;

/// The value of shares and of free room, in thousandths of a device. By default, each is worth its
/// size.
#[derive(Default)]
pub struct ShareValues {
    /// The price of each size of share. Sizes are rounded up as they were for solving.
    prices: BTreeMap<usize, f64>,
    /// The value of each amount of free room, in steps of `unit`.
    rooms: Vec<f64>,
    unit: usize,
}

impl ShareValues {
    /// `counts` holds how many requests ask for each share.
    pub fn of(counts: &BTreeMap<usize, f64>) -> Self {
        let coarsened = [1, 10, 20].into_iter().map(|step: usize| {
            let mut coarse = BTreeMap::<usize, f64>::new();
            counts.iter().for_each(|(share, count)| {
                *coarse.entry(share.next_multiple_of(step)).or_default() += count
            });
            coarse
        });
        let Some(sizes) =
            coarsened.into_iter().find(|sizes| (1..=MOST_SIZES).contains(&sizes.len()))
        else {
            return Self::default();
        };
        let (unit, total) = (sizes.keys().copied().fold(DEVICE, gcd), sizes.values().sum::<f64>());
        let items: Vec<_> =
            sizes.iter().map(|(size, count)| (size / unit, count / total)).collect();
        let prices = solve(&items, DEVICE / unit);

        let mut rooms = vec![0.0; DEVICE / unit + 1];
        for room in 1..rooms.len() {
            let fitting = items.iter().zip(&prices).take_while(|((size, _), _)| *size <= room);
            rooms[room] =
                fitting.map(|((size, _), price)| price + rooms[room - size]).fold(0.0, f64::max);
        }
        // Scale the values so that a whole device is worth exactly one device.
        let scale = DEVICE as f64 / rooms[DEVICE / unit].max(f64::MIN_POSITIVE.sqrt());
        let prices = sizes.into_keys().zip(prices.into_iter().map(|price| price * scale)).collect();
        Self { prices, rooms: rooms.into_iter().map(|worth| worth * scale).collect(), unit }
    }

    pub fn of_demand(&self, thousandths: i64) -> f64 {
        let price =
            self.prices.range(thousandths as usize..).next().filter(|_| thousandths < WHOLE_DEVICE);
        price.map_or(thousandths as f64, |(_, price)| *price)
    }

    pub fn of_room(&self, free: i64) -> f64 {
        if free == WHOLE_DEVICE || self.rooms.is_empty() {
            return free as f64;
        }
        ((1.0 - FACE_VALUE_WEIGHT) * self.rooms[free as usize / self.unit]
            + FACE_VALUE_WEIGHT * free as f64)
            * (1.0 - PARTLY_USED_DISCOUNT)
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The price in devices of each item, given as its size and its frequency, by ascending size.
fn solve(items: &[(usize, f64)], capacity: usize) -> Vec<f64> {
    let part = |size: usize| size as f64 / capacity as f64;
    let mut prices: Vec<f64> = items.iter().map(|(size, _)| part(*size)).collect();
    for round in 1..=ROUNDS {
        let steepness = FINAL_STEEPNESS * round as f64 / ROUNDS as f64;
        let weights: Vec<f64> = prices.iter().map(|price| (steepness * price).exp()).collect();
        // The weight of all sequences of items that fill exactly so much, and at most so much.
        let (mut exactly, mut at_most) = (vec![1.0; capacity + 1], vec![1.0; capacity + 1]);
        for filled in 1..=capacity {
            let fitting = items.iter().zip(&weights).take_while(|((size, _), _)| *size <= filled);
            exactly[filled] =
                fitting.map(|((size, _), weight)| weight * exactly[filled - size]).sum();
            at_most[filled] = at_most[filled - 1] + exactly[filled];
        }
        for ((&(size, frequency), weight), price) in items.iter().zip(&weights).zip(&mut prices) {
            let around: f64 = exactly
                .iter()
                .zip(at_most[..=capacity - size].iter().rev())
                .map(|(before, after)| before * after)
                .sum();
            let used = weight * around * (-steepness).exp();
            // A device holds many of a small item, so its price must move in smaller steps.
            let moved = *price + part(size) * (frequency / used).ln() / steepness;
            *price = if moved.is_finite() { moved.clamp(0.0, 1.0) } else { *price / 2.0 };
        }
    }
    prices
}
