//! Nodes that come, change and go.

use super::Model;
use crate::cluster::{NodeAction, NodeId, NodeState, Timeout};
use crate::engine::{Engine, ReleaseReason};
use crate::failure::Result;
use crate::kubernetes::translation::facts::NodeFacts;

impl Model {
    pub(super) fn set_nodes(&mut self, engine: &mut Engine, nodes: &[NodeFacts]) -> Result {
        let (mut new, mut has_arrivals) = (Vec::new(), false);
        for facts in nodes {
            let spec = engine.extend_catalog(|catalog| self.translator.node(catalog, facts));
            match engine.cluster().find(&facts.name) {
                Some(node) if !engine.cluster().matches(node, &spec) => {
                    engine.update_node(node, spec)?
                }
                Some(_) => {}
                None => new.push(spec),
            }
        }
        if !new.is_empty() {
            new.sort_unstable_by(|a, b| a.name.cmp(&b.name));
            engine.add_nodes(new);
        }
        let ids: Vec<NodeId> =
            nodes.iter().filter_map(|facts| engine.cluster().find(&facts.name)).collect();
        for &node in &ids {
            if !engine.cluster().state(node).is_present() {
                has_arrivals = true;
                engine.apply(node, NodeAction::Join)?;
            }
        }
        if has_arrivals {
            // Their pods can have been seen first.
            let unplaced = self.uids(|_, pod| pod.placement.is_none() && pod.state.is_bound());
            unplaced.iter().try_for_each(|uid| self.place_bound_pod(engine, uid))?;
        }
        for (facts, node) in nodes.iter().zip(ids) {
            match (facts.is_closed(), engine.cluster().state(node) == NodeState::Running) {
                (true, true) => engine.apply(node, NodeAction::Drain(Some(Timeout::Never)))?,
                (false, false) => engine.apply(node, NodeAction::Recommission)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Berth evicts nothing: the pods stay known, and count again if the node returns.
    pub(super) fn remove_node(&mut self, engine: &mut Engine, node: NodeId) -> Result {
        if !engine.cluster().residents(node).is_empty() {
            for uid in self.uids(|_, pod| {
                pod.placement.as_ref().is_some_and(|placement| placement.node == node)
            }) {
                match self
                    .pods
                    .get_mut(&uid)
                    .filter(|pod| pod.state.is_bound())
                    .and_then(|pod| pod.placement.take())
                {
                    Some(placement) => engine.release(&placement, ReleaseReason::Withdrawn)?,
                    None => self.forget(engine, &uid)?,
                }
            }
        }
        self.translator.forget_node(engine.cluster().name(node));
        Ok(engine.apply(node, NodeAction::Lose)?)
    }
}
