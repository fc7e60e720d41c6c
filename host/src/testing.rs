//! What the table tests share: an engine whose one plugin is linked in, and a way to read it.

use std::rc::Rc;

use berth_plugin_api::{self as sdk, Policy};
use serde::Deserialize;

use crate::cluster::{Amounts, Catalog, Cluster, NodeOrder, NodeSpec, Request, Shape};
use crate::config::{Config, ConfigFile};
use crate::engine::{Caching, Engine, Entry};
use crate::logging::LogLevel;
use crate::plugin::store::Extracted;
use crate::plugin::{Environment, Library, StatusMapping};
use crate::setup::{Lineup, load_plugins};

pub fn config(text: &str) -> Config {
    let file = ConfigFile::new("berth.toml".into(), text.into());
    let (config, problems) = Config::parse(file).expect("it is TOML");
    assert!(problems.is_empty(), "{problems:?}");
    config
}

/// Takes the node with the least free CPU. Its counter `held` is what it has heard to be placed.
#[derive(Default, Deserialize, sdk::prelude::JsonSchema)]
#[schemars(crate = "sdk::prelude::schemars")]
#[serde(default)]
struct Tightest {
    refuses: Vec<String>,
    #[serde(skip)]
    held: i32,
    #[serde(skip)]
    gauge: sdk::Gauge,
}

impl Tightest {
    fn hold(&mut self, more: i32) -> sdk::Result {
        self.held += more;
        self.gauge.set(self.held.into());
        Ok(())
    }
}

impl Policy for Tightest {
    fn start(&mut self, start: &sdk::Start) -> sdk::Result {
        self.gauge = start.gauge("held");
        Ok(())
    }

    fn depends_on(&self) -> sdk::DependsOn {
        sdk::DependsOn::ShapeAndNode
    }

    fn score(&self, _: &sdk::Request, node: sdk::Node) -> Option<f64> {
        self.refuses.iter().all(|name| name != node.name()).then(|| -node.free().cores())
    }

    fn placed(&mut self, _: &sdk::Host, _: sdk::Placement) -> sdk::Result {
        self.hold(1)
    }

    fn released(&mut self, _: &sdk::Host, _: sdk::Release) -> sdk::Result {
        self.hold(-1)
    }
}

/// Starts jobs by priority and arrival, and lets later ones backfill.
#[derive(Deserialize, sdk::prelude::JsonSchema)]
#[schemars(crate = "sdk::prelude::schemars")]
struct InOrder {
    reservations: u32,
}

impl sdk::QueuePolicy for InOrder {
    fn rank(&self, _: &sdk::Job) -> f64 {
        0.0
    }

    fn reservations(&self, _: &sdk::Job) -> u32 {
        self.reservations
    }
}

/// An engine without nodes. The plugin `in-order` is [`InOrder`], and any other is [`Tightest`].
pub fn engine(config: &Config) -> Engine {
    // The linked SDK would install a subscriber that hands the host's own log lines back to the host.
    drop(tracing::subscriber::set_global_default(tracing::subscriber::NoSubscriber::default()));
    let file = |source: &String| Extracted {
        source: source.clone(),
        file: None,
        sha256: String::new(),
        library: "linked".into(),
        bundle: None,
    };
    let files = config.plugins().enumerate().map(|(index, plugin)| {
        plugin.source.as_ref().filter(|_| index < config.policies.len()).map(file)
    });
    let environment = Environment {
        status_page: Box::leak(Box::new(StatusMapping::private().unwrap())),
        document: &config.document,
        seed: 0,
        is_live: false,
        log_level: LogLevel::Warn,
        extended_metrics: false,
        open: |file, _| match &*file.source {
            "in-order" => Ok(Library::linked(sdk::export::queue_policy_table::<InOrder>)),
            _ => Ok(Library::linked(sdk::export::policy_table::<Tightest>)),
        },
    };
    let (parts, mut problems) = ((&Lineup::All, Caching::AsDeclared), Vec::new());
    let plugins = load_plugins(
        config,
        &files.collect::<Vec<_>>(),
        environment,
        parts,
        Vec::new(),
        &mut problems,
    );
    // The SDK has put its own panic hook in, which would hide why a test fails.
    drop(std::panic::take_hook());
    assert!(problems.is_empty(), "{problems:?}");
    Engine::new(Cluster::new(Catalog::default(), NodeOrder::ByName), plugins, "test".into())
}

pub fn node(name: &str, cores: i64) -> NodeSpec {
    NodeSpec {
        name: name.into(),
        capacity: Amounts::new(1000 * cores, 0, 0),
        ..NodeSpec::default()
    }
}

/// It is named `r` and its id.
pub fn request(id: u64, cores: i64) -> Request {
    let shape = Rc::new(Shape { demand: Amounts::new(1000 * cores, 0, 0), ..Shape::default() });
    Request { id, name: format!("r{id}").into(), shape, ..Request::default() }
}

/// The decisions and releases of the last iteration, such as "Placed r1 a, Evicted r0 b".
pub fn journal(engine: &Engine) -> String {
    let name = |node| format!(" {}", engine.cluster().name(node));
    let entries = engine.journal().iter().filter_map(|entry| match entry {
        Entry::Decided(it) => {
            Some(format!("{:?} {}{}", it.kind, it.job.name, it.node.map_or_default(name)))
        }
        Entry::Released(it, reason) => Some(format!("{reason:?} {}{}", it.job.name, name(it.node))),
        _ => None,
    });
    entries.collect::<Vec<_>>().join(", ")
}
