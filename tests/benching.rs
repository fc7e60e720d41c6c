//! The benches on which an author unit-tests a plugin, in Rust and in C.

use berth_plugin_api::prelude::*;
use berth_plugin_api::testing::{Bench, TestNode, TestRequest, TestStart, json};

use crate::support::{Running, Sandbox, checkout};

/// Puts all that it is shown into words.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Reader {
    #[serde(skip)]
    heard: Vec<String>,
}

impl Policy for Reader {
    fn score(&self, _: &Request, _: Node) -> Option<f64> {
        Some(0.0)
    }

    fn start(&mut self, start: &Start) -> Result {
        self.heard.push(format!("{} {} {}", start.instance_name(), start.seed(), start.is_live()));
        Ok(())
    }

    fn placed(&mut self, host: &Host, placement: Placement) -> Result {
        let (request, cluster) = (placement.request(), host.cluster());
        let (node, fpga, gang) = (
            cluster.node(placement.node_id()),
            cluster.resource("fpga").unwrap(),
            request.gang().unwrap(),
        );
        let taint = node.taints().next().unwrap();
        self.heard.extend([
            format!(
                "{} {} {} {} {}={} {:?}",
                node.model(),
                node.partition(),
                node.free_of(fpga),
                node.free().cpu,
                taint.key,
                taint.value,
                node.annotations().get("note")
            ),
            format!(
                "{} {} {} {} {} {} {:?} {:?}",
                request.id(),
                request.priority(),
                request.queue(),
                request.namespace(),
                request.owner(),
                request.user(),
                request.estimate().map(|time| time == std::time::Duration::MAX),
                request.label("tier")
            ),
            format!(
                "{} {} {} {:?} {}",
                request.arrival().seconds(),
                gang.name(),
                gang.size(),
                gang.within(),
                cluster.waiting().len()
            ),
        ]);
        Ok(())
    }
}

#[test]
fn the_rust_bench_sets_every_field_and_fits_by_them() -> Result {
    let mut bench = Bench::<Reader>::with_start(
        json!({}),
        &TestStart::default().instance_name("own").seed(7).live(),
    )?;
    let node = |name| {
        TestNode::new(name)
            .cores(4.0)
            .resource("fpga", 3)
            .model("a100")
            .partition("p")
            .label("rack", "r")
    };
    bench
        .add(node("model").model("t4"))?
        .add(node("partition").partition(""))?
        .add(node("label").label("rack", "s"))?;
    bench
        .add(node("resource").resource("fpga", 1))?
        .add(node("state"))?
        .set_state("state", NodeState::Lost)?;
    bench
        .add(node("fits").taint("k", "v", TaintEffect::NoSchedule).annotation("note", "n"))?
        .wait(&TestRequest::new("other"));
    let request = TestRequest::new("r")
        .cores(1.0)
        .resource("fpga", 2)
        .model("a100")
        .partition("p")
        .selector("rack", "r");
    let request = request
        .id(9)
        .priority(5)
        .queue("q")
        .namespace("ns")
        .owner("Job/j")
        .user("u")
        .label("tier", "gold");
    let request = request
        .estimate_seconds(f64::INFINITY)
        .arrival(Time::from_seconds(3.0))
        .count(4)
        .gang("g")
        .within("rack");
    assert_eq!(bench.place(&request)?, Some("fits"));
    assert_eq!(bench.place(&request)?, None);
    assert_eq!(
        bench.policy.heard,
        [
            "own 7 true",
            "a100 p 1 3000 k=v Some(\"n\")",
            "9 5 q ns Job/j u Some(true) Some(\"gold\")",
            "3 g 4 Some(\"rack\") 1"
        ]
    );
    bench.evict("r")?;
    assert_eq!(bench.place(&request)?, Some("fits"));
    Ok(())
}

#[derive(Deserialize, JsonSchema)]
struct Peeker {
    reads: String,
    declares: String,
}

impl Policy for Peeker {
    fn score(&self, request: &Request, node: Node) -> Option<f64> {
        Some(match &*self.reads {
            "priority" => request.priority().into(),
            "label" => request.label("tier").map_or(0.0, |_| 1.0),
            "now" => node.cluster().now().seconds(),
            "gpus" => request.device_count() as f64,
            _ => node.residents().map(|resident| f64::from(resident.request().priority())).sum(),
        })
    }

    fn depends_on(&self) -> DependsOn {
        match &*self.declares {
            "node" => DependsOn::Node,
            "shape" => DependsOn::ShapeAndNode,
            "more" => DependsOn::ShapeFieldsAndNode(vec![
                ShapeField::Priority,
                ShapeField::Label("tier".into()),
            ]),
            _ => DependsOn::Anything,
        }
    }
}

#[test]
fn the_rust_bench_names_a_field_that_was_read_and_not_declared() -> Result {
    for (reads, declares, named) in [
        ("priority", "shape", Some("`priority`")),
        ("label", "shape", Some("the label `tier`")),
        ("now", "more", Some("`now`")),
        ("gpus", "node", Some("`demand`")),
        ("priority", "more", None),
        ("label", "more", None),
        ("now", "anything", None),
        ("residents", "node", None),
    ] {
        let mut bench = Bench::<Peeker>::new(json!({ "reads": reads, "declares": declares }))?;
        bench.add(TestNode::new("a"))?.pin(&TestRequest::new("resident"), "a")?;
        let error = bench.place(&TestRequest::new("r")).err().map(|error| error.to_string());
        assert_eq!(
            error.as_ref().map(|words| words.split(", which").next().unwrap().to_owned()),
            named.map(|it| format!("it reads {it}"))
        );
    }
    Ok(())
}

#[test]
fn the_c_bench_sets_every_field_and_names_one_that_was_not_declared() {
    let sandbox = Sandbox::new();
    let run = |options: &[&str]| {
        let mut compile = sandbox.command("cc");
        compile
            .args(["-std=c99", "-Wall", "-Werror", "-Wno-unused-variable", "-o", "tests", "-I"])
            .arg(checkout().join("plugin-api/include"));
        compile.args(
            ["faulty.c", "benched.c"].map(|file| checkout().join("tests/fixtures").join(file)),
        );
        crate::support::build::succeed(compile.args(options).arg("-lm"));
        Running::start(&mut sandbox.command("./tests")).wait()
    };
    let shape = "-DDECLARES=BERTH_DEPENDS_ON_SHAPE_AND_NODE";
    run(&["-DSCORE=sign * batch->request->priority"]).ok().prints(&["score 10\n"]);
    run(&["-DSCORE=sign", shape]).ok().prints(&["score 2\n"]);
    run(&["-DSCORE=batch->request->priority", shape])
        .exits(1)
        .says(&["did not declare", "request.priority"]);
    run(&["-DSCORE=batch->cluster->now", shape]).exits(1).says(&["cluster.now"]);
    run(&["-DSCORE=!berth_label(batch->request->labels, \"tier\")", shape])
        .exits(1)
        .says(&["the label tier"]);
    run(&[
        "-DSCORE=batch->request->priority",
        shape,
        "-DDECLARE=declaration->shape_fields = BERTH_SHAPE_PRIORITY",
    ])
    .ok();
    run(&["-DCHOOSE=devices[0] = 5"]).exits(1).says(&["a device was chosen that the node lacks"]);
}
