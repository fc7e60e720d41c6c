//! What became of each node and pod, pieced together from what any worker saw. It holds only those
//! that still exist: a pod's row settles when the pod ends.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::io;
use std::path::Path;
use std::rc::Rc;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};

use super::file::GrowingTable;
use super::gang::Gangs;
use super::pod::{PodRecord, Sighting};
use crate::cluster::{Catalog, Request, SECOND, Time};
use crate::config::Config;
use crate::kubernetes::tables::{RecordedConfig, Rows, Table};
use crate::kubernetes::translation::Translator;
use crate::kubernetes::translation::facts::{Change, NodeFacts, PodFacts, Update};

/// A new worker can tell of a pod that the last one saw end, so that is remembered for so long.
const ENDED_MEMORY: Time = 300 * SECOND;
/// What a row gains once its pod has run and ended, beside the name of its node.
const ROW_GROWTH: usize = 32;

pub struct Timeline {
    pub translator: Translator,
    pub recorded: RecordedConfig,
    catalog: Catalog,
    /// By [`Table`].
    tables: [GrowingTable; 4],
    /// By name. One that has left stays, since the node table has it already.
    nodes: BTreeMap<String, NodeRecord>,
    /// By UID.
    pods: HashMap<String, PodRecord>,
    gangs: Gangs,
    /// The UIDs of pods that ended since the time that is given, and of those before.
    ended: (Time, [HashSet<String>; 2]),
    /// By the hash of a name: how many pods, or gangs, have had it.
    namesakes: HashMap<u64, u32>,
    has_listed_nodes: bool,
    has_listed_pods: bool,
    /// About the size of the tables.
    bytes: u64,
    pub is_cut: bool,
}

struct NodeRecord {
    /// Absent once it has left.
    is_closed: Option<bool>,
    /// That of the last row that described it.
    described: u64,
    version: u64,
    seen_at: Time,
}

fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

/// A StatefulSet gives a new pod the name of the old one, and a job that is run again its gang.
fn unique_name(namesakes: &mut HashMap<u64, u32>, kind: &str, name: String) -> String {
    match namesakes.entry(hash((kind, &name))).and_modify(|count| *count += 1).or_insert(1) {
        1 => name,
        count => format!("{name}#{count}"),
    }
}

impl Timeline {
    pub fn new(config: Rc<Config>) -> Self {
        Self {
            translator: Translator::new(config),
            recorded: RecordedConfig::default(),
            catalog: Catalog::default(),
            tables: [Table::Nodes, Table::Events, Table::Requests, Table::Changes]
                .map(GrowingTable::new),
            nodes: BTreeMap::new(),
            pods: HashMap::default(),
            gangs: Gangs::default(),
            ended: Default::default(),
            namesakes: HashMap::default(),
            has_listed_nodes: false,
            has_listed_pods: false,
            // The headers, the config and the manifest.
            bytes: 2048,
            is_cut: false,
        }
    }

    pub fn has_nodes(&self) -> bool {
        !self.nodes.is_empty()
    }

    pub fn bytes_in_memory(&self) -> usize {
        self.tables.iter().map(|table| table.bytes_in_memory).sum()
    }

    pub fn spill(&mut self, directory: &Path) -> io::Result<()> {
        self.tables.iter_mut().try_for_each(|table| table.spill(directory, &self.catalog))
    }

    /// Whether there is room for another row. Once there is not, the timeline ends where it is.
    fn admits(&mut self, row_bytes: usize) -> bool {
        self.bytes += row_bytes as u64;
        if self.bytes > self.translator.config.kubernetes.record_limit
            && !std::mem::replace(&mut self.is_cut, true)
        {
            tracing::warn!("the recording has reached its `record_limit`, and ends here");
        }
        !self.is_cut
    }

    fn add_row(&mut self, table: Table, row: impl FnOnce(Rows) -> String) -> bool {
        let row = row(Rows { catalog: &self.catalog });
        // The event is kept past the limit too, since a node that is in the table needs its `join`.
        let is_kept = self.admits(row.len()) || matches!(table, Table::Events);
        if is_kept {
            self.tables[table as usize].settle(row, &self.catalog);
        }
        is_kept
    }

