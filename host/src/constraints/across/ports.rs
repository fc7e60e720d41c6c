//! No two requests on a node have the same host port.

use super::census::{Trait, residents};
use super::{Bar, Context};
use crate::cluster::rules::Selector;

pub(super) fn add_bars(context: &mut Context, bars: &mut Vec<Bar>) {
    for port in context.rules.host_ports.iter().cloned() {
        let holders = context
            .census
            .candidates(&Selector::default(), Trait::HostPort(port.port))
            .filter(|kind| {
                kind.tags
                    .rules
                    .iter()
                    .flat_map(|rules| &rules.host_ports)
                    .any(|held| held.clashes_with(&port))
            });
        let nodes = residents(holders).map(|(node, _)| node).collect();
        bars.push(Bar {
            cause: "host port in use",
            detail: Box::new(move || format!("has the host port {port} in use")),
            nodes,
        });
    }
}
