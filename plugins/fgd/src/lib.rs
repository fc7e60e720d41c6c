mod coverage;
mod scores;

use berth_plugin_api::prelude::*;
use coverage::{Coverage, Typical};
use scores::Scores;

/// Fragmentation gradient descent (Weng et al., USENIX ATC 2023): prefers the node where a request
/// adds the least GPU that the usual requests could not use.
#[derive(Deserialize, JsonSchema)]
struct Fgd {
    #[serde(skip)]
    typical: Typical,
    #[serde(skip)]
    scores: Scores,
}

/// A node's fragmentation is its free GPU, less the part that a typical request could use. This is
/// that part, in thousandths, for a node that has `cpu` free.
struct Usable<'a> {
    single: &'a [f64],
    several: &'a [f64],
    coverage: &'a Coverage,
}

impl<'a> Usable<'a> {
    #[inline(always)]
    fn with(coverage: &'a Coverage, cpu: i64) -> Self {
        let (single, several) = coverage.with_cpu(cpu);
        Self { single, several, coverage }
    }

    /// The GPU on one device that requests for one device or less could use.
    #[inline(always)]
    fn of_device(&self, free: i64) -> f64 {
        free as f64 * self.single[self.coverage.share_level(free)]
    }

    /// The GPU on `idle` idle devices that requests for several devices could use.
    #[inline(always)]
    fn of_idle(&self, idle: usize) -> f64 {
        (idle as i64 * WHOLE_DEVICE) as f64 * self.several[self.coverage.count_level(idle)]
    }
}

/// How a node's fragmentation falls when a request lands on it.
struct Descent<'a> {
    after: Usable<'a>,
    idle: usize,
    /// The fall, were the request to take its CPU and leave every device as it is.
    before_devices: f64,
}

impl Fgd {
    #[inline(always)]
    fn descent(&self, request: &Request, node: Node) -> Descent<'_> {
        let (coverage, cpu) = (self.typical.for_model(node.model_id()), node.free().cpu);
        let (before, after) =
            (Usable::with(coverage, cpu), Usable::with(coverage, cpu - request.demand().cpu));
        let idle = node.device_free().iter().filter(|free| **free == WHOLE_DEVICE).count();
        let mut lost = 0.0;
        // Most requests leave enough CPU for the same typical ones, so that no device loses any.
        if !std::ptr::eq(before.single, after.single) {
            for &free in node.device_free() {
                lost += before.of_device(free) - after.of_device(free);
            }
        }
        Descent {
            before_devices: request.demand().gpu as f64 - lost - before.of_idle(idle),
            after,
            idle,
        }
    }
}

impl Descent<'_> {
    /// The fall in fragmentation when `each` is taken from `count` devices that have `free` free.
    #[inline(always)]
    fn taking(&self, each: i64, count: usize, free: i64) -> f64 {
        let idle = self.idle.saturating_sub(if free == WHOLE_DEVICE { count } else { 0 });
        self.before_devices
            + count as f64 * (self.after.of_device(free - each) - self.after.of_device(free))
            + self.after.of_idle(idle)
    }
}

/// The score of a request that leaves the fragmentation as it is.
const UNCHANGED: f64 = 50.0;
/// More than the error of floats in a fall, which a ceiling must allow for.
const ROUNDING: f64 = 1e-6;

impl Policy for Fgd {
    fn depends_on(&self) -> DependsOn {
        DependsOn::ShapeAndNode
    }

    #[inline(always)]
    fn score(&self, request: &Request, node: Node) -> Option<f64> {
        let (descent, each) = (self.descent(request, node), request.per_device());
        Some(self.scores.of(match each {
            1..WHOLE_DEVICE => {
                let (mut best, mut last) = (f64::MIN, -1);
                for &free in node.device_free() {
                    // Idle devices are often neighbours, and all give one answer.
                    if free >= each && std::mem::replace(&mut last, free) != free {
                        best = best.max(descent.taking(each, 1, free));
                    }
                }
                best
            }
            _ => descent.taking(each, request.device_count(), WHOLE_DEVICE),
        }))
    }

    /// Typical requests could have used at least what this one takes, as often as one of its own size fits.
    #[inline(always)]
    fn ceiling(&self, request: &Request, nodes: &NodeRange) -> Result<f64> {
        let (node, gpu) = (nodes.first(), request.demand().gpu);
        if nodes.is_idle() {
            return Ok(self.score(request, node).unwrap_or(f64::INFINITY));
        }
        if gpu == 0 {
            return Ok(UNCHANGED);
        }
        let before =
            Usable::with(self.typical.for_model(node.model_id()), nodes.least_free(request).cpu);
        let (each, count) = (request.per_device(), request.device_count());
        let of_idle = if each == WHOLE_DEVICE { before.of_idle(count) } else { 0.0 };
        Ok(self.scores.of(gpu as f64 - count as f64 * before.of_device(each) - of_idle + ROUNDING))
    }

    fn choose_devices(&self, request: &Request, node: Node, devices: &mut [u32]) -> Result {
        let (descent, each) = (self.descent(request, node), request.per_device());
        if each < WHOLE_DEVICE {
            let score = |device: &u32| {
                self.scores.of(descent.taking(each, 1, node.device_free()[*device as usize])) as i64
            };
            devices[0] = request
                .devices_that_fit(node)
                .min_by_key(|device| -score(device))
                .unwrap_or(devices[0]);
        }
        Ok(())
    }

    fn mix_changed(&mut self, _: &Host, mix: Mix) -> Result {
        self.typical = Typical::of(mix);
        Ok(())
    }
}

export_policy!(Fgd);
