//! From a fall in fragmentation to the paper's score.

/// The table covers falls up to this far from zero. Every score below it is 0.
const REACH: f64 = 5120.0;
const STEP: f64 = 2.0;

/// Its rounding is part of the method: the resulting ties go to the earliest node, which packs the cluster.
fn score(fall: f64) -> u8 {
    // The 1e-9 keeps a fall of zero at a score of 50, which float error could truncate to 49.
    (100.0 / (1.0 + (-fall / 1000.0).exp()) + 1e-9) as u8
}

/// The score at even steps. It never drops as the fall grows, so between two equal ones it needs no `exp`.
pub struct Scores(Vec<u8>);

impl Default for Scores {
    fn default() -> Self {
        let steps = 0..=(2.0 * REACH / STEP) as u32;
        Self(steps.map(|step| score(f64::from(step) * STEP - REACH)).collect())
    }
}

impl Scores {
    #[inline(always)]
    pub fn of(&self, fall: f64) -> f64 {
        let step = ((fall + REACH) / STEP) as u32 as usize;
        f64::from(match self.0.get(step..step + 2) {
            Some([before, after]) if before == after => *before,
            _ => score(fall),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_gives_what_the_formula_does() {
        let scores = Scores::default();
        let falls = (-100_000..100_000).map(|tenth| f64::from(tenth) / 10.0);
        for fall in falls.chain([f64::MIN, -1e-13, 1e-13, 40_000.0, f64::MAX]) {
            assert_eq!(scores.of(fall), f64::from(score(fall)), "{fall}");
        }
    }
}
