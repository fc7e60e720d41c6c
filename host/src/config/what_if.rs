//! `cluster.prices`, `cluster.add` and `cluster.remove`.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Pointer;
use super::section::Section;
use crate::cluster::rules::Selector;
use crate::problem::Problem;

const MAX_ADDED: usize = 1_000_000;
pub const MAX_PRICE: f64 = 1e12;

#[derive(Default, Serialize, Deserialize)]
pub struct WhatIf {
    /// By instance type: the cost of a node for an hour.
    pub prices: IndexMap<String, f64>,
    pub add: Vec<Addition>,
    pub remove: Vec<Removal>,
}

#[derive(Serialize, Deserialize)]
pub struct Addition {
    /// The name of a node.
    pub like: String,
    pub count: usize,
    /// They take the place of that node's.
    pub labels: IndexMap<String, String>,
    pub at: Pointer,
}

#[derive(Serialize, Deserialize)]
pub struct Removal {
    /// As the config has it, since it can also be the name of a node.
    pub text: String,
    pub selector: Selector,
    /// Without it, all that match.
    pub count: Option<usize>,
    pub at: Pointer,
}

impl WhatIf {
    pub(super) fn read(cluster: &mut Section) -> Self {
        let mut table = cluster.section("prices");
        let prices = table.keys().into_iter().filter_map(|name| {
            let price = table.number(&name, "a price that is not negative", |price| {
                (0.0..=MAX_PRICE).contains(&price)
            });
            Some((name, price?))
        });
        let prices = prices.collect();
        let add = cluster.one_or_more("add", "like").into_iter().filter_map(|mut table| {
            let count = table.checked("count", |count: usize| match count {
                ..=MAX_ADDED => Ok(count),
                _ => Err(Problem::new(format!("must be at most {MAX_ADDED}"))),
            });
            let (labels, at) = (table.get("labels").unwrap_or_default(), table.at.clone());
            Some(Addition { like: table.required("like")?, count: count.unwrap_or(1), labels, at })
        });
        let add = add.collect();
        let remove =
            cluster.one_or_more("remove", "selector").into_iter().filter_map(|mut table| {
                let (count, text) = (table.get("count"), table.required::<String>("selector")?);
                // An empty one removes nothing, so that a sweep can have the cluster as it is.
                let selector =
                    Some(&text).filter(|text| !text.trim().is_empty())?.parse::<Selector>();
                let selector =
                    selector.map_err(|why| table.refuse("selector", Problem::new(why))).ok()?;
                Some(Removal { text, selector, count, at: table.at.clone() })
            });
        Self { prices, add, remove: remove.collect() }
    }

    /// Whether the cluster is another than the one that the tables have.
    pub fn changes_the_cluster(&self) -> bool {
        self.add.iter().any(|add| add.count > 0)
            || self.remove.iter().any(|remove| remove.count != Some(0))
    }
}