    pub fn see(&mut self, time: Time, update: &Update) {
        match update {
            _ if self.is_cut => {}
            Update::References(kind, change) => {
                self.translator.take_in(kind, change).iter().for_each(|node| self.node(time, node))
            }
            Update::Unread(kind) => _ = self.translator.references.unread.insert(kind.clone()),
            Update::Nodes(Change::Listed(listed_at, nodes)) => {
                // A new worker's list can be older than what the last one told us.
                let listed: HashSet<&str> = nodes.iter().map(|node| &*node.name).collect();
                let mut gone = Vec::new();
                for (name, node) in
                    self.nodes.iter_mut().filter(|(_, node)| node.seen_at < *listed_at)
                {
                    node.version = 0;
                    gone.extend((!listed.contains(&**name)).then(|| name.clone()));
                }
                gone.iter().for_each(|name| self.node_gone(time, name, 0));
                let mut by_name: Vec<_> = nodes.iter().collect();
                by_name.sort_unstable_by_key(|node| &node.name);
                by_name.into_iter().for_each(|node| self.node(time, node));
                self.has_listed_nodes = true;
            }
            Update::Nodes(Change::Applied(node)) => self.node(time, node),
            Update::Nodes(Change::Deleted(node)) => self.node_gone(time, &node.name, node.version),
            Update::Pods(Change::Listed(listed_at, pods)) => {
                let listed: HashSet<&str> = pods.iter().map(|pod| &*pod.uid).collect();
                self.pods
                    .values_mut()
                    .filter(|pod| pod.seen_at < *listed_at)
                    .for_each(|pod| pod.facts.version = 0);
                self.end_pods(time, None, |pod| {
                    pod.seen_at < *listed_at && !listed.contains(&*pod.facts.uid)
                });
                // After a gap in the watch, a bound pod is most likely one that was scheduled meanwhile.
                let sighting =
                    if self.has_listed_pods { Sighting::Late } else { Sighting::AtTheStart };
                pods.iter().for_each(|pod| self.pod(time, pod, sighting));
                self.has_listed_pods = true;
            }
            Update::Pods(Change::Applied(pod)) => self.pod(time, pod, Sighting::AtItsCreation),
            Update::Pods(Change::Deleted(pod)) => {
                self.end_pod(time, &pod.uid, pod.disruption.as_deref())
            }
        }
    }

    pub fn queued(&mut self, time: Time, uid: &str, order: u64) {
        let pod = self.pods.get_mut(uid).filter(|_| !self.is_cut);
        pod.into_iter().for_each(|pod| pod.queue(time, order));
    }

    pub fn booked(&mut self, time: Time, facts: &PodFacts) {
        if !self.is_cut {
            // The filter call can be ahead of the watch.
            self.pod(time, facts, Sighting::Late);
            self.pods.get_mut(&facts.uid).into_iter().for_each(|pod| pod.book(time));
        }
    }

    fn node(&mut self, time: Time, facts: &NodeFacts) {
        let name = &facts.name;
        if self.is_cut || self.nodes.get(name).is_some_and(|known| facts.version < known.version) {
            return;
        }
        let spec = self.translator.node(&mut self.catalog, facts);
        // Trailing zeros say nothing, and come with each resource that another node brings.
        let described =
            hash(Rows { catalog: &self.catalog }.node(&spec).trim_end().trim_end_matches(",0"));
        let earlier = self.nodes.get(name).map(|known| (known.described, known.is_closed));
        if earlier.is_none() && !self.add_row(Table::Nodes, |rows| rows.node(&spec)) {
            return;
        }
        let was_closed = earlier.and_then(|(_, was_closed)| was_closed);
        let events = [
            earlier.is_some_and(|(before, _)| before != described).then_some("change"),
            (was_closed.is_none() && (earlier.is_some() || self.has_listed_nodes))
                .then_some("join"),
            (facts.is_closed() != (was_closed == Some(true))).then_some(if facts.is_closed() {
                "drain"
            } else {
                "recommission"
            }),
        ];
        for event in events.into_iter().flatten() {
            self.add_row(Table::Events, |rows| {
                rows.event(time, name, event, (event == "change").then_some(&spec))
            });
        }
        self.nodes.insert(
            name.clone(),
            NodeRecord {
                is_closed: Some(facts.is_closed()),
                described,
                version: facts.version,
                seen_at: time,
            },
        );
    }

    fn node_gone(&mut self, time: Time, name: &str, version: u64) {
        let Some(node) = self
            .nodes
            .get_mut(name)
            .filter(|node| node.is_closed.is_some() && node.version <= version)
        else {
            return;
        };
        (node.is_closed, node.version, node.seen_at) = (None, version, time);
        self.translator.forget_node(name);
        // Their replacements come as new pods, so a replay must not run these again.
        self.end_pods(time, Some("NodeDeleted"), |pod| pod.facts.node.as_deref() == Some(name));
        self.add_row(Table::Events, |rows| rows.event(time, name, "lost", None));
    }

