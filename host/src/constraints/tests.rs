use std::rc::Rc;

use super::{Constraints, violations};
use crate::cluster::rules::NodeRules;
use crate::cluster::{
    Amounts, Catalog, Cluster, Job, Labels, NodeOrder, NodeSpec, NodeState, Nodes, Placement,
    Request, Shape,
};

const FPGA: usize = 3;

fn zone(name: &str) -> Labels {
    [("zone", name)].into_iter().collect()
}

fn amounts([cpu, memory, gpu, fpga]: [i64; 4]) -> Amounts {
    let mut amounts = Amounts::new(cpu, memory, gpu);
    amounts.add(FPGA, fpga);
    amounts
}

fn cluster() -> Cluster {
    let mut catalog = Catalog::default();
    catalog.resources.intern("fpga");
    ["A", "B"].into_iter().for_each(|model| _ = catalog.models.intern(model));
    catalog.partitions.intern("p");
    Cluster::new(catalog, NodeOrder::ByName)
}

fn place(cluster: &mut Cluster, shape: &Rc<Shape>, node: u32) {
    let job = Job::new(Request { shape: Rc::clone(shape), ..Request::default() });
    let devices = cluster.default_devices(shape, node);
    cluster.place(&Placement::new(job, node, devices, None, 0));
}

#[test]
fn each_rule_names_what_stands_in_the_way() {
    let mut cluster = cluster();
    let spec = NodeSpec {
        name: "n".into(),
        capacity: amounts([4000, 8, 2000, 1]),
        model: 1,
        partition: 0,
        labels: zone("x"),
        annotations: Default::default(),
        taints: Vec::new(),
    };
    cluster.add_nodes([(spec, NodeState::Running)]);
    let asking = |demand| Shape { demand: amounts(demand), ..Shape::default() };
    (0..2).for_each(|_| place(&mut cluster, &Rc::new(asking([0, 0, 600, 0])), 0));
    let broken = |cluster: &Cluster, shape: &Shape| {
        violations(cluster, shape, 0).into_iter().map(|each| each.cause).collect::<Vec<_>>()
    };
    for (shape, words) in [
        (asking([4000, 8, 400, 1]), &[][..]),
        (asking([4001, 9, 0, 2]), &["cpu", "memory", "fpga"]),
        (asking([0, 0, 500, 0]), &["gpu"]),
        (Shape { models: [1, 2].into(), selector: zone("x"), ..Shape::default() }, &[]),
        (
            Shape { models: [2][..].into(), selector: zone("y"), partition: 1, ..Shape::default() },
            &["partition", "model", "selector"],
        ),
    ] {
        let causes = broken(&cluster, &shape);
        let is_named = |(cause, word): (&String, &&str)| cause.to_lowercase().contains(word);
        assert!(
            causes.len() == words.len() && causes.iter().zip(words).all(is_named),
            "{causes:?}"
        );
    }
    cluster.set_state(0, NodeState::Decommissioning);
    assert_eq!(broken(&cluster, &Shape::default()).len(), 1);
}

/// The fused loop and the kept classes are only faster ways to ask the rules.
#[test]
fn every_mask_agrees_with_the_rules_as_the_cluster_changes() {
    fn pick<T: Copy>(random: &mut fastrand::Rng, choices: &[T]) -> T {
        choices[random.usize(..choices.len())]
    }
    let spec = |random: &mut fastrand::Rng, id: usize| NodeSpec {
        name: format!("n{id}").into(),
        capacity: amounts([
            pick(random, &[0, 8000]),
            16,
            pick(random, &[0, 2000]),
            pick(random, &[0, 2]),
        ]),
        model: random.u32(0..3),
        partition: pick(random, &[0, 0, 1]),
        labels: zone(pick(random, &["x", "y"])),
        annotations: Default::default(),
        taints: pick(
            random,
            &[None, None, Some("a:NoExecute"), Some("node.kubernetes.io/unschedulable:NoSchedule")],
        )
        .map(|taint| taint.parse().unwrap())
        .into_iter()
        .collect(),
    };
    for seed in 0..8 {
        let (random, mut cluster, mut constraints) =
            (&mut fastrand::Rng::with_seed(seed), cluster(), Constraints::default());
        cluster.add_nodes((0..60).map(|id| (spec(random, id), NodeState::Running)));
        for _ in 0..200 {
            let shape = Rc::new(Shape {
                demand: amounts([
                    pick(random, &[0, 3000]),
                    pick(random, &[0, 7]),
                    pick(random, &[0, 600, 2000]),
                    pick(random, &[0, 1]),
                ]),
                models: pick(random, &[&[][..], &[1], &[1, 2]]).into(),
                selector: pick(random, &[None, Some("x"), Some("y")]).map_or_default(zone),
                partition: pick(random, &[0, 0, 1]),
                rules: pick(random, &[None, Some("a"), Some("*")]).map(|toleration| {
                    let tolerations = vec![toleration.parse().unwrap()];
                    Rc::new(NodeRules {
                        is_pod: random.bool(),
                        tolerations,
                        ..NodeRules::default()
                    })
                }),
            });
            let node = random.u32(..cluster.len() as u32);
            match random.u8(..5) {
                0 => cluster.update_node(node, spec(random, node as usize)),
                1 => cluster.set_state(
                    node,
                    pick(random, &[NodeState::Running, NodeState::Decommissioning]),
                ),
                2 => cluster.add_nodes([(spec(random, cluster.len()), NodeState::Running)]),
                _ => place(&mut cluster, &shape, node),
            }
            let (feasibility, some) = (constraints.of(&cluster, &shape), [node, 7, 3]);
            for nodes in [cluster.all_nodes(), Nodes::listed(&some)] {
                let mut mask = vec![9; nodes.len()];
                feasibility.mask(&cluster, nodes, &mut mask);
                for (&node, fits) in nodes.ids().iter().zip(mask) {
                    let expected = violations(&cluster, &shape, node).is_empty();
                    assert_eq!(
                        (fits, feasibility.allows(&cluster, node)),
                        (expected.into(), expected),
                        "seed {seed}"
                    );
                }
            }
        }
    }
}
