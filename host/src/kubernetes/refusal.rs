//! Says in a pod's status why its policy took none of the nodes that fit.

use crate::cluster::Job;
use crate::engine::{Engine, Refusal, Survey};

/// So much of a plugin's reason goes into a pod's event.
const MAX_REASON_BYTES: usize = 500;

pub fn shortened(reason: &str) -> &str {
    &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)]
}

/// `total` is how many nodes fit.
pub fn in_words(engine: &Engine, job: &Job, survey: &Survey, total: usize) -> String {
    let policy = engine.policy_name(engine.policy_in_charge(job));
    let in_words = |Refusal { policy, is_filter, nodes, example, reason }: &Refusal| {
        let kind = if *is_filter { "filter" } else { "policy" };
        let share = if *nodes == total { "each".to_owned() } else { nodes.to_string() };
        let example = reason
            .as_ref()
            .map_or_else(String::new, |why| format!("; {example}: {}", shortened(why)));
        format!("Berth's {kind} `{policy}` refused {share} of the {total} nodes that fit{example}")
    };
    match (survey.missing, &survey.refusals[..]) {
        (Some(missing), _) => format!(
            "Berth's policy `{}` has failed, and is required; the pod waits until it is back",
            engine.policy_name(missing)
        ),
        (None, []) => format!("Berth's policy `{policy}` took none of the {total} nodes that fit"),
        (None, refusals) => refusals.iter().map(in_words).collect::<Vec<_>>().join(". "),
    }
}
