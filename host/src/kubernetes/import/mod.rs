//! `berth import kubernetes`: a dump of a cluster, as Berth's own tables.

mod dump;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use super::tables::{PodHistory, RecordedConfig, Rows, Table};
use super::translation::facts::{Change, DEFAULT_SCHEDULER};
use super::translation::{Translated, Translator};
use crate::cluster::Catalog;
use crate::config::Config;
use crate::input::{Coverage, Manifest};
use crate::problem::Problem;
use dump::Dump;

pub struct Imported {
    /// Each file's name and text.
    pub files: Vec<(&'static str, String)>,
    pub nodes: usize,
    pub running: u64,
    pub pending: u64,
    pub coverage: Coverage,
    /// By what they are: how many objects are in no table.
    pub left_out: BTreeMap<String, u64>,
}

/// Of `config`, only `[kubernetes]` and the prices count. With `keeps_placed`, running pods start where they are.
pub fn import(paths: &[PathBuf], config: Config, keeps_placed: bool) -> Result<Imported, Problem> {
    let mut dump = Dump::default();
    paths.iter().try_for_each(|path| dump.read(path))?;
    let Dump { nodes, mut pods, references, ignored, .. } = dump;
    if nodes.is_empty() {
        let problem = Problem::new("there is no node in the dump").in_file(&paths[0]);
        return Err(problem.help("make it with `kubectl get nodes,pods,namespaces -A -o json`"));
    }
    let mut left_out: BTreeMap<_, _> = ignored
        .into_iter()
        .map(|(kind, count)| (format!("of kind {kind}, which Berth does not use"), count))
        .collect();
    let mut leave_out = |what: &str| *left_out.entry(what.to_owned()).or_default() += 1;

    let mut recorded = RecordedConfig::default();
    recorded.prices.clone_from(&config.what_if.prices);
    let (mut translator, mut catalog) = (Translator::new(config.into()), Catalog::default());
    references
        .into_iter()
        .for_each(|(kind, objects)| drop(translator.take_in(kind, &Change::Listed(0, objects))));
    let nodes: BTreeMap<_, _> = nodes.iter().map(|node| (&*node.name, node)).collect();
    let specs: Vec<_> = nodes.values().map(|node| translator.node(&mut catalog, node)).collect();
    let rows = Rows { catalog: &catalog };
    let node_table = [Table::Nodes.header(&catalog)]
        .into_iter()
        .chain(specs.iter().map(|spec| rows.node(spec)))
        .collect();

    // Pods are placed in the order in which they came, and those that have no node yet go last.
    pods.sort_by_key(|pod| (pod.node.is_none(), pod.created));
    let (mut request_table, mut names) = (Table::Requests.header(&catalog), HashSet::new());
    let (mut coverage, mut running, mut pending) = (Coverage::default(), 0, 0);
    let mut members: HashMap<String, usize> = HashMap::new();
    for pod in &pods {
        let ran_on = pod.node.as_deref();
        match ran_on {
            _ if pod.has_ended => leave_out("pods that have ended"),
            Some(node) if !nodes.contains_key(node) => {
                leave_out("pods on a node that is not in the dump")
            }
            None if pod.pod_rules.is_terminating => {
                leave_out("pending pods that are being deleted")
            }
            _ if !names.insert((&pod.namespace, &pod.name)) => {
                leave_out("pods that are in the dump twice")
            }
            _ => {
                let Translated { request, not_modelled, .. } = translator.request(&catalog, pod, 0);
                let is_daemon = pod.is_daemon() && ran_on.is_some();
                // Another scheduler may be holding it back for reasons of its own.
                let is_anothers = ran_on.is_none()
                    && ![DEFAULT_SCHEDULER, &translator.config.kubernetes.scheduler_name]
                        .contains(&&*pod.scheduler);
                let not_modelled = not_modelled
                    .filter(|_| !is_daemon)
                    .or(is_anothers.then_some("being another scheduler's"));
                not_modelled.inspect(|reason| coverage.add_unmodelled(reason, &request.shape));
                // A pod that is on its way out is placed nowhere anew.
                let was_there = keeps_placed || pod.pod_rules.is_terminating;
                let gang = translator.gang(pod).filter(|gang| {
                    let count = members.entry(gang.name.clone()).or_default();
                    *count += 1;
                    gang.size.is_none_or(|size| *count <= size)
                });
                request_table += &rows.request(
                    &request,
                    "",
                    &PodHistory {
                        ran_on,
                        was_there,
                        is_daemon,
                        not_modelled,
                        gang: gang.as_ref(),
                        ..PodHistory::default()
                    },
                );
                *if ran_on.is_some() { &mut running } else { &mut pending } += 1;
            }
        }
    }
    let files = vec![
        (Table::Nodes.file_name(), node_table),
        (Table::Requests.file_name(), request_table),
        (Manifest::FILE_NAME, Manifest { is_snapshot: true, ..Manifest::default() }.text()),
        ("berth.toml", recorded.text(true)),
    ];
    Ok(Imported { files, nodes: nodes.len(), running, pending, coverage, left_out })
}
