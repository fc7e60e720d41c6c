mod limits;
mod team;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_plugin_api::prelude::*;
use serde::Serialize;

use limits::{Amount, Limits};
use team::{Contest, Team};

/// All teams' ranks follow the decay of their usage so many times in a half-life.
const REFRESHES: u32 = 200;

/// Serves the team that is furthest below its share of the cluster first. Idle room is lent to any
/// team, and later jobs backfill.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct FairShare {
    /// What makes a team. Without it, that is the first of these three that a job has.
    by: Option<By>,
    /// The weight of each team. Any other has that of "*", or else 1.
    shares: BTreeMap<String, f64>,
    /// The most that each team may use at once, by resource. Any other has the limits of "*".
    limits: BTreeMap<String, BTreeMap<String, Amount>>,
    /// Past usage counts half after this long.
    half_life: Span,
    #[serde(skip)]
    state: State,
}

/// Seconds, or text such as "12h".
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
enum Span {
    Seconds(f64),
    Text(String),
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum By {
    Queue,
    Namespace,
    User,
}

#[derive(Default)]
struct State {
    half_life: Duration,
    limits: BTreeMap<String, Limits>,
    /// In a fixed order, so that sums over them are the same in every run.
    teams: BTreeMap<String, Team>,
    contest: Contest,
    /// The teams that the config names, and that no job has been of.
    unseen: BTreeSet<String>,
    groups: u64,
    next_refresh: Option<Time>,
    wake_at: Option<Time>,
}

/// A misspelt name would silently give a team no weight and no limit.
impl Drop for State {
    fn drop(&mut self) {
        if self.groups > 0 && !self.unseen.is_empty() {
            let names = Vec::from_iter(self.unseen.iter().map(|name| format!("`{name}`")));
            warn!("no job was of the team {}; check the spelling, and `by`", names.join(" or "));
        }
    }
}

impl Default for FairShare {
    fn default() -> Self {
        let (by, shares, limits, state) = Default::default();
        Self { by, shares, limits, half_life: Span::Text("1d".into()), state }
    }
}

fn own_or_any<'a, T>(table: &'a BTreeMap<String, T>, team: &str) -> Option<&'a T> {
    table.get(team).or_else(|| table.get("*"))
}

/// A key as a part of a JSON Pointer.
fn escaped(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

impl FairShare {
    fn team_name<'a>(&self, job: &Job<'a>) -> &'a str {
        match self.by {
            Some(By::Queue) => job.queue(),
            Some(By::Namespace) => job.namespace(),
            Some(By::User) => job.user(),
            None => [job.queue(), job.namespace(), job.user()]
                .into_iter()
                .find(|name| !name.is_empty())
                .unwrap_or_default(),
        }
    }

    /// A limit on a misspelt resource would limit nothing.
    fn check_resources(&self, cluster: &Cluster) -> Result {
        let limited = self
            .state
            .limits
            .iter()
            .flat_map(|(team, limits)| limits.resources().map(move |name| (team, name)));
        limited.into_iter().find(|(_, name)| cluster.resource(name).is_none()).map_or(
            Ok(()),
            |(team, name)| {
                Err(Error::new(format_args!(
                    "`limits.{team}` names `{name}`, and the cluster has no such resource"
                )))
            },
        )
    }

    /// Brings every rank up to date, and forgets the teams that have long been idle.
    fn refresh(&mut self, host: &Host) {
        let half_life = self.state.half_life;
        self.state.next_refresh = Some(host.now() + half_life / REFRESHES);
        let mut contest = Contest::default();
        for team in self.state.teams.values_mut() {
            team.pass_time(host.cluster(), half_life);
            team.contend(&mut contest, 1.0);
        }
        self.state.contest = contest;
        self.state.teams.retain(|_, team| {
            team.take_due_from(contest);
            host.rank_group(
                team.group,
                GroupRank::new(if team.is_forgettable() { 0.0 } else { team.rank() }),
            );
            !team.is_forgettable()
        });
    }
}

