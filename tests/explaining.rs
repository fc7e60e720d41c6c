//! `berth explain`.

use crate::support::Sandbox;

const NODES: &str = "name,cpu,memory,gpu,gpu_model,partition,labels
other,8,8Gi,2,T4,p,zone=x
old,8,8Gi,2,P100,,zone=x
far,8,8Gi,2,T4,,zone=y
small,1,8Gi,2,T4,,zone=x
roomy,16,8Gi,2,T4,,zone=x
snug,4,8Gi,2,T4,,zone=x
";

fn sandbox(requests: &str, config: &str) -> Sandbox {
    Sandbox::with(
        NODES,
        &format!("name,cpu,gpu,gpu_model,selector,arrival,duration,queue,policy\n{requests}"),
        config,
    )
}

#[test]
fn a_placement_shows_the_policy_the_constraints_and_the_scores_of_its_moment() {
    let config = "default_policy = 'a'\npolicies.a.plugin = 'spread'\nqueues.q.policy = 'b'\npolicies.b = { plugin = PUPPET, config.scores = 'roomiest' }";
    let sandbox = sandbox("r,2,0.5,T4,zone=x,5,,q,\nlater,9,0,,,9,,,\nown,1,0,,,9,,q,a\n", config);
    sandbox.berth("explain r").ok().prints(&[
        "r asks for 2 cores, 0.5 GPU, model T4, zone=x",
        "At 5 s, iteration 1: placed on roomy, GPU devices [0]",
        "Policy `b`",
        "because the request's queue `q` names it",
        "another partition 1 other\nanother GPU model 1 old\nselector not met 1 far\ntoo little free cpu 1 small\nscored 2",
        "roomy 16000, 8589934592 chosen\nsnug 4000, 8589934592",
    ]);
    for (arguments, because) in [
        ("later", "it is the default"),
        ("own", "the request names it"),
        ("r --policy a", "--policy names it"),
    ] {
        sandbox.berth(&format!("explain {arguments}")).ok().prints(&["Policy `a`", because]);
    }
    assert_eq!(
        sandbox.berth("explain r --json").json()["moments"][0]["outcome"]["placed"]["node"],
        "roomy"
    );
    sandbox.write("shop/berth.toml", "");
    sandbox.berth("explain shop nowhere.toml").exits(2).says(&["`berth explain REQUEST shop`"]);
    sandbox.berth("explain latr").exits(2).says(&["no request `latr`", "the nearest is `later`"]);
}

#[test]
fn a_request_without_a_node_shows_its_nearest_miss() {
    let requests = "hog,12,0.6,,,0,10,,\nfirst,10,0,,,1,,,\nsecond,10,0,,,2,,,\n";
    let sandbox = sandbox(requests, "policies.p.plugin = 'best-fit'");
    let miss = "The nearest miss is roomy: it has 4 cores free, and the request needs 10 cores.";
    sandbox.berth("explain first").ok().prints(&[
        "At 1 s, iteration 2: got no node, and waits",
        miss,
        "At 10 s, iteration 4: placed on roomy",
    ]);
    sandbox.berth("explain second").ok().prints(&[
        "At 2 s, iteration 3: got no node",
        "At 10 s, iteration 4: unplaced",
        "it has 6 cores free",
    ]);
}

#[test]
fn a_refusal_is_given_in_the_policys_words_and_a_fallback_is_named() {
    let config = "workload.mode = 'fill'\ndefault_policy = 'a'
        policies.a = { plugin = PUPPET, fallback = 'b', config.scores = 'nan' }
        policies.b = { plugin = PUPPET, config.most_residents = 0 }";
    let ran = sandbox("r,2,0,,,0,,,\n", config).berth("explain r").ok();
    let ran = ran.prints(&[
        "unplaced",
        "the fallback of `a`",
        "refused by the policy 4",
        "the policy refused it: it has 0 residents",
    ]);
    assert_eq!(ran.stdout.matches("At 0 s").count(), 1);
}

#[test]
fn explain_tells_close_figures_apart() {
    let nodes: String = (0..5).map(|index| format!("n{index},1,1Gi\n")).collect();
    let sandbox = Sandbox::with(
        &format!("name,cpu,memory\n{nodes}"),
        "name,memory\nr,1Mi\nlarge,1048577Ki\n",
        "policies.p.plugin = 'libp.so'",
    );
    sandbox.faulty("libp.so", &["-DSCORE=1e9 + node"]);
    let scores: Vec<_> = (0..5).map(|index| format!("n{index} 100000000{index}")).collect();
    sandbox.berth("explain r").ok().prints(&scores.iter().map(String::as_str).collect::<Vec<_>>());
    sandbox.berth("explain large").ok().prints(&["which is 1.00 KiB too little"]);
}
