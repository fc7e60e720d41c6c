//! Drives an application as a live cluster does, with no cluster.
//!
//! The clock counts from 1970, nodes and resources appear while it runs, names have a namespace, and
//! each placement is later bound or abandoned.

use std::rc::Rc;

use crate::cluster::{
    Catalog, Cluster, NodeAction, NodeOrder, NodeSpec, NodeState, Placement, Request, SECOND, Time,
};
use crate::engine::{Decision, Engine, ReleaseReason};
use crate::failure::Result;

/// The first of January 2027.
pub const START: Time = 1_798_761_600 * SECOND;
/// One placement in so many is never bound.
const ABANDON_EVERY: u64 = 7;

/// A cluster of the first half of `nodes`, which it takes out.
pub fn cluster(catalog: Catalog, nodes: &mut Vec<NodeSpec>) -> Cluster {
    let mut cluster = Cluster::new(catalog, NodeOrder::ByName);
    cluster.add_nodes(nodes.drain(..nodes.len() / 2).map(|node| (node, NodeState::Running)));
    cluster
}

/// `joining` come during the first half of the requests.
pub fn drive(
    engine: &mut Engine,
    joining: Vec<NodeSpec>,
    requests: Vec<Request>,
    mut observe: impl FnMut(&Engine),
) -> Result {
    let (first, count) = (requests.first().map_or(0, |request| request.arrival), requests.len());
    let (joins_at_once, mut joining) = (joining.len().div_ceil(count / 2 + 1), joining.into_iter());
    let mut booked: Vec<(Rc<Placement>, Decision)> = Vec::new();
    let mut running: Vec<Rc<Placement>> = Vec::new();
    for (index, request) in requests.into_iter().enumerate() {
        engine.iterate(START + (request.arrival - first) + index as Time, |engine| {
            let now = engine.now();
            for (placement, decision) in booked.drain(..) {
                let is_bound = placement.job.id % ABANDON_EVERY != 1;
                engine.confirm(&decision, is_bound);
                if is_bound {
                    running.push(placement)
                } else {
                    engine.release(&placement, ReleaseReason::Withdrawn)?
                }
            }
            let has_ended = |placement: &mut Rc<Placement>| {
                placement.job.duration.is_some_and(|duration| duration <= now - placement.since())
            };
            for placement in running.extract_if(.., has_ended).filter(|it| it.is_resident()) {
                engine.release(&placement, ReleaseReason::Finished)?;
            }
            joining.by_ref().take(joins_at_once).try_for_each(|node| join(engine, node))?;
            if index == count * 3 / 4 && engine.cluster().len() > 1 {
                engine.apply(0, NodeAction::Lose)?;
            }
            let job = engine.arrive(as_pod(request, now));
            engine.admit(job)?;
            engine.prepare_offers()?;
            engine.offer_waiting(|_| true)?;
            let placed = engine.last_placements();
            booked.extend(
                placed.map(|(placement, decision)| (Rc::clone(placement), decision.clone())),
            );
            if index + 1 == count {
                engine.give_up_on_waiting()?;
            }
            Ok(())
        })?;
        observe(engine);
    }
    Ok(())
}

/// The node brings a resource that no plugin could have heard of.
fn join(engine: &mut Engine, mut node: NodeSpec) -> Result {
    let resource = engine.extend_catalog(|catalog| catalog.resources.intern("example.com/device"));
    node.capacity.add(resource as usize, 1);
    engine.add_nodes(vec![node]);
    Ok(engine.apply(engine.cluster().len() as u32 - 1, NodeAction::Join)?)
}

fn as_pod(mut request: Request, arrival: Time) -> Request {
    let tags = Rc::make_mut(&mut request.tags);
    if tags.namespace.is_empty() {
        tags.namespace = "default".into();
    }
    if !request.name.contains('/') {
        request.name = format!("{}/{}", tags.namespace, request.name).into();
    }
    Request { arrival, pinned_to: None, gang: None, history: None, ..request }
}
