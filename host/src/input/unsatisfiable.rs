//! Points out requests that no node can ever take, which is more often a typo than meant.

use foldhash::HashSet;
use indexmap::IndexMap;

use crate::cluster::{Catalog, NodeSpec, Request, Shape};

const MAX_NOTES: usize = 5;

/// Looks at one constraint at a time, so that it costs no scan of the nodes for each request.
pub fn notes(catalog: &Catalog, nodes: &[NodeSpec], requests: &[Request]) -> Vec<String> {
    let largest = |resource| nodes.iter().map(|node| node.capacity.of(resource)).max().unwrap_or(0);
    let largest: Vec<i64> = (0..catalog.resources.len()).map(largest).collect();
    let models: HashSet<u32> = nodes.iter().map(|node| node.model).collect();
    let partitions: HashSet<u32> = nodes.iter().map(|node| node.partition).collect();
    let labels = std::cell::LazyCell::new(|| {
        nodes.iter().flat_map(|node| node.labels.iter()).collect::<HashSet<_>>()
    });

    let lack = |shape: &Shape| {
        if let Some(resource) =
            (0..shape.demand.len()).find(|resource| shape.demand[*resource] > largest[*resource])
        {
            Some(format!("enough {}", catalog.resources.get(resource as u32)))
        } else if !partitions.contains(&shape.partition) {
            Some(format!("the partition `{}`", catalog.partitions.get(shape.partition)))
        } else if !shape.models.is_empty()
            && !shape.models.iter().any(|model| models.contains(model))
        {
            Some(format!("the GPU model `{}`", catalog.models.get(shape.models[0])))
        } else {
            shape
                .selector
                .iter()
                .find(|pair| !labels.contains(pair))
                .map(|(key, value)| format!("the label `{key}={value}`"))
        }
    };
    let mut lacks: IndexMap<String, (&str, usize)> = IndexMap::new();
    for request in requests.iter().filter(|request| request.pinned_to.is_none()) {
        if let Some(lack) = lack(&request.shape) {
            lacks.entry(lack).or_insert((&request.name, 0)).1 += 1;
        }
    }
    let notes = lacks.into_iter().take(MAX_NOTES).map(|(lack, (first, count))| match count {
        1 => format!("no node has {lack} for `{first}`"),
        _ => format!("no node has {lack} for `{first}` and {} more", count - 1),
    });
    notes.collect()
}
