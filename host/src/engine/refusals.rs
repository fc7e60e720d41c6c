//! What both queues know of refusals. That of a policy which declares what it reads holds for every equal
//! job, and on each node until that changes or the policy drops its scores.

use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::Engine;
use super::policy::Policies;
use crate::cluster::{Cluster, Cursor, FieldValues, Job, NodeId, PolicyId, Shape, Tags};

/// A key that has been refused so often is common.
const COMMON: u8 = 4;
const MOST_COUNTED: usize = 1 << 16;

/// All that a policy sees of a job. One refusal answers for every job with the same key.
#[derive(PartialEq, Eq, Hash)]
pub struct RefusalKey {
    pub shape: Rc<Shape>,
    policy: PolicyId,
    fields: FieldValues,
    /// Where rules read them, they decide which nodes the policy is offered.
    tags: Option<Rc<Tags>>,
    /// It stands on each node that has not changed. Otherwise it does so only until something is placed.
    pub lasts: bool,
}

/// Tells the keys that many jobs have, which are worth a group, from those of few.
#[derive(Default)]
pub struct KeyCounts(HashMap<u64, u8>);

impl KeyCounts {
    /// A job counts when it is `new`.
    pub fn is_common(&mut self, key: &RefusalKey, is_new: bool) -> bool {
        if self.0.len() >= MOST_COUNTED {
            self.0.clear();
        }
        let count = self.0.entry(FixedState::default().hash_one(key)).or_default();
        *count = count.saturating_add(is_new.into());
        *count >= COMMON
    }
}

/// How far a queue has followed the changes that can end a refusal.
#[derive(Clone, Copy, Default)]
pub struct RefusalCursor {
    cursor: Cursor,
    version: u64,
}

impl RefusalCursor {
    /// Moves to the end, past the `changed` nodes. False if a refusal may have ended on any node.
    pub fn read(
        &mut self,
        cluster: &Cluster,
        policies: &Policies,
        changed: &mut Vec<NodeId>,
    ) -> bool {
        let version = policies.scores_version();
        cluster.changes.read(&mut self.cursor, changed)
            & (std::mem::replace(&mut self.version, version) == version)
    }
}

impl Engine {
    /// `None` if a member of the job's policy sees the job itself.
    pub(super) fn refusal_key(&self, job: &Job) -> Option<RefusalKey> {
        let (selector, across) = (self.policies.selector_for(job), &self.constraints.across);
        let mut members = selector.combination.members().map(|id| &self.policies.members[id]);
        Some(RefusalKey {
            shape: Rc::clone(&job.shape),
            policy: self.policies.assigned(job),
            fields: selector.fields.as_ref()?.of(job),
            tags: across.is_in_use().then(|| Rc::clone(&job.tags)),
            lasts: !across.can_bar(job) && members.all(|it| it.is_cacheable() && !it.walks_a_list),
        })
    }
}
