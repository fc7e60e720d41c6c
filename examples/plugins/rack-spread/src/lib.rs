use std::collections::{BTreeSet, HashMap};

use berth_plugin_api::prelude::*;

/// Spreads each team's requests over racks, so that the loss of one rack costs a team little.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct RackSpread {
    /// The request label that names its team.
    team_label: String,
    /// The node label that names its rack.
    rack_label: String,
    #[serde(skip)]
    racks: HashMap<String, Rack>,
    #[serde(skip)]
    rack_of_node: HashMap<u32, String>,
}

impl Default for RackSpread {
    fn default() -> Self {
        Self {
            team_label: "team".into(),
            rack_label: "rack".into(),
            racks: HashMap::new(),
            rack_of_node: HashMap::new(),
        }
    }
}

#[derive(Default)]
struct Rack {
    nodes: BTreeSet<u32>,
    /// By team. It counts full nodes too, which `score` is never asked about.
    residents: HashMap<String, u32>,
}

impl RackSpread {
    fn rack_name<'a>(&self, node: Node<'a>) -> &'a str {
        node.label(&self.rack_label).unwrap_or_default()
    }

    /// Counts a rack afresh from the cluster, which is right whatever led here.
    fn recount(&mut self, host: &Host, name: &str) -> Result {
        let rack = self.racks.entry(name.to_owned()).or_default();
        rack.residents.clear();
        for resident in rack.nodes.iter().flat_map(|id| host.cluster().node(*id).residents()) {
            if let Some(team) = resident.request().label(&self.team_label) {
                *rack.residents.entry(team.to_owned()).or_default() += 1;
            }
        }
        // Berth knows that one node changed. Only we know that its neighbours' scores did too.
        host.drop_scores(rack.nodes.iter().copied());
        Ok(())
    }
}

impl Policy for RackSpread {
    fn depends_on(&self) -> DependsOn {
        DependsOn::ShapeLabelsAndNode(vec![self.team_label.clone()])
    }

    fn score(&self, request: &Request, node: Node) -> Option<f64> {
        let rack = self.racks.get(self.rack_name(node));
        let teammates = request.label(&self.team_label).and_then(|team| rack?.residents.get(team));
        Some(-f64::from(teammates.copied().unwrap_or(0)))
    }

    fn placed(&mut self, host: &Host, placement: Placement) -> Result {
        self.recount(host, self.rack_name(host.cluster().node(placement.node_id())))
    }

    fn released(&mut self, host: &Host, release: Release) -> Result {
        self.placed(host, release.placement())
    }

    fn node_changed(&mut self, host: &Host, change: NodeChange) -> Result {
        let (id, name) = (change.node_id(), self.rack_name(host.cluster().node(change.node_id())));
        self.racks.entry(name.to_owned()).or_default().nodes.insert(id);
        match self.rack_of_node.insert(id, name.to_owned()) {
            Some(former) if former != name => {
                self.racks.entry(former.clone()).or_default().nodes.remove(&id);
                self.recount(host, &former)?;
                self.recount(host, name)
            }
            _ => Ok(()),
        }
    }
}

export_policy!(RackSpread);
