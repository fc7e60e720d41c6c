//! The gangs of a recording. A gang lasts for as long as any of its pods.

use std::cell::Cell;
use std::rc::{Rc, Weak};

use foldhash::HashMap;

use crate::cluster::Time;
use crate::kubernetes::translation::gangs::GangFacts;

pub struct GangRecord {
    /// Under a name that no earlier gang has had.
    pub facts: GangFacts,
    declared_name: String,
    members: Cell<usize>,
    /// When its latest member got its room. Until then the others only wait for it.
    pub last_start: Cell<Option<Time>>,
}

/// By the name that their pods declare: the latest gangs.
#[derive(Default)]
pub struct Gangs(HashMap<String, Weak<GangRecord>>);

impl Gangs {
    /// The gang of a new pod. `None` if that is whole already, so that the pod starts on its own.
    pub fn join(
        &mut self,
        facts: GangFacts,
        time: Time,
        unique: impl FnOnce(String) -> String,
    ) -> Option<Rc<GangRecord>> {
        let gang = self.0.get(&facts.name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (declared_name, name) = (facts.name.clone(), unique(facts.name.clone()));
            let (members, last_start) = Default::default();
            let gang = Rc::new(GangRecord {
                facts: GangFacts { name, ..facts },
                declared_name,
                members,
                last_start,
            });
            self.0.insert(gang.declared_name.clone(), Rc::downgrade(&gang));
            gang
        });
        let is_whole = match gang.facts.size {
            Some(size) => gang.members.get() >= size,
            None => gang.last_start.get().is_some_and(|start| start < time),
        };
        gang.members.update(|members| members + usize::from(!is_whole));
        (!is_whole).then_some(gang)
    }

    pub fn leave(&mut self, gang: Rc<GangRecord>) {
        if let Some(gang) = Rc::into_inner(gang) {
            self.0.remove(&gang.declared_name);
        }
    }
}
