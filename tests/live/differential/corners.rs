//! Rules of pod affinity that no single edit in `rules.txt` can single out.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Case;
use super::dump::Dump;
use super::pods::REQUIRED;

type Matters = fn(&Dump, &Case) -> bool;

pub const CORNERS: [(&str, Matters); 3] = [
    ("the first pod of a group is let through", first_of_a_group),
    ("one resident must match all terms", all_terms_at_once),
    ("anti-affinity passes a node without the key", node_without_the_key),
];

/// The pod fits, but only because it matches its own terms.
fn first_of_a_group(dump: &Dump, case: &Case) -> bool {
    let unlabelled = |pod: &mut Value| pod["metadata"]["labels"] = json!({});
    // Residents' terms could repel the unlabelled pod, so it is tried without its affinity too.
    let unattracted = |pod: &mut Value| {
        unlabelled(pod);
        pod["spec"]["affinity"]["podAffinity"] = json!({});
    };
    !terms(dump, case, "podAffinity").is_empty()
        && !case.expected.feasible.is_empty()
        && feasible_after(dump, case, unlabelled).is_empty()
        && feasible_after(dump, case, unattracted).is_superset(&case.expected.feasible)
}

/// Some node suits each of two terms, but not both together.
fn all_terms_at_once(dump: &Dump, case: &Case) -> bool {
    let [first, second] = terms(dump, case, "podAffinity") else { return false };
    let [first, second] = [first, second].map(|term| {
        feasible_after(dump, case, |pod| {
            pod["spec"]["affinity"]["podAffinity"][REQUIRED] = json!([term]);
        })
    });
    !(&first & &second).is_subset(&case.expected.feasible)
}

fn node_without_the_key(dump: &Dump, case: &Case) -> bool {
    terms(dump, case, "podAntiAffinity").iter().any(|term| {
        let key = term["topologyKey"].as_str().unwrap();
        let lacks_it = |node: &String| dump.named(node)["metadata"]["labels"][key].is_null();
        case.expected.feasible.iter().any(lacks_it)
    })
}

fn terms<'a>(dump: &'a Dump, case: &Case, kind: &str) -> &'a [Value] {
    dump.named(&case.pod)["spec"]["affinity"][kind][REQUIRED].as_array().map_or(&[], Vec::as_slice)
}

fn feasible_after(dump: &Dump, case: &Case, edit: impl Fn(&mut Value)) -> BTreeSet<String> {
    let pod = dump.named(&case.pod);
    let mut objects = dump.0.clone();
    objects.iter_mut().filter(|object| *object == pod).for_each(edit);
    Dump(objects).import().explain(&case.pod).feasible
}
