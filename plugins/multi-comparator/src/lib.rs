mod key;

use berth_plugin_api::prelude::*;
use key::Comparator;

const DEFAULT: &str = "DOMINANT_ALLOCATED_RATIO,NODE_ID";

/// Sorts the nodes by a list of keys, and prefers the first that fits.
#[derive(Deserialize, JsonSchema)]
struct MultiComparator {
    /// KEY[:ASC|DESC], joined by commas or as a list. The keys are ALLOCATED_, UNALLOCATED_ and
    /// TOTAL_ with VCORES, MEMORY, GPU or RESOURCE; DOMINANT_ALLOCATED_RATIO; and NODE_ID.
    #[serde(default)]
    #[schemars(extend("default" = DEFAULT))]
    comparators: Written,
    #[serde(skip)]
    order: Vec<Comparator>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Written {
    Joined(String),
    Listed(Vec<String>),
}

impl Default for Written {
    fn default() -> Self {
        Self::Joined(DEFAULT.into())
    }
}

impl Written {
    /// Each entry, with its place in the config.
    fn entries(&self) -> Vec<(String, &str)> {
        match self {
            Self::Joined(text) => {
                text.split(',').map(|entry| ("comparators".into(), entry)).collect()
            }
            Self::Listed(list) => list
                .iter()
                .enumerate()
                .map(|(index, entry)| (format!("comparators/{index}"), &**entry))
                .collect(),
        }
    }
}

impl Policy for MultiComparator {
    fn start(&mut self, _: &Start) -> Result {
        let mut mistakes = Vec::new();
        for (place, entry) in
            self.comparators.entries().into_iter().filter(|(_, entry)| !entry.trim().is_empty())
        {
            match key::parse(entry) {
                Ok(comparators) => {
                    comparators.into_iter().for_each(|next| key::append(&mut self.order, next))
                }
                Err(why) => mistakes.push((place, why)),
            }
        }
        if self.order.is_empty() && mistakes.is_empty() {
            mistakes.push(("comparators".into(), "needs at least one key".into()));
        }
        if mistakes.is_empty() { Ok(()) } else { Err(Error::configs(mistakes)) }
    }

    fn depends_on(&self) -> DependsOn {
        DependsOn::Node
    }

    fn score(&self, _: &Request, node: Node) -> Option<f64> {
        Some(self.order[0].score(node))
    }

    fn tie_breakers(&self) -> usize {
        self.order.len() - 1
    }

    fn break_ties(&self, _: &Request, node: Node, keys: &mut [f64]) {
        for (key, comparator) in keys.iter_mut().zip(&self.order[1..]) {
            *key = comparator.score(node);
        }
    }
}

export_policy!(MultiComparator);
