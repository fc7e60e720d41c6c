//! The processes of the shadows. Each follows one worker, and whatever ends it is its own fault.

use std::rc::Rc;
use std::time::Duration;

use crate::cluster::PolicyId;
use crate::failure::{Culprit, Failure};
use crate::kubernetes::protocol::Note;
use crate::process::{Child, Report, Session};

/// How long a shadow may outlive its worker, to run its `destroy`.
const GRACE: Duration = Duration::from_secs(2);

pub struct ShadowProcess {
    pub number: usize,
    /// The number of the worker that it follows.
    pub worker: usize,
    pub policy: PolicyId,
    pub child: Child,
    pub session: Rc<Session>,
    pub orphaned_for: Duration,
}

pub enum ShadowNews {
    /// These of its policies cannot do without a config.
    Loaded(Vec<String>),
    Failed(Rc<Session>, Culprit),
}

#[derive(Default)]
pub struct ShadowProcesses(pub Vec<ShadowProcess>);

impl ShadowProcess {
    fn failed(&self, failure: &Failure) -> ShadowNews {
        let culprit = self.session.config.policies[self.policy].culprit();
        tracing::error!("the shadow `{}` is ejected: {failure}", culprit.instance);
        ShadowNews::Failed(Rc::clone(&self.session), culprit)
    }
}

impl ShadowProcesses {
    /// Takes in a line, if it is from a shadow.
    pub fn hear(&mut self, number: usize, line: Option<Vec<u8>>) -> Option<ShadowNews> {
        let index = self.0.iter().position(|shadow| shadow.number == number)?;
        let result = match self.0[index].child.receive(line) {
            Ok(Report::Note(Note::Loaded { need_config })) => {
                return Some(ShadowNews::Loaded(need_config));
            }
            Ok(Report::Note(_)) => return None,
            Ok(Report::<(), _>::Done(result)) => result,
            Err(death) => Err(death.failure),
        };
        let shadow = self.0.swap_remove(index);
        result.err().map(|failure| shadow.failed(&failure))
    }

    /// Call it regularly. It ends the shadows that hang, and those whose worker has long been gone.
    pub fn look(
        &mut self,
        elapsed: Duration,
        is_running: impl Fn(usize) -> bool,
    ) -> Vec<ShadowNews> {
        let mut news = Vec::new();
        self.0.retain_mut(|shadow| {
            let death = shadow.child.look(elapsed, shadow.session.config.host.call_timeout);
            news.extend(death.as_ref().map(|death| shadow.failed(&death.failure)));
            if !is_running(shadow.worker) {
                shadow.orphaned_for += elapsed;
            }
            death.is_none() && shadow.orphaned_for < GRACE
        });
        news
    }
}
