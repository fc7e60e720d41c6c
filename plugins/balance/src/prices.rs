//! How scarce each GPU model is, for the requests that name it.

use std::collections::BTreeMap;

/// A price moves in steps, since each move invalidates the cached scores of that model's nodes.
const STEP: f64 = 1.0 / 32.0;

/// Each set of models that requests name, with its share of all GPU demand.
#[derive(Default)]
pub struct ModelDemand(Vec<(Vec<u32>, f64)>);

/// The scarcity price of each GPU model, indexed by model id.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prices(Vec<f64>);

impl ModelDemand {
    /// `requests` gives, for each GPU shape, the models that it accepts and its total GPU demand.
    pub fn of<'a>(requests: impl Iterator<Item = (&'a [u32], f64)>) -> Self {
        let mut demands: BTreeMap<&[u32], f64> = BTreeMap::new();
        for (models, gpu) in requests {
            *demands.entry(models).or_default() += gpu;
        }
        let total: f64 = demands.values().sum();
        let named = demands.into_iter().filter(|(models, _)| !models.is_empty());
        Self(named.map(|(models, demand)| (models.to_vec(), demand / total)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Prices each model. A set of models adds to the price of each member: the idle devices that
    /// its share of demand would claim, divided by the idle devices that the set has.
    pub fn prices(&self, idle_devices: &[i64], earlier: &Prices) -> Prices {
        let idle_of = |model: &u32| idle_devices.get(*model as usize).copied().unwrap_or(0) as f64;
        let all_idle = idle_devices.iter().sum::<i64>() as f64;
        let mut prices = Vec::new();
        for (models, demand) in &self.0 {
            let pressure = demand * all_idle / (1.0 + models.iter().map(idle_of).sum::<f64>());
            for &model in models {
                prices.resize(prices.len().max(model as usize + 1), 0.0);
                prices[model as usize] += pressure;
            }
        }
        for (model, price) in (0..).zip(&mut prices) {
            // A model that is only a little in demand should cost next to nothing.
            let exact = f64::min(*price * f64::sqrt(*price), 1.0);
            // A price moves only once it is a whole step off, so that it does not oscillate at a
            // boundary.
            let has_moved = (exact - earlier.of(model)).abs() >= STEP;
            *price = if has_moved { (exact / STEP).round() * STEP } else { earlier.of(model) };
        }
        Prices(prices)
    }
}

impl Prices {
    /// The price of a model, from 0 to 1.
    #[inline]
    pub fn of(&self, model: u32) -> f64 {
        self.0.get(model as usize).copied().unwrap_or(0.0)
    }

    pub fn models_that_differ(&self, other: &Self) -> impl Iterator<Item = u32> {
        let models = self.0.len().max(other.0.len()) as u32;
        (0..models).filter(|model| self.of(*model) != other.of(*model))
    }
}
