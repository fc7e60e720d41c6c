//! Whether work stays in the cluster, so that what it strands stays stranded.

use berth_plugin_api::prelude::*;

/// Until this share of the GPU is in use, the lack of finishes proves nothing.
const EVIDENCE: f64 = 0.1;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Work {
    /// Next to none has finished, but it is too early to tell.
    #[default]
    MayStay,
    Stays,
    Leaves,
}

#[derive(Default)]
pub struct Turnover {
    placements: u64,
    finishes: u64,
    /// In thousandths: what the nodes that have joined have, and what is in use.
    capacity: f64,
    used: f64,
    work: Work,
}

impl Turnover {
    #[inline]
    pub fn work(&self) -> Work {
        self.work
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
        let placements_per_finish = if self.work == Work::Leaves { 400 } else { 200 };
        let work = if self.finishes * placements_per_finish >= self.placements {
            Work::Leaves
        } else if self.work == Work::Stays || self.used >= EVIDENCE * self.capacity {
            Work::Stays
        } else {
            Work::MayStay
        };
        if std::mem::replace(&mut self.work, work) != work {
            host.drop_all_scores();
        }
    }
}
