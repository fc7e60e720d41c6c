mod history;
mod patience;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use berth_plugin_api::prelude::*;

use history::{History, Kind, Outlook};
use patience::Patience;

/// A job that is `e` times as long counts as having arrived this share of the patience later.
const SHORTNESS: f64 = 0.075;
/// How much a job's width counts against it beside its length: at the head, and in backfill.
const WIDTH: [f64; 2] = [0.125, 0.25];
/// The head reserves once it has waited for this share of the patience. Most start before that.
const RESERVES_AFTER: f64 = 0.03;
/// It puts the overdue jobs ahead of all others, and leaves their arrivals precise.
const OVERDUE: f64 = 1e12;
/// Beyond so many users, those whose last job is oldest are forgotten.
const MOST_USERS: usize = 10_000;
/// A finished job pays for ranking so many of its user's groups. With more, they wait for several.
const RANKED_FOR_EACH_END: usize = 64;

/// Starts first the jobs that it expects to be short, going by the last jobs of their users. A job
/// that has waited too long goes before all others. It has no config.
#[derive(Default, Deserialize, JsonSchema)]
struct Forecast {
    #[serde(skip)]
    state: State,
}

#[derive(Default)]
struct State {
    users: HashMap<String, User>,
    waiting: HashMap<u64, Waiting>,
    /// The waiting jobs that are not overdue, the longest waiting first.
    by_age: BTreeSet<(Time, u64)>,
    patience: Patience,
    groups: u64,
}

#[derive(Default)]
struct User {
    history: History,
    /// Jobs of one kind have the same outlook, so they are ranked as one group.
    groups: BTreeMap<Kind, Group>,
    last_seen: Time,
    /// How many of its jobs have finished since the groups were ranked.
    new_ends: usize,
}

struct Group {
    id: u64,
    jobs: usize,
    outlook: Outlook,
}

struct Waiting {
    kind: Kind,
    group: u64,
    /// Its arrival, less the head start of a wide job.
    since: Time,
    /// What it adds to the backlog.
    work: f64,
    /// It has left its group, and keeps the outlook that it had on arrival.
    is_overdue: bool,
    outlook: Outlook,
}

/// Pods have no user.
fn user_of<'a>(job: &Job<'a>) -> &'a str {
    Some(job.user()).filter(|user| !user.is_empty()).unwrap_or(job.namespace())
}

impl Outlook {
    fn as_rank(&self, kind: Kind, patience: &Patience) -> GroupRank {
        let [head, backfill] = WIDTH.map(|weight| -(self.index + weight * kind.share().ln()));
        let rank = head * SHORTNESS * patience.seconds();
        GroupRank { rank, backfill_rank: backfill, guess: self.guess }
    }
}

impl User {
    fn rank_groups(&mut self, host: &Host, patience: &Patience) {
        self.new_ends = 0;
        for (kind, group) in &mut self.groups {
            group.outlook = self.history.outlook(*kind, patience.usual_run());
            host.rank_group(group.id, group.outlook.as_rank(*kind, patience));
        }
    }
}

impl State {
    fn user(&mut self, job: &Job, now: Time) -> &mut User {
        let name = user_of(job);
        if !self.users.contains_key(name) {
            if self.users.len() >= MOST_USERS && self.users.len().is_multiple_of(MOST_USERS) {
                let mut times = Vec::from_iter(self.users.values().map(|user| user.last_seen));
                let median = *times.select_nth_unstable(self.users.len() / 2).1;
                self.users.retain(|_, user| user.last_seen > median || !user.groups.is_empty());
            }
            self.users.insert(name.to_owned(), User::default());
        }
        let user = self.users.get_mut(name).expect("it is there by now");
        user.last_seen = now;
        user
    }

