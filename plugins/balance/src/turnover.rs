//! Whether work stays in the cluster, so that what it strands stays stranded.

use berth_plugin_api::prelude::*;

/// Until this share of the GPU is in use, the lack of finishes proves nothing.
const EVIDENCE: f64 = 0.1;

#[derive(Default)]
pub struct Turnover {
    placements: u64,
    finishes: u64,
    /// In thousandths: what the nodes that have joined have, and what is in use.
    capacity: f64,
    used: f64,
    work_stays: bool,
}

impl Turnover {
    #[inline]
    pub fn work_stays(&self) -> bool {
        self.work_stays
    }

    pub fn node_changed(&mut self, host: &Host, change: NodeChange) {
        if change.previous_state() == NodeState::Absent {
            self.capacity += host.cluster().node(change.node_id()).capacity().gpu as f64;
        }
    }

    pub fn placed(&mut self, host: &Host, placement: Placement) {
        self.placements += 1;
        self.used += placement.request().demand().gpu as f64;
        self.judge(host);
    }

    pub fn released(&mut self, host: &Host, release: Release) {
        self.finishes += u64::from(release.reason() == ReleaseReason::Finished);
        self.used -= release.placement().request().demand().gpu as f64;
        self.judge(host);
    }

    /// It is slower to change its mind than to keep it, since a change costs every kept score.
    fn judge(&mut self, host: &Host) {
        let work_stays = match self.work_stays {
            true => self.finishes * 200 < self.placements,
            false => self.finishes * 400 < self.placements && self.used >= EVIDENCE * self.capacity,
        };
        if std::mem::replace(&mut self.work_stays, work_stays) != work_stays {
            host.drop_all_scores();
        }
    }
}
