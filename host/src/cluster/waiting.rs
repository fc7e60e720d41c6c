//! The requests that wait, as a list that plugins read in place.

use std::rc::Rc;

use berth_plugin_api::abi;

use super::Job;

#[derive(Default)]
pub struct Waiting {
    jobs: Vec<Rc<Job>>,
    views: Vec<abi::Ptr<abi::Request>>,
}

impl Waiting {
    pub fn add(&mut self, job: &Rc<Job>) {
        job.slot.set(Some(self.jobs.len() as u32));
        self.views.push(job.view().raw());
        self.jobs.push(Rc::clone(job));
    }

    /// Does nothing for a request that is not listed.
    #[inline]
    pub fn remove(&mut self, job: &Job) {
        let Some(slot) = job.slot.take() else { return };
        self.views.swap_remove(slot as usize);
        self.jobs.swap_remove(slot as usize);
        self.jobs.get(slot as usize).into_iter().for_each(|moved| moved.slot.set(Some(slot)));
    }

    pub fn jobs(&self) -> &[Rc<Job>] {
        &self.jobs
    }

    pub(super) fn view(&self) -> abi::Slice<abi::Ptr<abi::Request>> {
        abi::Slice::new(&self.views)
    }
}