    fn arrive(&mut self, host: &Host, job: &Job) {
        self.patience.expect(job);
        let (kind, patience, id) = (Kind::of(job), self.patience, self.groups + 1);
        let User { history, groups, .. } = self.user(job, host.now());
        let group = groups.entry(kind).or_insert_with(|| {
            let outlook = history.outlook(kind, patience.usual_run());
            host.rank_group(id, outlook.as_rank(kind, &patience));
            Group { id, jobs: 0, outlook }
        });
        group.jobs += 1;
        let (group, outlook, share) = (group.id, group.outlook, job.dominant_share());
        let since = Time::from_seconds(job.arrival().seconds() - patience.head_start(share));
        // A job that is larger than the cluster delays nothing.
        let work = if share <= 1.0 { share * outlook.mean } else { 0.0 };
        self.groups = self.groups.max(group);
        self.patience.add_backlog(work, host.now());
        self.by_age.insert((since, job.id()));
        let waiting = Waiting { kind, group, since, work, is_overdue: false, outlook };
        self.waiting.insert(job.id(), waiting);
    }

    fn stop_waiting(&mut self, host: &Host, job: &Job) {
        let Some(Waiting { kind, since, work, .. }) = self.waiting.remove(&job.id()) else {
            return;
        };
        self.by_age.remove(&(since, job.id()));
        self.patience.add_backlog(-work, host.now());
        let groups = &mut self.user(job, host.now()).groups;
        let group = groups.get_mut(&kind).expect("a waiting job keeps its group");
        group.jobs -= 1;
        if group.jobs == 0 {
            host.rank_group(group.id, GroupRank::default());
            groups.remove(&kind);
        }
    }

    fn finish(&mut self, host: &Host, job: &Job) {
        self.patience.learn(job);
        let patience = self.patience;
        let user = self.user(job, host.now());
        user.history.add(Kind::of(job), job.elapsed());
        user.new_ends += 1;
        if user.new_ends * RANKED_FOR_EACH_END >= user.groups.len() {
            user.rank_groups(host, &patience);
        }
    }

    fn promote_overdue(&mut self, host: &Host) {
        while let Some(&(_, id)) = self
            .by_age
            .first()
            .filter(|(since, _)| host.now().since(*since).as_secs_f64() >= self.patience.seconds())
        {
            self.by_age.pop_first();
            self.waiting.entry(id).and_modify(|job| job.is_overdue = true);
            host.rerank([id]);
        }
    }
}

impl Forecast {
    fn waiting(&self, job: &Job) -> &Waiting {
        &self.state.waiting[&job.id()]
    }

    /// What a job's group no longer adds.
    fn own_rank(&self, job: &Job) -> Option<GroupRank> {
        let job = Some(self.waiting(job)).filter(|job| job.is_overdue)?;
        Some(job.outlook.as_rank(job.kind, &self.state.patience))
    }
}

impl QueuePolicy for Forecast {
    fn rank(&self, job: &Job) -> f64 {
        let job = self.waiting(job);
        (if job.is_overdue { OVERDUE } else { 0.0 }) - job.since.seconds()
    }

    fn backfill_rank(&self, job: &Job) -> Option<f64> {
        Some(self.own_rank(job).unwrap_or_default().backfill_rank)
    }

    fn guess(&self, job: &Job) -> Option<std::time::Duration> {
        self.own_rank(job).map(|rank| rank.guess).filter(|guess| !guess.is_zero())
    }

    fn group(&self, job: &Job) -> u64 {
        Some(self.waiting(job)).filter(|job| !job.is_overdue).map_or(0, |job| job.group)
    }

    fn reservations(&self, head: &Job) -> u32 {
        let waited = head.cluster().now().since(self.waiting(head).since).as_secs_f64();
        u32::from(waited >= RESERVES_AFTER * self.state.patience.seconds())
    }

    /// A wrong guess delays the head, so none counts against one that is overdue.
    fn backfill(&self, head: &Job) -> Backfill {
        if self.waiting(head).is_overdue { Backfill::ByEstimate } else { Backfill::ByGuess }
    }

    fn job_changed(&mut self, host: &Host, job: &Job, event: JobEvent) -> Result {
        let state = &mut self.state;
        match event {
            JobEvent::Arrived => state.arrive(host, job),
            JobEvent::Started | JobEvent::Withdrawn => state.stop_waiting(host, job),
            JobEvent::Finished => state.finish(host, job),
            // An eviction says nothing of how long a job needs.
            _ => {}
        }
        if state.patience.adjust() {
            state.users.values_mut().for_each(|user| user.rank_groups(host, &state.patience));
        }
        state.promote_overdue(host);
        Ok(())
    }
}

export_queue_policy!(Forecast);
