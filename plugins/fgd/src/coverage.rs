//! The typical requests, summed up so that a score needs no pass over them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_plugin_api::prelude::*;

/// The commonest shapes that make up this share of the workload are the typical ones.
const TYPICAL_SHARE: f64 = 0.95;
/// Bounds the tables, for a workload in which hardly two requests are alike.
const MOST_SHAPES: usize = 512;

/// A request's shape as the FGD paper defines it, which leaves out memory.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    cpu: i64,
    gpu: i64,
    models: Vec<u32>,
}

pub struct Typical {
    /// By model id, for the models that some shape names.
    named: Vec<Option<Coverage>>,
    others: Coverage,
}

impl Default for Typical {
    fn default() -> Self {
        Self { named: Vec::new(), others: Coverage::of(&[]) }
    }
}

impl Typical {
    pub fn of(mix: Mix) -> Self {
        let mut counts: BTreeMap<Shape, u64> = BTreeMap::new();
        for (shape, count) in mix.shapes() {
            let Amounts { cpu, gpu, .. } = shape.demand();
            *counts.entry(Shape { cpu, gpu, models: shape.model_ids().to_vec() }).or_default() +=
                count;
        }
        let wanted = TYPICAL_SHARE * counts.values().sum::<u64>() as f64;
        let mut shapes: Vec<_> = counts.into_iter().collect();
        shapes.sort_by_key(|(_, count)| Reverse(*count));
        let (mut covered, mut typical) = (0.0, Vec::new());
        for (shape, count) in shapes.iter().take(MOST_SHAPES) {
            if covered < wanted {
                covered += *count as f64;
                typical.push((shape, *count as f64));
            }
        }

        let coverage = |model: Option<u32>| {
            let accepts = |shape: &Shape| {
                shape.models.is_empty() || model.is_some_and(|model| shape.models.contains(&model))
            };
            let usable = typical.iter().filter(|(shape, _)| shape.gpu > 0 && accepts(shape));
            Coverage::of(
                &usable
                    .map(|(shape, count)| (shape.cpu, shape.gpu, count / covered))
                    .collect::<Vec<_>>(),
            )
        };
        let is_named = |model: u32| typical.iter().any(|(shape, _)| shape.models.contains(&model));
        let last_named =
            typical.iter().flat_map(|(shape, _)| &shape.models).max().copied().unwrap_or(0);
        Self {
            named: (0..=last_named)
                .map(|model| is_named(model).then(|| coverage(Some(model))))
                .collect(),
            others: coverage(None),
        }
    }

    #[inline(always)]
    pub fn for_model(&self, model: u32) -> &Coverage {
        self.named.get(model as usize).and_then(Option::as_ref).unwrap_or(&self.others)
    }
}

/// For one GPU model: the share of typical requests that fit in so much CPU and GPU.
///
/// A level is the number of distinct demands that an amount meets. The table has a row for each
/// level of CPU, with a column for each level of one device's room, and then for each of idle
/// devices.
pub struct Coverage {
    cpus: Vec<i64>,
    /// The level of each amount that a device can have free.
    share_levels: Vec<u16>,
    counts: Vec<usize>,
    share_columns: usize,
    table: Vec<f64>,
}

fn distinct<T: Ord>(values: impl Iterator<Item = T>) -> Vec<T> {
    values.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

impl Coverage {
    /// Builds the table from shapes, each given as CPU, GPU and weight.
    fn of(shapes: &[(i64, i64, f64)]) -> Self {
        let gpus = || shapes.iter().map(|(_, gpu, _)| *gpu);
        let shares = distinct(gpus().filter(|gpu| *gpu <= WHOLE_DEVICE));
        let mut coverage = Self {
            cpus: distinct(shapes.iter().map(|(cpu, ..)| *cpu)),
            share_levels: (0..=WHOLE_DEVICE)
                .map(|free| shares.partition_point(|share| *share <= free) as u16)
                .collect(),
            counts: distinct(
                gpus().filter(|gpu| *gpu > WHOLE_DEVICE).map(|gpu| (gpu / WHOLE_DEVICE) as usize),
            ),
            share_columns: shares.len() + 1,
            table: Vec::new(),
        };
        let width = coverage.width();
        let mut row = vec![0.0; width];
        let mut table = row.clone();
        for level in &coverage.cpus {
            for &(_, gpu, weight) in shapes.iter().filter(|(cpu, ..)| cpu == level) {
                let columns = match gpu {
                    ..=WHOLE_DEVICE => coverage.share_level(gpu)..coverage.share_columns,
                    _ => {
                        coverage.share_columns + coverage.count_level((gpu / WHOLE_DEVICE) as usize)
                            ..width
                    }
                };
                row[columns].iter_mut().for_each(|share| *share += weight);
            }
            table.extend(&row);
        }
        coverage.table = table;
        coverage
    }

    #[inline(always)]
    fn width(&self) -> usize {
        self.share_columns + self.counts.len() + 1
    }

    /// The shares by level of one device's room, and by level of idle devices.
    #[inline(always)]
    pub fn with_cpu(&self, free: i64) -> (&[f64], &[f64]) {
        let level = match self.cpus.last() {
            Some(most) if free >= *most => self.cpus.len(),
            _ => self.cpus.partition_point(|cpu| *cpu <= free),
        };
        self.table[level * self.width()..][..self.width()].split_at(self.share_columns)
    }

    #[inline(always)]
    pub fn share_level(&self, free: i64) -> usize {
        self.share_levels[free.clamp(0, WHOLE_DEVICE) as usize].into()
    }

    #[inline(always)]
    pub fn count_level(&self, idle: usize) -> usize {
        self.counts.iter().filter(|count| **count <= idle).count()
    }
}
