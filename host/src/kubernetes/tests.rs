//! The live model, driven by filter calls and watch events that need no control plane.

use serde_json::{Value, json};

use super::extender;
use super::model::Model;
use super::translation::Translator;
use super::translation::facts::{Change, NodeFacts, PodFacts, Update};
use super::translation::objects::{Node, Pod};
use crate::cluster::{CPU, SECOND};
use crate::testing::{config, engine, journal};

fn node(name: &str) -> NodeFacts {
    let node = json!({ "metadata": { "name": name }, "status": { "allocatable": { "cpu": "4" } } });
    serde_json::from_value::<Node>(node).unwrap().into()
}

fn pod(node: Option<&str>) -> Value {
    let containers = json!([{ "name": "c", "resources": { "requests": { "cpu": "1" } } }]);
    json!({
        "metadata": { "name": "p", "namespace": "n", "uid": "u" },
        "spec": { "schedulerName": "berth", "nodeName": node, "containers": containers },
    })
}

fn facts(node: Option<&str>) -> PodFacts {
    serde_json::from_value::<Pod>(pod(node)).unwrap().into()
}

#[test]
fn a_pod_holds_room_once_and_only_while_it_is_booked_or_bound() {
    let config = std::rc::Rc::new(config("policies.p.plugin = 'x'"));
    for (steps, last_journal, cores_held, bookings) in [
        ("offer", "Placed n/p a", 1, 1),
        ("offer offer", "Abandoned n/p a, Withdrawn n/p a, Placed n/p a", 1, 1),
        ("offer bind-a", "Bound n/p a", 1, 0),
        ("offer bind-b", "Abandoned n/p a, Withdrawn n/p a, Placed n/p b", 1, 0),
        ("offer delete", "Abandoned n/p a, Withdrawn n/p a", 0, 0),
        ("offer wait", "Abandoned n/p a, Withdrawn n/p a", 0, 0),
        ("offer lose-a", "Abandoned n/p a, Withdrawn n/p a", 0, 0),
        ("offer list-none", "Abandoned n/p a, Withdrawn n/p a", 0, 0),
        ("delete offer", "", 0, 0),
        ("bind-a offer", "", 1, 0),
        ("bind-a bind-a wait", "", 1, 0),
        ("bind-a terminate-a", "", 1, 0),
        ("bind-a terminate-a delete", "Finished n/p a", 0, 0),
        ("bind-a delete", "Finished n/p a", 0, 0),
        ("bind-a lose-a", "Withdrawn n/p a", 0, 0),
        ("bind-a lose-a join-a", "Placed n/p a", 1, 0),
        ("bind-c join-c", "Placed n/p c", 1, 0),
    ] {
        let (mut engine, mut model) =
            (engine(&config), Model::new(Translator::new(config.clone())));
        let nodes = Update::Nodes(Change::Listed(0, vec![node("a"), node("b")]));
        model.build_cluster(&mut engine, 0, &[nodes]).unwrap();
        for step in steps.split(' ') {
            let now = engine.now() + if step == "wait" { 3600 * SECOND } else { 1 };
            let outcome = engine.iterate(now, |engine| {
                let update = match step.split_once('-').unwrap_or((step, "")) {
                    ("bind", name) => Update::Pods(Change::Applied(facts(Some(name)).into())),
                    ("terminate", name) => {
                        let mut pod = pod(Some(name));
                        pod["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z".into();
                        Update::Pods(Change::Applied(Box::new(
                            serde_json::from_value::<Pod>(pod).unwrap().into(),
                        )))
                    }
                    ("delete", _) => Update::Pods(Change::Deleted(facts(None).into())),
                    ("list", _) => Update::Pods(Change::Listed(now, Vec::new())),
                    ("join", name) => Update::Nodes(Change::Applied(node(name).into())),
                    ("lose", name) => Update::Nodes(Change::Deleted(node(name).into())),
                    ("wait", _) => return model.expire(engine),
                    _ => {
                        let call = json!({ "Pod": pod(None), "NodeNames": ["b", "a"] }).to_string();
                        return extender::filter(
                            &mut model,
                            engine,
                            serde_json::from_str(&call).unwrap(),
                        )
                        .map(drop);
                    }
                };
                model.apply(engine, &update)
            });
            outcome.unwrap();
        }
        let found = (
            journal(&engine),
            engine.cluster().total_used()[CPU] / 1000,
            model.counts.open_bookings,
        );
        assert_eq!(found, (last_journal.into(), cores_held, bookings), "{steps}");
    }
}