    fn pod(&mut self, time: Time, facts: &PodFacts, sighting: Sighting) {
        if facts.has_ended {
            return self.end_pod(time, &facts.uid, facts.disruption.as_deref());
        }
        if self.is_cut || self.ended.1.iter().any(|uids| uids.contains(&facts.uid)) {
            return;
        }
        let (mut pod, is_new) = match self.pods.remove(&facts.uid) {
            Some(known) => (known, false),
            None => (
                PodRecord::new(
                    unique_name(&mut self.namesakes, "pod", facts.full_name()),
                    time,
                    facts,
                    sighting,
                    &self.translator.config.kubernetes,
                ),
                true,
            ),
        };
        if let Some(gang) = is_new.then(|| self.translator.gang(facts)).flatten() {
            pod.gang =
                self.gangs.join(gang, time, |name| unique_name(&mut self.namesakes, "gang", name));
        }
        let revised = pod.see(time, facts, &mut self.translator, &self.catalog);
        if let Some((after, request)) = revised {
            let policy = self.own_policy(facts, &request);
            self.add_row(Table::Changes, |rows| rows.change(&request, policy, after));
        }
        let mut has_room = || {
            let node = facts.node.as_ref().or(self.nodes.keys().next()).map_or(0, String::len);
            let row = self.row_of(&pod, None, None).map_or(0, |row| row.len());
            self.admits(row + ROW_GROWTH + if facts.node.is_none() { node } else { 0 })
        };
        if !is_new || has_room() {
            self.pods.insert(facts.uid.clone(), pod);
        }
    }

    fn end_pods(
        &mut self,
        time: Time,
        cause: Option<&str>,
        has_ended: impl Fn(&PodRecord) -> bool,
    ) {
        let mut ended: Vec<_> = self
            .pods
            .values()
            .filter(|pod| has_ended(pod))
            .map(|pod| pod.facts.uid.clone())
            .collect();
        ended.sort_unstable();
        ended.iter().for_each(|uid| self.end_pod(time, uid, cause));
    }

    fn end_pod(&mut self, time: Time, uid: &str, cause: Option<&str>) {
        let Some(pod) = self.pods.remove(uid) else { return };
        let (since, uids) = &mut self.ended;
        if time - *since > ENDED_MEMORY {
            (*since, uids[1]) = (time, std::mem::take(&mut uids[0]));
        }
        uids[0].insert(uid.to_owned());
        if let Some(row) = self.row_of(&pod, Some(time), cause) {
            self.tables[Table::Requests as usize].settle(row, &self.catalog);
        }
        pod.gang.into_iter().for_each(|gang| self.gangs.leave(gang));
    }

    /// The policy that a pod has been granted by name.
    fn own_policy<'a>(&self, facts: &'a PodFacts, request: &Request) -> &'a str {
        let own = facts.policy.as_deref().filter(|_| request.tags.names_policy);
        own.filter(|name| self.recorded.takes_requests(name)).unwrap_or_default()
    }

    /// `None` for a pod that is left out.
    fn row_of(
        &mut self,
        pod: &PodRecord,
        ended: Option<Time>,
        cause: Option<&str>,
    ) -> Option<String> {
        let (request, history) = pod.outcome(ended, cause, &mut self.translator, &self.catalog)?;
        let is_on_a_known_node = history.ran_on.is_none_or(|node| self.nodes.contains_key(node));
        is_on_a_known_node.then(|| {
            Rows { catalog: &self.catalog }.request(
                &request,
                self.own_policy(&pod.facts, &request),
                &history,
            )
        })
    }

    /// Saves in an order in which no table names what those on disk lack. Returns the bytes written.
    pub fn save(&mut self, directory: &Path) -> io::Result<u64> {
        let mut written = 0;
        for table in [Table::Nodes, Table::Events, Table::Requests, Table::Changes] {
            let mut open = Vec::new();
            if let Table::Requests = table {
                let pods = std::mem::take(&mut self.pods);
                let mut in_order: Vec<_> = pods.values().collect();
                in_order.sort_unstable_by_key(|pod| (pod.seen_at, &pod.name));
                open.extend(in_order.into_iter().filter_map(|pod| self.row_of(pod, None, None)));
                self.pods = pods;
            } else if !self.tables[table as usize].has_news() {
                continue;
            }
            written +=
                self.tables[table as usize].save(directory, &self.catalog, open.into_iter())?;
        }
        Ok(written)
    }
}
