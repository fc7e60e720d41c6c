//! The batch loops. They are compiled inside the plugin, so its own functions inline into them.

use multiversion::multiversion;

use super::instance::enter;
use crate::abi::{self, Instance, Out, Ptr, Status};
use crate::view::{Audit, View, read};
use crate::{Amounts, Cluster, NodeRange, Policy, Request, Result};

pub(super) unsafe extern "C" fn score<P: Policy>(
    instance: Instance,
    batch: Ptr<abi::Batch>,
    scores: Out<abi::Scores>,
) -> Status {
    // SAFETY: the host passes our instance, and a batch that outlasts the call.
    let batch: View<abi::Batch> = unsafe { View::new(batch.0) };
    let nodes = read!(batch, slice nodes);
    let Some(&first) = nodes.first() else { return abi::OK };
    let (fits, consecutive) = (read!(batch, fits), read!(batch, consecutive) == 1);
    let is_strict = read!(batch, strict) == 1;
    let (cluster, request) = (read!(batch, view cluster), read!(batch, view request));
    // SAFETY: as above. The mask and the outputs have an entry for each node, they do not overlap,
    // and every node is in the cluster.
    unsafe {
        enter::<P>(instance, |this| {
            let (cluster, request) = (Cluster::new(cluster), Request::new(request));
            let key_count = (*scores.0).key_count;
            let fits = std::slice::from_raw_parts(fits, nodes.len());
            let refused = std::slice::from_raw_parts_mut((*scores.0).refused, nodes.len());
            let keys = std::slice::from_raw_parts_mut((*scores.0).keys, nodes.len() * key_count);
            if is_strict {
                audit(&this.plugin, request, cluster, nodes, fits)?;
            }
            if consecutive && key_count == 1 {
                score_run(&this.plugin, &request, &cluster, first as usize, fits, keys, refused);
            } else {
                score_list(&this.plugin, &request, &cluster, nodes, fits, keys, refused);
            }
            Ok(())
        })
    }
}

pub(super) unsafe extern "C" fn ceiling<P: Policy>(
    instance: Instance,
    batch: Ptr<abi::RangeBatch>,
    ceilings: Out<abi::Ceilings>,
) -> Status {
    // SAFETY: the host passes our instance, and a batch that outlasts the call.
    let batch: View<abi::RangeBatch> = unsafe { View::new(batch.0) };
    let (firsts, ends) =
        (read!(batch, slice first_nodes), [read!(batch, least_free), read!(batch, most_free)]);
    let (cluster, request) = (read!(batch, view cluster), read!(batch, view request));
    let bests = read!(batch, best_for_empty_request);
    // SAFETY: as above. Each range has three amounts at each end, a best score, an output, and a first node that
    // is in the cluster.
    unsafe {
        enter::<P>(instance, |this| {
            let (cluster, request) = (Cluster::new(cluster), Request::new(request));
            for (index, first) in firsts.iter().enumerate() {
                let [least_free, most_free] = ends.map(|end| {
                    let [cpu, memory, gpu] = *end.cast::<[i64; 3]>().add(index);
                    Amounts { cpu, memory, gpu }
                });
                let best_for_empty_request = *bests.add(index);
                let range = NodeRange {
                    best_for_empty_request,
                    first: cluster.node_unchecked(*first as usize),
                    least_free,
                    most_free,
                };
                *(*ceilings.0).ceiling.add(index) = this.plugin.ceiling(&request, &range)?;
            }
            Ok(())
        })
    }
}

/// Fails if scoring these nodes reads what the policy did not declare.
#[cold]
#[inline(never)]
fn audit(
    policy: &impl Policy,
    request: Request,
    cluster: Cluster,
    nodes: &[u32],
    fits: &[u8],
) -> Result {
    let Some(audit) = &Audit::of(policy.depends_on()) else { return Ok(()) };
    let (request, cluster) = (request.audited(Some(audit)), cluster.audited(Some(audit)));
    for (node, _) in nodes.iter().zip(fits).filter(|(_, fits)| **fits != 0) {
        crate::policy::keys_of(policy, &request, cluster.node(*node));
    }
    audit.verdict()
}

/// Scores consecutive nodes with one key, in a loop that vectorises. Each input is a separate
/// parameter, so that the compiler knows which loads it can hoist and that nothing aliases.
///
/// # Safety
/// The nodes from `first`, one for each entry of `fits`, must be in the cluster.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
unsafe fn score_run<P: Policy>(
    policy: &P,
    request: &Request,
    cluster: &Cluster,
    first: usize,
    fits: &[u8],
    keys: &mut [f64],
    refused: &mut [u8],
) {
    // The compiler must see that there is no audit, to drop its tests from the loop.
    let request = &request.audited(None);
    for (offset, ((fits, key), refused)) in fits.iter().zip(keys).zip(refused).enumerate() {
        if *fits != 0 {
            // SAFETY: the caller's promise.
            let score = policy.score(request, unsafe { cluster.node_unchecked(first + offset) });
            (*key, *refused) = (score.unwrap_or(0.0), score.is_none().into());
        }
    }
}

/// Scores any list of nodes, with any number of keys.
///
/// # Safety
/// The nodes must be in the cluster.
#[inline(never)]
unsafe fn score_list<P: Policy>(
    policy: &P,
    request: &Request,
    cluster: &Cluster,
    nodes: &[u32],
    fits: &[u8],
    keys: &mut [f64],
    refused: &mut [u8],
) {
    let request = &request.audited(None);
    let keys = keys.chunks_exact_mut(keys.len() / nodes.len());
    for (((&id, fits), keys), refused) in nodes.iter().zip(fits).zip(keys).zip(refused) {
        if *fits != 0 {
            // SAFETY: the caller's promise.
            let node = unsafe { cluster.node_unchecked(id as usize) };
            let score = policy.score(request, node);
            (keys[0], *refused) = (score.unwrap_or(0.0), score.is_none().into());
            if score.is_some() && keys.len() > 1 {
                policy.break_ties(request, node, &mut keys[1..]);
            }
        }
    }
}