impl QueuePolicy for FairShare {
    fn start(&mut self, _: &Start) -> Result {
        let mut mistakes = Vec::new();
        let half_life = match &self.half_life {
            Span::Seconds(seconds) => Duration::try_from_secs_f64(*seconds).ok(),
            Span::Text(text) => humantime::parse_duration(text).ok(),
        };
        match half_life {
            Some(half_life) if half_life >= Duration::from_secs(1) => {
                self.state.half_life = half_life
            }
            _ => mistakes.push((
                "half_life".to_owned(),
                "must be a second or more, written like 3600, \"12h\" or \"7d\"".to_owned(),
            )),
        }
        let bad_weights = self.shares.iter().filter(|(_, weight)| !(1e-9..=1e9).contains(*weight));
        mistakes.extend(bad_weights.map(|(team, _)| {
            (format!("shares/{}", escaped(team)), "must be above 0 and at most 1e9".into())
        }));
        for (team, amounts) in &self.limits {
            match Limits::new(amounts) {
                Ok(limits) => drop(self.state.limits.insert(team.clone(), limits)),
                Err((resource, why)) => {
                    mistakes.push((format!("limits/{}/{}", escaped(team), escaped(resource)), why))
                }
            }
        }
        let named = self.shares.keys().chain(self.limits.keys());
        self.state.unseen.extend(named.filter(|name| *name != "*").cloned());
        if mistakes.is_empty() { Ok(()) } else { Err(Error::configs(mistakes)) }
    }

    fn rank(&self, _: &Job) -> f64 {
        0.0
    }

    fn group(&self, job: &Job) -> u64 {
        self.state.teams[self.team_name(job)].group
    }

    fn hold(&self, job: &Job) -> Option<Hold> {
        let name = (!self.limits.is_empty()).then(|| self.team_name(job))?;
        let team = &self.state.teams[name];
        team.limits.as_ref()?.hold(name, &team.used, job)
    }

    /// Narrow jobs can backfill so well that a team of wide ones never gets its share. Once it is owed
    /// room, nothing passes its job on the nodes that this can use.
    fn backfill(&self, head: &Job) -> Backfill {
        match self.state.teams[self.team_name(head)].is_owed(head) {
            true => Backfill::Elsewhere,
            false => Backfill::ByEstimate,
        }
    }

    fn job_changed(&mut self, host: &Host, job: &Job, event: JobEvent) -> Result {
        let (name, state) = (self.team_name(job), &mut self.state);
        if !state.teams.contains_key(name) {
            state.unseen.remove(name);
            state.groups += 1;
            let (weight, limits) =
                (own_or_any(&self.shares, name), own_or_any(&state.limits, name));
            state.teams.insert(
                name.to_owned(),
                Team::new(state.groups, *weight.unwrap_or(&1.0), limits.cloned(), host.now()),
            );
        }
        let team = state.teams.get_mut(name).expect("it is there by now");
        team.contend(&mut state.contest, -1.0);
        team.count(job, event, state.half_life);
        team.contend(&mut state.contest, 1.0);
        team.take_due_from(state.contest);
        host.rank_group(team.group, GroupRank::new(team.rank()));
        if let Some(limits) = &mut team.limits {
            limits.follow(&team.used, job, event, state.half_life);
            if let Some(lapse) =
                limits.lapses_at().filter(|lapse| state.wake_at.is_none_or(|due| *lapse < due))
            {
                host.wake_at(*state.wake_at.insert(lapse));
            }
        }
        if state.next_refresh.is_none() {
            self.check_resources(host.cluster())?;
        }
        if self.state.next_refresh.is_none_or(|due| due <= host.now()) {
            self.refresh(host);
        }
        Ok(())
    }

    /// A claim has lapsed, which may let held jobs start.
    fn wake(&mut self, host: &Host) -> Result {
        let limits = self.state.teams.values_mut().filter_map(|team| team.limits.as_mut());
        self.state.wake_at =
            limits.filter_map(|limits| limits.pass_time(host.now(), self.state.half_life)).min();
        self.state.wake_at.into_iter().for_each(|time| host.wake_at(time));
        Ok(())
    }
}

export_queue_policy!(FairShare);
