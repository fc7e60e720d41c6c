//! A request with an obstacle, such as a scheduling gate, goes nowhere.

use super::{Rule, Violation};
use crate::cluster::{Cluster, NodeId, Shape};

pub struct Obstacle;

fn obstacle(shape: &Shape) -> Option<&str> {
    shape.rules.as_ref()?.obstacle.as_deref()
}

impl Rule for Obstacle {
    fn applies_to(&self, _: &Cluster, shape: &Shape) -> bool {
        obstacle(shape).is_some()
    }

    fn allows(&self, _: &Cluster, shape: &Shape, _: NodeId) -> bool {
        obstacle(shape).is_none()
    }

    fn explain(&self, _: &Cluster, shape: &Shape, _: NodeId) -> Vec<Violation> {
        let cause = format!("never offered: {}", obstacle(shape).unwrap_or_default());
        Violation::lasting(&cause, format!("the request is {cause}"))
    }
}
