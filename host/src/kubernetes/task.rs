//! Sets up one live application: its plugins, its sockets, and its watch of the cluster.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tokio::task::LocalSet;

use super::client::connect;
use super::protocol::Note;
use super::scheduler::Lease;
use super::shadow::Shadows;
use super::wall_clock;
use super::worker::LiveWorker;
use crate::cluster::{Cluster, NodeOrder, PolicyId};
use crate::config::LiveMode;
use crate::engine::Engine;
use crate::failure::{Doing, Result};
use crate::process::{Setup, Task, Worker};
use crate::setup::{Lineup, load_for_live};

/// Its files are a socket to each shadow, then `listen`, then `status_listen` if there is one.
#[derive(Serialize, Deserialize)]
pub struct Serve {
    pub setup: Setup,
    /// What the `berth` process calls itself in the Lease.
    pub identity: String,
    /// The shadows that run in processes of their own.
    pub shadows: Vec<PolicyId>,
    /// For a debugger, the shadows run in this process instead.
    pub runs_shadows: bool,
    #[serde(with = "crate::os_path::optional")]
    pub kubeconfig: Option<PathBuf>,
    /// Another worker has the sockets until `TakeOver`.
    pub is_successor: bool,
    pub records: bool,
}

impl Task for Serve {
    const NAME: &str = "serve";
    type Output = ();

    fn perform(self, worker: &mut Worker) -> Result {
        let config = &self.setup.config;
        let mut engine =
            load_engine(&self.setup, worker, &Lineup::Live { has_shadows: self.runs_shadows })?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let (runtime, tasks) = (runtime.doing("start the runtime")?, LocalSet::new());
        let mut sockets = std::mem::take(&mut worker.files).into_iter().map(OwnedFd::from);

        let (mut live, lists) = tasks.block_on(&runtime, async {
            let shadows = Shadows::connect(self.shadows.iter().copied().zip(&mut sockets))?;
            let client = connect(self.kubeconfig.as_deref()).await?;
            let (sockets, link) = (sockets.collect(), &mut worker.link);
            let settings = &config.kubernetes;
            let mut lease = (settings.mode == LiveMode::Scheduler)
                .then(|| Lease::new(client.clone(), settings, self.identity.clone()));
            if let Some(lease) = lease.as_mut().filter(|_| !self.is_successor) {
                lease.try_first(&settings.lease_namespace).await?;
                lease.campaign();
            }
            let mut live =
                LiveWorker::new(config, (client, lease), sockets, shadows, link, self.records);
            if !self.is_successor {
                live.open_sockets()?;
            }
            let lists = live.first_lists(&mut engine).await?;
            Result::<_>::Ok((live, lists))
        })?;
        engine.run(wall_clock(), |engine| tasks.block_on(&runtime, live.serve(engine, lists)))
    }
}

/// Makes the instances and an empty cluster, and tells the supervisor.
pub(super) fn load_engine(setup: &Setup, worker: &mut Worker, lineup: &Lineup) -> Result<Engine> {
    let Setup { config, extracted, .. } = setup;
    let environment = worker.environment(config, config.seed, true);
    let (catalog, plugins) = load_for_live(config, extracted, environment, lineup)?;
    let policies = plugins.members.iter().map(|(_, member)| &member.policy.instance);
    let need_config = policies
        .filter(|instance| instance.library.description.config_schema.get("required").is_some())
        .map(|instance| instance.name().to_owned());
    worker.link.tell(&Note::Loaded { need_config: need_config.collect() })?;
    let started = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S");
    let id = format!("live-{started}-{}", std::process::id());
    Ok(Engine::new(Cluster::new(catalog, NodeOrder::ByName), plugins, id))
}
