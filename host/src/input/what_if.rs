//! Nodes that the config adds to the cluster, or removes from it.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::{Inputs, Listing, MAX_REQUESTS};
use crate::cluster::rules::HOSTNAME;
use crate::cluster::{Mobility, NodeId, NodeSpec, Request, Shape};
use crate::config::Config;
use crate::problem::{Problem, suggest};

impl Inputs {
    /// Only listed nodes can be removed, and an added one can be like a removed one.
    pub(super) fn change_cluster(&mut self, config: &Config) -> Result<(), Problem> {
        let (listed, mut removed) = (self.nodes.len(), HashSet::default());
        for removal in &config.what_if.remove {
            let is_meant = |node: &NodeSpec| {
                *node.name == *removal.text.trim() || node.is_selected_by(&removal.selector)
            };
            let meant = Vec::from_iter(
                (0..listed as NodeId).rev().filter(|node| is_meant(&self.nodes[*node as usize])),
            );
            if meant.is_empty() || removal.count > Some(meant.len()) {
                let problem =
                    Problem::new(format!("`{}` matches {} nodes", removal.text, meant.len()));
                return Err(config.document.at_value(
                    &removal.at,
                    problem.help("write a selector such as `zone=a`, or a node's name"),
                ));
            }
            let left = Vec::from_iter(meant.into_iter().filter(|node| !removed.contains(node)));
            if removal.count > Some(left.len()) {
                let message = format!(
                    "earlier entries leave {} of the nodes that `{}` matches",
                    left.len(),
                    removal.text
                );
                return Err(config.document.at_value(&removal.at, Problem::new(message)));
            }
            removed.extend(left.into_iter().take(removal.count.unwrap_or(listed)));
        }
        let mut copies: HashMap<&str, usize> = HashMap::default();
        for addition in &config.what_if.add {
            let refusal = |problem| config.document.at_value(&addition.at.child("like"), problem);
            let names = self.nodes[..listed].iter().map(|node| &*node.name);
            let Some(like) = names.clone().position(|name| name == addition.like) else {
                return Err(refusal(
                    Problem::new(format!("there is no node `{}`", addition.like))
                        .help(suggest(&addition.like, names.take(10_000))),
                ));
            };
            let is_its_daemon = |request: &&Request| {
                request.mobility == Mobility::Daemon && request.pinned_to == Some(like as NodeId)
            };
            let daemons = Vec::from_iter(self.requests.iter().filter(is_its_daemon).cloned());
            if self.requests.len() + daemons.len() * addition.count > MAX_REQUESTS {
                return Err(refusal(Problem::new(format!(
                    "with the daemons of the new nodes, there are over {MAX_REQUESTS} requests"
                ))));
            }
            for _ in 0..addition.count {
                let copy =
                    copies.entry(&addition.like).and_modify(|count| *count += 1).or_insert(1);
                let (name, original) = (format!("{}+{copy}", addition.like), &self.nodes[like]);
                let kept =
                    original.labels.iter().filter(|(key, _)| !addition.labels.contains_key(*key));
                let labels =
                    kept.map(|(key, value)| (key, if key == HOSTNAME { &name } else { value }));
                let labels = labels
                    .chain(addition.labels.iter().map(|(key, value)| (&**key, &**value)))
                    .collect();
                for daemon in &daemons {
                    let (id, name) =
                        (self.requests.len() as u64, format!("{}@{name}", daemon.name).into());
                    self.requests.push(Request {
                        id,
                        name,
                        pinned_to: Some(self.nodes.len() as NodeId),
                        history: None,
                        ..daemon.clone()
                    });
                }
                self.nodes.push(NodeSpec { name: name.into(), labels, ..original.clone() });
                self.listings.push(Listing { is_removed: false, ..self.listings[like] });
            }
        }
        self.remove_nodes(&removed.into_iter().collect());
        Ok(())
    }

    /// They keep their ids, and are never there. Their daemons go with them, and work that can move waits.
    pub fn remove_nodes(&mut self, nodes: &HashSet<NodeId>) {
        if nodes.is_empty() {
            return;
        }
        nodes.iter().for_each(|node| self.listings[*node as usize].is_removed = true);
        self.events.retain(|event| !nodes.contains(&event.node));
        self.requests.retain_mut(|request| {
            if request.pinned_to.take_if(|node| nodes.contains(node)).is_none() {
                return true;
            }
            if request.mobility == Mobility::Fixed {
                let mut rules = request.shape.rules.clone().unwrap_or_default();
                Rc::make_mut(&mut rules).obstacle =
                    Some("it is pinned to a node that is removed".into());
                request.shape =
                    Rc::new(Shape { rules: Some(rules), ..Shape::clone(&request.shape) });
            }
            request.mobility != Mobility::Daemon
        });
    }
}
